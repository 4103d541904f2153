"""The spatial index that every method shares: a 16-ary tree over blocks of boxes.

Blocks are numbered from the leaves, level by level, up to the root. A slot of an inner block is
the *summary* of one block of the level below, and holds the *envelope* of all the cores there.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.neighbours.cores import (
    CORE_BLOCK,
    HIGH_AREA,
    core_at,
    core_of,
    cores_at,
    is_solid,
    meets,
    store_cores,
)
from fastnms.cpu.kernels.neighbours.curve import sort_along_curve
from fastnms.cpu.kernels.shapes.blocks import (
    BLOCK,
    Blocks,
    Marks,
    block_at,
    box_at,
    is_marked,
    load_boxes,
    set_box,
)
from fastnms.cpu.kernels.sorting import ID_BITS, end_of_run, id_of, key_in
from fastnms.cpu.lang import *

_CROWDED_CELL = 4 * LANES  # boxes in one cell of the curve that are worth a finer one
_AT_ONCE = 256
_LANE_SHIFT = 28  # a visit is a query's lane above a block's number
_NEXT_LANE = 1 << _LANE_SHIFT

BATCHES_PER_POLL = 8


class Tree(NamedTuple):
    boxes: Blocks  # the leaves
    slots: Integers  # by position in the group
    leaves: int
    root: int
    envelopes: Reals  # the inner blocks
    summaries: Integers  # by block; the root's is the slot just past the tree
    first_children: Integers  # by block
    batch: Reals  # a block of the boxes that `search` last looked for
    queries: Reals  # a block of their cores
    visits: Integers  # what `search` finds


@inline
def _root_of(count: int) -> int:
    """The number of the last block of a tree over `count` boxes."""
    root, blocks = 0, blocks_for(count)
    while blocks > 1:
        root, blocks = root + blocks, blocks_for(blocks)
    return root


@kernel
def build_tree(job: Job, group: Integers, fields: Reals, arena: Arena) -> tuple[Tree, Arena]:
    """Index a group of rows, whose boxes `fields` holds. Return the rest of the arena too."""
    count, root = len(group), _root_of(len(group))
    rows, arena = take(arena, np.uint32, count)
    slots, arena = take(arena, np.uint32, count)
    items, rest = take(arena, np.int64, count)
    for position in range(count):
        items[position] = position
    _arrange(job, group, items, Blocks(fields, rows), rest)
    _load_in_order(job, group, items, Blocks(fields, rows))
    for slot in range(count):
        slots[id_of(items[slot])] = slot

    leaves = blocks_for(count)
    envelopes, arena = take(arena, fields, (root + 2 - leaves) * CORE_BLOCK)
    summaries, arena = take(arena, np.uint32, root + 1)
    first_children, arena = take(arena, np.uint32, root + 1)
    batch, arena = take(arena, fields, BLOCK)
    queries, arena = take(arena, fields, CORE_BLOCK)
    visits, arena = take(arena, np.uint32, (root + 2) * LANES)
    boxes = Blocks(fields, rows)
    tree = Tree(
        boxes, slots, leaves, root, envelopes, summaries, first_children, batch, queries, visits
    )
    _summarise(job, tree)
    return tree, arena


@kernel
def _load_in_order(job: Job, group: Integers, items: Integers, boxes: Blocks) -> None:
    for slot in range(len(items)):
        boxes.rows[slot] = group[id_of(items[slot])]
    load_boxes(job, part(boxes.rows, 0, len(items)), boxes.fields)


@inline
def _arrange(job: Job, group: Integers, items: Integers, boxes: Blocks, arena: Arena) -> None:
    """Sort along the curve, and again inside crowded cells: one far box crowds all the rest."""
    if len(items) <= LANES:
        return
    most_cells = len(items) // _CROWDED_CELL + 1
    waiting, arena = take(arena, np.uint32, 2 * most_cells)  # starts and stops
    waiting[0], waiting[1], size = 0, len(items), 2
    while size:
        size -= 2
        first, cell = waiting[size], part(items, waiting[size], waiting[size + 1])
        if len(cell) < len(items):
            _load_in_order(job, group, cell, boxes)
        sort_along_curve(boxes.fields, cell, arena)
        start = done = 0
        while start + _CROWDED_CELL < len(cell):
            key = key_in(cell[start])
            if key_in(cell[start + _CROWDED_CELL]) != key:
                start += LANES
                continue
            while start > done and key_in(cell[start - 1]) == key:
                start -= 1
            done = end_of_run(cell, start, 0, ID_BITS)
            if done - start < len(cell):
                waiting[size], waiting[size + 1], size = first + start, first + done, size + 2
            start = done


@inline
def _envelope_at(tree: Tree, slot: int) -> int:
    return (block_of(slot) - tree.leaves) * CORE_BLOCK + lane_of(slot)


@inline
def empty_envelopes(tree: Tree) -> None:
    """Make every envelope hold nothing."""
    for field in range(len(tree.envelopes) // LANES):
        store(tree.envelopes, field * LANES, np.inf if field % 6 < 3 else -np.inf)


@inline
def _summarise(job: Job, tree: Tree) -> None:
    """Fill the levels above the leaves."""
    envelopes = tree.envelopes
    empty_envelopes(tree)
    first, above = 0, tree.leaves
    while first <= tree.root:
        for block in range(first, above):
            if first == 0:
                core = core_of(job, block_at(tree.boxes.fields, block))
            else:
                core = cores_at(envelopes, _envelope_at(tree, block * LANES))
            tree.summaries[block] = slot = above * LANES + block - first
            if block != tree.root:
                tree.first_children[block_of(slot)] = block - lane_of(slot)
            at, solid = _envelope_at(tree, slot), is_solid(core)
            for field in range(3):
                low = smallest(where(solid, core[field], np.inf))
                high = largest(where(solid, core[field + 3], -np.inf))
                envelopes[at + field * LANES], envelopes[at + (field + 3) * LANES] = low, high
        first, above = above, above + blocks_for(above - first)


@inline
def hide(tree: Tree, block: int) -> None:
    """Keep searches out of a block, and out of those above it that hold nothing else."""
    while block != tree.root:
        slot = tree.summaries[block]
        tree.envelopes[_envelope_at(tree, slot) + HIGH_AREA] = -1
        block = block_of(slot)
        if bits(load(tree.envelopes, _envelope_at(tree, block * LANES) + HIGH_AREA) >= 0):
            return


@inline
def widen(job: Job, tree: Tree, slot: int) -> None:
    """Grow the envelopes above a slot to hold its box's core."""
    envelopes, block = tree.envelopes, block_of(slot)
    core = core_of(job, box_at(tree.boxes.fields, slot))
    while is_solid(core) and block != tree.root:
        at = _envelope_at(tree, tree.summaries[block])
        for field in range(3):
            low, high = at + field * LANES, at + (field + 3) * LANES
            envelopes[low] = min(envelopes[low], core[field])
            envelopes[high] = max(envelopes[high], core[field + 3])
        block = block_of(tree.summaries[block])


@inline
def next_batch(tree: Tree, left: Marks, position: int, room: Integers) -> tuple[Integers, int]:
    """The slots of as many boxes that are `left` as `room` holds, from a position in the group on.

    Return the position after them too.
    """
    size = 0
    while position < len(tree.slots) and size < len(room):
        room[size] = slot = tree.slots[position]
        size += int(is_marked(left, slot))
        position += 1
    return part(room, 0, size), position


@inline
def search_one(job: Job, tree: Tree, slot: int) -> tuple[int, int]:
    """`search` for the box in one slot. The visits before the leaves' are those of inner blocks."""
    core = core_of(job, box_at(tree.boxes.fields, slot))
    for field in range(6):
        tree.queries[field * LANES] = core[field]
    return _search(tree, 1)


@inline
def search(job: Job, tree: Tree, slots: Integers) -> tuple[int, int]:
    """Find the leaves that may overlap the boxes in up to 16 slots, each of which takes a lane.

    `tree.visits` gets a visit for each block that a lane reaches, from the root down. The result
    is where the leaves start and stop in it; they are in order of lane.
    """
    for lane in range(len(slots)):
        set_box(tree.batch, lane, box_at(tree.boxes.fields, slots[lane]))
    store_cores(tree.queries, 0, core_of(job, block_at(tree.batch, 0)))
    return _search(tree, first_lanes(len(slots)))


@inline
def visit_at(tree: Tree, index: int) -> tuple[int, int]:
    """The block and the lane."""
    return tree.visits[index] & (_NEXT_LANE - 1), tree.visits[index] >> _LANE_SHIFT


@kernel
def _search(tree: Tree, chosen: int) -> tuple[int, int]:
    """Test many visits, and only then list their children, so that none waits for another."""
    children = stack(np.uint16, _AT_ONCE)
    start, stop = 0, append_lanes(tree.visits, 0, chosen, tree.root, _NEXT_LANE)
    level_end = stop
    while start < stop and visit_at(tree, start)[0] >= tree.leaves:
        count = min(level_end - start, _AT_ONCE)
        for i in range(count):
            block, lane = visit_at(tree, start + i)
            envelopes = cores_at(tree.envelopes, (block - tree.leaves) * CORE_BLOCK)
            children[i] = meets(core_at(tree.queries, lane), envelopes)
        for i in range(count):
            block, lane = visit_at(tree, start + i)
            first = lane * _NEXT_LANE + tree.first_children[block]
            stop = append_lanes(tree.visits, stop, children[i], first, 1)
        start += count
        level_end = stop if start == level_end else level_end
    return start, stop
