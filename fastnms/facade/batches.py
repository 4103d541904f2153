"""The functions that return `Detections` for many images, or for a detector's raw output."""

# A `Quantized` tensor suits both overloads of a function, and rightly gets the first.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Any, overload

from numpy import ndarray

from fastnms.facade.arrays import zipped
from fastnms.facade.heads import Batch
from fastnms.facade.options import make_options
from fastnms.facade.quantized import Quantized
from fastnms.facade.recording import is_recording, operators
from fastnms.facade.route import route
from fastnms.facade.tasks import HEAD, MANY_IMAGES
from fastnms.facade.types import (
    ArrayLike,
    BoxFormatName,
    DeviceName,
    Floats,
    HeadKeywords,
    Indices,
    ManyKeywords,
    MetricChoice,
    PerImage,
    Tensor,
)
from fastnms.rules import Array, Detections

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from fastnms.facade.types import OneOrMany


@overload
def nms_many(
    boxes: Sequence[Tensor | Quantized[Tensor]] | Tensor | Quantized[Tensor],
    scores: PerImage,
    iou_threshold: float = ...,
    **_: Unpack[ManyKeywords],
) -> list[Detections[Tensor, Tensor]]: ...
@overload
def nms_many(
    boxes: PerImage, scores: PerImage, iou_threshold: float = ..., **_: Unpack[ManyKeywords]
) -> list[Detections[Floats, Indices]]: ...
def nms_many(
    boxes: Array,
    scores: PerImage,
    iou_threshold: float = 0.5,
    *,
    labels: PerImage | None = None,
    method: str = "greedy",
    sigma: float = 0.5,
    score_threshold: float | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> list[Detections[Array, Array]]:
    """NMS on each of many images, spread over threads.

    The thresholds default to 0.5 and None for every method, not to those of `soft_nms`.

    Args:
        boxes, scores, labels: Sequences with an array per image, of any lengths.
        method: `"greedy"`; Soft-NMS with `"linear"` or `"gaussian"` decay; Gaussian `"matrix"`
            NMS; or `"fast"`, YOLACT's rule, by which a suppressed box still suppresses.
        sigma: As in `soft_nms`.
        iou_threshold, score_threshold, max_output, box_format, pixel_offset, metric, device: As
            in `nms`, for each image.

    Returns:
        One `Detections` per image.

    Raises:
        ValueError, TypeError: As in `nms` and `soft_nms`. The message names the image.

    Examples:
        >>> boxes = [[0, 0, 10, 10], [0, 0, 10, 9]]
        >>> first, second = fastnms.nms_many([boxes, []], [[0.8, 0.9], []])
        >>> first.indices, second.boxes.shape
        (array([1]), (0, 4))
    """
    if is_recording():
        given = boxes, scores, iou_threshold, labels, method, sigma, score_threshold, max_output
        return operators().run_outside(nms_many, *given, box_format, pixel_offset, metric, device)
    options = make_options(
        "nms_many",
        box_format,
        pixel_offset,
        metric,
        iou_threshold,
        score_threshold,
        max_output,
        method,
        sigma,
    )
    found = route(MANY_IMAGES, zipped(boxes, scores, labels, "image"), options, device)
    return [tuple.__new__(Detections, arrays) for arrays in found]


@overload
def multiclass_nms(
    boxes: Tensor | Quantized[Tensor],
    scores: ArrayLike,
    iou_threshold: float = ...,
    **_: Unpack[HeadKeywords],
) -> OneOrMany[Tensor, Tensor]: ...
@overload
def multiclass_nms(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: float = ..., **_: Unpack[HeadKeywords]
) -> OneOrMany[Floats, Indices]: ...
def multiclass_nms(
    boxes: Array,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    objectness: ArrayLike | None = None,
    logits: bool = False,
    classes: ArrayLike | Set[int] | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
    max_candidates: int | None = None,
    max_per_class: int | None = None,
    method: str = "greedy",
    sigma: float = 0.5,
    score_threshold: float | ArrayLike | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> Any:
    """From a detector's boxes and class scores to its detections, in one call.

    Slices, transposes, float16 and 8-bit `Quantized` values are read in place. The steps are:

    1. `objectness` multiplies each box's class scores. A box whose objectness is not above the
       least `score_threshold` is ruled out, and its scores may hold anything.
    2. A candidate is a (box, class) pair whose score is above `score_threshold`. With
       `multi_label=False` only each box's best class can be one. `classes` then filters them.
    3. The best `max_candidates` enter. Ties go to the lower box, then to the lower class.
    4. `method` runs within each class, or across all with `class_agnostic=True`.
    5. The best `max_per_class` of each class leave, and of those the best `max_output`.

    Args:
        boxes: `[N, 4]` or `[N, 1, 4]`, or `[N, C, 4]` for a box per class; 5 wide if rotated.
        scores: `[N, C]`. With a leading batch axis on every array, each option holds per image.
        objectness: `[N]`. It and the scores must then be probabilities. Dequantised ones may miss
            the range from 0 to 1 by up to 0.1, and those below 0 count as 0.
        logits: If true, scores and objectness pass through a sigmoid first. Thresholds and results
            are probabilities, within a relative 1e-6 of NumPy's.
        classes: The columns of `scores` to keep. None keeps all.
        multi_label, class_agnostic, max_candidates, max_per_class: See the steps.
        score_threshold: A number, or `[C]` with one per class. Set it: without it, all N x C pairs
            are candidates.
        iou_threshold, method, sigma, max_output, box_format, pixel_offset, metric, device: As in
            `nms_many`, for upright and rotated boxes.

    Returns:
        One `Detections`, or a list of them for a batch. Labels are columns of `scores`, and
        indices are rows of `boxes`.

    Raises:
        ValueError, TypeError: As in `nms_many`; or a class is outside the matrix; or with
            `objectness`, a value that is read is no probability.

    Examples:
        >>> boxes, scores = [[0, 0, 10, 10], [0, 0, 10, 9]], [[0.9, 0.1], [0.8, 0.6]]
        >>> found = fastnms.multiclass_nms(boxes, scores, score_threshold=0.25)
        >>> found.indices, found.labels
        (array([0, 1]), array([0, 1]))
    """
    if boxes.__class__ is not ndarray and is_recording():
        given = boxes, scores, iou_threshold, objectness, logits, classes, multi_label
        limits = class_agnostic, max_candidates, max_per_class, method, sigma, score_threshold
        others = max_output, box_format, pixel_offset, metric, device
        return operators().run_outside(multiclass_nms, *given, *limits, *others)
    thresholds = None
    if isinstance(score_threshold, (list, tuple)) or getattr(score_threshold, "shape", None):
        thresholds, score_threshold = score_threshold, None
    options = make_options(
        "multiclass_nms",
        box_format,
        pixel_offset,
        metric,
        iou_threshold,
        score_threshold,  # type: ignore[arg-type]  # it is no array by now
        max_output,
        method,
        sigma,
        max_per_class,
        class_agnostic,
        multi_label,
        logits,
        max_candidates,
    )
    by_class = None if thresholds is None and classes is None else (thresholds, classes)
    found = route(HEAD, ((boxes, scores, objectness),), options, device, by_class)
    if type(found) is Batch:
        return [tuple.__new__(Detections, arrays) for arrays in found]
    return tuple.__new__(Detections, found[0])
