"""The metric between one box and another, or a block of others."""

import numpy as np

from fastnms.cpu.boundary.calls import poll, refuse
from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.shapes.blocks import Blocks, block_at, box_at, intersection
from fastnms.cpu.kernels.shapes.shape import call_overlap
from fastnms.cpu.lang import *
from fastnms.rules import Options, metrics
from fastnms.rules.formulas import Box, Constants, Real
from fastnms.rules.metrics import METRICS, Bound

TINY_AREA = 2.0**-100  # smaller ones may have lost digits
BOUNDS = np.array([metric.bound for metric in METRICS.values()])
IOU = list(METRICS).index("iou")

_metric = formula_table([metric.formula for metric in METRICS.values()])
_iou = formula(metrics.iou)
_BELOW_ROUNDING = 0.99


@inline
def overlap_of(options: Options, box: Box, other: Box) -> Real:
    """The metric between upright boxes. `other` may be a block."""
    offset = options.pixel_offset
    zero = offset - offset  # if it knew the value, LLVM would split each `max` in two steps
    constants = Constants(offset, zero, same_type(0.5, zero))
    if (options.metric == IOU) & (offset == 0):  # the usual case: adding -0.0 compiles to nothing
        return _iou(intersection(other, box, same_type(-0.0, zero), zero), box, other, constants)
    return _metric(options.metric, (intersection(other, box, offset, zero), box, other, constants))


@inline
def overlaps(job: Job, box: Box, row: int, others: Blocks, block: int, wanted: int) -> Lanes:
    """The metric between `box`, which is `row` of the input, and each box of a block.

    Other shapes than upright boxes are measured one by one, so only where it matters: the lanes
    that are not `wanted`, or that cannot exceed the threshold, are 0.
    """
    hulls, options = block_at(others.fields, block), job.options
    if job.upright:
        return overlap_of(options, box, hulls)

    needed = _needed(options, box[4], hulls[4])
    wanted &= bits(_may_share(box, hulls, needed))
    if not wanted:
        return repeat(0, needed)
    values = stack(needed, LANES)
    store(values, 0, needed)
    _measure(job, row, part(others.rows, block * LANES, len(others.rows)), wanted, values)
    return load(values, 0)


@inline
def overlap_between(job: Job, boxes: Blocks, slot: int, other_slot: int) -> float:
    """`overlaps` for one pair."""
    box, other = box_at(boxes.fields, slot), box_at(boxes.fields, other_slot)
    if job.upright:
        return overlap_of(job.options, box, other)
    needed = _needed(job.options, box[4], other[4])
    if not _may_share(box, other, needed):
        return same_type(0, boxes.fields)
    value = _measure_pair(job, boxes.rows[slot], boxes.rows[other_slot], needed)
    return same_type(value, boxes.fields)


@inline
def _may_share(hull: Box, others: Box, needed: Real) -> bool:
    """Hulls share at least as much as the shapes inside them."""
    width = min(others[2], hull[2]) - max(others[0], hull[0])
    height = min(others[3], hull[3]) - max(others[1], hull[1])
    return (min(width, height) > 0) & (min(width * height, min(others[4], hull[4])) >= needed)


@inline
def _needed(options: Options, area: Real, areas: Lanes) -> Lanes:
    """A shared area below which the metric cannot exceed the threshold."""
    threshold, bound = options.iou_threshold, BOUNDS[options.metric]
    if bound == Bound.IOU:
        needed = (area + areas) * (threshold / (1 + threshold))
    else:
        needed = min(area, areas) * where(bound == Bound.IOS, threshold, 0)
    return where(needed > TINY_AREA, needed * _BELOW_ROUNDING, 0)


@kernel
def _measure(job: Job, row: int, others: Integers, wanted: int, values: Reals) -> None:
    """Replace each of `values`, the area that is needed, by the metric or by 0."""
    needed = stack(values, LANES)
    store(needed, 0, load(values, 0))
    store(values, 0, 0)
    if job.outlines.is_slow:
        poll(job.call)
    for lane in set_bits(wanted):
        values[lane] = _measure_pair(job, row, others[lane], needed[lane])


@inline
def _measure_pair(job: Job, row: int, other_row: int, needed: float) -> float:
    records, size = job.outlines.records, job.outlines.size
    record = part(records, row * size, (row + 1) * size)
    other = part(records, other_row * size, (other_row + 1) * size)
    shared, own, theirs = call_overlap(job.outlines.overlap, record, other, needed)
    if shared != shared:
        refuse(job.call)
    if shared == 0:
        return 0.0
    a, b = (0.0, 0.0, 0.0, 0.0, own), (0.0, 0.0, 0.0, 0.0, theirs)
    return _metric(job.options.metric, (shared, a, b, Constants(0.0, 0.0, 0.5)))
