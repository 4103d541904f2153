"""Greedy NMS of one group. Its size decides how the overlapping boxes are found."""

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import LANES, LINE, Lanes, bits, lowest_bit, where
from fastnms.cpu.compiler.spans import Span, part, same_type, stack, take
from fastnms.cpu.kernels.blocks import Job, blocks_for, box_at, first_lanes
from fastnms.cpu.kernels.overlap import overlap_of, overlaps
from fastnms.cpu.kernels.scan import scan, scan_space
from fastnms.cpu.kernels.sieve import build_sieve, lines_for, next_passed, sift
from fastnms.cpu.kernels.team import worker
from fastnms.cpu.kernels.tree import Tree, build_tree, hide, search, visit_at

# The sizes of group at which the next way takes as long, on the real workloads in bench/.
SCAN_LIMIT, SIEVE_LIMIT = 80, 5000

_MISSES_PER_SEARCH = 40  # needless overlaps that take as long as one search of a tree


@kernel
def greedy(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Write the rows that are kept over the start of `group`, and return their number."""
    if len(group) <= SCAN_LIMIT:
        kept = _with_scan(job, group, fields, arena)
    else:
        # The sieve would pass every rotated box whose hull is touched.
        sifts = len(group) <= SIEVE_LIMIT and job.frames is None
        kept = _with_sieve(job, group, fields, arena) if sifts else -1
        if kept < 0:
            kept = _with_tree(job, group, fields, arena)
    for i in range(kept if len(job.leaders) else 0):
        job.leaders[group[i]] = group[i]
    return kept


work = worker(greedy, ranked_from=SCAN_LIMIT + 1)


@inline
def _with_scan(job: Job, group: Span, fields: Span, arena: Span) -> int:
    boxes, keys = scan_space(group, fields, same_type(0, fields), arena)
    for slot in range(len(group)):
        keys[slot] = job.scores[group[slot]]
    return scan(job, group, boxes, keys, same_type(-np.inf, keys), _accept, _suppress)


@inline
def _accept(job: Job, row: int, key: float) -> bool:
    return True


@inline
def _suppress(job: Job, keys: Lanes, overlap: Lanes, row: int, rows: Span, block: int) -> Lanes:
    hit = overlap > job.rule.iou_threshold
    if len(job.leaders):
        _note_leader(job.leaders, row, rows, block, bits(hit & (keys >= -np.inf)))
    return where(hit, np.nan, keys)


@inline
def _note_leader(leaders: Span, leader: int, rows: Span, block: int, lanes: int) -> None:
    while lanes:
        leaders[rows[block * LANES + lowest_bit(lanes)]] = leader
        lanes &= lanes - 1


@kernel
def _with_sieve(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Measure each box that is kept against the later ones that pass the sieve.

    Return -1 if it passes too many, as when one far box makes all the others look alike.
    """
    count, limit = len(group), min(job.rule.max_output, job.rule.max_per_class)
    sieve, arena = build_sieve(job, fields, count, arena)
    winners, arena = take(arena, np.uint32, count)
    left, _ = take(arena, np.int64, lines_for(count))  # a bit for each slot
    for line in range(len(left)):
        left[line] = ~(-2 << min(count - 1 - line * LINE, LINE - 1))

    kept, patience = 0, 3 * count
    for line in range(len(left)):
        while left[line] and kept < limit:
            slot = line * LINE + lowest_bit(left[line])
            left[line] &= left[line] - 1
            winners[kept] = group[slot]
            kept += 1
            box, found, i = box_at(fields, slot), sift(sieve, slot, left), 0
            while i < found:
                other, i = next_passed(sieve, i)
                hit = overlap_of(job.rule, box, box_at(fields, other)) > job.rule.iou_threshold
                left[other >> 6] ^= hit << (other & 63)
                if len(job.leaders):  # the last to try is the one that hits
                    job.leaders[group[other]] = group[slot]
                patience -= 1
            patience += _MISSES_PER_SEARCH
            if patience < 0:
                return -1
    for i in range(kept):
        group[i] = winners[i]
    return kept


@kernel
def _with_tree(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Take the best 16 boxes that are left, and search for all of them at once."""
    count, limit = len(group), min(job.rule.max_output, job.rule.max_per_class)
    tree, arena = build_tree(job, group, fields, arena)
    left, _ = take(arena, np.uint16, blocks_for(count))  # a bit for each slot
    for block in range(len(left)):
        left[block] = first_lanes(count - block * LANES)
    slots = stack(np.int64, LANES)

    kept = place = 0
    while place < count and kept < limit:
        size = 0
        while place < count and size < LANES:
            slots[size] = slot = tree.slots[place]
            size += _is_left(left, slot)
            place += 1
        _suppress_with(job, tree, part(slots, 0, size), left)
        for lane in range(size):
            group[kept] = tree.boxes.rows[slots[lane]]
            kept += _is_left(left, slots[lane])
    return min(kept, limit)


@inline
def _is_left(left: Span, slot: int) -> int:
    return left[slot >> 4] >> (slot & 15) & 1


@kernel
def _suppress_with(job: Job, tree: Tree, slots: Span, left: Span) -> None:
    """Visits come best box first, so one that an earlier box suppressed is gone by its turn."""
    start, stop = search(job, tree, slots)
    for visit in range(start, stop):
        block, lane = visit_at(tree, visit)
        box, slot = box_at(tree.batch, lane), slots[lane]
        itself = (slot >> 4 == block) << (slot & 15)
        wanted = left[block] & ~itself & -_is_left(left, slot)
        row = tree.boxes.rows[slot]
        overlap = overlaps(job.frames, job.rule, box, row, tree.boxes, block, wanted)
        hits = bits(overlap > job.rule.iou_threshold) & wanted
        left[block] ^= hits
        if left[block] == 0:
            hide(tree, block)
        if len(job.leaders):
            _note_leader(job.leaders, row, tree.boxes.rows, block, hits)
