"""One image's arrays, as the variants and the evaluator take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

import fastnms
from fastnms.compare.errors import about
from fastnms.facade.backends import NUMPY
from fastnms.facade.types import Floats
from fastnms.rules import Array, checks

Numbers: TypeAlias = np.ndarray[Any, np.dtype[np.floating | np.integer]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.integer]]
Flags: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]


class Candidates(NamedTuple):
    """Detections as NMS takes them, with xyxy boxes."""

    boxes: Floats
    scores: Floats
    labels: Ints


class Scored(NamedTuple):
    """Detections as they are scored: in float64, with the boxes as COCO writes them."""

    xywh: Floats
    scores: Floats
    labels: Ints


class Truth(NamedTuple):
    """Annotations, in float64. `crowd` is COCO's `iscrowd`."""

    xywh: Floats
    labels: Ints
    crowd: Flags


class Dataset(NamedTuple):
    """What a comparison runs on. Each list has an entry per image."""

    images: list[Candidates]
    originals: list[Scored]  # `images` before any rounding to float32; only needed with truth
    truth: list[Truth] | None


def to_numpy(name: str, value: Array) -> Numbers:
    return NUMPY.take(name, value)


def to_xywh(corners: Floats) -> Floats:
    xywh = corners.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    return xywh


def to_corners(xywh: Floats) -> Floats:
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def to_results(image: Candidates) -> Scored:
    return Scored(to_xywh(image.boxes), image.scores.astype(np.float64), image.labels)


def _per_box(name: str, value: Array, count: int) -> Numbers:
    column = to_numpy(name, value)
    if column.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have shape [{count}], one per box, got {list(column.shape)}")
    return column.reshape(count)


def _whole(labels: Numbers) -> Ints:
    if labels.dtype.kind in "iu":
        return cast(Ints, labels)
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
        sound = checks.is_whole_label(labels, whole, np.float64(checks.LABEL_BOUND))
    if not sound.all():
        row = sound.argmin()
        raise ValueError(f"labels must hold whole numbers, but row {row} is {labels[row]}")
    return whole


def as_image(boxes: Array, scores: Array, labels: Array, scores_name: str = "scores") -> Candidates:
    """The arrays in the dtype that fastnms works in. Without labels, every box is of class 0."""
    corners = to_numpy("boxes", boxes)
    if corners.shape != (0,) and corners.shape[1:] != (4,):
        raise ValueError(f"boxes must have shape [N, 4], got {list(corners.shape)}")
    count = len(corners)
    values = _per_box(scores_name, scores, count)
    dtype = np.float32 if np.result_type(corners, values, np.float32) == np.float32 else np.float64
    return Candidates(
        corners.reshape(count, 4).astype(dtype, copy=False),
        values.astype(dtype, copy=False),
        np.zeros(count, np.int64) if labels is None else _whole(_per_box("labels", labels, count)),
    )


def as_truth(boxes: Array, labels: Array, crowd: Array = None) -> Truth:
    """From xyxy boxes. As in `nms`, a stray inverted one is allowed, but not a majority."""
    crowd = np.zeros(len(to_numpy("boxes", boxes))) if crowd is None else crowd
    image = as_image(boxes, crowd, labels, "iscrowd")
    if (broken := ~np.isfinite(image.boxes).all(axis=1)).any():
        raise ValueError(f"boxes has a NaN or infinite coordinate in row {broken.argmax()}")
    xywh = to_xywh(image.boxes)
    if (inverted := np.count_nonzero((xywh[:, 2:] < 0).any(axis=1))) > max(len(xywh) / 2, 1):
        raise ValueError(
            f"{inverted} of {len(xywh)} boxes have a negative width or height; is the format right?"
        )
    return Truth(xywh, image.labels, image.scores != 0)


def as_dataset(
    boxes: Sequence[Array],
    scores: Sequence[Array],
    labels: Sequence[Array] | None,
    truth: Sequence[Sequence[Array]] | None,
) -> Dataset:
    """From the arguments of `compare`. `nms_many` names what is wrong with the first three."""
    fastnms.nms_many(boxes, scores, labels=labels, max_output=1, device="cpu")
    images = list(map(as_image, boxes, scores, [None] * len(boxes) if labels is None else labels))
    if truth is None:
        return Dataset(images, [], None)
    if len(truth) != len(images):
        raise ValueError(f"truth has {len(truth)} images, but boxes has {len(images)}")
    annotated = []
    for number, fields in enumerate(truth):
        with about(f"truth of image {number}"):
            if len(fields) not in (2, 3):
                raise ValueError("expected (boxes, labels) or (boxes, labels, iscrowd)")
            annotated.append(as_truth(*fields))
    return Dataset(images, list(map(to_results, images)), annotated)
