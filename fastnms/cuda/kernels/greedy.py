"""Greedy NMS, over one window of the sorted keys after another.

`compare` spreads the overlap tests over all blocks. It drops each box of the window that a
survivor of an earlier window suppresses, and notes in a mask which boxes within the window would.
`resolve` then needs only bit operations. The mask is as large as a window, whatever the input.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from fastnms.cuda.kernels.block import count_votes, device
from fastnms.cuda.kernels.boxes import Settings, overlap
from fastnms.cuda.kernels.table import (
    DROPPED,
    LIVE,
    Table,
    box_in,
    group_start,
    group_stop,
    slot_at,
    was_live,
)
from fastnms.cuda.sizes import SLICES, THREADS, WINDOW, WORD

_WINDOW_WORDS = WINDOW // WORD


class Window(NamedTuple):
    start: int  # a multiple of THREADS
    stop: int
    width: int  # likewise
    # At `[word, box]`, which of that word's boxes overlap the box and come before it. Both count
    # from `start`. Only the words from the start of the box's group up to its own are written.
    mask: Any


def compare(table: Table, keys: Any, window: Window, settings: Settings) -> None:
    for task in range(cuda.grid(1), SLICES * window.width, cuda.gridsize(1)):
        part, column = task // window.width, task % window.width
        place = window.start + column
        if place >= window.stop or not was_live(keys, place):
            continue
        slot, first = slot_at(keys, place), group_start(keys, place)
        box = box_in(table, slot)
        for base in range((first // WORD + part) * WORD, place + 1, SLICES * WORD):
            settled, bits = base < window.start, 0
            for other in range(max(base, first), min(base + WORD, place)):
                rival = slot_at(keys, other)
                if settled and table.states[rival] != LIVE:
                    continue
                if overlap(box_in(table, rival), box, settings) > settings.iou_threshold:
                    bits |= 1 << (other - base)
            if not settled:
                window.mask[(base - window.start) // WORD * window.width + column] = bits
            elif bits:
                table.states[slot] = DROPPED  # other threads may write the same
                break


def resolve(table: Table, keys: Any, window: Window, limit: int) -> None:
    """A block takes a group, a tile at a time. It gives up once the group has `limit` results."""
    kept = cuda.shared.array(_WINDOW_WORDS, np.uint32)
    thread = cuda.threadIdx.x
    for place in range(window.start + cuda.blockIdx.x, window.stop, cuda.gridDim.x):
        start = place - window.start
        stop = group_stop(keys, place, window.start, window.stop) - window.start
        if stop - start < 2:
            continue
        for word in range(thread, _WINDOW_WORDS, THREADS):
            kept[word] = 0
        cuda.syncthreads()
        taken = 0
        for tile in range(start - start % THREADS, stop, THREADS):
            column, own = tile + thread, max(start, tile) // WORD
            member = start <= column < stop
            slot = slot_at(keys, window.start + column) if member else 0
            free = member and taken < limit and table.states[slot] == LIVE
            free = free and not _is_hit(window, kept, column, start // WORD, own)
            keep = _settle(window, kept, column, own, free)
            if member and not keep:
                table.states[slot] = DROPPED
            taken += count_votes(keep)


@device
def _is_hit(window: Window, kept: Any, column: int, start: int, stop: int) -> bool:
    """Whether a kept box in these words suppresses the box."""
    hits = np.uint32(0)
    for word in range(start, stop):
        hits |= window.mask[word * window.width + column] & kept[word]
    return hits != 0


@device
def _settle(window: Window, kept: Any, column: int, own: int, free: bool) -> bool:
    """Whether to keep this thread's box of a tile whose words begin at `own`.

    Keep every box that is still `free`, and then repeat "keep a box unless a kept one before it
    overlaps it" until nothing changes. After n rounds the first n boxes are right, so this ends
    with the plain loop's result. Real boxes take a few rounds.
    """
    keep = changed = free
    while count_votes(changed):
        if changed:
            cuda.atomic.xor(kept, column // WORD, np.uint32(1 << column % WORD))
        cuda.syncthreads()
        verdict = free and not _is_hit(window, kept, column, own, column // WORD + 1)
        keep, changed = verdict, verdict != keep
    return keep
