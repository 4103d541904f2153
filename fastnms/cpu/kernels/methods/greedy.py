"""Greedy NMS of one group. Its size decides how the overlapping boxes are found."""

import numpy as np

from fastnms.cpu import sizes
from fastnms.cpu.boundary.calls import poll_every
from fastnms.cpu.kernels.job import Job, most_results, notes_leaders
from fastnms.cpu.kernels.methods.regions import regions_wanted, settle_regions
from fastnms.cpu.kernels.neighbours.grid import choose_grid, regions_in
from fastnms.cpu.kernels.neighbours.scan import scan, scan_space
from fastnms.cpu.kernels.neighbours.sieve import (
    MOST_SIFTED,
    Sieve,
    after_pair,
    build_sieve,
    left_in,
    pair_at,
    sift,
    words_for,
)
from fastnms.cpu.kernels.neighbours.tree import (
    BATCHES_PER_POLL,
    Tree,
    build_tree,
    hide,
    next_batch,
    search,
    visit_at,
)
from fastnms.cpu.kernels.shapes.blocks import (
    Blocks,
    Marks,
    bit_in,
    bit_of,
    box_at,
    is_marked,
    load_boxes,
    load_group,
    take_marks,
)
from fastnms.cpu.kernels.shapes.overlap import overlap_between, overlaps
from fastnms.cpu.kernels.sorting import rank
from fastnms.cpu.lang import *

# In the time of sifting one word for one box.
_PAIR_COST, _TREE_COST = 3, 6  # of measuring a pair; of a box in a tree
_FREE_WORDS = 12  # with so few left, sifting to the end beats building a tree


@kernel
def greedy(job: Job, group: Integers, arena: Arena) -> int:
    """Write the rows that are kept over the start of `group`, and return their number."""
    if len(group) <= sizes.GREEDY_SCAN:
        kept = _with_scan(job, group, *load_group(job, group, arena))
    elif regions_wanted(job, len(group)) > 1:
        kept = _by_regions(job, group, arena)
    else:
        kept = _in_order(job, group, arena)
    if notes_leaders(job.options):
        for i in range(kept):
            job.leaders[group[i]] = group[i]
    return kept


@kernel
def _in_order(job: Job, group: Integers, arena: Arena) -> int:
    rank(job.scores, group, arena)
    fields, arena = load_group(job, group, arena)
    kept, undecided = 0, len(group)
    # Other shapes pass the sieve too often unless they fill their hulls.
    most_sifted = sizes.GREEDY_SIEVE if job.upright else sizes.HULL_SIEVE
    if len(group) <= most_sifted and job.outlines.fills_hull:
        kept, undecided = _with_sieve(job, group, fields, arena)
        load_boxes(job, part(group, kept, kept + undecided), fields)
    if undecided:
        kept += _with_tree(job, part(group, kept, kept + undecided), fields, arena)
    return min(kept, most_results(job.options))


@kernel
def _by_regions(job: Job, group: Integers, arena: Arena) -> int:
    grid, rest = choose_grid(job, group, regions_wanted(job, len(group)), arena)
    if regions_in(grid) == 1:
        return _in_order(job, group, arena)
    kept, waiting = settle_regions(job, grid, group, rest)
    if waiting:
        counted = replace(job, "inverted", stack(np.int64, 1))  # these have been, once
        kept += _in_order(counted, part(group, kept, kept + waiting), arena)
    rank(job.scores, part(group, 0, kept), arena)
    return kept


@inline
def _with_scan(job: Job, group: Integers, fields: Reals, arena: Arena) -> int:
    boxes, keys = scan_space(group, fields, same_type(0, fields), arena)
    for slot in range(len(group)):
        keys[slot] = job.scores[group[slot]]
    return scan(job, group, boxes, keys, same_type(-np.inf, keys), _accept, _suppress)


@inline
def _accept(job: Job, row: int, key: float) -> bool:
    return True


@inline
def _suppress(job: Job, keys: Lanes, overlap: Lanes, row: int, rows: Integers, block: int) -> Lanes:
    hit = overlap > job.options.iou_threshold
    if notes_leaders(job.options):
        _note_leader(job.leaders, row, rows, block, bits(hit & (keys >= -np.inf)))
    return where(hit, np.nan, keys)


@inline
def _note_leader(leaders: Integers, leader: int, rows: Integers, block: int, lanes: int) -> None:
    for lane in set_bits(lanes):
        leaders[rows[block * LANES + lane]] = leader


@kernel
def _with_sieve(job: Job, group: Integers, fields: Reals, arena: Arena) -> tuple[int, int]:
    """Sift for several of the best boxes that are left, and then measure all that passed.

    That is quick while each box that is kept suppresses many, or few words are left. Once a tree
    would be quicker, it stops. It returns how many rows are kept, and how many follow them
    undecided.
    """
    sieve, _ = build_sieve(job, fields, len(group), arena)
    words, limit = words_for(len(group)), most_results(job.options)
    kept, at_once, credit = 0, 1, _TREE_COST * len(group) // 16
    most_credit = credit
    for word in range(words):
        pending = left_in(sieve, word)
        while pending and kept < limit:
            if credit < 0:
                return kept, _list_undecided(sieve, word, pending, group, kept)
            later = pending
            for _ in range(at_once):
                later = without_lowest(later)
            tried = pending ^ later
            notes = sift(sieve, word, tried)
            pairs, hits = _measure_passed(job, sieve, Blocks(fields, group), word, notes)
            left = left_in(sieve, word)
            pending, winners = later & left, tried & left

            # Sifting for a box that an earlier one suppresses is wasted, so adapt the number.
            at_once = min(max(at_once + 1 - count_bits(tried ^ winners), 1), MOST_SIFTED)
            cost = count_bits(tried) * max(words - word - _FREE_WORDS, 0) + _PAIR_COST * pairs
            credit = min(credit + _TREE_COST * (hits + count_bits(winners)) - cost, most_credit)
            for lane in set_bits(winners):
                group[kept] = group[word * WIDE + lane]
                kept += 1
    return min(kept, limit), 0


@kernel
def _measure_passed(
    job: Job, sieve: Sieve, boxes: Blocks, word: int, notes: int
) -> tuple[int, int]:
    """Notes come best box first. Return the number of pairs, and of boxes suppressed."""
    if job.upright:  # as a constant, which gives boxes a loop of their own
        return _measure_pairs(replace(job, "upright", True), sieve, boxes, word, notes)
    return _measure_pairs(job, sieve, boxes, word, notes)


@inline
def _measure_pairs(job: Job, sieve: Sieve, boxes: Blocks, word: int, notes: int) -> tuple[int, int]:
    options, gone = job.options, sieve.gone
    note, passed, pairs, hits = 0, sieve.passed[0], 0, 0
    while note < notes:
        slot, other = pair_at(sieve, word, note, passed)
        note, passed = after_pair(sieve, note, passed)
        if not job.upright and (gone[slot] or gone[other]):  # for boxes, asking would cost more
            continue
        hit = int(overlap_between(job, boxes, slot, other) > options.iou_threshold)
        if notes_leaders(options) and not gone[other]:  # the last to try is the one that hits
            job.leaders[boxes.rows[other]] = boxes.rows[slot]
        gone[other] |= hit & ~gone[slot]
        pairs, hits = pairs + 1, hits + hit
    return pairs, hits


@inline
def _list_undecided(sieve: Sieve, word: int, pending: int, group: Integers, start: int) -> int:
    count = 0
    for slot in range(word * WIDE + lowest_bit(pending), len(group)):
        group[start + count] = group[slot]
        count += 1 - sieve.gone[slot]
    return count


@kernel
def _with_tree(job: Job, group: Integers, fields: Reals, arena: Arena) -> int:
    """Take the best 16 boxes that are left, and search for all of them at once."""
    count, limit = len(group), most_results(job.options)
    tree, arena = build_tree(job, group, fields, arena)
    left, _ = take_marks(count, True, arena)
    # A box meets the better ones of its batch too. A slow overlap may be one-sided, so goes alone.
    room = part(stack(np.int64, LANES), 0, 1 if job.outlines.is_slow else LANES)

    kept = position = batches = 0
    while position < count and kept < limit:
        slots, position = next_batch(tree, left, position, room)
        _suppress_with(job, tree, slots, left)
        for lane in range(len(slots)):
            group[kept] = tree.boxes.rows[slots[lane]]
            kept += int(is_marked(left, slots[lane]))
            if not job.upright:  # so that no later box is measured against it again
                left[block_of(slots[lane])] &= ~bit_of(slots[lane])
        poll_every(job.call, BATCHES_PER_POLL, batches)
        batches += 1
    return min(kept, limit)


@kernel
def _suppress_with(job: Job, tree: Tree, slots: Integers, left: Marks) -> None:
    """Visits come best box first, so one that an earlier box suppressed is gone by its turn."""
    start, stop = search(job, tree, slots)
    for visit in range(start, stop):
        block, lane = visit_at(tree, visit)
        box, slot = box_at(tree.batch, lane), slots[lane]
        wanted = where(is_marked(left, slot), left[block] & ~bit_in(block, slot), 0)
        row = tree.boxes.rows[slot]
        overlap = overlaps(job, box, row, tree.boxes, block, wanted)
        hits = bits(overlap > job.options.iou_threshold) & wanted
        left[block] ^= hits
        if left[block] == 0:
            hide(tree, block)
        if notes_leaders(job.options):
            _note_leader(job.leaders, row, tree.boxes.rows, block, hits)
