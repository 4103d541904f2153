"""Methods that make new boxes: merging the groups of greedy NMS, and weighted boxes fusion."""

import numpy as np

from fastnms.cpu.loader import Variants
from fastnms.cpu.suppression import Array, corners, labels_of, suppress
from fastnms.rules import Detections, Rule

_ENCLOSE, _AVERAGE, _FUSION = Variants("enclose"), Variants("average"), Variants("fusion_upright")


def _merged(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    rule: Rule,
    union: bool,
    kernels: Variants | None,
) -> tuple[Array, Array, Array]:
    """The leading rows, their merged boxes, and the sums that `average` describes."""
    leaders = np.full(len(scores), -1, np.int64)
    rows, _ = suppress(boxes, scores, labels, rule, leaders=leaders, kernels=kernels)
    places = np.empty(len(scores), np.int64)
    places[rows] = np.arange(len(rows))
    merged, sums = corners(boxes, rows, rule), np.zeros((len(rows), 6))
    if union:
        _ENCLOSE[boxes.dtype](boxes, rule.box_format, leaders, places, merged)
    else:
        _AVERAGE[boxes.dtype](boxes, rule.box_format, scores, leaders, places, sums, merged)
    return rows, merged, sums


def merge(boxes: Array, scores: Array, labels: Array | None, rule: Rule, union: bool) -> Detections:
    rows, merged, _ = _merged(boxes, scores, labels, rule, union, None)
    return Detections(merged, scores[rows], labels_of(labels, rows), rows)


def fuse(
    boxes: Array, scores: Array, labels: Array, rule: Rule, weights: Array
) -> tuple[Array, Array, Array]:
    """`scores` are already multiplied by their models' `weights`."""
    rows, fused, sums = _merged(boxes, scores, labels, rule, False, _FUSION)
    total, size = sums[:, 4], sums[:, 5]
    confidence = (total / size * np.minimum(size, len(weights)) / weights.sum()).astype(
        scores.dtype
    )
    order = np.argsort(-confidence, kind="stable")
    return fused[order], confidence[order], labels_of(labels, rows[order])
