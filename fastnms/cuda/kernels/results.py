"""From the slots that are still live to each image's results, and a report on its values."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from fastnms.cuda.kernels.block import BOARD, device, running_sum
from fastnms.cuda.kernels.boxes import BAD, INVERTED
from fastnms.cuda.kernels.table import (
    FILTERED,
    LAST,
    LIVE,
    Table,
    box_in,
    same_group,
    search,
    slot_at,
    was_live,
)
from fastnms.cuda.sizes import THREADS

REPORT_FIELDS = 4  # the numbers of results, of candidates, of inverted ones and of bad ones


class Output(NamedTuple):
    """An image's results begin where its slots do."""

    rows: Any
    scores: Any
    labels: Any
    boxes: Any
    fields: int  # how many of those four are wanted: 1, 2 or 4
    limit: int
    reports: Any


def cap(table: Table, keys: Any, count: int, limit: int, state: int) -> None:
    """Put all but the first `limit` of each live group in `state`."""
    for place in range(limit + cuda.grid(1), count, cuda.gridsize(1)):
        if was_live(keys, place) and same_group(keys, place - limit, place):
            table.states[slot_at(keys, place)] = state


def emit(table: Table, keys: Any, count: int, images: int, output: Output) -> None:
    """A block takes an image. Its keys must be sorted without their labels."""
    board = cuda.shared.array(BOARD, np.int64)
    thread = cuda.threadIdx.x
    for image in range(cuda.blockIdx.x, images, cuda.gridDim.x):
        start = search(keys, 0, count, (2 * image - 1, LAST, LAST, LAST))
        dead = search(keys, start, count, (2 * image, LAST, LAST, LAST))
        stop = search(keys, dead, count, (2 * image + 1, LAST, LAST, LAST))
        found = 0
        for tile in range(start, dead, THREADS):
            slot = slot_at(keys, min(tile + thread, dead - 1))
            live = tile + thread < dead and table.states[slot] == LIVE
            before, total = running_sum(board, 1 if live else 0)
            if live and found + before < output.limit:
                _write(table, slot, output, start + found + before)
            found = min(found + total, output.limit)
            if found == output.limit:
                break

        candidates = inverted = bad = 0
        for slot in range(start + thread, stop, THREADS):
            if table.states[slot] != FILTERED:
                candidates += 1
                inverted += table.flaws[slot] == INVERTED
                bad += table.flaws[slot] == BAD
        report(board, output.reports, image, found, (candidates, inverted, bad))


@device
def report(board: Any, reports: Any, number: int, found: int, counts: tuple[int, int, int]) -> None:
    """Sum the threads' counts into a report. Every thread of the block must call it."""
    _, candidates = running_sum(board, counts[0])
    _, inverted = running_sum(board, counts[1])
    _, bad = running_sum(board, counts[2])
    if cuda.threadIdx.x == 0:
        at = REPORT_FIELDS * number
        reports[at], reports[at + 1] = found, candidates
        reports[at + 2], reports[at + 3] = inverted, bad


@device
def _write(table: Table, slot: int, output: Output, place: int) -> None:
    output.rows[place] = table.rows[slot]
    if output.fields > 1:
        output.scores[place] = table.scores[slot]
    if output.fields > 2:
        output.labels[place] = table.labels[slot]
        boxes, at = output.boxes, 4 * place
        boxes[at], boxes[at + 1], boxes[at + 2], boxes[at + 3], _ = box_in(table, slot)
