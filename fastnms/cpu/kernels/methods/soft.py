"""Soft-NMS of one group (Bodla et al., 2017).

A box's key is its current score in float64, so that thousands of slight decays lose nothing.
Under an exponential decay it is the score's logarithm: a decay is then a subtraction, and `exp`
runs once for each box instead of once for each pair.
"""

import math

import numpy as np

from fastnms.cpu import sizes
from fastnms.cpu.boundary.calls import poll_every
from fastnms.cpu.kernels.job import Job, most_results, stays
from fastnms.cpu.kernels.methods.decay import is_exponential, loss_of
from fastnms.cpu.kernels.neighbours.scan import scan, scan_space
from fastnms.cpu.kernels.neighbours.tournament import replay, start_tournament
from fastnms.cpu.kernels.neighbours.tree import build_tree, search_one, visit_at
from fastnms.cpu.kernels.shapes.blocks import bit_of, box_at, load_group
from fastnms.cpu.kernels.shapes.overlap import overlaps
from fastnms.cpu.lang import *
from fastnms.rules import Options

_SMALLEST, _LARGEST = math.ulp(0), float(np.finfo(np.float64).max)


@kernel
def soft(job: Job, group: Integers, arena: Arena) -> int:
    """Write the rows that are taken over the start of `group`, and return their number."""
    rows = span_at(0, np.uint32, 0)
    if not job.options.score_threshold >= 0:  # so that a score may be 0
        rows, arena = take(arena, np.uint32, len(group))
    for i in range(len(rows)):
        rows[i], job.final_scores[group[i]] = group[i], np.nan

    fields, arena = load_group(job, group, arena)
    if len(group) > sizes.SOFT_SCAN:
        taken = _with_tree(job, group, fields, arena)
    else:
        boxes, keys = scan_space(group, fields, 0.0, arena)
        for slot in range(len(group)):
            keys[slot] = _key_of(job.options, job.scores[group[slot]])
        taken = scan(job, group, boxes, keys, _floor(job.options), _accept, _decay)

    # A score of 0 cannot decay, so such boxes have left the loop. They come last, by row.
    for i in range(len(rows)):
        row = rows[i]
        if math.isnan(job.final_scores[row]) and taken < most_results(job.options):
            group[taken], job.final_scores[row] = row, 0
            taken += int(stays(job, row, 0.0))
    return taken


@inline
def _key_of(options: Options, score: float) -> float:
    return log(score) if is_exponential(options) else widened(score)


@inline
def _floor(options: Options) -> float:
    """A box with a lower key has left the loop."""
    if options.score_threshold > 0:
        return _key_of(options, options.score_threshold)
    return -_LARGEST if is_exponential(options) else _SMALLEST


@inline
def _accept(job: Job, row: int, key: float) -> bool:
    """Note the decayed score, and say whether it is still high enough."""
    score = same_type(exp(key) if is_exponential(job.options) else key, job.scores)
    # Rounding to float32 undoes the error of exp(log(score)); float64 needs this instead.
    if item_size(score) == 8 and key == _key_of(job.options, job.scores[row]):
        score = job.scores[row]
    job.final_scores[row] = score
    return stays(job, row, score)


@inline
def _decay(job: Job, keys: Lanes, overlap: Lanes, row: int, rows: Integers, block: int) -> Lanes:
    options = job.options
    # Each loss is right to seven digits, and so is a sum of them, however many there are.
    loss = convert(loss_of(options, where(overlap > options.iou_threshold, overlap, 0)), keys)
    return keys - loss if is_exponential(options) else keys * (1 - loss)


@kernel
def _with_tree(job: Job, group: Integers, fields: Reals, arena: Arena) -> int:
    """Take the winner of a tournament, decay the leaves that it reaches, and replay those."""
    tree, arena = build_tree(job, group, fields, arena)
    changed, arena = take(arena, np.uint32, tree.leaves + 1)
    keys, arena = take(arena, np.float64, tree.summaries[tree.root] + 1)
    for slot in range(len(group)):
        keys[slot] = _key_of(job.options, job.scores[tree.boxes.rows[slot]])
    tournament = start_tournament(tree, keys, _floor(job.options), arena)

    taken, limit = 0, most_results(job.options)
    while taken < limit and keys[tree.summaries[tree.root]] >= tournament.floor:
        slot = tournament.winners[tree.root]
        box, row, key = box_at(fields, slot), tree.boxes.rows[slot], keys[slot]
        keys[slot] = np.nan
        start = stop = stale = 0
        if _accept(job, row, key):
            group[taken] = row
            taken += 1
            start, stop = search_one(job, tree, slot)
        poll_every(job.call, 64, taken)

        for visit in range(start, stop):
            block, _ = visit_at(tree, visit)
            old = load(keys, block * LANES)
            overlap = overlaps(job, box, row, tree.boxes, block, bits(old >= tournament.floor))
            store(keys, block * LANES, _decay(job, old, overlap, row, tree.boxes.rows, block))
            # Keys only fall, so a leaf's winner stands unless it was decayed itself.
            changed[stale] = block
            decayed = bits(overlap > job.options.iou_threshold)
            stale += int((decayed & bit_of(tournament.winners[block])) != 0)
        for i in range(stale):
            replay(tree, tournament, changed[i])
        for visit in range(start):
            replay(tree, tournament, visit_at(tree, start - 1 - visit)[0])  # from the leaves up
        block = block_of(slot)
        while tournament.winners[tree.root] == slot and block <= tree.root:
            replay(tree, tournament, block)  # the search did not reach the box's own leaf
            block = block_of(tree.summaries[block])
    return taken
