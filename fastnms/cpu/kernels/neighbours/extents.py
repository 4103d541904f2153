"""Where a group's boxes lie and how large they are: what the curve and the sieve scale by."""

import numpy as np

from fastnms.cpu.kernels.shapes.blocks import block_at
from fastnms.cpu.lang import *

LOG_STEP_BITS = 3
LOG_STEPS = 2**LOG_STEP_BITS  # of `rough_log`, per doubling


@inline
def rough_log(values: Lanes) -> IntegerLanes:
    """About `8 * log2(value)` plus a constant, read off the exponent. It never falls."""
    digits = 23 if item_size(values) == 4 else 52
    return convert(as_bits(values) >> (digits - LOG_STEP_BITS), np.int32)


@inline
def doubled_centres(fields: Reals, blocks: int) -> tuple[float, float, float, float]:
    """The left, top, width and height of their range. Twice a centre serves as well as it."""
    low_x = low_y = repeat(np.inf, fields)
    high_x = high_y = repeat(-np.inf, fields)
    for block in range(blocks):
        x1, y1, x2, y2, _ = block_at(fields, block)
        low_x, high_x = min(low_x, x1 + x2), max(high_x, x1 + x2)
        low_y, high_y = min(low_y, y1 + y2), max(high_y, y1 + y2)
    left, top = smallest(low_x), smallest(low_y)
    return left, top, largest(high_x) - left, largest(high_y) - top
