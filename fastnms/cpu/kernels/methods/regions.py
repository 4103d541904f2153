"""Greedy NMS of one large group, a region at a time: in the CPU's cache, and on any thread.

A box's fate depends only on the better boxes that overlap it. Unless it is a border box, those are
all in its region. So a region can settle most of its boxes alone. The others must *wait*: border
boxes, and any box that a better waiting one overlaps. They are few, and go through greedy NMS
together afterwards.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu import sizes
from fastnms.cpu.boundary.calls import poll_every, refuse, with_scratch
from fastnms.cpu.boundary.scheduler import free_helpers, share
from fastnms.cpu.kernels.job import Job, arena_bytes, most_results, notes_leaders
from fastnms.cpu.kernels.neighbours.grid import (
    Grid,
    Regions,
    deal,
    regions_in,
    rows_of,
    take_borders,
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
    Marks,
    bit_in,
    bit_of,
    block_at,
    box_at,
    is_marked,
    load_boxes,
    take_fields,
    take_marks,
)
from fastnms.cpu.kernels.shapes.overlap import overlap_of
from fastnms.cpu.kernels.sorting import rank
from fastnms.cpu.lang import *

_OUTGROWS_CACHE, _PER_REGION = 500_000, 45_000  # in boxes


class _Work(NamedTuple):
    job: Job
    regions: Regions
    kept: Integers  # by region: how many of its rows come first once it is settled, being kept
    waiting: Integers  # by region: how many follow those, and wait
    is_out: Integers  # by row: 1 for a border box that some region has suppressed


class _Fates(NamedTuple):
    """Of a region's boxes. One that is suppressed is neither free nor waiting."""

    free: Marks
    waiting: Marks
    passed: Marks  # waiting at its turn


@inline
def regions_wanted(job: Job, count: int) -> int:
    """For a group of this size. A waiting box's leader would be found too late."""
    if count < sizes.GREEDY_SHARED or not job.upright or notes_leaders(job.options):
        return 1
    if most_results(job.options) < count:
        return 1
    threads = free_helpers(job.call, count) + 1
    if threads == 1 and count < _OUTGROWS_CACHE:
        return 1
    return max(threads, count // _PER_REGION)


@inline
def settle_regions(job: Job, grid: Grid, group: Integers, arena: Arena) -> tuple[int, int]:
    """Write the rows that are kept over the start of `group`, and then those that must wait.

    Return how many there are of each.
    """
    size = bytes_for(np.uint32, 2 * len(group)) + bytes_for(np.uint8, len(job.scores))
    return with_scratch(job.call, size, _settle_all, (job, grid, group, arena))


@kernel
def _settle_all(
    job: Job, grid: Grid, group: Integers, arena: Arena, more: Arena
) -> tuple[int, int]:
    count = regions_in(grid)
    members, more = take(more, np.uint32, 2 * len(group))
    is_out, _ = take(more, np.uint8, len(job.scores))
    starts, arena = take(arena, np.uint32, count + 1)
    kept, arena = take(arena, np.uint32, count)
    waiting, arena = take(arena, np.uint32, count)
    work = _Work(job, Regions(members, starts), kept, waiting, is_out)

    fullest = deal(job, grid, group, work.regions, arena)
    if not fullest:
        return 0, len(group)
    fill(part(is_out, group[0], group[len(group) - 1] + 1), 0)
    scratch = part(arena, 0, min(len(arena), arena_bytes(fullest, job.options)))
    share(job.call, _settle, work, count, free_helpers(job.call, len(group)), scratch)
    return _collect(work, group)


@inline
def _collect(work: _Work, group: Integers) -> tuple[int, int]:
    kept = 0
    for region in range(len(work.kept)):
        kept = copy(part(rows_of(work.regions, region), 0, work.kept[region]), group, kept)
    end = kept
    for region in range(len(work.kept)):
        rows = rows_of(work.regions, region)
        for i in range(work.kept[region], work.kept[region] + work.waiting[region]):
            if not work.is_out[rows[i]]:
                work.is_out[rows[i]] = 1  # so that no other region lists it again
                group[end] = rows[i]
                end += 1
    return kept, end - kept


@kernel
def _settle(work: _Work, region: int, arena: Arena) -> None:
    """It leaves the region's rows as `_Work` says."""
    job, rows = work.job, rows_of(work.regions, region)
    work.kept[region] = work.waiting[region] = 0
    if not len(rows):
        return
    borders, arena = take_borders(rows, arena)
    rank(job.scores, borders, arena)
    rank(job.scores, rows, arena)
    fields, arena = take_fields(job, len(rows), arena)
    load_boxes(job, rows, fields)
    tree, arena = build_tree(job, rows, fields, arena)
    _turn_into_slots(job, tree, rows, borders)

    fates = _decide(job, tree, borders, arena)
    for i in range(len(borders)):
        if not is_marked(fates.waiting, borders[i]):
            work.is_out[tree.boxes.rows[borders[i]]] = 1
    work.kept[region] = kept = _list(tree, fates.free, rows)
    work.waiting[region] = _list(tree, fates.waiting, part(rows, kept, len(rows)))


@inline
def _turn_into_slots(job: Job, tree: Tree, rows: Integers, some: Integers) -> None:
    """`some` of the tree's `rows`. Both are in visiting order."""
    position = 0
    for i in range(len(some)):
        while rows[position] != some[i]:
            position += 1
            if position == len(rows):  # another thread has changed a score
                refuse(job.call)
        some[i] = tree.slots[position]


@inline
def _decide(job: Job, tree: Tree, borders: Integers, arena: Arena) -> _Fates:
    count = len(tree.slots)
    free, arena = take_marks(count, True, arena)
    waiting, arena = take_marks(count, False, arena)
    passed, arena = take_marks(count, False, arena)
    hits, _ = take(arena, np.uint16, len(tree.visits))
    fates, room = _Fates(free, waiting, passed), stack(np.int64, LANES)
    for i in range(len(borders)):
        _make_wait(fates, block_of(borders[i]), bit_of(borders[i]))

    start = batches = 0
    while start < count:
        slots, stop = next_batch(tree, free, start, room)
        for position in range(start, stop):
            slot = tree.slots[position]
            passed[block_of(slot)] |= waiting[block_of(slot)] & bit_of(slot)
        _suppress_with(job, tree, slots, fates, hits)
        poll_every(job.call, BATCHES_PER_POLL, batches)
        start, batches = stop, batches + 1
    return fates


@inline
def _make_wait(fates: _Fates, block: int, lanes: int) -> None:
    fates.waiting[block] |= fates.free[block] & lanes
    fates.free[block] &= ~lanes


@kernel
def _suppress_with(job: Job, tree: Tree, slots: Integers, fates: _Fates, hits: Integers) -> None:
    """A box that overlaps a passed one must wait. It suppresses none, but makes its hits wait."""
    free, waiting, passed = fates
    start, stop = search(job, tree, slots)
    blocked = 0  # a bit for each of `slots`
    for visit in range(start, stop):
        block, lane = visit_at(tree, visit)
        others = block_at(tree.boxes.fields, block)
        overlap = overlap_of(job.options, box_at(tree.batch, lane), others)
        hits[visit] = bits(overlap > job.options.iou_threshold) & ~bit_in(block, slots[lane])
        blocked |= where((hits[visit] & passed[block] & waiting[block]) != 0, 1 << lane, 0)
    for lane in set_bits(blocked):
        _make_wait(fates, block_of(slots[lane]), bit_of(slots[lane]))

    for visit in range(start, stop):
        block, lane = visit_at(tree, visit)
        suppressed = where(is_marked(free, slots[lane]), hits[visit], 0)
        delayed = where(is_marked(waiting, slots[lane]), hits[visit], 0)
        waiting[block] = (waiting[block] | (free[block] & delayed)) & ~suppressed
        free[block] &= ~(suppressed | delayed)
        if not (free[block] | waiting[block]):
            hide(tree, block)


@inline
def _list(tree: Tree, marks: Marks, rows: Integers) -> int:
    count = 0
    for block in range(len(marks)):
        for lane in set_bits(marks[block]):
            rows[count] = tree.boxes.rows[block * LANES + lane]
            count += 1
    return count
