"""Matrix NMS of one group (Wang et al., 2020), without the matrix.

Boxes are visited best first. When its turn comes, a box has met all the better ones, so both
its own decay and its largest overlap with them are final.
"""

import math

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import LANES, Lanes, bits, convert, load, store, where
from fastnms.cpu.compiler.spans import Span, part, same_type, take
from fastnms.cpu.kernels.blocks import BLOCK, Job, box_at, first_lanes, set_box
from fastnms.cpu.kernels.candidates import rank
from fastnms.cpu.kernels.overlap import overlaps
from fastnms.cpu.kernels.soft import gaussian_exponent, linear_weight
from fastnms.cpu.kernels.team import worker
from fastnms.cpu.kernels.tree import Tree, build_tree, search, visit_at
from fastnms.rules import Method, Rule

_LINEAR = Method.MATRIX_LINEAR.value


@kernel
def matrix(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Write the rows that stay over the start of `group`, and return their number."""
    tree, arena = build_tree(job, group, fields, arena)
    order = tree.slots
    decays, arena = take(arena, np.float64, len(group) + LANES)
    _find_decays(job, tree, order, decays, arena)

    staying = 0
    for slot in range(len(group)):
        row = tree.boxes.rows[slot]
        factor = decays[slot] if job.rule.method == _LINEAR else math.exp(decays[slot])
        job.final_scores[row] = score = same_type(job.scores[row] * factor, fields)
        group[staying] = row
        staying += not score <= job.rule.score_threshold
    rank(job.final_scores, part(group, 0, staying), arena)
    return min(staying, job.rule.max_output, job.rule.max_per_class)


@inline
def _decay(rule: Rule, overlap: Lanes, compensation: float) -> Lanes:
    """`f(overlap) / f(compensation)`, or its logarithm if `f` is Gaussian."""
    if rule.method == _LINEAR:
        return linear_weight(overlap) / linear_weight(compensation)
    return gaussian_exponent(compensation, 1 / rule.sigma) - gaussian_exponent(
        overlap, 1 / rule.sigma
    )


@inline
def _find_decays(job: Job, tree: Tree, order: Span, decays: Span, arena: Span) -> None:
    count, boxes = len(order), tree.boxes
    batch, arena = take(arena, boxes.fields, BLOCK)
    ranks, arena = take(arena, np.int32, count + LANES)
    worst_overlaps, _ = take(arena, boxes.fields, count + LANES)
    for slot in range(count + LANES):
        ranks[slot], worst_overlaps[slot] = -1, 0
        decays[slot] = 1 if job.rule.method == _LINEAR else 0
    for place in range(count):
        ranks[order[place]] = place

    for first in range(0, count, LANES):
        for lane in range(min(LANES, count - first)):
            set_box(batch, lane, box_at(boxes.fields, order[first + lane]))
        start, stop = search(job, tree, batch, first_lanes(count - first))
        for visit in range(start, stop):
            block, lane = visit_at(tree, visit)
            box, row, at = box_at(batch, lane), boxes.rows[order[first + lane]], block * LANES
            worse = load(ranks, at) > first + lane
            overlap = overlaps(job.frames, job.rule, box, row, boxes, block, bits(worse))
            overlap = where(worse, max(0, overlap), 0)
            compensation = np.float64(worst_overlaps[order[first + lane]])
            decay = _decay(job.rule, convert(overlap, decays), compensation)
            store(decays, at, min(load(decays, at), decay))  # a duplicate's 0 / 0 loses to anything
            store(worst_overlaps, at, max(load(worst_overlaps, at), overlap))


work = worker(matrix, ranked_from=2)
