"""Reads a workload: an `.npz` of `boxes`, `scores`, `labels` and the `offsets` of its images."""

import zlib
from itertools import pairwise
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from fastnms.compare.errors import about
from fastnms.compare.images import Image, as_image

SAMPLE = Path(__file__).with_name("sample.npz")

_KEYS = "boxes", "scores", "labels", "offsets"


def read_workload(path: str | PathLike[str]) -> list[Image]:
    """The `(boxes, scores, labels)` of each image. A bad file raises `ValueError`."""
    with about(path), open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                if absent := [key for key in _KEYS if key not in archive]:
                    raise ValueError(f"no array {absent[0]!r}; a workload has {', '.join(_KEYS)}")
                *arrays, offsets = (np.asarray(archive[key]) for key in _KEYS)
        except (BadZipFile, EOFError, zlib.error) as error:
            raise ValueError(f"not a complete .npz file ({error})") from error
        boxes, scores, labels = as_image(*arrays)
        whole = offsets.ndim == 1 and offsets.size and offsets.dtype.kind in "iu"
        bounds = offsets.tolist()
        if not (whole and bounds[0] == 0 and bounds[-1] == len(boxes) and bounds == sorted(bounds)):
            raise ValueError(f"offsets must be integers that rise from 0 to {len(boxes)}")
    return [Image(boxes[a:b], scores[a:b], labels[a:b]) for a, b in pairwise(bounds)]
