"""A filter that needs no tree: cores rounded to bytes, 64 to a vector.

Six subtractions then rule out nearly all of a *word* of 64 slots, and only the rest need measuring.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.neighbours.cores import core_of
from fastnms.cpu.kernels.neighbours.extents import doubled_centres, rough_log
from fastnms.cpu.kernels.shapes.blocks import block_at
from fastnms.cpu.lang import *

MOST_SIFTED = 24  # boxes at once
_WORD_BYTES = 6 * WIDE  # 64 cores, one end after another


class Sieve(NamedTuple):
    ends: Integers  # by word
    gone: Integers  # by slot: 1 if it is to pass no more, and else 0
    # A *note* is what passed of one word, for one box.
    passed: Integers  # by note: a bit for each slot of the word
    notes: Integers  # by note: the word's first slot, plus the box's lane in its own word


@inline
def words_for(count: int) -> int:
    return (count + WIDE - 1) // WIDE


@inline
def _to_byte(values: Lanes) -> IntegerLanes:
    """It never reverses an order, so ends that meet still do. NaN becomes the lowest."""
    return convert(convert(min(max(0, values), 255), np.int32), np.uint8)


@kernel
def build_sieve(job: Job, fields: Reals, count: int, arena: Arena) -> tuple[Sieve, Arena]:
    """Round the cores of the boxes in `fields`. Return the rest of the arena too."""
    ends, arena = take(arena, np.uint8, words_for(count) * _WORD_BYTES)
    gone, arena = take(arena, np.uint8, words_for(count) * WIDE)
    passed, arena = take(arena, np.int64, words_for(count) * MOST_SIFTED + 2)
    notes, arena = take(arena, np.int64, len(passed))
    for slot in range(len(gone)):
        gone[slot] = slot >= count

    # The bytes span the range of the centres, and the areas below the largest.
    left, top, width, height = doubled_centres(fields, blocks_for(count))
    half, steps = same_type(0.5, fields), same_type(512, fields)
    x, x_scale, y, y_scale = left * half, steps / width, top * half, steps / height
    biggest = repeat(0, fields)
    for block in range(blocks_for(count)):
        biggest = max(biggest, block_at(fields, block)[4])
    size = largest(rough_log(biggest)) - 255

    for block in range(blocks_for(count)):
        core = core_of(job, block_at(fields, block))
        word, lane = divmod(block * LANES, WIDE)
        for end in (0, 3):
            at = word * _WORD_BYTES + end * WIDE + lane
            store(ends, at, _to_byte((core[end] - x) * x_scale))
            store(ends, at + WIDE, _to_byte((core[end + 1] - y) * y_scale))
            store(ends, at + 2 * WIDE, _to_byte(rough_log(max(0, core[end + 2])) - size))
    return Sieve(ends, gone, passed, notes), arena


@inline
def left_in(sieve: Sieve, word: int) -> int:
    """A bit for each slot that is not gone."""
    return bits(load_wide(sieve.gone, word * WIDE) == 0)


@kernel
def sift(sieve: Sieve, own_word: int, lanes: int) -> int:
    """For some boxes of one word in turn, note the later slots whose cores may meet theirs.

    Return the number of notes.
    """
    ends, words, count = sieve.ends, words_for(len(sieve.gone)), 0
    for lane in set_bits(lanes):
        own = own_word * _WORD_BYTES + lane
        lows = ends[own], ends[own + WIDE], ends[own + 2 * WIDE]
        highs = ends[own + 3 * WIDE], ends[own + 4 * WIDE], ends[own + 5 * WIDE]
        later = bits_above(lane)
        for word in range(own_word, words):
            at = word * _WORD_BYTES
            gaps = _gap(ends, at, lows[0], highs[0]) | _gap(ends, at + WIDE, lows[1], highs[1])
            gaps = gaps | _gap(ends, at + 2 * WIDE, lows[2], highs[2])
            passed = later & bits((gaps | load_wide(sieve.gone, word * WIDE)) == 0)
            sieve.passed[count], sieve.notes[count] = passed, word * WIDE + lane
            count, later = count + int(passed != 0), -1
    return count


@inline
def _gap(ends: Integers, at: int, low: int, high: int) -> IntegerLanes:
    """0 where a range meets this one. Each term is one saturating subtraction."""
    lows, highs = load_wide(ends, at), load_wide(ends, at + 3 * WIDE)
    return (max(lows, high) - high) | (max(highs, low) - highs)


@inline
def pair_at(sieve: Sieve, own_word: int, note: int, passed: int) -> tuple[int, int]:
    """The slots of a note's box, and of the first that is left of those that `passed` for it."""
    lane = sieve.notes[note] & (WIDE - 1)
    return own_word * WIDE + lane, sieve.notes[note] - lane + lowest_bit(passed)


@inline
def after_pair(sieve: Sieve, note: int, passed: int) -> tuple[int, int]:
    """Drop the lowest of a note's `passed` bits. Return the note and the bits to go on with."""
    rest = without_lowest(passed)
    return note + int(rest == 0), where(rest == 0, sieve.passed[note + 1], rest)
