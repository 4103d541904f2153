"""The functions that say which boxes belong together, or fuse them."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fastnms import cpu, cuda
from fastnms.facade import diagnosis
from fastnms.facade.arrays import (
    NUMPY,
    Array,
    ArrayLike,
    Host,
    is_ready,
    locate,
    take_image,
    take_images,
)
from fastnms.facade.options import GREEDY, BoxFormatName, DeviceName, MetricName, choose, make_rule
from fastnms.rules import BadValues, BoxFormat, Detections, Rule


def _take(
    function: str, image: tuple[Any, ...], rule: Rule, device: DeviceName
) -> tuple[Host, Any]:
    boxes, scores, labels = image
    if device is None and is_ready(boxes, scores, labels, rule):
        return NUMPY, image
    place = locate(device, boxes, scores, labels)
    if place.target is not cpu:
        raise cuda.lacks(function)
    return place, take_image(place, boxes, scores, labels, rule)


def _require_upright(function: str, rule: Rule) -> None:
    if rule.box_format == BoxFormat.CXCYWHA:
        raise ValueError(f"{function} cannot merge rotated boxes (box_format='cxcywha')")


def _check_weights(name: str, scores: Any, use: str) -> None:
    if len(scores) and not (scores.min() >= 0 and scores.max() < math.inf):
        diagnosis.check_weights(name, scores, use)


def nms_groups(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    labels: ArrayLike | None = None,
    score_threshold: float | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> Array:
    """Which box suppressed which, in greedy NMS. For the arguments see `nms`.

    Returns:
        For each box, the int64 index of the first kept box that suppressed it: its own if it
        was kept, and -1 if its score is not above `score_threshold`.
    """
    rule = make_rule(
        GREEDY, iou_threshold, 1.0, score_threshold, None, None, box_format, pixel_offset, metric
    )
    place, (boxes, scores, labels) = _take("nms_groups", (boxes, scores, labels), rule, device)
    try:
        leaders = cpu.leaders(boxes, scores, labels, rule)
    except BadValues:
        with diagnosis.of_refusal():
            diagnosis.check_image(boxes, scores, rule)
    return place.give(leaders)


def merge_boxes(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    mode: Literal["weighted", "union"] = "weighted",
    labels: ArrayLike | None = None,
    score_threshold: float | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> Detections:
    """Greedy NMS in which each kept box is merged with those that it suppressed.

    Args:
        mode: `"weighted"` gives the group's score-weighted mean (box voting), and needs finite
            scores that are not negative. `"union"` gives the box that encloses the group. For
            the other arguments see `nms`.

    Returns:
        The merged boxes as xyxy, each with its leader's score, label and index.
    """
    union = choose("mode", mode, {"weighted": False, "union": True})
    rule = make_rule(
        GREEDY, iou_threshold, 1.0, score_threshold, None, None, box_format, pixel_offset, metric
    )
    _require_upright("merge_boxes", rule)
    place, (boxes, scores, labels) = _take("merge_boxes", (boxes, scores, labels), rule, device)
    if not union:
        _check_weights("scores", scores, "mode='weighted'")
    try:
        merged = cpu.merge(boxes, scores, labels, rule, union)
    except BadValues:
        with diagnosis.of_refusal():
            diagnosis.check_image(boxes, scores, rule)
    return merged if place is NUMPY else Detections(*map(place.give, merged))


def _take_weights(place: Host, weights: ArrayLike, count: int) -> Any:
    weights = place.take("weights", weights).astype(float)
    if weights.shape != (count,) or not ((weights > 0) & (weights < math.inf)).all():
        raise ValueError(f"weights must be {count} positive numbers, one per model, got {weights}")
    # Only their ratios count. Scaled exactly to just below 1, they cannot overflow a score.
    return np.ldexp(weights, -math.frexp(weights.max())[1])


def _join_labels(parts: Sequence[Any]) -> Any:
    unsigned = [part for part in parts if part.dtype == np.uint64]
    if len(unsigned) == len(parts):
        return np.concatenate(parts)
    if any(int(part.max(initial=0)) >= 2**63 for part in unsigned):
        raise ValueError("labels of 2**63 or more need every model's labels to be uint64")
    return np.concatenate(parts, dtype=np.int64, casting="unsafe")


def weighted_boxes_fusion(
    boxes: Sequence[ArrayLike],
    scores: Sequence[ArrayLike],
    labels: Sequence[ArrayLike],
    iou_threshold: float = 0.55,
    *,
    weights: ArrayLike | None = None,
    score_threshold: float | None = None,
    box_format: BoxFormatName = "xyxy",
) -> tuple[Array, Array, Array]:
    """Fuse several models' boxes for one image (Solovyev et al., 2021).

    Boxes come by descending `score * weight`. Each joins the cluster with its label whose fused
    box it overlaps most, above `iou_threshold`, or starts a new one. A fused box is its
    cluster's weighted mean. Its score is their mean `score * weight`, times
    `min(boxes, models) / sum(weights)`.

    Args:
        boxes, scores, labels: One array per model. Coordinates may be in any units.
        weights: One positive number per model; by default all 1.
        score_threshold: Only boxes whose own score is above it take part.

    Returns:
        The fused boxes as xyxy, their scores and their labels, by descending score.
    """
    rule = make_rule(GREEDY, iou_threshold, 1.0, score_threshold, None, None, box_format, 0, "iou")
    _require_upright("weighted_boxes_fusion", rule)
    if labels is None:
        raise TypeError("labels must be a sequence with an array per model, got None")
    place, models = take_images(boxes, scores, labels, rule, "cpu", "model")
    if not models:
        raise ValueError("boxes must hold the array of at least one model, got none")
    weights = (
        np.ones(len(models)) if weights is None else _take_weights(place, weights, len(models))
    )

    parts = []
    for number, (model_boxes, model_scores, model_labels) in enumerate(models):
        _check_weights(f"scores of model {number}", model_scores, "fusion")
        rows = (
            slice(None)
            if score_threshold is None
            else diagnosis.above_threshold(model_scores, rule)
        )
        parts.append(
            (model_boxes[rows], model_scores[rows] * float(weights[number]), model_labels[rows])
        )
    # A model that found nothing has no say in the dtype.
    all_boxes, all_scores, all_labels = zip(
        *([p for p in parts if len(p[1])] or parts), strict=True
    )
    joined = np.concatenate(all_boxes), np.concatenate(all_scores), _join_labels(all_labels)
    try:
        fused = cpu.fuse(*joined, rule._replace(score_threshold=math.nan), weights)
    except BadValues:
        with diagnosis.of_refusal():
            for number, model in enumerate(models):
                diagnosis.check_image(*model[:2], rule, f" of model {number}")
            diagnosis.check_boxes("boxes of all models", joined[0], rule)
    return place.give(fused[0]), place.give(fused[1]), place.give(fused[2])
