"""Each metric's value between one box and another, or a block of others."""

from typing import Any

from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.lanes import LANES, Lanes, bits, load, lowest_bit, store, where
from fastnms.cpu.compiler.spans import same_type, stack
from fastnms.cpu.kernels.blocks import Blocks, block_at, intersection
from fastnms.cpu.kernels.reach import TINY_AREA
from fastnms.cpu.kernels.rotated import shared_area
from fastnms.rules import Metric, Rule, formulas
from fastnms.rules.formulas import Box, Real

_over_union = inline(formulas.over_union)
_over_smaller = inline(formulas.over_smaller)
_centre_penalty = inline(formulas.centre_penalty)

_IOU, _IOS, _DIOU = Metric.IOU.value, Metric.IOS.value, Metric.DIOU.value
_BELOW_ROUNDING = 0.99


@inline
def _ratio(rule: Rule, shared: Real, area: Real, other_area: Real) -> Real:
    if rule.metric == _IOS:
        return _over_smaller(shared, area, other_area)
    return _over_union(shared, area, other_area)


@inline
def overlap_of(rule: Rule, box: Box, other: Box) -> Real:
    """The metric between upright boxes. `other` may be a block."""
    offset = rule.pixel_offset
    zero = offset - offset  # if it knew the value, LLVM would split each `max` in two steps
    if (rule.metric == _IOU) & (offset == 0):  # the usual case: adding -0.0 compiles to nothing
        return _over_union(intersection(other, box, same_type(-0.0, zero), zero), box[4], other[4])
    ratio = _ratio(rule, intersection(other, box, offset, zero), box[4], other[4])
    if rule.metric == _DIOU:
        return ratio - _centre_penalty(other, box, offset, zero, same_type(0.5, zero))
    return ratio


@inline
def overlaps(
    frames: Any, rule: Rule, box: Box, row: int, others: Blocks, block: int, wanted: int
) -> Lanes:
    """The metric between `box`, which is `row` of the input, and each box of a block.

    Rotated boxes are measured one by one, so only where it matters: the lanes that are not
    `wanted`, or that cannot exceed the threshold, are 0.
    """
    boxes = block_at(others.fields, block)
    if frames is None:
        return overlap_of(rule, box, boxes)

    zero = same_type(0, others.fields)
    needed = _needed(rule, box[4], boxes[4])
    needed = where(needed > TINY_AREA, needed * _BELOW_ROUNDING, 0)
    # The hulls share at least as much as the boxes inside them.
    wanted &= bits(min(min(intersection(boxes, box, zero, zero), box[4]), boxes[4]) > needed)
    shared, least = stack(zero, LANES), stack(zero, LANES)
    store(shared, 0, zero)
    store(least, 0, needed)
    while wanted:
        lane = lowest_bit(wanted)
        shared[lane] = shared_area(frames, row, others.rows[block * LANES + lane], least[lane])
        wanted &= wanted - 1
    return _ratio(rule, load(shared, 0), box[4], boxes[4])


@inline
def _needed(rule: Rule, area: Real, areas: Lanes) -> Lanes:
    """The shared area at which the ratio reaches the threshold."""
    if rule.metric == _IOS:
        return min(area, areas) * rule.iou_threshold
    return (area + areas) * (rule.iou_threshold / (1 + rule.iou_threshold))
