"""The search bound. Two boxes can overlap above a threshold only if their *reaches* meet.

A reach is a box in x, y and area. IoU is above t only if two boxes share more than
`t / (1 + t)` of the sum of their areas. Trim that share of its width off both sides of each box:
if what is left of them is apart, they shared no more than the strips. Likewise in y, and for
rotated boxes, which have even less of their area at the sides. Lastly, the ranges from
`t * area` to `area` must meet.

DIoU is never above IoU, so it has the same reach. IoS needs only contact.
"""

from typing import Any, TypeAlias

import numpy as np

from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.lanes import LANES, bits, load, reinterpret, store, where
from fastnms.cpu.compiler.spans import Span, same_type
from fastnms.cpu.kernels.blocks import intersection
from fastnms.rules import Metric, Rule
from fastnms.rules.formulas import Box

Reach: TypeAlias = tuple[Any, ...]

# Reaches lie in blocks as boxes do: three low ends, and then three high ends.
LOW_X, LOW_Y, LOW_AREA, HIGH_X, HIGH_Y, HIGH_AREA, REACH_BLOCK = range(0, 7 * LANES, LANES)

_IOS = Metric.IOS.value
_SLACK = 2.0**-18  # more than rounding can add to an overlap
_ROTATED_TRIM = 0.4  # more would also take the margin that makes up for a hull's rounding
TINY_AREA = 2.0**-100  # smaller ones may have lost digits, and be wrong by more than that


@inline
def reach_of(frames: Any, rule: Rule, box: Box) -> Reach:
    """For one box or for 16. A rotated box comes as its upright hull, with its own area."""
    x1, y1, x2, y2, area = box
    zero, offset, threshold = same_type(0, area), rule.pixel_offset, rule.iou_threshold
    least = zero if rule.metric == _IOS else same_type(max(threshold - _SLACK, 0), zero)
    trim = same_type(min(least / (1 + least), 1 if frames is None else _ROTATED_TRIM), zero)
    trusted = area > TINY_AREA
    trim_x = where(trusted, (x2 - x1 + offset) * trim, 0)
    trim_y = where(trusted, (y2 - y1 + offset) * trim, 0)
    margin = same_type(offset * (1 + _SLACK), zero)
    # A box with no area overlaps nothing, and no overlap is above 1: such a reach is empty.
    solid = intersection(box, box, offset, zero) > (
        zero if threshold < 1 else same_type(np.inf, zero)
    )
    lows = x1 + trim_x, y1 + trim_y, where(trusted, area * least, 0)
    return (*lows, x2 + (margin - trim_x), y2 + (margin - trim_y), where(solid, area, -1))


@inline
def is_solid(reach: Reach) -> Any:
    """Whether it is not empty. An empty reach keeps its x and y, which no hull should hold."""
    return reach[5] >= 0


@inline
def meets(one: Reach, block: Reach) -> int:
    """The lanes of a block that one reach meets. Rounding may have made two ends equal."""
    apart = reinterpret(block[3] - one[0]) | reinterpret(one[3] - block[0])
    apart = apart | reinterpret(block[4] - one[1]) | reinterpret(one[4] - block[1])
    apart = apart | reinterpret(block[5] - one[2]) | reinterpret(one[5] - block[2])
    return bits(apart >= 0)


@inline
def reach_at(fields: Span, at: int) -> Reach:
    lows = fields[at + LOW_X], fields[at + LOW_Y], fields[at + LOW_AREA]
    return (*lows, fields[at + HIGH_X], fields[at + HIGH_Y], fields[at + HIGH_AREA])


@inline
def reaches_at(fields: Span, at: int) -> Reach:
    lows = load(fields, at + LOW_X), load(fields, at + LOW_Y), load(fields, at + LOW_AREA)
    return (
        *lows,
        load(fields, at + HIGH_X),
        load(fields, at + HIGH_Y),
        load(fields, at + HIGH_AREA),
    )


@inline
def store_reaches(fields: Span, at: int, reaches: Reach) -> None:
    for field in range(6):
        store(fields, at + field * LANES, reaches[field])
