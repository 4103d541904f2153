"""Prepares the candidates of any shape but upright boxes, so that every method can take them."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.externals import PyLong_AsSsize_t, PyObject, PyTuple_GetItem
from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.records import replace
from fastnms.cpu.compiler.spans import (
    Arena,
    Integers,
    Reals,
    address_of,
    fetch_add,
    item_size,
    part,
    same_type,
    span_at,
    stack,
    take,
)
from fastnms.cpu.interpreter import Interpreter
from fastnms.cpu.shapes.blocks import coordinate_limit, is_most
from fastnms.cpu.shapes.shape import Hull, Source, call_hull
from fastnms.cpu.support.arrays import Array, as_table, items_at
from fastnms.cpu.support.calls import REFUSED, fail, should_stop
from fastnms.cpu.support.job import Job, Outlines
from fastnms.cpu.support.scheduler import draw, helpers_for, shared
from fastnms.rules import Flaw

_BYTES_PER_BOX = 500  # reading so many takes as long as greedy NMS does for one box
_BYTES_AT_ONCE = 2**16
_SLOW_FROM = 64  # numbers in a row
_FLAWS = len(Flaw)


class Linked(NamedTuple):
    """A `Shape` as its entry point gives it to Python, and Python back to a method's."""

    upright: bool  # in which case there is nothing else
    hull: int
    overlap: int
    room: int
    copied: bool
    fills_hull: bool
    context: int
    tally: int  # the address of a counter for each `Flaw`, if Python wants to know; or 0


class _Work(NamedTuple):
    job: Job
    shape: Linked
    array: Array
    rows: Integers
    first: int  # the record of the array's row 0
    hulls: Reals
    flawed: Integers  # by flaw, how many have it
    drawn: Integers


@inline
def linked(python: Interpreter, linking: PyObject) -> Linked:
    """From a tuple of the fields after the first, or None for upright boxes."""
    if address_of(linking) == address_of(python.none):
        return Linked(True, 0, 0, 0, True, True, 0, 0)
    found = stack(np.int64, 7)
    for field in range(7):
        found[field] = PyLong_AsSsize_t(PyTuple_GetItem(linking, field))
    copied, fills_hull = found[3] != 0, found[4] != 0
    return Linked(False, found[0], found[1], found[2], copied, fills_hull, found[5], found[6])


@inline
def record_size(shape: Linked, array: Array) -> int:
    return 0 if shape.upright else shape.room + array.shape[1] * array.shape[2] * shape.copied


@inline
def outline_bytes(shape: Linked, count: int, size: int) -> int:
    return 0 if shape.upright else count * (size + 5) * 8 + 128


@inline
def outline_work(shape: Linked, array: Array, count: int) -> int:
    """In boxes of greedy NMS."""
    size = array.shape[1] * array.shape[2] * (array.kind & 15)
    return 0 if shape.upright else count + count * size // _BYTES_PER_BOX


@inline
def with_outlines(
    job: Job, shape: Linked, count: int, size: int, arena: Arena
) -> tuple[Job, Arena]:
    """The job with room for `count` hulls and records. Return the rest of the arena too."""
    records, arena = take(arena, np.float64, count * size)
    hulls, arena = take(arena, job.scores, count * 5)
    is_slow = not shape.copied or size > _SLOW_FROM
    outlines = Outlines(records, size, shape.overlap, shape.fills_hull, is_slow)
    return replace(replace(job, "boxes", as_table(hulls, 5)), "outlines", outlines), arena


@kernel
def outline(job: Job, shape: Linked, array: Array, rows: Integers, first: int) -> None:
    """Fill in the hulls and records of these rows of an array, `first` rows further on."""
    hulls = items_at(job.boxes, 0, job.scores, job.boxes.shape[0] * 5)
    flawed, drawn = stack(np.int64, _FLAWS), stack(np.int64, 1)
    for flaw in range(_FLAWS):
        flawed[flaw] = 0
    drawn[0] = 0
    work = _Work(job, shape, array, rows, first, hulls, flawed, drawn)
    helpers = helpers_for(job.call, outline_work(shape, array, len(rows)))
    _share_rows(job.call, helpers, work, span_at(0, np.uint8, 0))
    for flaw in range(_FLAWS):
        if is_most(flawed[flaw], len(rows)):
            fail(job.call, REFUSED)
        if shape.tally:
            span_at(shape.tally, np.int64, _FLAWS)[flaw] += flawed[flaw]


@kernel
def _outline_rows(work: _Work, _: Arena) -> None:
    job, shape, array, rows, first, hulls, flawed, drawn = work
    records, size = job.outlines.records, job.outlines.size
    own_records = part(records, first * size, len(records))
    at_once = _BYTES_AT_ONCE // (array.shape[1] * array.shape[2] * 8 + 256) + 1
    threshold = np.float64(job.options.iou_threshold)
    start = draw(drawn) * at_once
    while start < len(rows):
        piece = part(rows, start, min(start + at_once, len(rows)))
        if shape.copied and not _copy(array, piece, own_records, size, job.options.iou_threshold):
            fail(job.call, REFUSED)
            return
        for i in range(len(piece)):
            row = first + piece[i]
            record = part(records, row * size, (row + 1) * size)
            source = Source(array, piece[i], threshold, shape.context, job.call)
            hull = call_hull(shape.hull, record, source)
            _store(hull, part(hulls, row * 5, row * 5 + 5))
            if hull.flaws:
                for flaw in range(_FLAWS):
                    fetch_add(flawed, flaw, (hull.flaws >> flaw) & 1)
        start = draw(drawn) * at_once
        if start < len(rows) and should_stop(job.call):
            return


_share_rows = shared(_outline_rows)


@inline
def _copy(array: Array, rows: Integers, records: Reals, size: int, like: float) -> bool:
    """Return whether all the numbers are within the limit. Rows are short, so it goes by column."""
    fits = True
    for i in range(array.shape[1]):
        for j in range(array.shape[2]):
            column, offset = i * array.shape[2] + j, i * array.strides[1] + j * array.strides[2]
            for k in range(len(rows)):
                value = items_at(array, rows[k] * array.strides[0] + offset, like, 1)[0]
                records[rows[k] * size + column] = value
                fits &= abs(value) <= coordinate_limit(like)
    return fits


@inline
def _store(hull: Hull, out: Reals) -> None:
    """Widen a hull by more than rounding, here or in the shape's function, can have taken off."""
    epsilon, least = (2.0**-21, 2.0**-126) if item_size(out) == 4 else (2.0**-50, 2.0**-1022)
    solid = hull.x2 > hull.x1 and hull.y2 > hull.y1
    across = max(abs(hull.x1), abs(hull.x2)) * epsilon + least if solid else 0.0
    down = max(abs(hull.y1), abs(hull.y2)) * epsilon + least if solid else 0.0
    out[0], out[2] = hull.x1 - across, (hull.x2 if solid else hull.x1) + across
    out[1], out[3] = hull.y1 - down, (hull.y2 if solid else hull.y1) + down
    out[4] = same_type(max(hull.area, least), out)
