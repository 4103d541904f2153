"""Matrix NMS (Wang et al., 2020) and Fast NMS (Bolya et al., 2019), without the matrix.

Boxes are visited best first. When its turn comes, a box has met all the better ones, so both its
own decay and its largest overlap with them are final. Fast NMS needs only that overlap.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu import sizes
from fastnms.cpu.boundary.calls import poll_every
from fastnms.cpu.kernels.job import Job, most_results, stays
from fastnms.cpu.kernels.methods.decay import is_exponential, loss_of
from fastnms.cpu.kernels.neighbours.tree import (
    BATCHES_PER_POLL,
    Tree,
    build_tree,
    hide,
    search,
    visit_at,
)
from fastnms.cpu.kernels.shapes.blocks import Blocks, box_at, load_group
from fastnms.cpu.kernels.shapes.overlap import IOU, overlaps
from fastnms.cpu.kernels.sorting import rank
from fastnms.cpu.lang import *
from fastnms.rules import Method, Options

_STEEP = 50  # from this inverse sigma on, losses that nearly cancel need float64


class _Met(NamedTuple):
    """By slot: what each box has met so far."""

    ranks: Integers  # its position in visiting order; -1 past the end
    overlaps: Reals  # the largest
    factors: Reals  # the least; under an exponential decay, its logarithm


@kernel
def matrix(job: Job, group: Integers, arena: Arena) -> int:
    """Write the rows that stay over the start of `group`, and return their number."""
    options, count = job.options, len(group)
    rank(job.scores, group, arena)
    fields, rest = load_group(job, group, arena)
    while options.method != Method.FAST and count and job.scores[group[count - 1]] == 0:
        count -= 1  # a score of 0 cannot decay, and is better only than other zeros
        job.final_scores[group[count]] = 0

    ranks, rest = take(rest, np.int32, count + LANES)
    highest, rest = take(rest, fields, count + LANES)
    factors, rest = take(rest, fields, count + LANES)
    for block in range(blocks_for(count)):
        store(ranks, block * LANES, -1)
        store(highest, block * LANES, 0)
        store(factors, block * LANES, 0 if is_exponential(options) else 1)
    met = _Met(ranks, highest, factors)
    boxes = Blocks(fields, part(group, 0, count))
    is_plain_iou = job.upright and options.metric == IOU and options.pixel_offset == 0
    if is_plain_iou and options.method == Method.MATRIX:
        # As constants, these give the usual call a copy of the loops without their branches.
        usual = replace(replace(options, "method", Method.MATRIX), "metric", IOU)
        usual = replace(usual, "pixel_offset", 0)
        _meet_all(replace(replace(job, "upright", True), "options", usual), boxes, met, rest)
    else:
        _meet_all(job, boxes, met, rest)

    if options.method == Method.FAST:
        staying = _keep_unmatched(job, group, met, rest)
    else:
        staying = _apply_factors(job, group, count, met)
        rank(job.final_scores, part(group, 0, staying), arena)
    return min(staying, most_results(options))


@inline
def _keep_unmatched(job: Job, group: Integers, met: _Met, arena: Arena) -> int:
    unmatched, _ = take(arena, np.uint8, len(group))
    for slot in range(len(group)):
        unmatched[met.ranks[slot]] = not met.overlaps[slot] > job.options.iou_threshold
    staying = 0
    for i in range(len(group)):
        group[staying] = group[i]
        staying += unmatched[i]
    return staying


@inline
def _apply_factors(job: Job, group: Integers, count: int, met: _Met) -> int:
    for slot in range(count):
        row, factor = group[met.ranks[slot]], widened(met.factors[slot])
        factor = exp(factor) if is_exponential(job.options) else factor
        job.final_scores[row] = job.scores[row] * factor
    staying = 0
    for i in range(len(group)):
        group[staying] = row = group[i]
        staying += int(stays(job, row, job.final_scores[row]))
    return staying


@inline
def _meet(job: Job, boxes: Blocks, met: _Met, slot: int, block: int) -> None:
    """Let one box act on the worse ones of a block."""
    at, options, is_fast = block * LANES, job.options, job.options.method == Method.FAST
    worse, highest = load(met.ranks, at) > met.ranks[slot], load(met.overlaps, at)
    wanted = bits(worse)
    if is_fast:  # a box that is out stays out
        wanted &= ~bits(highest > options.iou_threshold)
    overlap = overlaps(job, box_at(boxes.fields, slot), boxes.rows[slot], boxes, block, wanted)
    overlap, own = where(worse, max(0, overlap), 0), met.overlaps[slot]
    store(met.overlaps, at, max(highest, overlap))
    if not is_fast:
        if options.inverse_sigma < _STEEP:
            factor = _factor(options, overlap, own)
        else:
            factor = convert(_factor(options, convert(overlap, np.float64), widened(own)), own)
        # A duplicate's 0 / 0 loses to anything.
        store(met.factors, at, min(load(met.factors, at), factor))


@inline
def _factor(options: Options, overlap: Lanes, compensation: float) -> Lanes:
    """`f(overlap) / f(compensation)`; under an exponential decay, its logarithm."""
    loss, own = loss_of(options, overlap), loss_of(options, compensation)
    return own - loss if is_exponential(options) else (1 - loss) / (1 - own)


@inline
def _meet_all(job: Job, boxes: Blocks, met: _Met, arena: Arena) -> None:
    if len(boxes.rows) <= (
        sizes.FAST_SCAN if job.options.method == Method.FAST else sizes.MATRIX_SCAN
    ):
        _with_every_pair(job, boxes, met)
    else:
        _with_tree(job, boxes.rows, boxes.fields, met, arena)


@inline
def _with_every_pair(job: Job, boxes: Blocks, met: _Met) -> None:
    count = len(boxes.rows)
    for slot in range(count):
        met.ranks[slot] = slot
    for slot in range(count - 1):
        for block in range(block_of(slot + 1), blocks_for(count)):
            _meet(job, boxes, met, slot, block)


@inline
def _with_tree(job: Job, group: Integers, fields: Reals, met: _Met, arena: Arena) -> None:
    count = len(group)
    tree, _ = build_tree(job, group, fields, arena)
    for position in range(count):
        met.ranks[tree.slots[position]] = position
    for batch in range(blocks_for(count)):
        poll_every(job.call, BATCHES_PER_POLL, batch)
        slots = part(tree.slots, batch * LANES, min((batch + 1) * LANES, count))
        start, stop = search(job, tree, slots)
        for visit in range(start, stop):
            block, lane = visit_at(tree, visit)
            _meet(job, tree.boxes, met, slots[lane], block)
        if job.options.method == Method.FAST:
            for visit in range(start, stop):
                _hide_if_settled(job, tree, met, visit_at(tree, visit)[0], (batch + 1) * LANES)


@inline
def _hide_if_settled(job: Job, tree: Tree, met: _Met, block: int, position: int) -> None:
    """If each of its boxes is out or has had its turn, no later box can change a fate there."""
    waiting = bits(load(met.ranks, block * LANES) >= position)
    if not (waiting & ~bits(load(met.overlaps, block * LANES) > job.options.iou_threshold)):
        hide(tree, block)
