"""Fills the table from one image's boxes, scores and labels: a slot for each row."""

from typing import NamedTuple

from numba import cuda, int64

from fastnms.cuda.kernels.block import device
from fastnms.cuda.kernels.boxes import BAD, Settings, is_bad, passes, read_box, real
from fastnms.cuda.kernels.table import DROPPED, FILTERED, LIVE, Table, put_box
from fastnms.cuda.launcher import kernel
from fastnms.cuda.views import Strided
from fastnms.rules import checks
from fastnms.rules.compiling import compiled
from fastnms.rules.formulas import Real

_fits_int64 = compiled(checks.fits_int64, device)
_is_whole_label = compiled(checks.is_whole_label, device)


class Source(NamedTuple):
    """One image's arrays."""

    boxes: Strided
    scores: Strided
    labels: Strided
    labelled: bool
    label_bound: Real  # `checks.LABEL_BOUND` if the labels are floats, or else 0


class Slots(NamedTuple):
    """Where an image's rows go."""

    image: int
    start: int
    rows: int


@kernel()
def collect(source: Source, slots: Slots, settings: Settings, table: Table) -> None:
    for row in range(cuda.grid(1), slots.rows, cuda.gridsize(1)):
        collect_row(source, row, slots, settings, table)


@device
def collect_row(source: Source, row: int, slots: Slots, settings: Settings, table: Table) -> None:
    boxes, scores, slot = source.boxes, source.scores, slots.start + row
    score = real(scores.data[row * scores.steps[0]], settings)
    label, whole = _read_label(source, row)
    box, flaw = read_box(boxes.data, row * boxes.steps[0], boxes.steps[1], settings)
    if is_bad(score, settings) or not whole:
        table.states[slot], flaw = DROPPED, BAD
    else:
        table.states[slot] = LIVE if passes(score, settings) else FILTERED
    put_box(table, slot, box, flaw)
    table.scores[slot], table.labels[slot] = score, label
    table.images[slot], table.rows[slot] = slots.image, row


@device
def _read_label(source: Source, row: int) -> tuple[int, bool]:
    """The label, and whether it is a whole number that fits int64."""
    if not source.labelled:
        return int64(0), True
    bound = source.label_bound
    value = type(bound)(source.labels.data[row * source.labels.steps[0]])
    if bound == type(bound)(0):
        return int64(value), True
    label = int64(value) if _fits_int64(value, bound) else int64(0)
    return label, _is_whole_label(value, type(bound)(label), bound)
