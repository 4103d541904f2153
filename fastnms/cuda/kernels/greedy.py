"""Greedy NMS, over one window of the sorted keys after another.

`compare` spreads the overlap tests over all blocks. It drops each box of the window that a
survivor of an earlier window suppresses, and notes in a mask which boxes within the window would.
`resolve` then needs only bit operations. The mask is as large as a window, whatever the input.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda, uint32

from fastnms.cuda.kernels.block import count_votes, device, unsigned
from fastnms.cuda.kernels.boxes import Settings, suppresses
from fastnms.cuda.kernels.table import (
    DROPPED,
    LIVE,
    Keys,
    Table,
    box_in,
    group_start,
    group_stop,
    slot_at,
    was_live,
)
from fastnms.cuda.launcher import kernel
from fastnms.cuda.sizes import SLICES, THREADS, WINDOW, WORD
from fastnms.cuda.views import Pointer

_WINDOW_WORDS = WINDOW // WORD


class Window(NamedTuple):
    start: int  # a multiple of THREADS
    stop: int
    width: int  # likewise
    # At `[word, box]`, which of that word's boxes overlap the box and come before it. Both count
    # from `start`. Only the words from the start of the box's group up to its own are written.
    mask: Pointer[int]


@kernel()
def compare(table: Table, keys: Keys, window: Window, settings: Settings) -> None:
    for task in range(cuda.grid(1), SLICES * window.width, cuda.gridsize(1)):
        part, column = task // window.width, task % window.width
        rank = window.start + column
        if rank >= window.stop or not was_live(keys, rank):
            continue
        slot, first = slot_at(keys, rank), group_start(keys, rank)
        box = box_in(table, slot)
        for base in range((first // WORD + part) * WORD, rank + 1, SLICES * WORD):
            settled, bits = base < window.start, 0
            for other in range(max(base, first), min(base + WORD, rank)):
                rival = slot_at(keys, other)
                if settled and table.states[rival] != LIVE:
                    continue
                if suppresses(box_in(table, rival), box, settings):
                    bits |= 1 << (other - base)
            if not settled:
                window.mask[(base - window.start) // WORD * window.width + column] = bits
            elif bits:
                table.states[slot] = DROPPED  # other threads may write the same
                break


@kernel()
def resolve(table: Table, keys: Keys, window: Window, limit: int) -> None:
    """A block takes a group, a strip at a time, until the group has `limit` results."""
    kept = cuda.shared.array(_WINDOW_WORDS, np.uint32)
    thread = cuda.threadIdx.x
    for rank in range(window.start + cuda.blockIdx.x, window.stop, cuda.gridDim.x):
        start = rank - window.start
        stop = group_stop(keys, rank, window.start, window.stop) - window.start
        if stop - start < 2:
            continue
        for word in range(thread, _WINDOW_WORDS, THREADS):
            kept[word] = 0
        cuda.syncthreads()
        taken = 0
        for strip in range(start - start % THREADS, stop, THREADS):
            column, own = strip + thread, max(start, strip) // WORD
            member = start <= column < stop
            slot = slot_at(keys, window.start + column) if member else 0
            free = member and taken < limit and table.states[slot] == LIVE
            free = free and not _is_hit(window, kept, column, start // WORD, own)
            keep = _settle(window, kept, column, own, free)
            if member and not keep:
                table.states[slot] = DROPPED
            taken += count_votes(keep)


@device
def _is_hit(window: Window, kept: Pointer[int], column: int, start: int, stop: int) -> bool:
    """Whether a kept box in these words suppresses the box."""
    hits = uint32(0)
    for word in range(start, stop):
        hits |= window.mask[word * window.width + column] & kept[unsigned(word)]
    return hits != 0


@device
def _settle(window: Window, kept: Pointer[int], column: int, own: int, free: bool) -> bool:
    """Whether to keep this thread's box of a strip whose words begin at `own`.

    Keep every box that is still `free`, and then repeat "keep a box unless a kept one before it
    overlaps it" until nothing changes. After n rounds the first n boxes are right, so this ends
    with the plain loop's result. Real boxes take a few rounds.
    """
    keep = changed = free
    while True:
        if not count_votes(changed):
            return keep
        if changed:
            cuda.atomic.xor(kept, column // WORD, uint32(1 << (column % WORD)))
        cuda.syncthreads()
        verdict = free and not _is_hit(window, kept, column, own, column // WORD + 1)
        keep, changed = verdict, verdict != keep
