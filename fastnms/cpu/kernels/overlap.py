"""Each metric's value between one box and a block."""

from typing import Any

from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.lanes import LANES, Lanes, bits, load, lowest_bit, store
from fastnms.cpu.compiler.spans import same_type, stack
from fastnms.cpu.kernels.blocks import Blocks, block_at, intersection
from fastnms.cpu.kernels.rotated import shared_area
from fastnms.rules import Metric, Rule, formulas
from fastnms.rules.formulas import Box

_over_union = inline(formulas.over_union)
_over_smaller = inline(formulas.over_smaller)
_centre_penalty = inline(formulas.centre_penalty)

_IOS, _DIOU = Metric.IOS.value, Metric.DIOU.value
_BELOW_ROUNDING = 1 - 2.0**-18


@inline
def _ratio(rule: Rule, shared: Lanes, area: Any, areas: Lanes) -> Lanes:
    if rule.metric == _IOS:
        return _over_smaller(shared, area, areas)
    return _over_union(shared, area, areas)


@inline
def _metric(rule: Rule, shared: Any, box: Box, other: Box, zero: Any) -> Any:
    ratio = _ratio(rule, shared, box[4], other[4])
    if rule.metric == _DIOU:
        return ratio - _centre_penalty(other, box, rule.pixel_offset, zero, same_type(0.5, zero))
    return ratio


@inline
def overlap_of(rule: Rule, box: Box, other: Box) -> Any:
    """The metric between two upright boxes."""
    zero = rule.pixel_offset - rule.pixel_offset
    return _metric(rule, intersection(other, box, rule.pixel_offset, zero), box, other, zero)


@inline
def overlaps(
    frames: Any, rule: Rule, box: Box, row: int, others: Blocks, block: int, wanted: int
) -> Lanes:
    """The metric between `box`, which is `row` of the input, and each box of a block.

    Rotated boxes are measured one by one, so only where it matters: the lanes that are not
    `wanted`, or that cannot exceed the threshold, are 0.
    """
    boxes = block_at(others.fields, block)
    zero = rule.pixel_offset - rule.pixel_offset  # if it knew, LLVM would split `max` in two steps
    shared = intersection(boxes, box, rule.pixel_offset, zero)
    if frames is not None:
        # The hulls share at least as much as the boxes inside them.
        bound = _ratio(rule, min(min(shared, box[4]), boxes[4]), box[4], boxes[4])
        wanted &= bits(bound > rule.iou_threshold * _BELOW_ROUNDING)
        areas = stack(zero, LANES)
        store(areas, 0, zero)
        while wanted:
            lane = lowest_bit(wanted)
            areas[lane] = shared_area(frames, row, others.rows[block * LANES + lane])
            wanted &= wanted - 1
        shared = load(areas, 0)

    return _metric(rule, shared, box, boxes, zero)
