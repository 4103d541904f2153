"""Soft-NMS (Bodla et al., 2017). A block takes a group, and each thread some of its boxes.

A score is held as a sum of two numbers, the second being what rounding took off the first. So
thousands of decays that are each too slight to change a float32 add up, without float64.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import cuda, int64

from fastnms.cuda.kernels.block import BOARD, Pair, count_votes, device, least
from fastnms.cuda.kernels.boxes import (
    Floors,
    Settings,
    is_above_floor,
    overlap,
    passes,
    real,
    touch,
)
from fastnms.cuda.kernels.table import (
    DROPPED,
    FIRST,
    LAST,
    LIVE,
    Keys,
    Table,
    box_in,
    group_stop,
    key_at,
    score_code,
    search,
    slot_at,
)
from fastnms.cuda.launcher import kernel
from fastnms.cuda.sizes import THREADS
from fastnms.cuda.views import Pointer
from fastnms.rules.compiling import chooser
from fastnms.rules.decays import DECAYS
from fastnms.rules.formulas import Real

_loss = chooser([decay.loss for decay in DECAYS.values()], device)


class Soft(NamedTuple):
    """The options that only Soft-NMS has, and its own columns of the table."""

    decay: int
    exponential: bool
    inverse_sigma: Real
    floors: Floors
    max_output: int
    max_per_class: int
    rests: Pointer[Real]  # the second number of each score
    rooms: Pointer[int]  # how many more results the box's class may have


@kernel()
def decay(table: Table, keys: Keys, count: int, soft: Soft, settings: Settings) -> None:
    """Leave live the boxes that are taken, with their final scores. Caps still have to be applied.

    A score of 0 cannot decay, and comes after all others. So such a box is live without a pick.
    """
    board = cuda.shared.array(BOARD, np.int64)
    for start in range(cuda.blockIdx.x, count, cuda.gridDim.x):
        stop = group_stop(keys, start, 0, count)
        if stop == start:
            continue
        image, label, _, _ = key_at(keys, start)
        stop = search(keys, start, stop, (image, label, int64(0), FIRST))  # the first score of 0
        first = start + cuda.threadIdx.x
        for rank in range(first, stop, THREADS):
            slot = slot_at(keys, rank)
            table.states[slot] = DROPPED
            soft.rests[slot], soft.rooms[slot] = real(0, settings), soft.max_per_class

        taken, results = LAST, 0
        while True:
            best, has_room = _apply_pick(table, keys, (first, stop), taken, soft, settings)
            # A box whose class is full still decays others, but is no result itself.
            if not count_votes(has_room and results < soft.max_output):
                break
            pick = least(board, best)[1]
            taken, is_result = pick >> 1, pick & 1  # as `_apply_pick` has packed them
            results += is_result


@device
def _apply_pick(
    table: Table, keys: Keys, ranks: Pair, taken: int, soft: Soft, settings: Settings
) -> tuple[Pair, bool]:
    """Take the box in slot `taken`, unless that is LAST, and decay this thread's boxes.

    Of those that still wait, return the best and whether any has room in its class. The best is
    `(code of its score, 2 * slot + 1 if it has room)`.
    """
    best, any_room = (LAST, LAST), False
    for rank in range(ranks[0], ranks[1], THREADS):
        slot = slot_at(keys, rank)
        if slot == taken:
            table.states[slot] = LIVE
        if table.states[slot] == LIVE or not _stays(table, slot, soft, settings):
            continue
        if taken != LAST:
            _decay_box(table, slot, taken, soft, settings)
            if not _stays(table, slot, soft, settings):
                continue
        code, has_room = score_code(table.scores[slot]), soft.rooms[slot] > 0
        if code == 0:
            table.states[slot] = LIVE
            continue
        any_room |= has_room
        if (code, 2 * slot + has_room) < best:
            best = code, 2 * slot + has_room
    return best, any_room


@device
def _stays(table: Table, slot: int, soft: Soft, settings: Settings) -> bool:
    score = table.scores[slot]
    return passes(score, settings) and is_above_floor(score, table.labels[slot], soft.floors)


@device
def _decay_box(table: Table, slot: int, taken: int, soft: Soft, settings: Settings) -> None:
    if soft.max_per_class < soft.max_output and table.labels[slot] == table.labels[taken]:
        soft.rooms[slot] -= 1
    pick, box = box_in(table, taken), box_in(table, slot)
    if touch(pick, box, settings):
        value = overlap(pick, box, settings)
        if value > settings.iou_threshold:
            score, rest = table.scores[slot], soft.rests[slot]
            table.scores[slot], soft.rests[slot] = _decayed(score, rest, value, soft)


@device
def _decayed(score: Real, rest: Real, value: Real, soft: Soft) -> tuple[Real, Real]:
    """`score + rest` after the decay for an overlap of `value`, again as two numbers."""
    loss = _loss(soft.decay, (value, soft.inverse_sigma))
    if soft.exponential:
        weight, loss = type(score)(math.exp(-loss)), type(score)(-math.expm1(-loss))
    else:
        weight = type(score)(1) - loss
    # A weight near 1 has lost the digits that matter, and so has a loss near 1. Plain products
    # will do for strong decays: few can follow each other before a score is 0.
    if weight <= loss:
        return score * weight, rest * weight
    change = rest - score * loss
    lowered = score + change
    return lowered, change - (lowered - score)
