"""The spatial index that every method shares: a 16-ary tree of hulls over blocks of boxes.

All blocks lie in one span: the leaves, then each level above them, up to the root. A slot of an
inner block is the *summary* of one block of the level below.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import (
    LANES,
    append_lanes,
    largest,
    load,
    smallest,
    store,
)
from fastnms.cpu.compiler.spans import Span, part, take
from fastnms.cpu.kernels.blocks import (
    AREA,
    BLOCK,
    MAX_AREA,
    X1,
    X2,
    Y1,
    Y2,
    Blocks,
    Job,
    block_at,
    blocks_for,
    box_at,
    load_boxes,
    place_of,
    set_box,
)
from fastnms.cpu.kernels.curve import sort_along_curve
from fastnms.cpu.kernels.overlap import may_overlap
from fastnms.cpu.kernels.sorting import ID_BITS, best_first, end_of_run, id_of, sort_by
from fastnms.rules import Rule

_CROWDED_CELL = 4 * LANES  # boxes in one cell of the curve that are worth a finer one


class Tree(NamedTuple):
    fields: Span
    rows: Span  # by slot
    slots: Span  # by place in the group
    leaves: int
    root: int
    summaries: Span  # by block; the root's is the slot just past the tree
    first_children: Span  # by block
    visits: Span  # room for `search`


@inline
def root_of(count: int) -> int:
    """The number of the last block of a tree over `count` boxes."""
    root, blocks = 0, blocks_for(count)
    while blocks > 1:
        root, blocks = root + blocks, blocks_for(blocks)
    return root


@kernel
def build_tree(job: Job, group: Span, fields: Span, arena: Span) -> tuple[Tree, Span]:
    """Index a group of rows, whose boxes `fields` holds. Return the rest of the arena too."""
    count, root = len(group), root_of(len(group))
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

    summaries, arena = take(arena, np.uint32, root + 1)
    first_children, arena = take(arena, np.uint32, root + 1)
    visits, arena = take(arena, np.uint32, (root + 2) * LANES)
    tree = Tree(fields, rows, slots, blocks_for(count), root, summaries, first_children, visits)
    _summarise(tree)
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
def _summarise(tree: Tree) -> None:
    """Fill the levels above the leaves. Unused slots get a hull that holds nothing."""
    fields, first, above = tree.fields, 0, tree.leaves
    while first < tree.root:
        end = above + blocks_for(above - first)
        last = (end - 1) * BLOCK
        for field, empty in (
            (X1, np.inf),
            (Y1, np.inf),
            (X2, -np.inf),
            (Y2, -np.inf),
            (AREA, np.inf),
            (MAX_AREA, 0.0),
        ):
            store(fields, last + field, empty)
        for block in range(first, above):
            x1, y1, x2, y2, area = block_at(fields, block)
            tree.summaries[block] = slot = above * LANES + block - first
            tree.first_children[slot >> 4] = block - (slot & 15)
            set_box(
                fields, slot, (smallest(x1), smallest(y1), largest(x2), largest(y2), smallest(area))
            )
            fields[place_of(slot) + MAX_AREA] = largest(load(fields, block * BLOCK + MAX_AREA))
        first, above = above, end
    tree.summaries[tree.root] = (tree.root + 1) * LANES


@inline
def hide(tree: Tree, block: int) -> None:
    """Keep searches out of a block."""
    tree.fields[place_of(tree.summaries[block]) + MAX_AREA] = 0


@inline
def widen(tree: Tree, slot: int) -> None:
    """Grow the hulls above a slot to hold its box."""
    fields, block = tree.fields, slot >> 4
    x1, y1, x2, y2, area = box_at(fields, slot)
    while block != tree.root:
        at = place_of(tree.summaries[block])
        for field, value in ((X1, x1), (Y1, y1), (AREA, area)):
            fields[at + field] = min(fields[at + field], value)
        for field, value in ((X2, x2), (Y2, y2), (MAX_AREA, area)):
            fields[at + field] = max(fields[at + field], value)
        block = tree.summaries[block] >> 4


@inline
def take_batch(like: Span, arena: Span) -> tuple[Blocks, Span]:
    """One block for the queries of `search`, and the rest of the arena."""
    fields, arena = take(arena, like, BLOCK)
    rows, arena = take(arena, np.uint32, LANES)
    for field in range(BLOCK):
        fields[field] = 1  # stale bytes could be denormal numbers, which are slow
    return Blocks(fields, rows), arena


@inline
def copy_query(tree: Tree, slot: int, batch: Blocks, lane: int) -> None:
    set_box(batch.fields, lane, box_at(tree.fields, slot))
    batch.rows[lane] = tree.rows[slot]


@kernel
def search(tree: Tree, rule: Rule, queries: Span, chosen: int) -> tuple[int, int]:
    """Find the leaves that may overlap the `chosen` lanes of the block `queries`.

    `tree.visits` gets `16 * block + lane` for each block that a lane reaches, from the root
    down. The result is where the leaves start and stop in it; they are in order of lane.
    Going level by level, with no branch on the data, lets the CPU overlap the visits.
    """
    visits = tree.visits
    start, stop = 0, append_lanes(visits, 0, chosen, tree.root * LANES, 1)
    while start < stop and visits[start] >> 4 >= tree.leaves:
        block, lane = visits[start] >> 4, visits[start] & 15
        children = may_overlap(rule, box_at(queries, lane), tree.fields, block)
        first_child = tree.first_children[block]
        stop = append_lanes(visits, stop, children, first_child * LANES + lane, LANES)
        start += 1
    return start, stop


@kernel
def slots_by_score(job: Job, group: Span, tree: Tree, arena: Span) -> tuple[Span, Span]:
    """The slots in visiting order, as int64, and the rest of the arena."""
    order, arena = take(arena, np.int64, len(group))
    spare, rest = take(arena, np.int64, len(group))
    scores, _ = take(rest, job.scores.dtype, len(group))
    for place in range(len(group)):
        order[place], scores[place] = place, job.scores[group[place]]
    sort_by(best_first, scores, order, spare)
    for rank in range(len(group)):
        order[rank] = tree.slots[id_of(order[rank])]
    return order, arena
