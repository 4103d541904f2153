"""Fills the table from a matrix of class scores: a slot for each candidate.

A thread takes a row, and a block a strip of rows. One kernel counts each strip's candidates. Once
the host has summed the counts, the other lists the candidates in order.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda

from fastnms.cuda.kernels.block import BOARD, count_votes, device, running_sum
from fastnms.cuda.kernels.boxes import (
    BAD,
    Floors,
    Settings,
    as_probability,
    is_above_floor,
    is_bad,
    passes,
    read_box,
    real,
)
from fastnms.cuda.kernels.table import FILTERED, LIVE, Table, put_box
from fastnms.cuda.launcher import kernel
from fastnms.cuda.sizes import THREADS
from fastnms.cuda.views import Axes, Pointer, Strided
from fastnms.rules.formulas import Real

BAD_SCORES = -1  # instead of a strip's count


class Matrix(NamedTuple):
    """The scores of a batch of heads, and what makes one a candidate."""

    scores: Strided
    objectness: Strided
    weighted: bool  # whether there is objectness
    multi_label: bool
    floors: Floors
    shape: Axes  # images, rows, classes


class _Row(NamedTuple):
    image: int
    number: int
    start: int  # the classes that may be candidates
    stop: int
    hits: int
    bad: bool


@kernel()
def count_hits(matrix: Matrix, settings: Settings, totals: Pointer[int]) -> None:
    board = cuda.shared.array(BOARD, np.int64)
    strips = matrix.shape[0] * _strips_per_image(matrix)
    for strip in range(cuda.blockIdx.x, strips, cuda.gridDim.x):
        row = _survey(matrix, strip, settings)
        _, total = running_sum(board, row.hits)
        bad = count_votes(row.bad)
        if cuda.threadIdx.x == 0:
            totals[strip] = BAD_SCORES if bad else total


@kernel()
def list_hits(
    matrix: Matrix, boxes: Strided, starts: Pointer[int], settings: Settings, table: Table
) -> None:
    """`starts` has each strip's first slot, and then the end of the last strip's.

    If the scores change meanwhile, a row may have more or fewer candidates than were counted. So
    each slot begins as no candidate, and a thread writes only to those that it was given.
    """
    steps = boxes.steps
    board = cuda.shared.array(BOARD, np.int64)
    strips = matrix.shape[0] * _strips_per_image(matrix)
    for strip in range(cuda.blockIdx.x, strips, cuda.gridDim.x):
        row = _survey(matrix, strip, settings)
        for slot in range(starts[strip] + cuda.threadIdx.x, starts[strip + 1], THREADS):
            table.states[slot], table.images[slot] = FILTERED, row.image
        slot = starts[strip] + running_sum(board, row.hits)[0]
        stop = min(slot + row.hits, starts[strip + 1])
        for label in range(row.start, row.stop):
            score, bad = _score(matrix, row.image, row.number, label, settings)
            is_hit = passes(score, settings) and is_above_floor(score, label, matrix.floors)
            if is_hit and slot < stop:
                at = row.image * steps[0] + row.number * steps[1] + label * steps[2]
                box, flaw = read_box(boxes.data, at, steps[3], settings)
                put_box(table, slot, box, BAD if bad else flaw)
                table.scores[slot], table.labels[slot], table.states[slot] = score, label, LIVE
                table.rows[slot] = row.number
                slot += 1


@device
def _strips_per_image(matrix: Matrix) -> int:
    return (matrix.shape[1] + THREADS - 1) // THREADS


@device
def _score(
    matrix: Matrix, image: int, row: int, label: int, settings: Settings
) -> tuple[Real, bool]:
    """The score, times the objectness, and whether either is bad."""
    data, steps = matrix.scores
    score = real(data[image * steps[0] + row * steps[1] + label * steps[2]], settings)
    if not matrix.weighted:
        return score, is_bad(score, settings)
    score, bad_score = as_probability(score, settings)
    weight, bad_weight = _objectness(matrix, image, row, settings)
    return score * weight, bad_score or bad_weight


@device
def _objectness(matrix: Matrix, image: int, row: int, settings: Settings) -> tuple[Real, bool]:
    data, steps = matrix.objectness
    return as_probability(real(data[image * steps[0] + row * steps[1]], settings), settings)


@device
def _survey(matrix: Matrix, strip: int, settings: Settings) -> _Row:
    """Read this thread's row of a strip. Past the end of an image, it has no classes."""
    image, part = strip // _strips_per_image(matrix), strip % _strips_per_image(matrix)
    row = part * THREADS + cuda.threadIdx.x
    inside = row < matrix.shape[1]
    classes = matrix.shape[2] if inside else 0
    hits, bad, best, highest = 0, False, -1, real(0, settings)
    if matrix.weighted and inside:
        weight, bad = _objectness(matrix, image, row, settings)
        classes = classes if passes(weight, settings) else 0
    for label in range(classes):
        score, bad_score = _score(matrix, image, row, label, settings)
        bad |= bad_score
        if passes(score, settings):
            if best < 0 or score > highest:
                best, highest = label, score
            hits += is_above_floor(score, label, matrix.floors)
    if matrix.multi_label:
        return _Row(image, row, 0, classes if hits else 0, hits, bad)
    # The best class is chosen first, and only then held against its own threshold.
    hits = int(hits > 0 and is_above_floor(highest, best, matrix.floors))
    return _Row(image, row, best, best + hits, hits, bad)
