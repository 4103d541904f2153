"""Greedy NMS of one image of up to TILE boxes, in one launch.

At this size launches cost more than the work. So one block collects, sorts, suppresses and emits,
with a thread for each box. One block is too little to fill a mask of all pairs, so a box is
compared only with the kept boxes before it, and with those in its own word.
"""

import numpy as np
from numba import cuda, int64, uint32

from fastnms.cuda.kernels.block import BOARD, Board, count_votes, device, unsigned
from fastnms.cuda.kernels.boxes import Settings, suppresses
from fastnms.cuda.kernels.candidates import Slots, Source, collect_row
from fastnms.cuda.kernels.results import Destination, emit_image
from fastnms.cuda.kernels.sorting import TILE_FIELDS, sort_tile
from fastnms.cuda.kernels.table import DROPPED, Keys, Table, box_in, group_start, slot_at, was_live
from fastnms.cuda.launcher import kernel
from fastnms.cuda.sizes import TILE, WORD
from fastnms.cuda.views import Pointer

_WORDS = TILE // WORD
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127  # of a float32


@kernel(blocks=1, threads=TILE)
def greedy_nms(
    source: Source, count: int, settings: Settings, table: Table, out: Destination
) -> None:
    keys = cuda.shared.array(TILE_FIELDS, np.int64)
    board = cuda.shared.array(BOARD, np.int64)
    dropped = cuda.shared.array(_WORDS, np.uint32)
    thread, slots = unsigned(cuda.threadIdx.x), Slots(0, 0, count)

    if thread < count:
        collect_row(source, thread, slots, settings, table)
    if thread < _WORDS:
        dropped[thread] = 0
    sort_tile(table, 0, count, source.labelled, keys)

    live = thread < count and was_live(keys, thread)
    if live:
        board[thread] = _victims_in_word(table, keys, count, settings)
    _sweep(table, keys, settings, live, board, dropped)

    if source.labelled:
        sort_tile(table, 0, count, False, keys)
    emit_image(board, table, keys, slots, out)


@device
def _victims_in_word(table: Table, keys: Keys, count: int, settings: Settings) -> int:
    """A bit for each later box in the word of this thread's rank that its box would suppress."""
    rank = unsigned(cuda.threadIdx.x)
    box, bits, other = box_in(table, slot_at(keys, rank)), 0, rank + 1
    while other < count and other % WORD:
        if suppresses(box, box_in(table, slot_at(keys, other)), settings):
            bits |= 1 << (other % WORD)
        other = unsigned(other + 1)
    return bits


@device
def _sweep(
    table: Table, keys: Keys, settings: Settings, live: bool, victims: Board, dropped: Pointer[int]
) -> None:
    """Drop the box of this thread's rank if a kept one suppresses it. It ends with a barrier.

    The threads of a group go through its words in step. When they come to one, `dropped` has the
    bits of its boxes that earlier words suppressed, and `victims` tells which of the rest are kept.
    """
    rank = unsigned(cuda.threadIdx.x)
    slot = slot_at(keys, rank) if live else 0
    box = box_in(table, slot)
    start = group_start(keys, rank) if live else rank  # the first rival that is still to be met
    while True:
        unsure = start < rank
        if not count_votes(unsure):
            return
        base, rivals = unsigned(start) // WORD * WORD, 0
        if unsure:
            ahead = (1 << min(rank - base, WORD)) - (1 << (start - base))
            rivals = ahead & ~int64(dropped[base // WORD])
            start = base + WORD
        cuda.syncthreads()
        while rivals:
            rival = unsigned(base + _lowest_bit(rivals))
            if suppresses(box_in(table, slot_at(keys, rival)), box, settings):
                cuda.atomic.xor(dropped, rank // WORD, uint32(1 << (rank % WORD)))
                table.states[slot], start = DROPPED, rank
                break
            rivals &= (rivals - 1) & ~victims[rival]


@device
def _lowest_bit(word: int) -> int:
    """Its position, which is the exponent of that bit as a float."""
    as_float = np.float32(uint32(word & -word))
    return unsigned(int64(as_float.view(np.int32)) >> _FRACTION_BITS) - _EXPONENT_BIAS
