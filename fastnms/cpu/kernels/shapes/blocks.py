"""Boxes in *blocks*: 16 boxes, stored one field after another so that a field is one vector.

A box's *row* is its index in the caller's arrays. Its *slot* is its position in the blocks.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from fastnms.cpu.boundary.arrays import RawArray, item_at
from fastnms.cpu.boundary.calls import refuse
from fastnms.cpu.kernels.job import Job
from fastnms.cpu.lang import *
from fastnms.rules import COORDINATE_LIMIT, checks, formulas
from fastnms.rules.formulas import Box, Real

X1, Y1, X2, Y2, AREA, BLOCK = range(0, 6 * LANES, LANES)  # where each field starts

_LIMIT_32, _LIMIT_64 = COORDINATE_LIMIT[4], COORDINATE_LIMIT[8]

intersection = formula(formulas.intersection)
to_corners = formula(formulas.to_corners)
is_most = formula(formulas.is_most)
_is_within_limit = formula(checks.is_within_limit)
_inverted = formula(formulas.inverted)

Marks: TypeAlias = Integers  # by block: a bit for each of its slots


class Blocks(NamedTuple):
    fields: Reals
    rows: Integers  # by slot


@inline
def is_within_limit(coordinates: Real) -> bool:
    limit = same_type(_LIMIT_32 if item_size(coordinates) == 4 else _LIMIT_64, coordinates)
    return _is_within_limit(coordinates, limit)


@inline
def take_marks(count: int, are_set: bool, arena: Arena) -> tuple[Marks, Arena]:
    marks, arena = take(arena, np.uint16, blocks_for(count))
    for block in range(len(marks)):
        marks[block] = first_lanes(count - block * LANES) if are_set else 0
    return marks, arena


@inline
def bit_of(slot: int) -> int:
    return 1 << lane_of(slot)


@inline
def bit_in(block: int, slot: int) -> int:
    """A slot's bit if it lies in that block, and else 0."""
    return where(block_of(slot) == block, bit_of(slot), 0)


@inline
def is_marked(marks: Marks, slot: int) -> bool:
    return (marks[block_of(slot)] & bit_of(slot)) != 0


@inline
def take_fields(job: Job, count: int, arena: Arena) -> tuple[Reals, Arena]:
    """Room for the blocks of so many boxes, and the rest of the arena."""
    return take(arena, job.scores, blocks_for(count) * BLOCK)


@inline
def fields_bytes(count: int) -> int:
    return bytes_for(np.float64, blocks_for(count) * BLOCK)


@inline
def box_at(fields: Reals, slot: int) -> Box:
    at = block_of(slot) * BLOCK + lane_of(slot)
    return fields[at + X1], fields[at + Y1], fields[at + X2], fields[at + Y2], fields[at + AREA]


@inline
def set_box(fields: Reals, slot: int, box: Box) -> None:
    at = block_of(slot) * BLOCK + lane_of(slot)
    fields[at + X1], fields[at + Y1], fields[at + X2], fields[at + Y2], fields[at + AREA] = box


@inline
def block_at(fields: Reals, block: int) -> Box:
    at = block * BLOCK
    x1, y1, x2 = load(fields, at + X1), load(fields, at + Y1), load(fields, at + X2)
    return x1, y1, x2, load(fields, at + Y2), load(fields, at + AREA)


@inline
def values_at(boxes: RawArray, row: int, like: float) -> Box:
    """A row's first four values. An interval is a box of height 1."""
    at, step = row * boxes.strides[0], boxes.strides[1]
    first, second = item_at(boxes, at, like), item_at(boxes, at + step, like)
    if boxes.shape[1] == 2:
        return first, same_type(0, like), second, same_type(1, like)
    third = item_at(boxes, at + 2 * step, like)
    return first, second, third, item_at(boxes, at + 3 * step, like)


@inline
def load_group(job: Job, group: Integers, arena: Arena) -> tuple[Reals, Arena]:
    """The fields of a group's boxes, in its order, and the rest of the arena. Once per group."""
    fields, arena = take_fields(job, len(group), arena)
    inverted = load_boxes(job, group, fields)
    if inverted:
        fetch_add(job.inverted, 0, inverted)
    return fields, arena


@inline
def _load_hulls(hulls: RawArray, rows: Integers, fields: Reals, block: int) -> None:
    """From five columns, of which `load_rows` takes four at a time."""
    at, first, stride = block * BLOCK, block * LANES, hulls.strides[0]
    corners = load_rows(rows, first, hulls.data, stride, fields)
    for field in range(4):
        store(fields, at + field * LANES, corners[field])
    areas = load_rows(rows, first, hulls.data + item_size(fields), stride, fields)[3]
    store(fields, at + AREA, areas)


@kernel
def load_boxes(job: Job, rows: Integers, fields: Reals) -> int:
    """Copy boxes into blocks, as corners. Return how many are inverted.

    The last box fills the last block. It refuses a bad coordinate.
    """
    boxes, offset = job.boxes, job.options.pixel_offset
    zero, half, inverted = same_type(0, fields), same_type(0.5, fields), 0
    is_packed = boxes.shape[1] == 4 and boxes.strides[1] == item_size(fields)
    for block in range(blocks_for(len(rows))):
        at, first = block * BLOCK, block * LANES
        if not job.upright:  # hulls are corners and an area, and have been checked
            _load_hulls(boxes, rows, fields, block)
            continue
        if is_packed:
            values = load_rows(rows, first, boxes.data, boxes.strides[0], zero)
        else:
            for slot in range(first, first + LANES):
                row = rows[min(slot, len(rows) - 1)]
                set_box(fields, slot, (*values_at(boxes, row, zero), zero))
            values = block_at(fields, block)[:4]

        x1, y1, x2, y2 = box = to_corners(values, job.options.box_format, half)
        # The product passes on a NaN, which `max` might drop.
        extent = max(max(abs(x1), abs(y1)), max(abs(x2), abs(y2))) + (x1 + y1 + x2 + y2) * zero
        if bits(is_within_limit(extent)) != ALL_LANES:
            refuse(job.call)
        inverted += count_bits(bits(_inverted(box, offset, zero)) & first_lanes(len(rows) - first))
        areas = intersection(box, box, offset, zero)
        store(fields, at + X1, x1)
        store(fields, at + Y1, y1)
        store(fields, at + X2, x2)
        store(fields, at + Y2, y2)
        store(fields, at + AREA, where(areas > zero, areas, 1))
    return inverted
