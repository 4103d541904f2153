"""Fills the table from one image's boxes, scores and labels: a slot for each row."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from fastnms.cuda.kernels.block import device
from fastnms.cuda.kernels.boxes import BAD, Settings, is_bad, passes, read_box, real
from fastnms.cuda.kernels.table import DROPPED, FILTERED, LIVE, Table, put_box
from fastnms.cuda.views import Strided


class Image(NamedTuple):
    boxes: Strided
    scores: Strided
    labels: Strided
    labelled: bool
    label_bound: Any  # 2**63 as a float if the labels are floats, or else 0


class Slots(NamedTuple):
    image: int
    start: int
    rows: int


def collect(image: Image, slots: Slots, settings: Settings, table: Table) -> None:
    boxes, scores = image.boxes, image.scores
    for row in range(cuda.grid(1), slots.rows, cuda.gridsize(1)):
        slot = slots.start + row
        score = real(scores.data[row * scores.steps[0]], settings)
        label, whole = _read_label(image, row)
        box, flaw = read_box(boxes.data, row * boxes.steps[0], boxes.steps[1], settings)
        if is_bad(score, settings) or not whole:
            table.states[slot], flaw = DROPPED, BAD
        else:
            table.states[slot] = LIVE if passes(score, settings) else FILTERED
        put_box(table, slot, box, flaw)
        table.scores[slot], table.labels[slot] = score, label
        table.images[slot], table.rows[slot] = slots.image, row


@device
def _read_label(image: Image, row: int) -> tuple[Any, bool]:
    """The label, and whether it is a whole number that fits int64."""
    if not image.labelled:
        return np.int64(0), True
    bound = image.label_bound
    value = type(bound)(image.labels.data[row * image.labels.steps[0]])
    if bound != type(bound)(0) and not -bound <= value < bound:
        return np.int64(0), False
    return np.int64(value), type(bound)(np.int64(value)) == value
