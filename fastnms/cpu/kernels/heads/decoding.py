"""Turns what a detector stores into the working dtype: float16, 8-bit integers, and logits."""

import math
from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.arrays import RawArray, item_bytes, read_lanes, real_kind
from fastnms.cpu.lang import *
from fastnms.rules import Coding

_LOG_2 = math.log(2)
_LOG_2_HIGH = 0.693359375  # it has few digits, so its multiples are exact
_LOG_2_LOW = -2.1219444005469058e-4
_TAYLOR = np.array([1 / math.factorial(power) for power in range(14)])


class Stored(NamedTuple):
    array: RawArray
    coding: Coding
    logits: bool


@inline
def can_decode(array: RawArray, like: float) -> bool:
    return array.kind in (kinds.int8, kinds.uint8, kinds.float16, kinds.float32, real_kind(like))


@inline
def decode(stored: Stored, offset: int, stride: int, count: int, like: float) -> Lanes:
    """The values that `read_lanes` would find, in the type of `like`."""
    array = stored.array
    if array.kind == real_kind(like):
        values = read_lanes(array, offset, stride, count, like)
    else:
        if array.kind == kinds.float16:
            narrow = _from_half(read_lanes(array, offset, stride, count, np.int16))
        elif item_bytes(array) == 1:
            whole = convert(read_lanes(array, offset, stride, count, np.int8), np.int32)
            whole = whole & (-1 if array.kind == kinds.int8 else 255)
            narrow = (convert(whole, np.float32) - stored.coding.zero_point) * stored.coding.scale
        else:
            narrow = read_lanes(array, offset, stride, count, np.float32)
        values = convert(narrow, like)
    return 1 / (1 + _exp(0 - values)) if stored.logits else values


@kernel
def decode_seldom(stored: Stored, offset: int, stride: int, count: int, like: float) -> Lanes:
    """`decode`, where a call costs less than another copy of it."""
    return decode(stored, offset, stride, count, like)


@inline
def _from_half(patterns: IntegerLanes) -> Lanes:
    """float16, given as int16, to float32. Not every CPU has an instruction for it."""
    wide = convert(patterns, np.int32)
    magnitude = wide & 0x7FFF
    normal = (magnitude << 13) + where(magnitude >= 0x7C00, repeat(224 << 23, wide), 112 << 23)
    subnormal = as_bits(convert(magnitude, np.float32) * 2.0**-24)
    sign = (wide >> 15) << 31
    return from_bits(where(magnitude < 0x400, subnormal, normal) | sign, np.float32)


@inline
def _exp(values: Lanes) -> Lanes:
    """As `2**whole * exp(rest)`, to a few roundings. Far too small results stay too large to
    matter beside 1, which is all that the sigmoid needs.
    """
    digits, bias, terms = (23, 127, 8) if item_size(values) == 4 else (52, 1023, 14)
    values = min(max(values, -80), (bias + 1.4) * _LOG_2)
    shift = same_type(1.5 * 2.0**digits, values)  # adding it rounds to a whole number
    shifted = values * (1 / _LOG_2) + shift
    whole = shifted - shift
    rest = values - whole * _LOG_2_HIGH - whole * _LOG_2_LOW
    series = repeat(_TAYLOR[terms - 1], values)
    for power in range(terms - 1):
        series = series * rest + _TAYLOR[terms - 2 - power]
    return series * 2 * from_bits((as_bits(shifted) + (bias - 1)) << digits, values)
