"""The bottom layer: what a call asks for, and the formulas that every target shares."""

from enum import IntEnum
from typing import Any, NamedTuple

MAX_CANDIDATES = 2**31 - 1

# The largest magnitude of a coordinate, by the working dtype's size in bytes. Below it no
# area, union or squared diagonal can overflow.
COORDINATE_LIMIT = {4: 1e18, 8: 1e150}


class BoxFormat(IntEnum):
    XYXY = 0
    XYWH = 1
    CXCYWH = 2
    CXCYWHA = 3


class Metric(IntEnum):
    IOU = 0
    IOS = 1
    DIOU = 2


class Method(IntEnum):
    GREEDY = 0
    LINEAR = 1
    GAUSSIAN = 2
    MATRIX_LINEAR = 3
    MATRIX_GAUSSIAN = 4


class Rule(NamedTuple):
    """The checked options of one call. All are numbers, so that kernels can take them."""

    box_format: int
    pixel_offset: float
    metric: int
    method: int
    iou_threshold: float
    sigma: float
    score_threshold: float  # NaN keeps every score: test with `not score <= threshold`
    max_output: int  # MAX_CANDIDATES is no cap
    max_per_class: int


class Selection(NamedTuple):
    """How the entries of a score matrix become candidates."""

    multi_label: bool
    class_agnostic: bool
    max_candidates: int


class Detections(NamedTuple):
    """One image's detections, best first, in arrays of the same kind as the input.

    Attributes:
        boxes: `[K, 4]` as xyxy, or `[K, 5]` as cxcywha for rotated input.
        scores: `[K]`, decayed if the method decays them.
        labels: `[K]`, int64.
        indices: `[K]`, int64: the rows of the input that the detections came from.
    """

    boxes: Any
    scores: Any
    labels: Any
    indices: Any


class BadValues(Exception):
    """A target met a value that it must refuse. The facade finds which, and tells the caller."""
