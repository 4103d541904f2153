"""The types of the public functions' arguments and results."""

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeAlias, TypedDict, TypeVar

import numpy as np

from fastnms.rules import IntegerArray, OverlapFunction, RealArray

Indices: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.floating[Any]]]


class _Shaped(Protocol):
    @property
    def shape(self) -> Sequence[int]: ...


class _DeviceArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


# A torch tensor on any device, or an array of CuPy or Numba. Results are of the same kind.
Tensor = TypeVar("Tensor", bound=_DeviceArray)
ArrayLike: TypeAlias = _Shaped | Sequence[Any]
PerImage: TypeAlias = Sequence[ArrayLike] | _Shaped

BoxFormatName: TypeAlias = Literal[
    "xyxy", "xywh", "cxcywh", "cxcywha", "xyzxyz", "interval", "polygon", "mask"
]
DeviceName: TypeAlias = Literal["cpu", "cuda"] | None
# The names of metrics are in `rules.metrics`, as those of decays are in `rules.decays`.
MetricChoice: TypeAlias = str | OverlapFunction


# The keywords of each function, for its overloads.


class OverlapKeywords(TypedDict, total=False):
    pixel_offset: int
    metric: MetricChoice
    device: DeviceName


class _Shared(OverlapKeywords, total=False):
    box_format: BoxFormatName


class _Filtered(_Shared, total=False):
    score_threshold: float | None


class GroupKeywords(_Filtered, total=False):
    labels: ArrayLike | None


class MergeKeywords(GroupKeywords, total=False):
    mode: Literal["weighted", "union"]


class BatchedKeywords(_Filtered, total=False):
    max_output: int | None


class NmsKeywords(GroupKeywords, BatchedKeywords):
    pass


class _Decaying(TypedDict, total=False):
    method: str
    sigma: float


class MatrixKeywords(GroupKeywords, BatchedKeywords, _Decaying):
    pass


class SoftKeywords(MatrixKeywords, total=False):
    iou_threshold: float


class ManyKeywords(BatchedKeywords, _Decaying, total=False):
    labels: PerImage | None


class HeadKeywords(_Shared, _Decaying, total=False):
    objectness: ArrayLike | None
    logits: bool
    classes: ArrayLike | Set[int] | None
    multi_label: bool
    class_agnostic: bool
    max_candidates: int | None
    max_per_class: int | None
    score_threshold: float | ArrayLike | None
    max_output: int | None


class FusionKeywords(TypedDict, total=False):
    weights: ArrayLike | None
    score_threshold: float | None
    box_format: BoxFormatName


if TYPE_CHECKING:

    class OneOrMany(Any, Generic[RealArray, IntegerArray]):
        """`Detections`, or a list of them: a type checker cannot see an array's number of axes."""

        boxes: RealArray
        scores: RealArray
        labels: IntegerArray
        indices: IntegerArray
