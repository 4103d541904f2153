"""What a shape must provide: a hull, and an overlap function.

Both are compiled once, in float64, and called through a pointer. Both work on a *record*: a
row's numbers, followed by room for whatever the shape wants to remember.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary.arrays import NO_ARRAY, RawArray
from fastnms.cpu.boundary.calls import Call
from fastnms.cpu.lang import *
from fastnms.cpu.lang.control import callback
from fastnms.rules import Flaw

INVERTED, IN_DEGREES, PADDED, TANGLED = (1 << flaw for flaw in Flaw)  # the bits of `Hull.flaws`


class Origin(NamedTuple):
    """Where a record comes from."""

    array: RawArray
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
    hull: Callable[[Reals, Origin], Hull]  # it may write to the record
    # It may give 0 if two records plainly share less than the last argument, an area.
    overlap: Callable[[Reals, Reals, float], Overlap]
    room: int = 0  # for how many numbers more
    copied: bool = True  # if not, the record is just the room, and the shape reads the array itself
    fills_hull: bool = False  # whether a strip along its hull's side holds at most its share of it


_RECORD = span_at(0, np.float64, 0)
_ORIGIN = Origin(NO_ARRAY, 0, 0.0, 0, span_at(0, np.int64, 0))
pointer_to_hull, call_hull = callback(Hull(0.0, 0.0, 0.0, 0.0, 0.0, 0), _RECORD, _ORIGIN)
pointer_to_overlap, call_overlap = callback(Overlap(0.0, 0.0, 0.0), _RECORD, _RECORD, 0.0)


@inline
def unit_for(length: float) -> float:
    """A power of two that brings a length near 1. Scaling by it rounds nothing, and keeps products
    of lengths from overflowing or vanishing.
    """
    exponent = as_bits(abs(length)) >> 52  # with its bias of 1023
    return from_bits((2045 - exponent) << 52, np.float64)
