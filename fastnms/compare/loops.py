"""The usual NumPy loops, as a baseline for speed. Each is a variant that `compare` accepts.

They take one image's xyxy boxes, go through its classes one by one, and give fastnms's results.
"""

from collections.abc import Callable

import numpy as np

from fastnms.compare.images import Ints
from fastnms.facade.types import Floats


def _classes(count: int, labels: Ints | None) -> list[Ints]:
    if labels is None:
        return [np.arange(count)]
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _overlaps(boxes: Floats) -> Callable[[int, Ints], Floats]:
    """A function that gives the IoU of one row with others."""
    x1, y1, x2, y2 = boxes.T
    areas = (x2 - x1) * (y2 - y1)
    tiny = np.finfo(np.float32).tiny

    def iou(best: int, rest: Ints) -> Floats:
        width = np.maximum(0, np.minimum(x2[best], x2[rest]) - np.maximum(x1[best], x1[rest]))
        height = np.maximum(0, np.minimum(y2[best], y2[rest]) - np.maximum(y1[best], y1[rest]))
        shared = width * height
        return shared / np.maximum(areas[best] + areas[rest] - shared, tiny)

    return iou


def _best_first(kept: list[int], scores: Floats) -> Ints:
    indices = np.array(kept, np.int64)
    return indices[np.lexsort((indices, -scores[indices]))]


def greedy(
    boxes: Floats, scores: Floats, labels: Ints | None = None, iou_threshold: float = 0.5
) -> Ints:
    """The indices of the kept boxes."""
    iou, kept = _overlaps(boxes), []
    for rows in _classes(len(scores), labels):
        rest = rows[np.argsort(-scores[rows], kind="stable")]
        while rest.size:
            best, rest = rest[0], rest[1:]
            kept.append(best)
            rest = rest[iou(best, rest) <= iou_threshold]
    return _best_first(kept, scores)


def _soft(
    boxes: Floats,
    scores: Floats,
    labels: Ints | None,
    decay: Callable[[Floats], Floats],
    score_threshold: float,
) -> tuple[Ints, Floats]:
    iou, kept, scores = _overlaps(boxes), [], scores.copy()
    for rest in _classes(len(scores), labels):
        while (rest := rest[scores[rest] > score_threshold]).size:
            best = rest[scores[rest].argmax()]
            kept.append(best)
            rest = rest[rest != best]
            scores[rest] *= decay(iou(best, rest))
    indices = _best_first(kept, scores)
    return indices, scores[indices]


def linear(
    boxes: Floats,
    scores: Floats,
    labels: Ints | None = None,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
) -> tuple[Ints, Floats]:
    """Linear Soft-NMS: the indices, and their decayed scores."""
    return _soft(
        boxes, scores, labels, lambda x: np.where(x > iou_threshold, 1 - x, 1), score_threshold
    )


def gaussian(
    boxes: Floats,
    scores: Floats,
    labels: Ints | None = None,
    sigma: float = 0.5,
    score_threshold: float = 0.001,
) -> tuple[Ints, Floats]:
    """Gaussian Soft-NMS: the indices, and their decayed scores."""
    return _soft(boxes, scores, labels, lambda x: np.exp(-x * x / sigma), score_threshold)
