"""Reads an `.npz` of boxes: a workload, or truth laid out like one but without scores."""

import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from fastnms.compare.files.listing import Category, Listing, Photo
from fastnms.compare.images import Candidates, as_image, to_xywh


def _load(path: Path, *keys: str) -> dict[str, np.ndarray[Any, np.dtype[np.generic]]]:
    """Those of the arrays that the file has."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {key: np.asarray(archive[key]) for key in keys if key in archive}
    except (BadZipFile, EOFError, zlib.error) as error:
        raise ValueError(f"not a complete .npz file ({error})") from error


def read_boxes(path: Path, is_truth: bool) -> tuple[Candidates, list[int]]:
    """All boxes, and the offsets of the images. Truth has `iscrowd` in place of scores."""
    key = "iscrowd" if is_truth else "scores"
    arrays = _load(path, *{"boxes", "scores", "labels", "offsets", key})
    needed = ["boxes", *([] if is_truth else ["scores"]), "labels", "offsets"]
    if absent := [key for key in needed if key not in arrays]:
        kind = "truth" if is_truth else "a workload"
        raise ValueError(f"no array {absent[0]!r}; {kind} has {', '.join(needed)}")
    if is_truth and "scores" in arrays:
        raise ValueError("it has scores, which truth has not; are these detections?")
    values = arrays.get(key, np.zeros(arrays["boxes"].shape[:1]))
    everything = as_image(arrays["boxes"], values, arrays["labels"], key)
    offsets, count = arrays["offsets"], len(everything.boxes)
    whole = offsets.ndim == 1 and offsets.size and offsets.dtype.kind in "iu"
    bounds = offsets.tolist()
    if not (whole and bounds[0] == 0 and bounds[-1] == count and bounds == sorted(bounds)):
        raise ValueError(f"offsets must be integers that rise from 0 to {count}")
    return everything, bounds


def _optional(
    path: Path, key: str, shape: tuple[int, ...], kinds: str
) -> np.ndarray[Any, np.dtype[np.generic]]:
    """A workload may hold anything under other names, so what does not fit counts as absent."""
    absent = np.full(shape[0], None)
    try:
        array = _load(path, key).get(key, absent)
    except ValueError:
        return absent
    return array if array.shape == shape and array.dtype.kind in kinds else absent


def read(path: Path, is_truth: bool) -> Listing:
    """An image's id is its position, and a label is a category's id."""
    (boxes, values, labels), offsets = read_boxes(path, is_truth)
    count = len(offsets) - 1
    names = _optional(path, "names", (count,), "U").tolist()
    sizes = _optional(path, "sizes", (count, 2), "iuf").tolist()
    category_ids, category_of = np.unique(labels, return_inverse=True)
    return Listing(
        format="npz",
        photos=list(map(Photo, range(count), names, [size and tuple(size) for size in sizes])),
        categories=list(map(Category, category_ids.tolist())),
        photo_of=np.repeat(np.arange(count), np.diff(offsets).astype(np.int64)),
        category_of=category_of,
        corners=boxes,
        xywh=to_xywh(boxes),
        values=values,
        where="row {}".format,
    )
