"""Rotated boxes. A *frame* is one in float64: `(cx, cy, width, height, cos, sin)`."""

import math
from typing import Any, TypeAlias

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.spans import item_size

Frame: TypeAlias = tuple[float, float, float, float, float, float]

_EPSILON_32, _EPSILON_64 = 2.0**-23, 2.0**-52
_ROUNDING = 8 * _EPSILON_64


def describe(boxes: Any, frames: Any, hulls: Any) -> None:
    """Write each cxcywha box's frame, and an upright hull that rounding cannot make too small."""
    epsilon = _EPSILON_32 if item_size(hulls) == 4 else _EPSILON_64
    for row in range(len(boxes)):
        cos, sin = math.cos(1.0 * boxes[row, 4]), math.sin(1.0 * boxes[row, 4])
        width, height = 1.0 * boxes[row, 2], 1.0 * boxes[row, 3]
        for axis in range(2):
            centre = 1.0 * boxes[row, axis]
            along, across = (cos, sin) if axis == 0 else (sin, cos)
            reach = (abs(width * along) + abs(height * across)) * 0.5
            reach += (abs(centre) + reach) * 4 * epsilon
            if width < 0 or height < 0:
                reach = -reach  # an inverted hull overlaps nothing, and is counted as inverted
            elif width == 0 or height == 0:
                reach *= 0.0  # a point, unless a value was not finite
            hulls[row, axis], hulls[row, axis + 2] = centre - reach, centre + reach
            frames[row, axis] = centre
        frames[row, 2], frames[row, 3], frames[row, 4], frames[row, 5] = width, height, cos, sin


@inline
def _frame_at(frames: Any, row: int) -> Frame:
    frame = frames[row]
    return frame[0], frame[1], frame[2], frame[3], frame[4], frame[5]


@inline
def _clamp(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@inline
def _under_edge(x: float, y: float, dx: float, dy: float, half_w: float, half_h: float) -> float:
    """The integral of `clamp(y, -half_h, half_h) dx` along an edge, over `|x| <= half_w`."""
    left, right = _clamp(x, -half_w, half_w), _clamp(x + dx, -half_w, half_w)
    if left == right:
        return 0.0
    slope = dy / dx
    start, end = y + (left - x) * slope, y + (right - x) * slope
    low, high = (start, end) if start < end else (end, start)
    low_in, high_in = _clamp(low, -half_h, half_h), _clamp(high, -half_h, half_h)
    if low_in == high_in:
        return (right - left) * low_in
    # The mean of the clamped height, from its parts above, inside and below the rectangle.
    clipped = ((high - high_in) - (low_in - low)) * half_h
    return (right - left) * (clipped + (high_in - low_in) * (high_in + low_in) * 0.5) / (high - low)


@inline
def _share_at_most(
    box: Frame, x: float, y: float, width: float, height: float, area: float
) -> bool:
    """Whether a box shares no more than `area` with the other's hull, given in its own axes.

    Boxes that merely touch share exactly nothing, whatever the rounding.
    """
    across = (box[2] + width) * (0.5 - _ROUNDING) - abs(x)
    down = (box[3] + height) * (0.5 - _ROUNDING) - abs(y)
    return min(across, down) <= 0 or min(across, box[2]) * min(down, box[3]) < area


@kernel
def shared_area(frames: Any, row_a: int, row_b: int, least: float) -> float:
    """The area of the polygon that two boxes share, or 0 if it is plainly below `least`.

    In the axes of the smaller box, Green's theorem makes it a sum over the other's four edges.
    No polygon is built, so no corner or shared edge needs a decision that rounding could flip.
    """
    a, b = _frame_at(frames, row_a), _frame_at(frames, row_b)
    area_a, area_b = a[2] * a[3], b[2] * b[3]
    if area_b < area_a or (area_b == area_a and b < a):  # the same bits in either order
        a, b, area_a = b, a, area_b
    half_w, half_h = a[2] * 0.5, a[3] * 0.5
    cos, sin = a[4] * b[4] + a[5] * b[5], a[4] * b[5] - a[5] * b[4]
    if sin == 0:
        cos = 1.0  # parallel sides, exactly
    dx, dy = b[0] - a[0], b[1] - a[1]
    x, y = dx * a[4] + dy * a[5], dy * a[4] - dx * a[5]
    ux, uy, vx, vy = b[2] * cos, b[2] * sin, -b[3] * sin, b[3] * cos  # the sides of b

    # Two strips that cross share a parallelogram, which is small if they are thin.
    like_sides, unlike_sides = min(a[2] * b[2], a[3] * b[3]), min(a[2] * b[3], a[3] * b[2])
    if like_sides < least * abs(sin) or unlike_sides < least * abs(cos):
        return 0.0
    if _share_at_most(a, x, y, abs(ux) + abs(vx), abs(uy) + abs(vy), least):
        return 0.0
    width, height = abs(a[2] * cos) + abs(a[3] * sin), abs(a[2] * sin) + abs(a[3] * cos)
    if _share_at_most(b, x * cos + y * sin, y * cos - x * sin, width, height, least):
        return 0.0

    # Each corner is computed once, so that the edges that meet there agree on it.
    xs = (x - (ux + vx) * 0.5, x - (ux - vx) * 0.5, x + (ux + vx) * 0.5, x + (ux - vx) * 0.5)
    ys = (y - (uy + vy) * 0.5, y - (uy - vy) * 0.5, y + (uy + vy) * 0.5, y + (uy - vy) * 0.5)
    area = 0.0
    for i in range(4):
        j = (i + 1) & 3
        area += _under_edge(xs[i], ys[i], xs[j] - xs[i], ys[j] - ys[i], half_w, half_h)
    return _clamp(area, 0.0, area_a)
