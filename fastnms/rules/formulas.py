"""The one copy of each formula for upright boxes.

These plain functions are compiled for CPU scalars, CPU vectors and CUDA, and some also run on
NumPy arrays. For that they keep three rules:

- none calls another, since each target wraps them in its own way;
- constants come in as arguments, since a bare `0` or `0.5` would turn float32 into float64;
- a product that feeds a sum passes through `max`, which stops CUDA from fusing the two.

A box is a tuple `(x1, y1, x2, y2, area)`. Its area is its intersection with itself, or 1 if
that is 0: such a box intersects nothing, so the stand-in changes no result and spares 0 / 0.
"""

from typing import Any, TypeAlias

from fastnms.rules import BoxFormat

Real: TypeAlias = Any  # a scalar of the working dtype, or a vector of them
Box: TypeAlias = tuple[Real, ...]

_XYWH = BoxFormat.XYWH.value
_CXCYWH = BoxFormat.CXCYWH.value


def to_corners(values: Box, box_format: int, half: Real) -> Box:
    """Four values in an upright format as `(x1, y1, x2, y2)`."""
    x, y, w, h = values
    if box_format == _XYWH:
        return x, y, x + w, y + h
    if box_format == _CXCYWH:
        return x - w * half, y - h * half, x + w * half, y + h * half
    return values


def inverted(box: Box, offset: Real, zero: Real) -> Any:
    """Whether a side is negative."""
    return (box[2] - box[0] + offset < zero) | (box[3] - box[1] + offset < zero)


def mostly_inverted(count: int, candidates: int) -> bool:
    """Whether so many candidates are inverted that the box format must be wrong."""
    return count >= 2 and 2 * count > candidates


def intersection(a: Box, b: Box, offset: Real, zero: Real) -> Real:
    """The area that two boxes share."""
    width = min(a[2], b[2]) - max(a[0], b[0]) + offset
    height = min(a[3], b[3]) - max(a[1], b[1]) + offset
    return max(zero, max(zero, width) * height)


def over_union(shared: Real, area_a: Real, area_b: Real) -> Real:
    """IoU."""
    return shared / (area_a + area_b - shared)


def over_smaller(shared: Real, area_a: Real, area_b: Real) -> Real:
    """IoS."""
    return shared / min(area_a, area_b)


def centre_penalty(a: Box, b: Box, offset: Real, zero: Real, half: Real) -> Real:
    """What DIoU takes off IoU (Zheng et al., 2020)."""
    dx = (a[0] + a[2]) * half - (b[0] + b[2]) * half
    dy = (a[1] + a[3]) * half - (b[1] + b[3]) * half
    width = max(a[2], b[2]) - min(a[0], b[0]) + offset
    height = max(a[3], b[3]) - min(a[1], b[1]) + offset
    distance = max(zero, dx * dx) + max(zero, dy * dy)
    diagonal = max(zero, width * width) + max(zero, height * height)
    return max(zero, distance / diagonal)  # this order of arguments turns 0 / 0 into 0


def linear_weight(overlap: Real) -> Real:
    """The factor of linear decay, in float64."""
    return 1.0 - overlap


def gaussian_exponent(overlap: Real, inverse_sigma: Real) -> Real:
    """Gaussian decay multiplies by `exp(-this)`."""
    return overlap * overlap * inverse_sigma
