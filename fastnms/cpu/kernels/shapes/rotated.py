"""Rotated boxes. A record is `(cx, cy, width, height, cos, sin)`."""

import math
from typing import TypeAlias

from fastnms.cpu.kernels.shapes.shape import (
    IN_DEGREES,
    INVERTED,
    Hull,
    Origin,
    Overlap,
    Shape,
    unit_for,
)
from fastnms.cpu.lang import *
from fastnms.rules import FULL_TURN

_Rectangle: TypeAlias = tuple[float, float, float, float, float, float]

_ROUNDING = 8 * 2.0**-52


@inline
def flaws_of(record: Reals) -> int:
    """Of a row as it came."""
    flaws = INVERTED if min(record[2], record[3]) < 0 else 0
    return flaws | (IN_DEGREES if abs(record[4]) > FULL_TURN else 0)


@inline
def hull_around(record: Reals, across: float, down: float, area: float, flaws: int) -> Hull:
    """So far to either side of the centre, however far that is from the origin."""
    x, y = record[0], record[1]
    if not min(record[2], record[3]) > 0:
        return Hull(x, y, x, y, 0.0, flaws)
    across, down = across + abs(x) * _ROUNDING, down + abs(y) * _ROUNDING
    return Hull(x - across, y - down, x + across, y + down, area, flaws)


@kernel
def _hull(record: Reals, _: Origin) -> Hull:
    width, height, flaws = record[2], record[3], flaws_of(record)
    record[4], record[5] = cos, sin = math.cos(record[4]), math.sin(record[4])
    across, down = abs(width * cos) + abs(height * sin), abs(width * sin) + abs(height * cos)
    return hull_around(record, across * 0.5, down * 0.5, width * height, flaws)


@inline
def _scaled(record: Reals, unit: float) -> _Rectangle:
    return record[0], record[1], record[2] * unit, record[3] * unit, record[4], record[5]


@inline
def _clamp(values: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """NaN becomes `low`."""
    return min(high, max(low, values))


@inline
def _under_edges(x: Lanes, y: Lanes, dx: Lanes, dy: Lanes, half_w: float, half_h: float) -> Lanes:
    """The integral of `clamp(y, -half_h, half_h) dx` along each edge, over `|x| <= half_w`."""
    left, right = _clamp(x, -half_w, half_w), _clamp(x + dx, -half_w, half_w)
    slope = dy / dx
    start, end = y + (left - x) * slope, y + (right - x) * slope
    low, high = min(start, end), max(start, end)
    low_in, high_in = _clamp(low, -half_h, half_h), _clamp(high, -half_h, half_h)
    # The mean of the clamped height, from its parts above, inside and below the rectangle.
    clipped = ((high - high_in) - (low_in - low)) * half_h
    mean = (clipped + (high_in - low_in) * (high_in + low_in) * 0.5) / (high - low)
    return (right - left) * _clamp(mean, low_in, high_in)  # which also mends a level edge's 0 / 0


@inline
def _share_at_most(
    box: _Rectangle, x: float, y: float, width: float, height: float, area: float
) -> bool:
    """Whether a box shares no more than `area` with the other's hull, given in its own axes.

    Boxes that merely touch share exactly nothing, whatever the rounding.
    """
    across = (box[2] + width) * (0.5 - _ROUNDING) - abs(x)
    down = (box[3] + height) * (0.5 - _ROUNDING) - abs(y)
    return min(across, down) <= 0 or min(across, box[2]) * min(down, box[3]) < area


@kernel
def overlap_of_rectangles(first: Reals, second: Reals, needed: float) -> Overlap:
    # The smaller box sets the unit while the larger one's sides stay finite. Its area need not.
    size, other_size = max(first[2], first[3]), max(second[2], second[3])
    unit = unit_for(max(min(size, other_size), max(size, other_size) * 2.0**-900))
    a, b = _scaled(first, unit), _scaled(second, unit)
    area, other_area = a[2] * a[3], b[2] * b[3]
    if other_area < area or (other_area == area and b < a):  # the same bits in either order
        a, b = b, a
    dx, dy = (b[0] - a[0]) * unit, (b[1] - a[1]) * unit
    return Overlap(_shared_area(a, b, dx, dy, needed * unit * unit), area, other_area)


@inline
def _shared_area(a: _Rectangle, b: _Rectangle, dx: float, dy: float, needed: float) -> float:
    """In the axes of `a`, the smaller box, Green's theorem makes it a sum over the edges of `b`.

    No polygon is built, so no corner or shared edge needs a decision that rounding could flip.
    """
    half_w, half_h = a[2] * 0.5, a[3] * 0.5
    cos, sin = a[4] * b[4] + a[5] * b[5], a[4] * b[5] - a[5] * b[4]
    if sin == 0:
        cos = 1.0  # parallel sides, exactly
    x, y = dx * a[4] + dy * a[5], dy * a[4] - dx * a[5]
    ux, uy, vx, vy = b[2] * cos, b[2] * sin, -b[3] * sin, b[3] * cos  # the sides of b

    # Two strips that cross share a parallelogram, which is small if they are thin.
    like_sides, unlike_sides = min(a[2] * b[2], a[3] * b[3]), min(a[2] * b[3], a[3] * b[2])
    if like_sides < needed * abs(sin) or unlike_sides < needed * abs(cos):
        return 0.0
    if _share_at_most(a, x, y, abs(ux) + abs(vx), abs(uy) + abs(vy), needed):
        return 0.0
    width, height = abs(a[2] * cos) + abs(a[3] * sin), abs(a[2] * sin) + abs(a[3] * cos)
    if _share_at_most(b, x * cos + y * sin, y * cos - x * sin, width, height, needed):
        return 0.0

    # A lane for each edge. Halving rounds nothing, so the edges that meet at a corner agree on it.
    along, across = vector_of(-0.5, -0.5, 0.5, 0.5), vector_of(-0.5, 0.5, 0.5, -0.5)
    xs, ys = x + (ux * along + vx * across), y + (uy * along + vy * across)
    next_xs, next_ys = x + (ux * across - vx * along), y + (uy * across - vy * along)
    area = total(_under_edges(xs, ys, next_xs - xs, next_ys - ys, half_w, half_h))
    return min(max(area, 0.0), a[2] * a[3])


ROTATED = Shape(_hull, overlap_of_rectangles, room=1, fills_hull=True)
