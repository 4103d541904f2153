"""The search bound. Two boxes can overlap above a threshold only if their *cores* meet.

A core is a box in x, y and area. IoU is above t only if two boxes share more than
`t / (1 + t)` of the sum of their areas. Trim a strip with that share of its area off both sides
of each box: if what is left of them is apart, they shared no more than the strips. Likewise in y.
Lastly, the ranges from `t * area` to `area` must meet.

A metric that can be above IoU needs only contact, so nothing is trimmed.
"""

from typing import TypeAlias

import numpy as np

from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.shapes.overlap import BOUNDS, TINY_AREA
from fastnms.cpu.lang import *
from fastnms.rules.formulas import Box, Real
from fastnms.rules.metrics import Bound

Core: TypeAlias = tuple[Real, ...]

# Cores lie in blocks as boxes do: three low ends, and then three high ends.
LOW_X, LOW_Y, LOW_AREA, HIGH_X, HIGH_Y, HIGH_AREA, CORE_BLOCK = range(0, 7 * LANES, LANES)

_SLACK = 2.0**-18  # more than rounding can add to an overlap
_HULL_TRIM = 0.4  # more would also take the margin that makes up for a hull's rounding


@inline
def core_of(job: Job, box: Box) -> Core:
    """For one box or for 16. Any other shape comes as its hull, with its own area."""
    (x1, y1, x2, y2, area), options = box, job.options
    zero, offset, threshold = same_type(0, area), options.pixel_offset, options.iou_threshold
    width, height = x2 - x1 + offset, y2 - y1 + offset
    is_below_iou = BOUNDS[options.metric] == Bound.IOU
    least = same_type(where(is_below_iou, max(threshold - _SLACK, 0), 0), zero)  # IoU of a hit
    trusted = area > TINY_AREA
    strip = same_type(min(least / (1 + least), 1 if job.upright else _HULL_TRIM), zero)
    trim: Real = where(trusted, strip, 0)
    if not job.upright and not job.outlines.fills_hull:  # all its area may lie at the side
        trim = trim * min(same_type(1, zero), area / width / height)
    trim_x, trim_y, margin = width * trim, height * trim, same_type(offset * (1 + _SLACK), zero)
    lows = x1 + trim_x, y1 + trim_y, where(trusted, area * least, 0)
    # A box with no area overlaps nothing, and no overlap is above 1: such a core is empty.
    too_thin = same_type(np.inf if threshold == 1 and job.upright else 0, zero)
    solid = min(width, height) > too_thin
    return (*lows, x2 + (margin - trim_x), y2 + (margin - trim_y), where(solid, area, -1))


@inline
def is_solid(core: Core) -> bool:
    """Whether it is not empty. An empty core keeps its x and y, which no envelope should hold."""
    return core[5] >= 0


@inline
def meets(one: Core, block: Core) -> int:
    """The lanes of a block that one core meets. Rounding may have made two ends equal."""
    apart = as_bits(block[3] - one[0]) | as_bits(one[3] - block[0])
    apart = apart | as_bits(block[4] - one[1]) | as_bits(one[4] - block[1])
    apart = apart | as_bits(block[5] - one[2]) | as_bits(one[5] - block[2])
    return bits(apart >= 0)  # no difference has its sign bit set


@inline
def core_at(fields: Reals, at: int) -> Core:
    lows = fields[at + LOW_X], fields[at + LOW_Y], fields[at + LOW_AREA]
    return (*lows, fields[at + HIGH_X], fields[at + HIGH_Y], fields[at + HIGH_AREA])


@inline
def cores_at(fields: Reals, at: int) -> Core:
    lows = load(fields, at + LOW_X), load(fields, at + LOW_Y), load(fields, at + LOW_AREA)
    highs = load(fields, at + HIGH_X), load(fields, at + HIGH_Y), load(fields, at + HIGH_AREA)
    return (*lows, *highs)


@inline
def store_cores(fields: Reals, at: int, cores: Core) -> None:
    for field in range(6):
        store(fields, at + field * LANES, cores[field])
