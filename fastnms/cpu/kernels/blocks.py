"""Boxes in *blocks*: 16 boxes, stored one field after another so that a field is one vector.

A box's *row* is its index in the caller's arrays. Its *slot* is its place in the blocks.
"""

from typing import Any, NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import (
    ALL_LANES,
    LANES,
    bits,
    count_bits,
    load,
    load_rows,
    store,
    where,
)
from fastnms.cpu.compiler.spans import Span, item_size, same_type
from fastnms.cpu.limits import BAD_VALUES
from fastnms.rules import COORDINATE_LIMIT, Rule, formulas
from fastnms.rules.formulas import Box

X1, Y1, X2, Y2, AREA, BLOCK = range(0, 6 * LANES, LANES)  # where each field starts

_LIMIT_32, _LIMIT_64 = COORDINATE_LIMIT[4], COORDINATE_LIMIT[8]

intersection = inline(formulas.intersection)
to_corners = inline(formulas.to_corners)
_inverted = inline(formulas.inverted)
_mostly_inverted = inline(formulas.mostly_inverted)


class Job(NamedTuple):
    """The arrays of one call, by row, and its options in the working dtype."""

    boxes: Any  # [N, 4]; for rotated boxes, their upright hulls
    frames: Any  # rotated boxes as `rotated.describe` writes them, or None
    scores: Any
    final_scores: Any  # where decayed scores go; in greedy NMS, `scores` again
    leaders: Span  # where to note which box suppressed which, or empty
    rule: Rule


class Blocks(NamedTuple):
    fields: Span
    rows: Span  # by slot


@inline
def blocks_for(count: int) -> int:
    return (count + LANES - 1) >> 4


@inline
def first_lanes(count: int) -> int:
    """The bits of the first `count` lanes."""
    return (1 << min(count, LANES)) - 1


@inline
def place_of(slot: int) -> int:
    """Where a slot's first field lies."""
    return (slot >> 4) * BLOCK + (slot & 15)


@inline
def box_at(fields: Span, slot: int) -> Box:
    at = place_of(slot)
    return fields[at + X1], fields[at + Y1], fields[at + X2], fields[at + Y2], fields[at + AREA]


@inline
def block_at(fields: Span, block: int) -> Box:
    at = block * BLOCK
    x1, y1, x2 = load(fields, at + X1), load(fields, at + Y1), load(fields, at + X2)
    return x1, y1, x2, load(fields, at + Y2), load(fields, at + AREA)


@inline
def set_box(fields: Span, slot: int, box: Box) -> None:
    at = place_of(slot)
    fields[at + X1], fields[at + Y1], fields[at + X2], fields[at + Y2], fields[at + AREA] = box


@inline
def _area(frames: Any, rows: Span, fields: Span, block: int, rule: Rule) -> Any:
    if frames is None:
        box = block_at(fields, block)
        return intersection(box, box, rule.pixel_offset, same_type(0, fields))
    for lane in range(LANES):
        row = rows[min(block * LANES + lane, len(rows) - 1)]
        fields[block * BLOCK + AREA + lane] = frames[row, 2] * frames[row, 3]
    return load(fields, block * BLOCK + AREA)


@inline
def _gather(boxes: Any, rows: Span, start: int, fields: Span) -> Box:
    """Four columns of 16 rows. The last row fills what lies past it, and so changes no hull."""
    if boxes.strides[1] == item_size(boxes):
        return load_rows(boxes, rows, start)
    at = (start >> 4) * BLOCK
    for lane in range(LANES):
        row = np.uint32(rows[min(start + lane, len(rows) - 1)])
        for column in range(4):
            fields[at + column * LANES + lane] = boxes[row, np.uint32(column)]
    return block_at(fields, start >> 4)[:4]


@kernel
def load_boxes(boxes: Any, frames: Any, rows: Span, fields: Span, rule: Rule) -> int:
    """Copy rows of `boxes` into blocks, as corners. Return how many are inverted, or BAD_VALUES."""
    zero, half = same_type(0, fields), same_type(0.5, fields)
    limit = same_type(_LIMIT_32 if item_size(fields) == 4 else _LIMIT_64, fields)
    inverted = 0
    for block in range(blocks_for(len(rows))):
        at = block * BLOCK
        x1, y1, x2, y2 = to_corners(
            _gather(boxes, rows, block * LANES, fields), rule.box_format, half
        )
        fits = bits(
            max(max(abs(x1), abs(y1)), max(abs(x2), abs(y2))) + (x1 + y1 + x2 + y2) * zero <= limit
        )
        if fits != ALL_LANES:  # the product passes on a NaN, which `max` might drop
            return BAD_VALUES
        real = first_lanes(len(rows) - block * LANES)
        inverted += count_bits(bits(_inverted((x1, y1, x2, y2), rule.pixel_offset, zero)) & real)
        store(fields, at + X1, x1)
        store(fields, at + Y1, y1)
        store(fields, at + X2, x2)
        store(fields, at + Y2, y2)
        area = _area(frames, rows, fields, block, rule)
        store(fields, at + AREA, where(area > zero, area, 1))
    return inverted


@inline
def is_sound(inverted: int, candidates: int) -> bool:
    """Whether to go on, given what `load_boxes` returned for all the candidates."""
    return inverted != BAD_VALUES and not _mostly_inverted(inverted, candidates)
