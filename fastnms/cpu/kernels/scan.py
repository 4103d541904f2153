"""The loop for small groups: pick the best box, then pass over all the others.

It needs neither a sort nor a tree. Each box has a *key*, which ranks it and is NaN once it has
left. Greedy and Soft-NMS differ only in what a pick does to the keys.
"""

from collections.abc import Callable

import numpy as np

from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.lanes import LANES, bits, largest, load, lowest_bit, repeat, store
from fastnms.cpu.compiler.spans import Span, take
from fastnms.cpu.kernels.blocks import (
    Blocks,
    Job,
    blocks_for,
    box_at,
    set_box,
)
from fastnms.cpu.kernels.overlap import overlaps

_FIRST_CLEARING, _PICKS_PER_CLEARING = 8, 16  # a clearing costs about as much as six passes


@inline
def scan(
    job: Job,
    group: Span,
    boxes: Blocks,
    keys: Span,
    floor: float,
    accept: Callable[..., bool],
    update: Callable[..., None],
) -> int:
    """Write the rows that are picked over the start of `group`, and return their number.

    A box whose key is below `floor` has left. `accept(job, row, key)` may end the loop. `update(job, keys, overlap, row, rows, block)`
    returns a block's keys after `row` was picked.
    """
    size, limit = len(group), min(job.rule.max_output, job.rule.max_per_class)
    store(keys, size, np.nan)
    best = repeat(-np.inf, keys)
    for block in range(blocks_for(size)):
        best = max(best, load(keys, block * LANES))

    picks, clearing = 0, _FIRST_CLEARING
    while picks < limit:
        slot = _first_with(keys, size, largest(best))
        if slot < 0 or not accept(job, boxes.rows[slot], keys[slot]):
            break
        box, row = box_at(boxes.fields, slot), boxes.rows[slot]
        group[picks] = row
        picks += 1
        keys[slot] = np.nan
        if picks == clearing:
            size = _clear_out(boxes, keys, size, floor)
            clearing += _PICKS_PER_CLEARING

        best = repeat(-np.inf, keys)
        for block in range(blocks_for(size)):
            old = load(keys, block * LANES)
            overlap = overlaps(job.frames, job.rule, box, row, boxes, block, bits(old >= floor))
            new = update(job, old, overlap, row, boxes.rows, block)
            store(keys, block * LANES, new)
            best = max(best, new)
    return picks


@inline
def scan_space(group: Span, fields: Span, like: float, arena: Span) -> tuple[Blocks, Span]:
    """The blocks for `scan`, and room for keys in the type of `like`."""
    rows, arena = take(arena, np.uint32, len(group))
    keys, _ = take(arena, like, len(group) + LANES)
    for slot in range(len(group)):
        rows[slot] = group[slot]
    return Blocks(fields, rows), keys


@inline
def _first_with(keys: Span, size: int, key: float) -> int:
    """The first slot that holds a key, or -1. Going backwards needs no branch."""
    found, at = -1, blocks_for(size) * LANES
    while at > 0:
        at -= LANES
        equal = bits(load(keys, at) == key)
        found = at + lowest_bit(equal) if equal else found
    return found


@inline
def _clear_out(boxes: Blocks, keys: Span, size: int, floor: float) -> int:
    """Close the gaps that boxes have left, keeping the order. Return the new size."""
    fields, rows = boxes
    kept = 0
    for block in range(blocks_for(size)):
        present = bits(load(keys, block * LANES) >= floor)
        while present:
            slot = block * LANES + lowest_bit(present)
            set_box(fields, kept, box_at(fields, slot))
            keys[kept], rows[kept] = keys[slot], rows[slot]
            kept += 1
            present &= present - 1
    store(keys, kept, np.nan)
    return kept
