"""Polygons, by the even-odd rule. A record is the corners' x and y in turn, the first corner
again, and at its end the hull and a rotated rectangle that holds the polygon.

A simple polygon is a signed sum of the strips below its edges. So the area that two share is a sum
over pairs of edges, and no corner or shared edge needs a decision that rounding could flip. One
that crosses itself takes the slower way of `sweep.py`.
"""

import numpy as np

from fastnms.cpu.boundary.calls import CALL_WORDS
from fastnms.cpu.kernels.shapes.rotated import overlap_of_rectangles
from fastnms.cpu.kernels.shapes.shape import PADDED, TANGLED, Hull, Origin, Overlap, Shape, unit_for
from fastnms.cpu.kernels.shapes.sweep import NARROW, Ends, Frame, edge_at, sweep
from fastnms.cpu.lang import *

# Counted from the record's end. The area is signed, in `_UNIT`s. `_CALL` is 0 unless the polygon
# crosses itself, and then the address of the call, which a sweep needs.
_RECTANGLE = 14
_X1, _Y1, _X2, _Y2, _AREA, _UNIT, _NUMBERS, _CALL = range(8, 0, -1)
_ROUNDING = 2.0**-49
_X_LANES = 0x5555

# Traced contours cross themselves where pieces are joined. Only a polygon with few corners, and
# with loops that are more than a slight share of its area, shows that their order is wrong.
_FEW_CORNERS, _SLIGHT = 14, 0.05


@kernel
def _hull(record: Reals, origin: Origin) -> Hull:
    numbers, end = 2 * origin.array.shape[1], len(record)
    record[numbers], record[numbers + 1] = record[0], record[1]
    corners = part(record, 0, numbers + 2)
    x1 = y1 = np.inf
    x2 = y2 = -np.inf
    count, sum_x, sum_y = numbers // 2, 0.0, 0.0
    for i in range(count):
        x, y = record[2 * i], record[2 * i + 1]
        sum_x, sum_y = sum_x + x, sum_y + y
        x1, y1, x2, y2 = min(x1, x), min(y1, y), max(x2, x), max(y2, y)

    unit = unit_for(max(x2 - x1, y2 - y1))
    frame = record[0], record[1], unit  # the first corner is near all the others
    area, size = _signed_area(corners, frame)
    flaws = PADDED if _is_padded(part(record, 0, numbers)) else 0
    record[end - _CALL] = 0
    if not _is_star(corners, (sum_x / count, sum_y / count, unit)):
        swept = sweep(corners, part(corners, 0, 0), frame, origin.call)
        # A winding number is below its square, unless it is 0 or 1.
        looped = (swept.squares - abs(area)) / 2
        if looped > (size + swept.scale) * _ROUNDING:
            area, size, record[end - _CALL] = swept.covered, swept.scale, address_of(origin.call)
            if looped > _SLIGHT * area and _count_corners(corners) <= _FEW_CORNERS:
                flaws |= TANGLED
    if abs(area) <= size * _ROUNDING:
        return Hull(x1, y1, x1, y1, 0.0, flaws)

    most = ((x2 - x1) * unit) * ((y2 - y1) * unit)  # as `_overlap` rounds it
    area = min(max(area, -most), most)
    record[end - _X1], record[end - _Y1], record[end - _X2], record[end - _Y2] = x1, y1, x2, y2
    record[end - _AREA], record[end - _UNIT], record[end - _NUMBERS] = area, unit, numbers
    _enclose(record, numbers, unit, _rectangle_of(record))
    return Hull(x1, y1, x2, y2, abs(area) / unit / unit, flaws)


@inline
def _signed_area(corners: Reals, frame: Frame) -> tuple[float, float]:
    """As a fan of triangles from the frame's origin; and the scale of its terms."""
    area = size = 0.0
    for corner in range(1, len(corners) // 2 - 2):
        x, y, next_x, next_y = edge_at(corners, 2 * corner, frame)
        area += (x * next_y - y * next_x) * 0.5
        size += abs(x * next_y) + abs(y * next_x)
    return area, size


@inline
def _is_star(corners: Reals, frame: Frame) -> bool:
    """Whether it goes once round the frame's origin, and never back. Then it is simple."""
    count = len(corners) // 2 - 1
    forward = backward = resting = half_turns = 0
    for corner in range(count):
        x, y, next_x, next_y = edge_at(corners, 2 * corner, frame)
        turn = x * next_y - y * next_x
        forward += int(turn > 0)
        backward += int(turn < 0)
        resting += int((x == next_x) & (y == next_y))
        half_turns += int((y > 0) != (next_y > 0))
    return max(forward, backward) + resting == count and half_turns == 2


@inline
def _count_corners(corners: Reals) -> int:
    """Without those that only repeat the one before."""
    count = 0
    for at in range(0, len(corners) - 2, 2):
        count += int(corners[at] != corners[at + 2] or corners[at + 1] != corners[at + 3])
    return count


@inline
def _is_padded(corners: Reals) -> bool:
    """Whether three or more corners are followed by some at (0, 0) or at (-1, -1)."""
    last = len(corners) - 2
    filler = corners[last]
    if corners[last + 1] != filler or (filler != 0 and filler != -1):
        return False
    while last > 0 and corners[last] == filler and corners[last + 1] == filler:
        last -= 2
    if last < 4 or (corners[0] == filler and corners[1] == filler):  # or it only closes a ring
        return False
    # Next to a corner that was clipped to the image's, another lies on the image's border.
    first_is_inside = corners[0] != filler and corners[1] != filler
    last_is_inside = corners[last] != filler and corners[last + 1] != filler
    if last == len(corners) - 4:
        return first_is_inside and last_is_inside
    return first_is_inside or last_is_inside


@inline
def _rectangle_of(record: Reals) -> Reals:
    return part(record, len(record) - _RECTANGLE, len(record) - _X1)


@inline
def _enclose(corners: Reals, numbers: int, unit: float, rectangle: Reals) -> None:
    """Write a record of `rotated.py`, along the longest edge and wider than rounding needs."""
    longest, cos, sin = 0.0, 1.0, 0.0
    for i in range(numbers // 2):
        x, y, next_x, next_y = edge_at(corners, 2 * i, (corners[0], corners[1], unit))
        length = (next_x - x) ** 2 + (next_y - y) ** 2
        if length > longest:
            longest, cos, sin = length, next_x - x, next_y - y
    cos, sin = cos / sqrt(longest), sin / sqrt(longest)
    left = right = top = bottom = 0.0
    for i in range(1, numbers // 2):
        x, y = corners[2 * i] - corners[0], corners[2 * i + 1] - corners[1]
        along, across = x * cos + y * sin, y * cos - x * sin
        left, right = min(left, along), max(right, along)
        top, bottom = min(top, across), max(bottom, across)
    along, across = (left + right) * 0.5, (top + bottom) * 0.5
    margin = (abs(corners[0]) + abs(corners[1]) + 1 / unit) * 16 * _ROUNDING
    rectangle[0] = corners[0] + along * cos - across * sin
    rectangle[1] = corners[1] + along * sin + across * cos
    rectangle[2], rectangle[3] = right - left + margin, bottom - top + margin
    rectangle[4], rectangle[5] = cos, sin


@inline
def _comes_first(a: Reals, b: Reals) -> bool:
    """An order of polygons, which gives a pair the same bits whichever way round it comes."""
    numbers, other_numbers = int(a[len(a) - _NUMBERS]), int(b[len(b) - _NUMBERS])
    for i in range(min(numbers, other_numbers)):
        if a[i] != b[i]:
            return a[i] < b[i]
    return numbers < other_numbers


@kernel
def _overlap(a: Reals, b: Reals, needed: float) -> Overlap:
    if _comes_first(b, a):
        a, b = b, a
    end = len(a)
    unit = min(a[end - _UNIT], b[end - _UNIT])
    area = a[end - _AREA] * (unit / a[end - _UNIT]) ** 2
    other_area = b[end - _AREA] * (unit / b[end - _UNIT]) ** 2
    left, top = max(a[end - _X1], b[end - _X1]), max(a[end - _Y1], b[end - _Y1])
    width = (min(a[end - _X2], b[end - _X2]) - left) * unit
    height = (min(a[end - _Y2], b[end - _Y2]) - top) * unit
    if not min(width, height) > 0:
        return Overlap(0.0, 1.0, 1.0)
    # The hulls of slanted lines of text meet far more often than the lines do.
    is_slanted = max(abs(area), abs(other_area)) < width * height and needed > 0
    if is_slanted and overlap_of_rectangles(_rectangle_of(a), _rectangle_of(b), needed).shared == 0:
        return Overlap(0.0, 1.0, 1.0)

    frame, call = (left, top, unit), int(max(a[end - _CALL], b[end - _CALL]))
    if call:
        swept = sweep(_corners_of(a), _corners_of(b), frame, span_at(call, np.int64, CALL_WORDS))
        shared, size = swept.shared, swept.scale
    else:
        gaps, size = _sum_of_gaps(a, b, frame)
        shared = gaps * (-0.5 if area * other_area > 0 else 0.5)

    # Polygons that only touch share exactly nothing, and nested ones all of the smaller.
    most = min(abs(area), abs(other_area), width * height)
    noise = min(size * _ROUNDING, most * 0.5)
    shared = 0.0 if not shared > noise else most if shared > most - noise else shared
    return Overlap(shared, abs(area), abs(other_area))


@inline
def _corners_of(record: Reals) -> Reals:
    return part(record, 0, int(record[len(record) - _NUMBERS]) + 2)


@inline
def _sum_of_gaps(a: Reals, b: Reals, frame: Frame) -> tuple[float, float]:
    """`_gap` over all pairs of edges."""
    gaps = size = 0.0
    numbers = int(b[len(b) - _NUMBERS])
    for corner in range(int(a[len(a) - _NUMBERS]) // 2):
        low, high = min(a[2 * corner], a[2 * corner + 2]), max(a[2 * corner], a[2 * corner + 2])
        edge, at = edge_at(a, 2 * corner, frame), 0
        while at < numbers:  # few edges of `b` lie above or below this one: look at 8 at once
            starts, ends = load(b, at), load(b, at + 2)
            facing = bits(max(min(starts, ends), low) < min(max(starts, ends), high))
            for lane in set_bits(facing & first_lanes(numbers - at) & _X_LANES):
                gap, scale = _gap(edge, edge_at(b, at + lane, frame))
                gaps, size = gaps + gap, size + scale
            at += LANES
    return gaps, size


@inline
def _gap(edge: Ends, other: Ends) -> tuple[float, float]:
    """The area between two edges, negative if they run in opposite ways; and its terms' scale.

    Two strips share the area below the lower edge, which is their mean less half the gap. Around
    a closed polygon the means cancel.
    """
    (x0, y0, x1, y1), (u0, v0, u1, v1) = edge, other
    start, stop = max(min(x0, x1), min(u0, u1)), min(max(x0, x1), max(u0, u1))
    if stop - start < NARROW:
        return 0.0, 0.0
    slope, other_slope = (y1 - y0) / (x1 - x0), (v1 - v0) / (u1 - u0)
    first = (y0 + (start - x0) * slope) - (v0 + (start - u0) * other_slope)
    second = (y0 + (stop - x0) * slope) - (v0 + (stop - u0) * other_slope)
    gap = abs(first) + abs(second)
    if first * second < 0:  # the edges cross, and enclose two triangles
        gap = (first * first + second * second) / gap
    scale = (abs(y0) + abs(y1) + abs(v0) + abs(v1)) * (stop - start)
    return gap * (stop - start) * (0.5 if (x1 > x0) == (u1 > u0) else -0.5), scale


POLYGON = Shape(_hull, _overlap, room=LANES)  # so that a vector can start at any corner
