"""The loop for small groups: pick the best box, then pass over all the others.

It needs neither a sort nor a tree. Each box has a *key*, which ranks it and is NaN once it has
left. Greedy and Soft-NMS differ only in what a pick does to the keys.
"""

from collections.abc import Callable

import numpy as np

from fastnms.cpu.kernels.job import Job, most_results
from fastnms.cpu.kernels.shapes.blocks import Blocks, box_at, set_box
from fastnms.cpu.kernels.shapes.overlap import overlaps
from fastnms.cpu.lang import *

_FIRST_CLEARING, _PICKS_PER_CLEARING = 8, 16  # a clearing costs about as much as six passes


@inline
def scan(
    job: Job,
    group: Integers,
    boxes: Blocks,
    keys: Reals,
    floor: float,
    accept: Callable[[Job, int, float], bool],
    update: Callable[[Job, Lanes, Lanes, int, Integers, int], Lanes],
) -> int:
    """Write the rows that are picked over the start of `group`, and return their number.

    A box whose key is below `floor` has left. `accept(job, row, key)` may drop a pick.
    `update(job, keys, overlap, row, rows, block)` returns a block's keys after `row` was picked.
    """
    size, limit = len(group), most_results(job.options)
    store(keys, size, np.nan)
    best, picks, clearing = _best_lanes(keys, size), 0, _FIRST_CLEARING
    while picks < limit:
        key = largest(best)
        slot = _first_with(keys, size, key)
        if slot == size or key < floor:
            break
        box, row = box_at(boxes.fields, slot), boxes.rows[slot]
        keys[slot] = np.nan
        if not accept(job, row, key):
            best = _best_lanes(keys, size)
            continue
        group[picks] = row
        picks += 1
        if picks == clearing:
            size = _clear_out(boxes, keys, size, floor)
            clearing += _PICKS_PER_CLEARING

        best = repeat(-np.inf, keys)
        for block in range(blocks_for(size)):
            old = load(keys, block * LANES)
            overlap = overlaps(job, box, row, boxes, block, bits(old >= floor))
            new = update(job, old, overlap, row, boxes.rows, block)
            store(keys, block * LANES, new)
            best = max(best, new)
    return picks


@inline
def scan_space(group: Integers, fields: Reals, like: float, arena: Arena) -> tuple[Blocks, Reals]:
    """The blocks for `scan`, and room for keys in the type of `like`."""
    rows, arena = take(arena, np.uint32, len(group))
    keys, _ = take(arena, like, len(group) + LANES)
    copy(group, rows, 0)
    return Blocks(fields, rows), keys


@inline
def _best_lanes(keys: Reals, size: int) -> Lanes:
    best = repeat(-np.inf, keys)
    for block in range(blocks_for(size)):
        best = max(best, load(keys, block * LANES))
    return best


@inline
def _first_with(keys: Reals, size: int, key: float) -> int:
    """The first slot that holds a key, or else `size`. Going backwards needs no branch."""
    found, at = size, blocks_for(size) * LANES
    while at > 0:
        at -= LANES
        equal = bits(load(keys, at) == key)
        found = at + lowest_bit(equal) if equal else found
    return found


@inline
def _clear_out(boxes: Blocks, keys: Reals, size: int, floor: float) -> int:
    """Close the gaps that boxes have left, keeping the order. Return the new size."""
    fields, rows = boxes
    kept = 0
    for block in range(blocks_for(size)):
        for lane in set_bits(bits(load(keys, block * LANES) >= floor)):
            slot = block * LANES + lane
            set_box(fields, kept, box_at(fields, slot))
            keys[kept], rows[kept] = keys[slot], rows[slot]
            kept += 1
    store(keys, kept, np.nan)
    return kept
