"""The bottom layer: what a call asks for, and the formulas that every target shares."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, SupportsFloat, TypeAlias, TypeVar

import numpy as np

MAX_CANDIDATES = 2**31 - 1
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# The largest magnitude of a coordinate, by the working dtype's size in bytes. Below it no
# area, union or squared diagonal can overflow.
COORDINATE_LIMIT = {4: 1e18, 8: 1e150}

FULL_TURN = 6.2832  # in radians, rounded up
PROBABILITY_SLACK = 0.1  # by which a dequantised probability may miss the range from 0 to 1

if TYPE_CHECKING:  # so that a bare `Detections` is a whole type
    from typing_extensions import TypeVar as _TypeVar

    RealArray = _TypeVar("RealArray", default=Any)
    IntegerArray = _TypeVar("IntegerArray", default=Any)
else:
    RealArray, IntegerArray = TypeVar("RealArray"), TypeVar("IntegerArray")

Dtype: TypeAlias = np.dtype[Any]
HostArray: TypeAlias = np.ndarray[Any, Dtype]
Array: TypeAlias = Any  # whatever the target takes or gives: a NumPy array, or one on a GPU
Image: TypeAlias = tuple[Array, ...]  # boxes, scores, and labels or None
Images: TypeAlias = tuple[Image, ...]
Results: TypeAlias = tuple[Array, ...]  # one image's, as `Output` describes them
Found: TypeAlias = Sequence[Results] | None  # each image's, or None if a target refuses the input
OverlapFunction: TypeAlias = Callable[..., SupportsFloat]


class BoxFormat(IntEnum):
    XYXY = 0
    XYWH = 1
    CXCYWH = 2
    INTERVAL = 3
    CXCYWHA = 4
    XYZXYZ = 5
    POLYGON = 6
    MASK = 7


class Layout(NamedTuple):
    shape: str | None  # what the CPU target measures it as; upright boxes need none
    axes: tuple[int | str, ...]  # of one row; a name stands for any length

    @property
    def width(self) -> int:
        """How many numbers a row has, or 0 if that is not fixed."""
        return self.axes[0] if isinstance(self.axes[0], int) else 0


LAYOUTS: dict[int, Layout] = {
    BoxFormat.XYXY: Layout(None, (4,)),
    BoxFormat.XYWH: Layout(None, (4,)),
    BoxFormat.CXCYWH: Layout(None, (4,)),
    BoxFormat.INTERVAL: Layout(None, (2,)),
    BoxFormat.CXCYWHA: Layout("rotated", (5,)),
    BoxFormat.XYZXYZ: Layout("cuboid", (6,)),
    BoxFormat.POLYGON: Layout("polygon", ("K", 2)),
    BoxFormat.MASK: Layout("mask", ("H", "W")),
}


class Flaw(IntEnum):
    """Signs that a shape is in another format. They are errors if most candidates show one."""

    INVERTED = 0
    IN_DEGREES = 1
    PADDED = 2
    TANGLED = 3


class Method(IntEnum):
    GREEDY = 0
    FAST = 1
    SOFT = 2
    MATRIX = 3
    FUSION = 4


class Output(IntEnum):
    """The arrays that a target returns for each image."""

    INDICES = 0
    INDICES_AND_SCORES = 1
    LEADERS = 2
    DETECTIONS = 3  # boxes, scores, labels and indices
    MEANS = 4  # the same, with each box the weighted mean of those that it leads
    UNIONS = 5  # the same, with each box enclosing them


class Options(NamedTuple):
    """The checked options of one call. Kernels get the fields that are int, float or bool."""

    method: int
    output: int
    box_format: int
    metric: int  # a position in `metrics.METRICS`
    decay: int  # a position in `decays.DECAYS`
    pixel_offset: float
    iou_threshold: float  # no overlap up to this has any effect
    score_threshold: float  # NaN admits every score: test with `not score <= threshold`
    inverse_sigma: float
    max_output: int  # MAX_CANDIDATES at most, as are the other caps
    max_per_class: int
    class_agnostic: bool
    multiplies_scores: bool  # so that they must be finite and not negative
    multi_label: bool  # this and the next two say how a score matrix becomes candidates
    logits: bool
    max_candidates: int
    shape: str | None  # what measures a pair on the CPU; None where the metric's formula does alone
    function: OverlapFunction | None  # the caller's own metric


def batch_axes(boxes: Array, options: Options) -> tuple[int, ...]:
    """Those that come before N, as `box_iou` allows. Rows for a function can have none."""
    axes = LAYOUTS[options.box_format].axes
    return () if options.function else boxes.shape[: -1 - len(axes)]


def working_dtype(*arrays: Array) -> Dtype:
    """`np.result_type(*arrays, np.float32)`, but at most float64."""
    for array in arrays:
        dtype = array.dtype
        if dtype is not FLOAT32 and dtype.itemsize > (4 if dtype.kind == "f" else 2):
            return FLOAT64
    return FLOAT32


class Coding(NamedTuple):
    """Stored integers stand for the float32 `(value - zero_point) * scale`."""

    scale: float = 1.0
    zero_point: float = 0.0


class Codings(NamedTuple):
    """Of a head's arrays."""

    boxes: Coding = Coding()
    scores: Coding = Coding()
    objectness: Coding = Coding()


class Head(NamedTuple):
    """A detector's output, as a target takes it. The first three may have a batch axis."""

    boxes: Array
    scores: Array
    objectness: Array | None
    thresholds: Array | None  # by class, in the working dtype and on the host; NaN admits all
    codings: Codings
    dtype: np.dtype[np.floating]  # the working one


if TYPE_CHECKING:  # Python 3.10 has no generic named tuples

    class _Detections(NamedTuple, Generic[RealArray, IntegerArray]):
        boxes: RealArray
        scores: RealArray
        labels: IntegerArray
        indices: IntegerArray
else:
    _Detections = namedtuple("Detections", "boxes scores labels indices")


class Detections(_Detections[RealArray, IntegerArray]):
    """One image's detections, best first, in arrays of the same kind as the input.

    It is a named tuple, and can be pickled.

    Attributes:
        boxes: `[K, 4]` as xyxy, whichever upright format came in. Rotated boxes, intervals and
            other shapes are as they came; masks are `[K, H, W]`.
        scores: `[K]`, decayed if the method decays them.
        labels: `[K]`, int64, or uint64 if they came so. Zeros if there were none.
        indices: `[K]`, int64: the rows of the input that the detections came from.

    Examples:
        >>> boxes, scores, labels, indices = fastnms.merge_boxes([[0, 0, 4, 4]], [0.5], labels=[7])
        >>> labels
        array([7])
    """

    __slots__ = ()
