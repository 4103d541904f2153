"""Masks, read in place. One pass finds each one's hull and area, and the pixels that two share are
counted only where their hulls meet. A record holds a `_Mask`.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary.arrays import item_bytes
from fastnms.cpu.kernels.shapes.shape import Hull, Origin, Overlap, Shape
from fastnms.cpu.lang import *


class _Mask(NamedTuple):
    """Each pair is for y and then x."""

    address: int
    item_size: int
    shape: tuple[int, int]
    strides: tuple[int, int]
    low: tuple[int, int]
    high: tuple[int, int]
    area: int


_EXAMPLE = _Mask(0, 0, (0, 0), (0, 0), (0, 0), (0, 0), 0)

# How far ahead of the reads to prefetch. Waiting for memory is nearly all of the time.
_BYTES_AHEAD, _LINES_AHEAD = 8192, 16
_SPARSEST = 4  # a line may be read whole if it has at least every 4th item, as a colour channel has


@inline
def _along_memory(mask: _Mask, turn: bool) -> _Mask:
    """With x and y swapped if `turn`, which is quicker to read if y lies along memory."""
    address, size, shape, strides, low, high, area = mask
    if not turn:
        return mask
    shape, strides = (shape[1], shape[0]), (strides[1], strides[0])
    return _Mask(address, size, shape, strides, (low[1], low[0]), (high[1], high[0]), area)


@inline
def _address(mask: _Mask, y: int, x: int) -> int:
    return mask.address + y * mask.strides[0] + x * mask.strides[1]


@inline
def _pixels(mask: _Mask, y: int, x: int) -> int:
    """A bit for each pixel that is inside, of up to 64 from x on."""
    size, step, count = mask.item_size, mask.strides[1], min(mask.shape[1] - x, WIDE)
    address = _address(mask, y, x)
    if step != size or mask.shape[1] < WIDE:
        return _scattered_pixels(address, step, size, count)
    address -= (WIDE - count) * size  # rather than read past the end, step back
    if size == 1:
        outside = bits(load_wide(span_at(address, np.uint8, WIDE), 0) == 0)
    elif size == 2:
        outside = bits(load_wide(span_at(address, np.uint16, WIDE), 0) == 0)
    elif size == 4:
        outside = bits(load_wide(span_at(address, np.uint32, WIDE), 0) == 0)
    else:
        outside = bits(load_wide(span_at(address, np.int64, WIDE), 0) == 0)
    return (~outside >> (WIDE - count)) & ~bits_above(count - 1)


@kernel
def _scattered_pixels(address: int, step: int, size: int, count: int) -> int:
    inside = 0
    for byte in range(size):
        for i in range(count):
            inside |= int(span_at(address + i * step + byte, np.uint8, 1)[0] != 0) << i
    return inside


@inline
def _is_blank(mask: _Mask, y: int) -> bool:
    """A quick test for most lines of most masks. It says no where it cannot tell."""
    first, last = _address(mask, y, 0), _address(mask, y, mask.shape[1] - 1)
    length, start = abs(last - first) + mask.item_size, 0
    if not WIDE <= length <= _SPARSEST * mask.shape[1] * mask.item_size:
        return False
    line = span_at(min(first, last), np.uint8, length)  # with any gaps between its pixels
    inside = load_wide(line, length - WIDE)
    prefetch(address_of(line) + length - WIDE + _BYTES_AHEAD)
    while start < length - WIDE:
        prefetch(address_of(line) + start + _BYTES_AHEAD)
        inside, start = inside | load_wide(line, start), start + WIDE
    return bits(inside == 0) == -1


@inline
def _is_turned(strides: tuple[int, ...]) -> bool:
    return 0 < abs(strides[0]) < abs(strides[1])


@inline
def _is_plain(mask: _Mask) -> bool:
    """Whether its lines are long rows of adjacent bytes, as is usual."""
    return mask.item_size == 1 and mask.strides[1] == 1 and mask.shape[1] >= WIDE


@inline
def _plain(mask: _Mask) -> _Mask:
    """A mask that `_is_plain`, spelled so that the compiler knows it and drops the other cases."""
    address, _, (height, width), strides, low, high, area = mask
    return _Mask(address, 1, (height, max(width, WIDE)), (strides[0], 1), low, high, area)


@inline
def _surveyed(mask: _Mask) -> _Mask:
    """With its hull and area."""
    (y1, x1), y2, x2, area = mask.shape, 0, 0, 0
    for y in range(mask.shape[0]):
        if _is_blank(mask, y):
            continue
        x = 0
        while x < mask.shape[1]:
            inside = _pixels(mask, y, x)
            if inside:
                x1, x2 = min(x1, x + lowest_bit(inside)), max(x2, x + bit_length(inside))
                y1, y2, area = min(y1, y), y + 1, area + count_bits(inside)
            x += WIDE
    return _Mask(mask.address, mask.item_size, mask.shape, mask.strides, (y1, x1), (y2, x2), area)


@kernel
def _hull(record: Reals, origin: Origin) -> Hull:
    array = origin.array
    address, turn = array.data + origin.row * array.strides[0], _is_turned(array.strides[1:])
    given = _Mask(address, item_bytes(array), array.shape[1:], array.strides[1:], (0, 0), (0, 0), 0)
    mask = _along_memory(given, turn)
    found = _surveyed(_plain(mask)) if _is_plain(mask) else _surveyed(mask)
    span_at(address_of(record), found, 1)[0] = mask = _along_memory(found, turn)
    (y1, x1), (y2, x2) = mask.low, mask.high
    return Hull(float(x1), float(y1), float(x2), float(y2), float(mask.area), 0)


@inline
def _prefetch_below(a: _Mask, b: _Mask, y: int, x: int) -> None:
    prefetch(_address(a, y + _LINES_AHEAD, x))
    prefetch(_address(b, y + _LINES_AHEAD, x))


@inline
def _shared_pixels(a: _Mask, b: _Mask, needed: float) -> int:
    """Or 0, as soon as they cannot reach `needed`."""
    left, right, shared = max(a.low[1], b.low[1]), min(a.high[1], b.high[1]), 0
    top, bottom = max(a.low[0], b.low[0]), min(a.high[0], b.high[0])
    for y in range(top, bottom):
        if shared + (bottom - y) * (right - left) < needed:
            return 0
        x = left
        _prefetch_below(a, b, y, x)
        while x < right:  # past `right`, one of the two has no pixel
            _prefetch_below(a, b, y, x + WIDE - 1)
            shared, x = shared + count_bits(_pixels(a, y, x) & _pixels(b, y, x)), x + WIDE
    return shared


@kernel
def _overlap(first: Reals, second: Reals, needed: float) -> Overlap:
    a, b = span_at(address_of(first), _EXAMPLE, 1)[0], span_at(address_of(second), _EXAMPLE, 1)[0]
    a, b = _along_memory(a, _is_turned(a.strides)), _along_memory(b, _is_turned(a.strides))
    if _is_plain(a) and _is_plain(b):
        shared = _shared_pixels(_plain(a), _plain(b), needed)
    else:
        shared = _shared_pixels(a, b, needed)
    return Overlap(float(min(shared, a.area, b.area)), float(a.area), float(b.area))


MASK = Shape(_hull, _overlap, room=item_size(_EXAMPLE) // item_size(np.float64), copied=False)
