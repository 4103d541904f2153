"""Nearly all of a head's scores are far too low. This passes over them without decoding them.

Read as unsigned integers, stored values that are sound and yet no candidates form one range. So a
subtraction and a `max` test 16 of them, whatever their dtype.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.arrays import RawArray, item_bytes, items_at
from fastnms.cpu.kernels.heads.decoding import Stored, decode_seldom
from fastnms.cpu.lang import *

_MINUS_INFINITY = 0xFC00, 0xFF800000, -(2**52)  # its bits in float16, float32 and float64


class Background(NamedTuple):
    exists: bool
    first: int  # the bit pattern at which the range starts
    more: int  # how many follow it


@kernel
def background_of(stored: Stored, lowest: float, highest: float) -> Background:
    """Stored values that decode to between these two."""
    start, step, most = _rising_patterns(stored, lowest, highest)
    if most < 0 or not _decodes_within(stored, start, lowest, highest):
        return Background(False, 0, 0)

    low, high = 0, most
    while low < high:
        middle = high - (high - low) // 2
        fits = _decodes_within(stored, start + step * middle, lowest, highest)
        low, high = (middle, high) if fits else (low, middle - 1)
    return Background(True, start if step > 0 else start - low, low)


@inline
def _rising_patterns(stored: Stored, lowest: float, highest: float) -> tuple[int, int, int]:
    """A low value's bits, the step that leads to ever higher values, and how many steps do."""
    size = item_bytes(stored.array)
    if size == 1:
        least = start = -128 if stored.array.kind == kinds.int8 else 0
        if not _decodes_within(stored, least, lowest, highest):
            start = max(int(stored.coding.zero_point), least)
        return start, 1, least + 255 - start
    magnitude = ~bits_above(8 * size - 2)  # all bits but the sign
    if not stored.logits:
        return 0, 1, magnitude
    start = _MINUS_INFINITY[size // 4]
    return start, -1, start & magnitude  # down to -0.0


@inline
def _decodes_within(stored: Stored, pattern: int, lowest: float, highest: float) -> bool:
    word = stack(np.int64, 1)
    word[0] = pattern
    one = replace(stored, "array", replace(stored.array, "data", address_of(word)))
    values = decode_seldom(one, 0, 0, 1, lowest)
    return bits((values >= lowest) & (values <= highest)) != 0


@inline
def is_background(background: Background, array: RawArray, offset: int, count: int) -> bool:
    """Whether 16 or more adjacent items all are."""
    size = item_bytes(array)
    if size == 4:
        return _are_within(background, items_at(array, offset, np.uint32, count))
    if size == 2:
        return _are_within(background, items_at(array, offset, np.uint16, count))
    if size == 8:
        return _are_within(background, items_at(array, offset, np.uint64, count))
    items = items_at(array, offset, np.uint8, count)
    if not WIDE <= count <= 2 * WIDE:
        return _are_within(background, items)
    first, last = load_wide(items, 0), load_wide(items, count - WIDE)
    return bits(max(first - background.first, last - background.first) > background.more) == 0


@inline
def _are_within(background: Background, items: Integers) -> bool:
    highest, start = load(items, len(items) - LANES) - background.first, 0
    while start < len(items) - LANES:
        highest = max(highest, load(items, start) - background.first)
        start += LANES
    return bits(highest > background.more) == 0
