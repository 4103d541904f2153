"""An order that keeps similar boxes together: by size class, then along a Hilbert curve."""

import numpy as np

from fastnms.cpu.kernels.neighbours.extents import (
    LOG_STEP_BITS,
    LOG_STEPS,
    doubled_centres,
    rough_log,
)
from fastnms.cpu.kernels.shapes.blocks import block_at
from fastnms.cpu.kernels.sorting import ID_BITS, MAX_RADIX_BITS, id_of, item_for, radix_sort
from fastnms.cpu.lang import *

_CLASS_BITS = 3
_LARGEST_CLASS = 2**_CLASS_BITS - 1


@inline
def _spread_bit(values: IntegerLanes, bit: int) -> IntegerLanes:
    """All ones where an int32 has that bit, and else all zeros."""
    return (values << (31 - bit)) >> 31


@inline
def _hilbert(x: IntegerLanes, y: IntegerLanes, depth: int) -> IntegerLanes:
    """How far along the curve each cell of a square of side `2**depth` lies."""
    distance = repeat(0, np.int32)
    for level in range(depth):
        bit = depth - 1 - level
        right, up = _spread_bit(x, bit), _spread_bit(y, bit)
        distance = (distance << 2) | ((right & 3) ^ (up & 1))
        # The two lower quadrants hold the curve mirrored in one diagonal or the other.
        mirror = (x ^ y ^ right) & (up ^ -1)
        x, y = x ^ mirror, y ^ mirror
    return distance


@kernel
def sort_along_curve(fields: Reals, items: Integers, arena: Arena) -> None:
    """Key each item by the box in its slot, and sort them. Boxes in one cell keep their order."""
    count, blocks = len(items), blocks_for(len(items))
    zero = same_type(0, fields)

    aspects = repeat(0, np.float32)
    for block in range(blocks):
        x1, y1, x2, y2, _ = block_at(fields, block)
        solid = min(x2 - x1, y2 - y1) > zero
        aspects += convert(where(solid, rough_log(x2 - x1) - rough_log(y2 - y1), 0), np.float32)

    # Cells take the shape of the typical box.
    aspect = exp(log(2) / LOG_STEPS * total(aspects) / (blocks * LANES))
    left, top, width, height = doubled_centres(fields, blocks)
    extent = max(width / aspect, widened(height))
    # Boxes smaller than the ground that four leaves cover barely widen a leaf, and share a class.
    small = rough_log(repeat(width * height * LANES / count, fields))
    depth = (min(bit_length(count) + 4, MAX_RADIX_BITS) - _CLASS_BITS) // 2
    last = same_type((1 << depth) - 1, fields)
    scale = (1 << depth) / extent

    keys = stack(np.int32, LANES)
    for block in range(blocks):
        x1, y1, x2, y2, area = block_at(fields, block)
        # `min(last, nan)` is `last`, so a scale that overflowed still gives a cell.
        x = convert(min(last, (x1 + x2 - left) * (scale / aspect)), np.int32)
        y = convert(min(last, (y1 + y2 - top) * scale), np.int32)
        # Each class has four times the area of the one before.
        size_class = (rough_log(area) - small + (2 * LOG_STEPS - 1)) >> (LOG_STEP_BITS + 1)
        size_class = min(max(size_class, 0), _LARGEST_CLASS)
        store(keys, 0, (size_class << (2 * depth)) | _hilbert(x, y, depth))
        for lane in range(min(LANES, count - block * LANES)):
            i = block * LANES + lane
            items[i] = item_for(keys[lane], id_of(items[i]))
    radix_sort(items, 0, ID_BITS, _CLASS_BITS + 2 * depth, arena)
