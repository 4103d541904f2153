"""The spatial index that every method shares: a 16-ary tree over blocks of boxes.

Blocks are numbered from the leaves, level by level, up to the root. A slot of an inner block is
the *summary* of one block of the level below, and holds the hull of all the reaches there.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import (
    LANES,
    append_lanes,
    bits,
    largest,
    load,
    smallest,
    store,
    where,
)
from fastnms.cpu.compiler.spans import Span, part, stack, take
from fastnms.cpu.kernels.blocks import (
    BLOCK,
    Blocks,
    Job,
    block_at,
    blocks_for,
    box_at,
    first_lanes,
    load_boxes,
    set_box,
)
from fastnms.cpu.kernels.curve import sort_along_curve
from fastnms.cpu.kernels.reach import (
    HIGH_AREA,
    REACH_BLOCK,
    is_solid,
    meets,
    reach_at,
    reach_of,
    reaches_at,
    store_reaches,
)
from fastnms.cpu.kernels.sorting import ID_BITS, end_of_run, id_of

_CROWDED_CELL = 4 * LANES  # boxes in one cell of the curve that are worth a finer one
_AT_ONCE = 256
_LANE_SHIFT = 28  # a visit is a query's lane above a block's number


class Tree(NamedTuple):
    boxes: Blocks  # the leaves
    slots: Span  # by place in the group
    leaves: int
    root: int
    hulls: Span  # the inner blocks
    summaries: Span  # by block; the root's is the slot just past the tree
    first_children: Span  # by block
    batch: Span  # a block of the boxes that `search` last looked for
    queries: Span  # a block of their reaches
    visits: Span  # what `search` finds


@inline
def _root_of(count: int) -> int:
    """The number of the last block of a tree over `count` boxes."""
    root, blocks = 0, blocks_for(count)
    while blocks > 1:
        root, blocks = root + blocks, blocks_for(blocks)
    return root


@kernel
def build_tree(job: Job, group: Span, fields: Span, arena: Span) -> tuple[Tree, Span]:
    """Index a group of rows, whose boxes `fields` holds. Return the rest of the arena too."""
    count, root = len(group), _root_of(len(group))
    rows, arena = take(arena, np.uint32, count)
    slots, arena = take(arena, np.uint32, count)
    items, rest = take(arena, np.int64, count)
    spare, _ = take(rest, np.int64, count)
    for place in range(count):
        items[place] = place
    _arrange(job, group, items, spare, rows, fields)
    _load_in_order(job, group, items, rows, fields)
    for slot in range(count):
        slots[id_of(items[slot])] = slot

    leaves = blocks_for(count)
    hulls, arena = take(arena, fields, (root + 2 - leaves) * REACH_BLOCK)
    summaries, arena = take(arena, np.uint32, root + 1)
    first_children, arena = take(arena, np.uint32, root + 1)
    batch, arena = take(arena, fields, BLOCK)
    queries, arena = take(arena, fields, REACH_BLOCK)
    visits, arena = take(arena, np.uint32, (root + 2) * LANES)
    boxes = Blocks(fields, rows)
    tree = Tree(
        boxes, slots, leaves, root, hulls, summaries, first_children, batch, queries, visits
    )
    _summarise(job, tree)
    return tree, arena


@kernel
def _load_in_order(job: Job, group: Span, items: Span, rows: Span, fields: Span) -> None:
    for slot in range(len(items)):
        rows[slot] = group[id_of(items[slot])]
    load_boxes(job.boxes, job.frames, part(rows, 0, len(items)), fields, job.rule)


@kernel
def _arrange(job: Job, group: Span, items: Span, spare: Span, rows: Span, fields: Span) -> int:
    """Sort along the curve, and again inside crowded cells: one far box crowds all the rest."""
    if len(items) <= LANES:
        return 0
    sort_along_curve(fields, items, spare)
    start = done = 0
    while start + _CROWDED_CELL < len(items):
        key = items[start] >> ID_BITS
        if items[start + _CROWDED_CELL] >> ID_BITS != key:
            start += LANES
            continue
        while start > done and items[start - 1] >> ID_BITS == key:
            start -= 1
        done = end_of_run(items, start, 0, ID_BITS)
        if done - start < len(items):
            _load_in_order(job, group, part(items, start, done), rows, fields)
            _arrange(job, group, part(items, start, done), spare, rows, fields)
        start = done
    return 0


@inline
def _hull_place(tree: Tree, slot: int) -> int:
    return ((slot >> 4) - tree.leaves) * REACH_BLOCK + (slot & 15)


@inline
def empty_hulls(tree: Tree) -> None:
    """Make every hull hold nothing."""
    for field in range(len(tree.hulls) // LANES):
        store(tree.hulls, field * LANES, np.inf if field % 6 < 3 else -np.inf)


@inline
def _summarise(job: Job, tree: Tree) -> None:
    """Fill the levels above the leaves."""
    hulls = tree.hulls
    empty_hulls(tree)
    first, above = 0, tree.leaves
    while first <= tree.root:
        for block in range(first, above):
            if first == 0:
                reach = reach_of(job.frames, job.rule, block_at(tree.boxes.fields, block))
            else:
                reach = reaches_at(hulls, _hull_place(tree, block * LANES))
            tree.summaries[block] = slot = above * LANES + block - first
            if block != tree.root:
                tree.first_children[slot >> 4] = block - (slot & 15)
            at, solid = _hull_place(tree, slot), is_solid(reach)
            for field in range(3):
                hulls[at + field * LANES] = smallest(where(solid, reach[field], np.inf))
                hulls[at + (field + 3) * LANES] = largest(where(solid, reach[field + 3], -np.inf))
        first, above = above, above + blocks_for(above - first)


@inline
def hide(tree: Tree, block: int) -> None:
    """Keep searches out of a block, and out of those above it that hold nothing else."""
    while block != tree.root:
        slot = tree.summaries[block]
        tree.hulls[_hull_place(tree, slot) + HIGH_AREA] = -1
        if bits(load(tree.hulls, _hull_place(tree, slot & -LANES) + HIGH_AREA) >= 0):
            return
        block = slot >> 4


@inline
def widen(job: Job, tree: Tree, slot: int) -> None:
    """Grow the hulls above a slot to hold its box's reach."""
    hulls, block = tree.hulls, slot >> 4
    reach = reach_of(job.frames, job.rule, box_at(tree.boxes.fields, slot))
    while is_solid(reach) and block != tree.root:
        at = _hull_place(tree, tree.summaries[block])
        for field in range(3):
            low, high = at + field * LANES, at + (field + 3) * LANES
            hulls[low], hulls[high] = (
                min(hulls[low], reach[field]),
                max(hulls[high], reach[field + 3]),
            )
        block = tree.summaries[block] >> 4


@inline
def search_one(job: Job, tree: Tree, slot: int) -> tuple[int, int]:
    """`search` for the box in one slot."""
    reach = reach_of(job.frames, job.rule, box_at(tree.boxes.fields, slot))
    for field in range(6):
        tree.queries[field * LANES] = reach[field]
    return _search(tree, 1)


@inline
def search(job: Job, tree: Tree, slots: Span) -> tuple[int, int]:
    """Find the leaves that may overlap the boxes in up to 16 slots, each of which takes a lane.

    `tree.visits` gets a visit for each block that a lane reaches, from the root down. The result
    is where the leaves start and stop in it; they are in order of lane.
    """
    for lane in range(len(slots)):
        set_box(tree.batch, lane, box_at(tree.boxes.fields, slots[lane]))
    store_reaches(tree.queries, 0, reach_of(job.frames, job.rule, block_at(tree.batch, 0)))
    return _search(tree, first_lanes(len(slots)))


@inline
def visit_at(tree: Tree, index: int) -> tuple[int, int]:
    """The block and the lane."""
    return tree.visits[index] & (1 << _LANE_SHIFT) - 1, tree.visits[index] >> _LANE_SHIFT


@kernel
def _search(tree: Tree, chosen: int) -> tuple[int, int]:
    """Test many visits, and only then list their children, so that none waits for another."""
    children = stack(np.uint16, _AT_ONCE)
    start, stop = 0, append_lanes(tree.visits, 0, chosen, tree.root, 1 << _LANE_SHIFT)
    level_end = stop
    while start < stop and visit_at(tree, start)[0] >= tree.leaves:
        count = min(level_end - start, _AT_ONCE)
        for i in range(count):
            block, lane = visit_at(tree, start + i)
            hulls = reaches_at(tree.hulls, (block - tree.leaves) * REACH_BLOCK)
            children[i] = meets(reach_at(tree.queries, lane), hulls)
        for i in range(count):
            block, lane = visit_at(tree, start + i)
            first = lane << _LANE_SHIFT | tree.first_children[block]
            stop = append_lanes(tree.visits, stop, children[i], first, 1)
        start += count
        level_end = stop if start == level_end else level_end
    return start, stop
