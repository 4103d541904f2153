"""The functions that say which boxes belong together, or fuse them."""

# A `Quantized` tensor suits both overloads of a function, and rightly gets the first.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, overload

from numpy import ndarray

from fastnms.facade.arrays import take_weights, zipped
from fastnms.facade.options import make_options
from fastnms.facade.quantized import Quantized
from fastnms.facade.recording import is_recording, operators
from fastnms.facade.route import route
from fastnms.facade.tasks import MODELS, ONE_IMAGE
from fastnms.facade.types import (
    ArrayLike,
    BoxFormatName,
    DeviceName,
    Floats,
    FusionKeywords,
    GroupKeywords,
    Indices,
    MergeKeywords,
    MetricChoice,
    PerImage,
    Tensor,
)
from fastnms.rules import Array, Detections, Results

if TYPE_CHECKING:
    from typing_extensions import Unpack


@overload
def nms_groups(
    boxes: Tensor | Quantized[Tensor],
    scores: ArrayLike,
    iou_threshold: float = ...,
    **_: Unpack[GroupKeywords],
) -> Tensor: ...
@overload
def nms_groups(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: float = ..., **_: Unpack[GroupKeywords]
) -> Indices: ...
def nms_groups(
    boxes: Array,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    labels: ArrayLike | None = None,
    score_threshold: float | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> Array:
    """Which box suppressed which, in greedy NMS.

    Args:
        boxes, scores, iou_threshold, labels, score_threshold, box_format, pixel_offset, metric,
            device: As in `nms`.

    Returns:
        For each box, the int64 index of the first kept box that suppressed it: its own if it
        was kept, and -1 if its score is not above `score_threshold`.

    Raises:
        ValueError, TypeError: As in `nms`.

    Examples:
        >>> fastnms.nms_groups([[0, 0, 10, 10], [0, 0, 10, 9], [50, 50, 60, 60]], [0.8, 0.9, 0.5])
        array([1, 1, 2])
    """
    if boxes.__class__ is not ndarray and is_recording():
        given = boxes, scores, iou_threshold, labels, score_threshold
        return operators().run_outside(nms_groups, *given, box_format, pixel_offset, metric, device)
    options = make_options(
        "nms_groups", box_format, pixel_offset, metric, iou_threshold, score_threshold
    )
    return route(ONE_IMAGE, ((boxes, scores, labels),), options, device)[0][0]


@overload
def merge_boxes(
    boxes: Tensor | Quantized[Tensor],
    scores: ArrayLike,
    iou_threshold: float = ...,
    **_: Unpack[MergeKeywords],
) -> Detections[Tensor, Tensor]: ...
@overload
def merge_boxes(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: float = ..., **_: Unpack[MergeKeywords]
) -> Detections[Floats, Indices]: ...
def merge_boxes(
    boxes: Array,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    mode: Literal["weighted", "union"] = "weighted",
    labels: ArrayLike | None = None,
    score_threshold: float | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> Detections[Array, Array]:
    """Greedy NMS in which each kept box is merged with those that it suppressed.

    Args:
        mode: `"weighted"` gives the group's score-weighted mean (box voting), or its kept box if
            all its scores are 0. `"union"` gives the box that encloses the group.
        boxes, scores, iou_threshold, labels, score_threshold, box_format, pixel_offset, metric,
            device: As in `nms`, for upright boxes.

    Returns:
        The merged boxes as xyxy, each with its kept box's score, label and index.

    Raises:
        ValueError, TypeError: As in `nms`, or a score that weighs is negative or infinite.

    Examples:
        >>> fastnms.merge_boxes([[0, 0, 10, 10], [2, 0, 12, 10]], [0.5, 0.5]).boxes
        array([[ 1.,  0., 11., 10.]])
    """
    if boxes.__class__ is not ndarray and is_recording():
        given = boxes, scores, iou_threshold, mode, labels, score_threshold
        return operators().run_outside(
            merge_boxes, *given, box_format, pixel_offset, metric, device
        )
    options = make_options(
        "merge_boxes", box_format, pixel_offset, metric, iou_threshold, score_threshold, None, mode
    )
    return Detections(*route(ONE_IMAGE, ((boxes, scores, labels),), options, device)[0])


@overload
def weighted_boxes_fusion(
    boxes: Sequence[Tensor | Quantized[Tensor]] | Tensor | Quantized[Tensor],
    scores: PerImage,
    labels: PerImage,
    iou_threshold: float = ...,
    **_: Unpack[FusionKeywords],
) -> tuple[Tensor, Tensor, Tensor]: ...
@overload
def weighted_boxes_fusion(
    boxes: PerImage,
    scores: PerImage,
    labels: PerImage,
    iou_threshold: float = ...,
    **_: Unpack[FusionKeywords],
) -> tuple[Floats, Floats, Indices]: ...
def weighted_boxes_fusion(
    boxes: Array,
    scores: PerImage,
    labels: PerImage,
    iou_threshold: float = 0.55,
    *,
    weights: ArrayLike | None = None,
    score_threshold: float | None = None,
    box_format: BoxFormatName = "xyxy",
) -> Results:
    """Fuse several models' boxes for one image (Solovyev et al., 2021).

    Boxes come by descending `score * weight`. Each joins the cluster with its label whose fused
    box it overlaps most, above `iou_threshold`, or starts a new one. A fused box is its cluster's
    mean, weighted by `score * weight`. Its score is the cluster's mean score, weighted by `weight`,
    times `min(w, W) / W`. Here w is the sum of its boxes' weights, and W that of the models'.

    Args:
        boxes, scores, labels: Sequences with an array per model. Coordinates may be in any units.
        weights: One positive number per model, within a factor of 1e30; by default all 1. To leave
            a model out, drop its arrays.
        score_threshold: Only boxes whose own score, before its weight, is above it take part.
        iou_threshold, box_format: As in `nms`, for upright boxes.

    Returns:
        The fused boxes as xyxy, their scores and their labels, by descending score.

    Raises:
        ValueError, TypeError: As in `soft_nms`. The message names the model.

    Examples:
        >>> boxes = [[[0, 0, 10, 10]], [[2, 0, 12, 10]]]
        >>> fastnms.weighted_boxes_fusion(boxes, [[0.5], [0.5]], [[7], [7]])
        (array([[ 1.,  0., 11., 10.]]), array([0.5]), array([7]))
    """
    if is_recording():
        given = boxes, scores, labels, iou_threshold, weights, score_threshold
        return operators().run_outside(weighted_boxes_fusion, *given, box_format)
    options = make_options(
        "weighted_boxes_fusion", box_format, 0, "iou", iou_threshold, score_threshold
    )
    if labels is None:
        raise TypeError("labels must be a sequence with an array per model, got None")
    models = zipped(boxes, scores, labels, "model")
    if not models:
        raise ValueError("boxes must hold the array of at least one model, got none")
    scaled = None if weights is None else take_weights(weights, len(models))
    return route(MODELS, models, options, "cpu", scaled)[0][:3]
