"""From the slots that are still live to each image's results, and a report on its values."""

from typing import NamedTuple

import numpy as np
from numba import cuda

from fastnms.cuda.kernels.block import BOARD, Board, count_votes, device, running_sum
from fastnms.cuda.kernels.boxes import BAD, INVERTED
from fastnms.cuda.kernels.candidates import Slots
from fastnms.cuda.kernels.table import (
    FILTERED,
    LAST,
    LIVE,
    Keys,
    Table,
    box_in,
    same_group,
    search,
    slot_at,
    was_live,
)
from fastnms.cuda.launcher import kernel
from fastnms.cuda.views import Pointer
from fastnms.rules.formulas import Real

REPORT_FIELDS = 4  # the numbers of results, candidates and inverted ones, and 0 if none is bad


class Destination(NamedTuple):
    """An image's results begin where its slots do."""

    rows: Pointer[int]
    scores: Pointer[Real]
    labels: Pointer[int]
    boxes: Pointer[Real]
    fields: int  # how many of those four are wanted: 1, 2 or 4
    limit: int
    reports: Pointer[int]


@kernel()
def cap(table: Table, keys: Keys, count: int, limit: int, state: int) -> None:
    """Put all but the first `limit` of each live group in `state`."""
    for rank in range(limit + cuda.grid(1), count, cuda.gridsize(1)):
        if was_live(keys, rank) and same_group(keys, rank - limit, rank):
            table.states[slot_at(keys, rank)] = state


@kernel()
def emit(table: Table, keys: Keys, count: int, images: int, out: Destination) -> None:
    """A block takes an image."""
    board = cuda.shared.array(BOARD, np.int64)
    for image in range(cuda.blockIdx.x, images, cuda.gridDim.x):
        start = search(keys, 0, count, (2 * image - 1, LAST, LAST, LAST))
        stop = search(keys, start, count, (2 * image + 1, LAST, LAST, LAST))
        emit_image(board, table, keys, Slots(image, start, stop - start), out)


@device
def emit_image(board: Board, table: Table, keys: Keys, slots: Slots, out: Destination) -> None:
    """Its keys must be sorted without their labels. Every thread of the block must call it."""
    thread, threads = cuda.threadIdx.x, cuda.blockDim.x
    start, stop, found = slots.start, slots.start + slots.rows, 0
    for strip in range(start, stop, threads):
        if found == out.limit or not was_live(keys, strip):
            break
        slot = slot_at(keys, min(strip + thread, stop - 1))
        live = strip + thread < stop and table.states[slot] == LIVE
        before, total = running_sum(board, int(live))
        if live and found + before < out.limit:
            _write(table, slot, out, start + found + before)
        found = min(found + total, out.limit)

    candidates = inverted = bad = 0
    for slot in range(start + thread, stop, threads):
        if table.states[slot] != FILTERED:
            candidates += 1
            inverted += int(table.flaws[slot] == INVERTED)
            bad += int(table.flaws[slot] == BAD)
    report(board, out.reports, slots.image, found, (candidates, inverted, bad))


@device
def report(
    board: Board, reports: Pointer[int], number: int, found: int, counts: tuple[int, int, int]
) -> None:
    """Sum the threads' counts into a report. Every thread of the block must call it."""
    _, candidates = running_sum(board, counts[0])
    _, inverted = running_sum(board, counts[1])
    bad = count_votes(counts[2] > 0)
    if cuda.threadIdx.x == 0:
        at = REPORT_FIELDS * number
        reports[at], reports[at + 1] = found, candidates
        reports[at + 2], reports[at + 3] = inverted, bad


@device
def _write(table: Table, slot: int, out: Destination, index: int) -> None:
    out.rows[index] = table.rows[slot]
    if out.fields > 1:
        out.scores[index] = table.scores[slot]
    if out.fields > 2:
        out.labels[index] = table.labels[slot]
        boxes, at = out.boxes, 4 * index
        boxes[at], boxes[at + 1], boxes[at + 2], boxes[at + 3], _ = box_in(table, slot)
