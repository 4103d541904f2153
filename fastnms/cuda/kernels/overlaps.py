"""The metric between every box of one set and every box of another."""

import numpy as np
from numba import cuda

from fastnms.cuda.kernels.block import BOARD, device
from fastnms.cuda.kernels.boxes import BAD, INVERTED, Settings, overlap, read_box
from fastnms.cuda.kernels.decoding import offset_of, size_of
from fastnms.cuda.kernels.results import report
from fastnms.cuda.launcher import kernel
from fastnms.cuda.sizes import THREADS
from fastnms.cuda.views import Axes, Pointer, Strided
from fastnms.rules.formulas import Box, Real


@kernel()
def pairwise(
    first: Strided,
    second: Strided,
    shape: Axes,
    settings: Settings,
    matrix: Pointer[Real],
    reports: Pointer[int],
) -> None:
    """`shape` is the result's, with at least one batch axis. Each image has two reports."""
    batch, rows, columns = shape[:-2], shape[-2], shape[-1]
    for cell in range(cuda.grid(1), size_of(shape), cuda.gridsize(1)):
        image, row, column = cell // columns // rows, cell // columns % rows, cell % columns
        a, _ = _read(first, batch, image, row, settings)
        b, _ = _read(second, batch, image, column, settings)
        matrix[cell] = overlap(a, b, settings)
    board = cuda.shared.array(BOARD, np.int64)
    for image in range(cuda.blockIdx.x, size_of(batch), cuda.gridDim.x):
        report(board, reports, 2 * image, 0, _count_flaws(first, batch, image, rows, settings))
        flaws = _count_flaws(second, batch, image, columns, settings)
        report(board, reports, 2 * image + 1, 0, flaws)


@device
def _read(boxes: Strided, batch: Axes, image: int, row: int, settings: Settings) -> tuple[Box, int]:
    data, steps = boxes
    return read_box(data, offset_of(image, batch, steps) + row * steps[-2], steps[-1], settings)


@device
def _count_flaws(
    boxes: Strided, batch: Axes, image: int, count: int, settings: Settings
) -> tuple[int, int, int]:
    """This thread's share of a report."""
    seen = inverted = bad = 0
    for row in range(cuda.threadIdx.x, count, THREADS):
        flaw = _read(boxes, batch, image, row, settings)[1]
        seen, inverted, bad = seen + 1, inverted + int(flaw == INVERTED), bad + int(flaw == BAD)
    return seen, inverted, bad
