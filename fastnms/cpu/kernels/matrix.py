"""Matrix NMS of one group (Wang et al., 2020), without the matrix.

Boxes are visited best first. When its turn comes, a box has met all the better ones, so both
its own decay and its largest overlap with them are final.
"""

import math
from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import LANES, Lanes, bits, load, store, where
from fastnms.cpu.compiler.spans import Span, part, take
from fastnms.cpu.kernels.blocks import Blocks, Job, blocks_for, box_at
from fastnms.cpu.kernels.candidates import rank
from fastnms.cpu.kernels.overlap import overlaps
from fastnms.cpu.kernels.soft import linear_weight
from fastnms.cpu.kernels.team import worker
from fastnms.cpu.kernels.tree import build_tree, search, visit_at
from fastnms.rules import Method, Rule

SCAN_LIMIT = 640  # the size of group at which a tree overtakes meeting every pair

_LINEAR = Method.MATRIX_LINEAR.value


class _Met(NamedTuple):
    """By slot: what each box has met so far."""

    places: Span  # in visiting order; -1 past the end
    overlaps: Span  # the largest
    decays: Span  # the least `_decay`


@kernel
def matrix(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Write the rows that stay over the start of `group`, and return their number."""
    count = len(group)
    places, rest = take(arena, np.int32, count + LANES)
    largest, rest = take(rest, fields, count + LANES)
    decays, rest = take(rest, fields, count + LANES)
    for block in range(blocks_for(count)):
        store(places, block * LANES, -1)
        store(largest, block * LANES, 0)
        store(decays, block * LANES, job.rule.method == _LINEAR)
    met = _Met(places, largest, decays)
    if count <= SCAN_LIMIT:
        _with_every_pair(job, Blocks(fields, group), met)
    else:
        _with_tree(job, group, fields, met, rest)

    for slot in range(count):
        row, decay = group[places[slot]], np.float64(decays[slot])
        factor = decay if job.rule.method == _LINEAR else math.exp(decay / job.rule.sigma)
        job.final_scores[row] = job.scores[row] * factor
    staying = 0
    for place in range(count):
        group[staying] = row = group[place]
        staying += not job.final_scores[row] <= job.rule.score_threshold
    rank(job.final_scores, part(group, 0, staying), arena)
    return min(staying, job.rule.max_output, job.rule.max_per_class)


work = worker(matrix, ranked_from=2)


@inline
def _decay(rule: Rule, overlap: Lanes, compensation: float) -> Lanes:
    """`f(overlap) / f(compensation)`; if `f` is Gaussian, its logarithm times sigma."""
    if rule.method == _LINEAR:
        return linear_weight(overlap) / linear_weight(compensation)
    return (compensation - overlap) * (compensation + overlap)  # squares would cancel


@inline
def _meet(job: Job, boxes: Blocks, met: _Met, slot: int, block: int) -> None:
    """Let one box decay the worse ones of a block."""
    at, box = block * LANES, box_at(boxes.fields, slot)
    worse = load(met.places, at) > met.places[slot]
    overlap = overlaps(job.frames, job.rule, box, boxes.rows[slot], boxes, block, bits(worse))
    overlap = where(worse, max(0, overlap), 0)
    decay = _decay(job.rule, overlap, met.overlaps[slot])
    store(met.decays, at, min(load(met.decays, at), decay))  # a duplicate's 0 / 0 loses to anything
    store(met.overlaps, at, max(load(met.overlaps, at), overlap))


@inline
def _with_every_pair(job: Job, boxes: Blocks, met: _Met) -> None:
    count = len(boxes.rows)
    for slot in range(count):
        met.places[slot] = slot
    for slot in range(count - 1):
        for block in range(slot + 1 >> 4, blocks_for(count)):
            _meet(job, boxes, met, slot, block)


@kernel
def _with_tree(job: Job, group: Span, fields: Span, met: _Met, arena: Span) -> None:
    count = len(group)
    tree, _ = build_tree(job, group, fields, arena)
    for place in range(count):
        met.places[tree.slots[place]] = place
    for first in range(0, count, LANES):
        slots = part(tree.slots, first, min(first + LANES, count))
        start, stop = search(job, tree, slots)
        for visit in range(start, stop):
            block, lane = visit_at(tree, visit)
            _meet(job, tree.boxes, met, slots[lane], block)
