"""Each metric's value between one box and a block, and its bound for searching a tree."""

from typing import Any

from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.lanes import LANES, Lanes, bits, load, lowest_bit, store
from fastnms.cpu.compiler.spans import Span, item_size, same_type, stack
from fastnms.cpu.kernels.blocks import BLOCK, MAX_AREA, Blocks, block_at, intersection
from fastnms.cpu.kernels.rotated import shared_area
from fastnms.rules import Metric, Rule, formulas
from fastnms.rules.formulas import Box

_over_union = inline(formulas.over_union)
_over_smaller = inline(formulas.over_smaller)
_centre_penalty = inline(formulas.centre_penalty)

_IOS, _DIOU = Metric.IOS.value, Metric.DIOU.value


@inline
def _ratio(rule: Rule, shared: Lanes, area: Any, areas: Lanes) -> Lanes:
    if rule.metric == _IOS:
        return _over_smaller(shared, area, areas)
    return _over_union(shared, area, areas)


@inline
def may_overlap(rule: Rule, box: Box, fields: Span, block: int) -> int:
    """The lanes of a block of hulls that may hold a box that overlaps `box` above the threshold.

    The best that a hull can hold is a box that shares all it can, and is as small as can be.
    DIoU is never above IoU, so it has the same bound.
    """
    hulls = block_at(fields, block)
    shared = intersection(hulls, box, rule.pixel_offset, same_type(0, fields))
    shared = min(shared, load(fields, block * BLOCK + MAX_AREA))
    bound = _ratio(rule, shared, box[4], max(hulls[4], shared))
    return int(bits(bound > _lowered(rule.iou_threshold)))


@inline
def _lowered(threshold: Any) -> Any:
    """The threshold, less what rounding may take off a bound. Nothing can exceed 1."""
    margin = 2.0**-18 if item_size(threshold) == 4 else 2.0**-46
    return same_type(threshold * (1 - margin) if threshold < 1 else 1e30, threshold)


@inline
def overlaps(
    frames: Any, rule: Rule, box: Box, row: int, others: Blocks, block: int, wanted: int
) -> Lanes:
    """The metric between `box`, which is `row` of the input, and each box of a block.

    Rotated boxes are measured one by one, so only where it matters: the lanes that are not
    `wanted`, or that cannot exceed the threshold, are 0.
    """
    boxes = block_at(others.fields, block)
    zero = same_type(0, others.fields)
    if frames is None:
        shared = intersection(boxes, box, rule.pixel_offset, zero)
    else:
        areas = stack(zero, LANES)
        store(areas, 0, zero)
        wanted &= may_overlap(rule, box, others.fields, block)
        while wanted:
            lane = lowest_bit(wanted)
            areas[lane] = shared_area(frames, row, others.rows[block * LANES + lane])
            wanted &= wanted - 1
        shared = load(areas, 0)

    ratio = _ratio(rule, shared, box[4], boxes[4])
    if rule.metric == _DIOU:
        return ratio - _centre_penalty(boxes, box, rule.pixel_offset, zero, same_type(0.5, zero))
    return ratio
