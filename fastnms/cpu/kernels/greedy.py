"""Greedy NMS of one group."""

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import ALL_LANES, LANES, Lanes, bits, lowest_bit, where
from fastnms.cpu.compiler.spans import Span, same_type, stack, take
from fastnms.cpu.kernels.blocks import (
    Blocks,
    Job,
    blocks_for,
    box_at,
    first_lanes,
)
from fastnms.cpu.kernels.overlap import overlaps
from fastnms.cpu.kernels.scan import scan, scan_space
from fastnms.cpu.kernels.tree import (
    Tree,
    build_tree,
    copy_query,
    search,
    slots_by_score,
    take_batch,
)

SCAN_LIMIT = 256  # the size of group at which the tree overtakes the scan


@kernel
def greedy(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Write the rows that are kept over the start of `group`, and return their number."""
    if len(group) > SCAN_LIMIT:
        return _with_tree(job, group, fields, arena)
    boxes, keys = scan_space(group, fields, same_type(0, fields), arena)
    for slot in range(len(group)):
        keys[slot] = job.scores[group[slot]]
    return scan(job, group, boxes, keys, _accept, _suppress)


@inline
def _accept(job: Job, row: int, key: float) -> bool:
    if len(job.leaders):
        job.leaders[row] = row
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
def _with_tree(job: Job, group: Span, fields: Span, arena: Span) -> int:
    """Take the best 16 boxes that are left, settle them among themselves, and search for all
    the winners at once.
    """
    count, limit = len(group), min(job.rule.max_output, job.rule.max_per_class)
    tree, arena = build_tree(job, group, fields, arena)
    order, arena = slots_by_score(job, group, tree, arena)
    left, arena = take(arena, np.uint16, blocks_for(count))  # a bit for each slot
    for block in range(len(left)):
        left[block] = first_lanes(count - block * LANES)
    slots = stack(np.int64, LANES)
    batch, _ = take_batch(fields, arena)

    kept = rank = 0
    while rank < count and kept < limit:
        size = 0
        while rank < count and size < LANES:
            slots[size] = slot = order[rank]
            size += left[slot >> 4] >> (slot & 15) & 1
            rank += 1
        for lane in range(size):
            copy_query(tree, slots[lane], batch, lane)
        winners = _settle(job, batch, size)
        _suppress_with(job, tree, batch, winners, left)
        while winners:
            group[kept] = row = batch.rows[lowest_bit(winners)]
            _accept(job, row, 0.0)
            kept += 1
            winners &= winners - 1
    return min(kept, limit)


@inline
def _settle(job: Job, batch: Blocks, size: int) -> int:
    """The lanes that greedy NMS keeps of a batch, which is in visiting order."""
    winners = first_lanes(size)
    for lane in range(size):
        later = ALL_LANES << lane + 1 & -(winners >> lane & 1)  # none, if this one has lost
        box, row = box_at(batch.fields, lane), batch.rows[lane]
        overlap = overlaps(job.frames, job.rule, box, row, batch, 0, winners & later)
        winners &= ~(bits(overlap > job.rule.iou_threshold) & later)
    return winners


@inline
def _suppress_with(job: Job, tree: Tree, batch: Blocks, winners: int, left: Span) -> None:
    boxes = Blocks(tree.fields, tree.rows)
    start, stop = search(tree, job.rule, batch.fields, winners)
    for visit in range(start, stop):
        block, lane = tree.visits[visit] >> 4, tree.visits[visit] & 15
        box, row = box_at(batch.fields, lane), batch.rows[lane]
        overlap = overlaps(job.frames, job.rule, box, row, boxes, block, left[block])
        hits = bits(overlap > job.rule.iou_threshold) & left[block]
        left[block] ^= hits
        if len(job.leaders):
            _note_leader(job.leaders, row, tree.rows, block, hits)
