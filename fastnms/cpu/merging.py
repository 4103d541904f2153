"""Methods that make new boxes: merging the groups of greedy NMS, and weighted boxes fusion."""

import numpy as np

from fastnms.cpu.loader import Variants
from fastnms.cpu.suppression import Array, labels_of, no_leaders, suppress
from fastnms.rules import BadValues, Detections, Rule

_MERGE, _FUSION = Variants("merge"), Variants("fusion_upright")


def _merged(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    rule: Rule,
    union: bool,
    kernels: Variants | None,
) -> tuple[Array, Array, Array]:
    """The leading rows, their merged boxes, and the sums of `kernels.merging.merge`."""
    leaders = no_leaders(len(scores))
    rows, _ = suppress(boxes, scores, labels, rule, leaders=leaders, kernels=kernels)
    groups = rows, leaders, np.empty(len(scores), np.int64)
    merged, sums = np.empty((len(rows), 4), boxes.dtype), np.zeros((len(rows), 6))
    if _MERGE[boxes.dtype](boxes, scores, groups, rule.box_format, union, sums, merged) < 0:
        raise BadValues
    return rows, merged, sums


def merge(boxes: Array, scores: Array, labels: Array | None, rule: Rule, union: bool) -> Detections:
    rows, merged, _ = _merged(boxes, scores, labels, rule, union, None)
    return Detections(merged, scores[rows], labels_of(labels, rows), rows)


def fuse(
    boxes: Array, scores: Array, labels: Array, rule: Rule, weights: Array
) -> tuple[Array, Array, Array]:
    """`scores` are already multiplied by their models' `weights`."""
    rows, fused, sums = _merged(boxes, scores, labels, rule, False, _FUSION)
    mean, size = sums[:, 4] / sums[:, 5] * scores[rows], sums[:, 5]
    confidence = (mean * np.minimum(size, len(weights)) / weights.sum()).astype(scores.dtype)
    order = np.argsort(-confidence, kind="stable")
    return fused[order], confidence[order], labels_of(labels, rows[order])
