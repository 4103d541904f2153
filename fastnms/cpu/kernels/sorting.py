"""Sorting. An *item* is an int64: a signed 32-bit key above a 31-bit id, which breaks ties."""

from collections.abc import Callable

import numpy as np

from fastnms.cpu.lang import *

ID_BITS = 31
_ID_MASK = (1 << ID_BITS) - 1
_HIGHEST = 2**63 - 1

_FEW = 48  # up to here, counting ranks beats a radix sort
MAX_RADIX_BITS = 22  # two digits, whose counters fit in the L1 cache
_COUNTERS = 2 ** (MAX_RADIX_BITS // 2)  # for each digit; too many for a thread's smallest stack
_CHUNK = 512


@inline
def item_for(key: int, number: int) -> int:
    return (key << ID_BITS) | number


@inline
def key_in(item: int) -> int:
    return item >> ID_BITS


@inline
def id_of(item: int) -> int:
    return item & _ID_MASK


@inline
def best_first(score: float) -> int:
    """A signed integer as wide as the score, which falls as the score rises."""
    pattern = as_bits(score + same_type(0, score))  # the sum turns -0.0 into 0.0
    return ~_flip_negative(pattern, item_size(score))


@inline
def score_with_key(key: int, like: Like) -> float:
    """The inverse of `best_first`."""
    return from_bits(_flip_negative(~key, item_size(like)), like)


@inline
def _flip_negative(pattern: int, size: int) -> int:
    """Floats are sign and magnitude; this makes their bits count like integers, and back."""
    magnitude = _HIGHEST >> (64 - 8 * size)
    return where(pattern < 0, pattern ^ magnitude, pattern)


@inline
def as_it_is(label: int) -> int:
    return label


@inline
def rank_bytes(count: int) -> int:
    """The arena that `rank` needs."""
    return 2 * bytes_for(np.int64, count) + 2 * bytes_for(np.uint32, _COUNTERS)


@kernel
def rank(scores: Reals, rows: Integers, arena: Arena) -> None:
    """Put rows in visiting order: best first, and equal scores by row."""
    items, arena = take(arena, np.int64, len(rows))
    copy(rows, items, 0)
    sort_by(best_first, scores, items, arena)
    for i in range(len(rows)):
        rows[i] = id_of(items[i])


@kernel
def sort_by(
    key_of: Callable[..., int], values: Reals | Integers, items: Integers, arena: Arena
) -> None:
    """Sort ids by `key_of(values[id])`, then by id. Read the result with `id_of`."""
    low_bits = 8 * item_size(values) - 32
    for i in range(len(items)):
        items[i] = item_for(key_of(values[items[i]]) >> low_bits, items[i])
    sort(items, arena)

    # A 64-bit key does not fit in an item: its low half settles what the high half left equal.
    start = 0
    while low_bits > 0 and start < len(items):
        stop = end_of_run(items, start, 0, ID_BITS)
        if stop - start > 1:
            for i in range(start, stop):
                low_half = key_of(values[id_of(items[i])]) & 0xFFFFFFFF
                items[i] = item_for(low_half - 2**31, id_of(items[i]))
            sort(part(items, start, stop), arena)
        start = stop


@inline
def end_of_run(items: Integers, start: int, base: int, shift: int) -> int:
    """Where `(item - base) >> shift` first changes after `start`."""
    prefix = (items[start] - base) >> shift
    stop = start + 1
    while stop < len(items) and ((items[stop] - base) >> shift) == prefix:
        stop += 1
    return stop


@kernel
def sort(items: Integers, arena: Arena) -> int:
    """Sort distinct items.

    A radix sort on the leading bits of their range puts nearly all in place. The few runs that
    are still out of order are sorted in the same way, each on its own narrower range.
    """
    count = len(items)
    if count <= _FEW:
        _sort_few(items)
        return 0  # Numba types a recursive call from a path that returns a value

    low = high = items[0]
    for i in range(count):
        low, high = min(low, items[i]), max(high, items[i])
    width = min(bit_length(count) + 6, MAX_RADIX_BITS)
    shift = max(bit_length(high - low) - width, 0)
    radix_sort(items, low, shift, width, arena)

    i = 1
    while i < count:
        if items[i] < items[i - 1]:
            start, prefix = i - 1, (items[i] - low) >> shift
            while start > 0 and ((items[start - 1] - low) >> shift) == prefix:
                start -= 1
            i = end_of_run(items, i, low, shift)
            if i - start == 2:
                items[start], items[start + 1] = items[start + 1], items[start]
            else:
                sort(part(items, start, i), arena)
        i += 1
    return 0


@kernel
def _sort_few(items: Integers) -> None:
    """An item's position is the number of smaller ones. No branch depends on the data."""
    given = stack(np.int64, _FEW)
    fill(given, _HIGHEST)
    copy(items, given, 0)
    for i in range(len(items)):
        position = start = 0
        while start < len(items):
            position += count_bits(bits(load(given, start) < given[i]))
            start += LANES
        items[position] = given[i]


@kernel
def radix_sort(items: Integers, base: int, shift: int, width: int, arena: Arena) -> None:
    """A stable sort on `(item - base) >> shift`, which has at most `width` bits."""
    digit = (width + 1) // 2
    mask = (1 << digit) - 1
    low_starts, arena = take(arena, np.uint32, mask + 1)
    high_starts, arena = take(arena, np.uint32, mask + 1)
    spare, _ = take(arena, np.int64, len(items))
    fill(low_starts, 0)
    fill(high_starts, 0)
    for i in range(len(items)):
        key = (items[i] - base) >> shift
        low_starts[key & mask] += 1
        high_starts[key >> digit] += 1
    low = high = 0
    for value in range(mask + 1):
        low_starts[value], low = low, low + low_starts[value]
        high_starts[value], high = high, high + high_starts[value]
    _scatter(items, spare, low_starts, base, shift, mask)
    _scatter(spare, items, high_starts, base, shift + digit, mask)


@kernel
def _scatter(
    source: Integers, target: Integers, starts: Integers, base: int, shift: int, mask: int
) -> None:
    """Find positions and then fill them: in one loop, a counter would wait for the last store."""
    positions = stack(np.uint32, _CHUNK)
    for first in range(0, len(source), _CHUNK):
        chunk = part(source, first, min(first + _CHUNK, len(source)))
        for i in range(len(chunk)):
            digit = ((chunk[i] - base) >> shift) & mask
            positions[i] = position = starts[digit]
            starts[digit] = position + 1
        for i in range(len(chunk)):
            target[positions[i]] = chunk[i]
