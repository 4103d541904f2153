"""What a shape must provide: a hull, and an overlap function.

Both are compiled once, in float64, and called through a pointer. Both work on a *record*: a
row's numbers, followed by room for whatever the shape wants to remember.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from numba import types

from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.lanes import reinterpret
from fastnms.cpu.compiler.pointers import callback
from fastnms.cpu.compiler.spans import Reals, SpanType
from fastnms.cpu.support.arrays import Array
from fastnms.cpu.support.calls import Call
from fastnms.rules import Flaw

INVERTED, IN_DEGREES, PADDED, TANGLED = (1 << flaw for flaw in Flaw)  # the bits of `Hull.flaws`


class Source(NamedTuple):
    """Where a record comes from."""

    array: Array
    row: int
    iou_threshold: float
    context: int  # an address from Python, for the caller's own function
    call: Call


class Hull(NamedTuple):
    """An upright box that holds the shape. A hull without area overlaps nothing."""

    x1: float
    y1: float
    x2: float
    y2: float
    area: float  # the shape's own; 0 if areas say nothing about its overlaps
    flaws: int


class Overlap(NamedTuple):
    """In any one unit. A shape that has a metric of its own gives its value, 1 and 1."""

    shared: float  # NaN fails the call
    area: float
    other_area: float


class Shape(NamedTuple):
    hull: Callable[[Reals, Source], Hull]  # it may write to the record
    # It may give 0 if two records plainly share less than the last argument, an area.
    overlap: Callable[[Reals, Reals, float], Overlap]
    room: int = 0  # for how many numbers more
    copied: bool = True  # if not, the record is just the room, and the shape reads the array itself
    fills_hull: bool = False  # whether a strip along its hull's side holds at most its share of it


_RECORD, _TRIPLE = SpanType(types.float64), types.UniTuple(types.int64, 3)
_ARRAY = types.NamedTuple([types.int64] * 3 + [_TRIPLE] * 2, Array)
_SOURCE = types.NamedTuple(
    [_ARRAY, types.int64, types.float64, types.int64, SpanType(types.int64)], Source
)
address_of_hull, call_hull = callback(
    types.NamedTuple([types.float64] * 5 + [types.int64], Hull), _RECORD, _SOURCE
)
address_of_overlap, call_overlap = callback(
    types.NamedUniTuple(types.float64, 3, Overlap), _RECORD, _RECORD, types.float64
)


@inline
def unit_for(length: float) -> float:
    """A power of two that brings a length near 1. Scaling by it rounds nothing, and keeps products
    of lengths from overflowing or vanishing.
    """
    return reinterpret(2045 - (reinterpret(math.fabs(length)) >> 52) << 52)
