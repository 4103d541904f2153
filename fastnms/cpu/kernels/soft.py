"""Soft-NMS of one group (Bodla et al., 2017).

A box's key is its current score in float64, so that thousands of slight decays lose nothing.
Under Gaussian decay it is the score's logarithm: a decay is then a subtraction, and `exp` runs
once for each box instead of once for each pair.
"""

import math
from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import (
    LANES,
    Lanes,
    bits,
    convert,
    largest,
    load,
    lowest_bit,
    store,
    where,
)
from fastnms.cpu.compiler.spans import Span, item_size, same_type, take
from fastnms.cpu.kernels.blocks import Job, box_at
from fastnms.cpu.kernels.overlap import overlaps
from fastnms.cpu.kernels.scan import scan, scan_space
from fastnms.cpu.kernels.team import worker
from fastnms.cpu.kernels.tree import Tree, build_tree, hide, search_one, visit_at
from fastnms.rules import MAX_CANDIDATES, Method, Rule, formulas

SCAN_LIMIT = 256  # the size of group at which the tree overtakes the scan

_LINEAR = Method.LINEAR.value
linear_weight = inline(formulas.linear_weight)
gaussian_exponent = inline(formulas.gaussian_exponent)


@kernel
def soft(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Write the rows that are taken over the start of `group`, and return their number."""
    if len(group) > SCAN_LIMIT:
        return _with_tree(job, group, fields, arena)
    boxes, keys = scan_space(group, fields, 0.0, arena)
    for slot in range(len(group)):
        keys[slot] = _key_of(job.rule, job.scores[group[slot]])
    return scan(job, group, boxes, keys, _floor(job.rule), _accept, _decay)


@inline
def _key_of(rule: Rule, score: float) -> float:
    return np.float64(score) if rule.method == _LINEAR else math.log(np.float64(score))


@inline
def _floor(rule: Rule) -> float:
    """A box with a lower key can no longer be taken."""
    return _key_of(rule, rule.score_threshold) if rule.score_threshold > 0 else -np.inf


@inline
def _accept(job: Job, row: int, key: float) -> bool:
    """Note the decayed score, and say whether it is still above the threshold."""
    score = same_type(key if job.rule.method == _LINEAR else math.exp(key), job.scores)
    # Rounding to float32 undoes the error of exp(log(score)); float64 needs this instead.
    if item_size(score) == 8 and key == _key_of(job.rule, job.scores[row]):
        score = job.scores[row]
    job.final_scores[row] = score
    return not score <= job.rule.score_threshold


@inline
def _decay(job: Job, keys: Lanes, overlap: Lanes, row: int, rows: Span, block: int) -> Lanes:
    rule = job.rule
    overlap = where(overlap > rule.iou_threshold, overlap, 0)
    if rule.method == _LINEAR:
        return keys * linear_weight(convert(overlap, keys))
    # Each exponent is right to seven digits, and so is their sum, however many there are.
    inverse_sigma = min(1 / rule.sigma, np.finfo(job.scores.dtype).max)
    return keys - convert(gaussian_exponent(overlap, inverse_sigma), keys)


class _Tournament(NamedTuple):
    """The best key below each slot of a tree, and the leaf slot that holds it."""

    keys: Span
    winners: Span  # by block
    floor: float


@kernel
def _with_tree(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Take the winner of a tournament, decay the leaves that it reaches, and replay those."""
    count, limit = len(group), min(job.rule.max_output, job.rule.max_per_class)
    tree, arena = build_tree(job, group, fields, arena)
    changed, arena = take(arena, np.uint32, tree.leaves + 1)
    tournament = _start_tournament(job, tree, count, arena)
    keys, boxes = tournament.keys, tree.boxes

    taken = 0
    while taken < limit and keys[tree.summaries[tree.root]] >= tournament.floor:
        slot = tournament.winners[tree.root]
        box, row = box_at(fields, slot), tree.boxes.rows[slot]
        if not _accept(job, row, keys[slot]):
            break
        group[taken] = row
        taken += 1
        keys[slot] = np.nan

        start, stop = search_one(job, tree, slot)
        stale = 0
        for visit in range(start, stop):
            block, _ = visit_at(tree, visit)
            old = load(keys, block * LANES)
            present = bits(old >= tournament.floor)
            overlap = overlaps(job.frames, job.rule, box, row, boxes, block, present)
            store(keys, block * LANES, _decay(job, old, overlap, row, boxes.rows, block))
            # Keys only fall, so a leaf's winner stands unless it was decayed itself.
            changed[stale] = block
            stale += bits(overlap > job.rule.iou_threshold) >> (tournament.winners[block] & 15) & 1
        for i in range(stale):
            _replay(tree, tournament, changed[i])
        for visit in range(start):
            _replay(tree, tournament, visit_at(tree, start - 1 - visit)[0])  # from the leaves up
        block = slot >> 4
        while tournament.winners[tree.root] == slot and block <= tree.root:
            _replay(tree, tournament, block)  # a box that has no area reaches not even itself
            block = tree.summaries[block] >> 4
    return taken


@inline
def _start_tournament(job: Job, tree: Tree, count: int, arena: Span) -> _Tournament:
    keys, arena = take(arena, np.float64, tree.summaries[tree.root] + 1)
    winners, _ = take(arena, np.uint32, tree.root + 1)
    for slot in range(count):
        keys[slot] = _key_of(job.rule, job.scores[tree.boxes.rows[slot]])
    for slot in range(count, len(keys)):
        keys[slot] = np.nan
    tournament = _Tournament(keys, winners, _floor(job.rule))
    for block in range(tree.root + 1):
        _replay(tree, tournament, block)
    return tournament


@inline
def _replay(tree: Tree, tournament: _Tournament, block: int) -> None:
    """Find a block's best key again. Of equal keys the lowest row wins."""
    keys = load(tournament.keys, block * LANES)
    best = largest(max(tournament.floor, keys))
    tied = bits(keys == best)
    if not tied:
        tournament.keys[tree.summaries[block]] = np.nan
        if block != tree.root:
            hide(tree, block)
        return

    winner = _leaf_slot(tree, tournament, block * LANES + lowest_bit(tied))
    tied &= tied - 1
    while tied:
        rival = _leaf_slot(tree, tournament, block * LANES + lowest_bit(tied))
        winner = rival if tree.boxes.rows[rival] < tree.boxes.rows[winner] else winner
        tied &= tied - 1
    tournament.keys[tree.summaries[block]] = best
    tournament.winners[block] = winner


@inline
def _leaf_slot(tree: Tree, tournament: _Tournament, slot: int) -> int:
    block = slot >> 4
    return (
        slot
        if block < tree.leaves
        else tournament.winners[tree.first_children[block] + (slot & 15)]
    )


work = worker(soft, ranked_from=MAX_CANDIDATES + 1)
