"""Fills the table from a matrix of class scores: a slot for each candidate.

A thread takes a row, and a block a tile of rows. One kernel counts each tile's candidates. Once
the host has summed the counts, the other lists the candidates in order.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from fastnms.cuda.kernels.block import BOARD, count_votes, device, running_sum
from fastnms.cuda.kernels.boxes import Settings, is_bad, passes, read_box, real
from fastnms.cuda.kernels.table import LIVE, Table, put_box
from fastnms.cuda.sizes import THREADS
from fastnms.cuda.views import Strided
from fastnms.rules.formulas import Real

BAD_SCORES = -1  # in place of a tile's count


class Head(NamedTuple):
    scores: Strided
    objectness: Strided
    weighted: bool  # whether there is objectness
    multi_label: bool
    shape: tuple[int, int, int]  # images, rows, classes


class _Row(NamedTuple):
    image: int
    number: int
    start: int  # the classes that may be candidates
    stop: int
    hits: int
    bad: bool


def count_hits(head: Head, settings: Settings, totals: Any) -> None:
    board = cuda.shared.array(BOARD, np.int64)
    for tile in range(cuda.blockIdx.x, head.shape[0] * _tiles_per_image(head), cuda.gridDim.x):
        row = _survey(head, tile, settings)
        _, total = running_sum(board, row.hits)
        bad = count_votes(row.bad)
        if cuda.threadIdx.x == 0:
            totals[tile] = BAD_SCORES if bad else total


def list_hits(head: Head, boxes: Strided, starts: Any, settings: Settings, table: Table) -> None:
    """`starts` has each tile's first slot, and then the end of the last tile's."""
    steps = boxes.steps
    board = cuda.shared.array(BOARD, np.int64)
    for tile in range(cuda.blockIdx.x, head.shape[0] * _tiles_per_image(head), cuda.gridDim.x):
        row = _survey(head, tile, settings)
        slot = starts[tile] + running_sum(board, row.hits)[0]
        for label in range(row.start, row.stop):
            score = _score(head, row.image, row.number, label, settings)
            # The bound only matters if another stream writes to the scores meanwhile.
            if passes(score, settings) and slot < starts[tile + 1]:
                at = row.image * steps[0] + row.number * steps[1] + label * steps[2]
                box, flaw = read_box(boxes.data, at, steps[3], settings)
                put_box(table, slot, box, flaw)
                table.scores[slot], table.labels[slot], table.states[slot] = score, label, LIVE
                table.images[slot], table.rows[slot] = row.image, row.number
                slot += 1


@device
def _tiles_per_image(head: Head) -> int:
    return (head.shape[1] + THREADS - 1) // THREADS


@device
def _score(head: Head, image: int, row: int, label: int, settings: Settings) -> Real:
    data, steps = head.scores
    score = real(data[image * steps[0] + row * steps[1] + label * steps[2]], settings)
    return score * _objectness(head, image, row, settings) if head.weighted else score


@device
def _objectness(head: Head, image: int, row: int, settings: Settings) -> Real:
    data, steps = head.objectness
    return real(data[image * steps[0] + row * steps[1]], settings)


@device
def _survey(head: Head, tile: int, settings: Settings) -> _Row:
    """Read this thread's row of a tile. Past the end of an image, it has no classes."""
    image, part = tile // _tiles_per_image(head), tile % _tiles_per_image(head)
    row = part * THREADS + cuda.threadIdx.x
    inside = row < head.shape[1]
    classes = head.shape[2] if inside else 0
    hits, bad, best, highest = 0, False, 0, real(0, settings)
    if head.weighted and inside:
        weight = _objectness(head, image, row, settings)
        bad = not weight >= real(0, settings)
        classes = classes if passes(weight, settings) else 0
    for label in range(classes):
        score = _score(head, image, row, label, settings)
        bad |= is_bad(score, settings)
        if passes(score, settings):
            if hits == 0 or score > highest:
                best, highest = label, score
            hits += 1
    if head.multi_label and hits > 1:
        return _Row(image, row, 0, classes, hits, bad)
    return _Row(image, row, best, best + min(hits, 1), min(hits, 1), bad)
