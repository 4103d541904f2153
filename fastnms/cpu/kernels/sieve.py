"""A filter for groups too small to repay a tree: reaches rounded to bytes, 64 to a vector.

Six comparisons then rule out nearly all of 64 boxes, and only the rest need their overlap.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import (
    LANES,
    LINE,
    Lanes,
    bits,
    convert,
    largest,
    load_line,
    lowest_bit,
    repeat,
    store,
)
from fastnms.cpu.compiler.spans import Span, same_type, take
from fastnms.cpu.kernels.blocks import Job, block_at, blocks_for
from fastnms.cpu.kernels.reach import reach_of
from fastnms.cpu.kernels.spread import doubled_centres, rough_log

_TILE = 6 * LINE  # 64 reaches, one end after another


class Sieve(NamedTuple):
    ends: Span  # by *line* of 64 slots
    passed: Span  # what `sift` finds: a bit for each slot of a line
    lines: Span  # which line that is


@inline
def lines_for(count: int) -> int:
    return (count + LINE - 1) >> 6


@inline
def _to_byte(values: Lanes) -> Lanes:
    """It never reverses an order, so ends that meet still do. NaN becomes the lowest."""
    return convert(convert(min(max(-128, values), 127), np.int32), np.int8)


@kernel
def build_sieve(job: Job, fields: Span, count: int, arena: Span) -> tuple[Sieve, Span]:
    """Round the reaches of the boxes in `fields`. Return the rest of the arena too."""
    ends, arena = take(arena, np.int8, lines_for(count) * _TILE)
    passed, arena = take(arena, np.int64, lines_for(count))
    lines, arena = take(arena, np.int64, lines_for(count))

    # The bytes span the range of the centres, and the areas below the largest.
    left, top, width, height = doubled_centres(fields, blocks_for(count))
    half, steps = same_type(0.5, fields), same_type(512, fields)
    x, x_scale = (left + width * half) * half, steps / width
    y, y_scale = (top + height * half) * half, steps / height
    biggest = repeat(0, fields)
    for block in range(blocks_for(count)):
        biggest = max(biggest, block_at(fields, block)[4])
    size = largest(rough_log(biggest)) - 127

    for block in range(blocks_for(count)):
        reach = reach_of(job.frames, job.rule, block_at(fields, block))
        for end in (0, 3):
            at = (block >> 2) * _TILE + end * LINE + (block & 3) * LANES
            store(ends, at, _to_byte((reach[end] - x) * x_scale))
            store(ends, at + LINE, _to_byte((reach[end + 1] - y) * y_scale))
            store(ends, at + 2 * LINE, _to_byte(rough_log(max(0, reach[end + 2])) - size))
    return Sieve(ends, passed, lines), arena


@inline
def sift(sieve: Sieve, slot: int, wanted: Span) -> int:
    """Find the `wanted` slots, from this one's line on, whose reach may meet this one's.

    Return the number of lines that have any. `next_passed` reads them.
    """
    ends, own = sieve.ends, (slot >> 6) * _TILE + (slot & 63)
    lows = ends[own], ends[own + LINE], ends[own + 2 * LINE]
    highs = ends[own + 3 * LINE], ends[own + 4 * LINE], ends[own + 5 * LINE]
    found = 0
    for line in range(slot >> 6, len(wanted)):
        at = line * _TILE
        apart = _apart(ends, at, lows[0], highs[0]) | _apart(ends, at + LINE, lows[1], highs[1])
        apart = apart | _apart(ends, at + 2 * LINE, lows[2], highs[2])
        sieve.passed[found] = passed = wanted[line] & ~bits(apart)
        sieve.lines[found] = line
        found += passed != 0
    return found


@inline
def _apart(ends: Span, at: int, low: int, high: int) -> Lanes:
    return (load_line(ends, at) > high) | (load_line(ends, at + 3 * LINE) < low)


@inline
def next_passed(sieve: Sieve, i: int) -> tuple[int, int]:
    """Take a slot from line number `i` of those found. Return it, and the `i` to go on with."""
    passed = sieve.passed[i]
    sieve.passed[i] = rest = passed & passed - 1
    return sieve.lines[i] * LINE + lowest_bit(passed), i + (rest == 0)
