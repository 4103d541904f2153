"""A real 8,400 x 80 head with cxcywh boxes, laid out as detectors give it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bench.workloads import DATA

ROWS, COLUMNS, SLICES = LAYOUTS = "[N, C]", "[C, N]", "[N, 5 + C]"


class Head(NamedTuple):
    boxes: Any
    scores: Any  # always indexed as [..., N, C]
    objectness: Any = None


@cache
def batch(layout=ROWS, dtype="float32", images=2):
    with np.load(DATA / "head.npz") as arrays:
        raw = arrays["head"].take(range(images), axis=0, mode="wrap").astype(dtype)
    boxes, scores, objectness = raw[..., :4], raw[..., 5:], raw[..., 4]
    if layout == SLICES:
        return Head(boxes, scores, objectness)
    scores = scores * objectness[..., None]
    if layout == ROWS:
        return Head(boxes.copy(), scores)
    stored = np.concatenate([boxes, scores], axis=2).swapaxes(1, 2).copy()
    return Head(stored[:, :4].swapaxes(1, 2), stored[:, 4:].swapaxes(1, 2))


def singles(layout=ROWS, dtype="float32"):
    fields = (field for field in batch(layout, dtype) if field is not None)
    return [Head(*image) for image in zip(*fields, strict=True)]
