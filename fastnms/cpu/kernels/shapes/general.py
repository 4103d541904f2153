"""Prepares the candidates of any shape but upright boxes, so that every method can take them."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary.arrays import RawArray, as_table, item_at, item_bytes, items_at
from fastnms.cpu.boundary.calls import refuse
from fastnms.cpu.boundary.scheduler import helpers_for, pieces_for, share
from fastnms.cpu.kernels.job import Job, Outlines
from fastnms.cpu.kernels.shapes.blocks import is_most, is_within_limit
from fastnms.cpu.kernels.shapes.shape import Hull, Origin, call_hull
from fastnms.cpu.lang import *
from fastnms.rules import Flaw

_BYTES_PER_BOX = 500  # reading so many takes as long as greedy NMS does for one box
_BYTES_AT_ONCE = 2**16
_SLOW_FROM = 64  # numbers in a row
_FLAWS = len(Flaw)


class Linked(NamedTuple):
    """A `Shape` as its entry gives it to Python, and Python back. By default, upright boxes."""

    hull: int = 0
    overlap: int = 0
    room: int = 0
    copied: bool = True
    fills_hull: bool = True
    context: int = 0
    tally: int = 0  # the address of a counter for each `Flaw`, if Python wants to know


class _Work(NamedTuple):
    job: Job
    shape: Linked
    array: RawArray
    rows: Integers
    first: int  # the record of the array's row 0
    hulls: Reals
    flawed: Integers  # by flaw, how many have it
    at_once: int  # rows in a piece


@inline
def is_upright(shape: Linked) -> bool:
    return not shape.hull


@inline
def record_size(shape: Linked, array: RawArray) -> int:
    return shape.room + (array.shape[1] * array.shape[2] if shape.copied else 0)


@inline
def outline_bytes(count: int, size: int) -> int:
    """What `with_outlines` takes."""
    return bytes_for(np.float64, count * size) + bytes_for(np.float64, count * 5)


@inline
def outline_work(shape: Linked, array: RawArray, count: int) -> int:
    """In boxes of greedy NMS."""
    size = array.shape[1] * array.shape[2] * item_bytes(array)
    return 0 if is_upright(shape) else count + count * size // _BYTES_PER_BOX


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
def outline(job: Job, shape: Linked, array: RawArray, rows: Integers, first: int) -> None:
    """Fill in the hulls and records of these rows of an array, `first` rows further on."""
    hulls = items_at(job.boxes, 0, job.scores, job.boxes.shape[0] * 5)
    flawed = stack(np.int64, _FLAWS)
    fill(flawed, 0)
    at_once = _BYTES_AT_ONCE // (array.shape[1] * array.shape[2] * 8 + 256) + 1
    work = _Work(job, shape, array, rows, first, hulls, flawed, at_once)
    helpers = helpers_for(job.call, outline_work(shape, array, len(rows)))
    share(job.call, _outline_piece, work, pieces_for(len(rows), at_once), helpers, no_arena())
    if shape.tally:
        tally = span_at(shape.tally, np.int64, _FLAWS)
        for flaw in range(_FLAWS):
            tally[flaw] += flawed[flaw]
    for flaw in range(_FLAWS):
        if is_most(flawed[flaw], len(rows)):
            refuse(job.call)


@kernel
def _outline_piece(work: _Work, piece: int, _: Arena) -> None:
    job, shape, array, all_rows, first, hulls, flawed, at_once = work
    rows = part(all_rows, piece * at_once, min((piece + 1) * at_once, len(all_rows)))
    size, threshold = job.outlines.size, job.options.iou_threshold
    records = part(job.outlines.records, first * size, len(job.outlines.records))
    if shape.copied and not _copy(array, rows, records, size, threshold):
        refuse(job.call)
    for i in range(len(rows)):
        row = rows[i]
        origin = Origin(array, row, widened(threshold), shape.context, job.call)
        hull = call_hull(shape.hull, part(records, row * size, (row + 1) * size), origin)
        _store(hull, part(hulls, (first + row) * 5, (first + row + 1) * 5))
        for flaw in set_bits(hull.flaws):
            fetch_add(flawed, flaw, 1)


@inline
def _copy(array: RawArray, rows: Integers, records: Reals, size: int, like: float) -> bool:
    """Return whether all the numbers are within the limit. Rows are short, so it goes by column."""
    fits = True
    for i in range(array.shape[1]):
        for j in range(array.shape[2]):
            column, offset = i * array.shape[2] + j, i * array.strides[1] + j * array.strides[2]
            for k in range(len(rows)):
                value = item_at(array, rows[k] * array.strides[0] + offset, like)
                records[rows[k] * size + column] = value
                fits &= is_within_limit(value)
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
