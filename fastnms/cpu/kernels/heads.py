"""From a detector's matrix of scores to a list of candidates, in one pass in memory order."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import (
    ALL_LANES,
    LANES,
    Lanes,
    bits,
    convert,
    count_bits,
    from_patterns,
    largest,
    load,
    lowest_bit,
    patterns,
    reinterpret,
    repeat,
    store,
    where,
)
from fastnms.cpu.compiler.spans import (
    Span,
    allocate,
    item_size,
    part,
    release,
    same_type,
    stack,
    take,
)
from fastnms.cpu.kernels.blocks import first_lanes
from fastnms.cpu.kernels.candidates import read_lanes
from fastnms.cpu.kernels.sorting import ID_BITS, id_of, score_with_key, sort
from fastnms.cpu.limits import BAD_VALUES, NO_MEMORY, NO_ROOM
from fastnms.rules import Method, Rule, Selection

_GREEDY = Method.GREEDY.value
_STRETCH = 8 * LANES  # scores that are passed over at once


class _Head(NamedTuple):
    """One image's scores."""

    lines: Any  # the matrix, turned so that each line is best read straight through
    by_class: bool  # whether a line is a class rather than a box
    objectness: Span  # or empty
    threshold: float
    lowest: float  # a lower score is an error
    quiet: int  # stored values from 0 to this bit pattern are no candidates; -1 if there are none


class _Hits(NamedTuple):
    rows: Span
    classes: Span
    scores: Span


@inline
def as_stored(values: Lanes) -> Lanes:
    return values


@inline
def from_half(patterns: Lanes) -> Lanes:
    """float16, given as int16, to float32. Not every CPU has an instruction for it."""
    wide = convert(patterns, np.int32)
    magnitude = wide & 0x7FFF
    normal = (magnitude << 13) + where(magnitude >= 0x7C00, repeat(224 << 23, wide), 112 << 23)
    subnormal = reinterpret(convert(magnitude, np.float32) * 2.0**-24)
    return reinterpret(where(magnitude < 0x400, subnormal, normal) | (wide >> 15 << 31))


@inline
def find_candidates(
    scores: Any,
    objectness: Any,
    rule: Rule,
    selection: Selection,
    out: Any,
    widen: Callable[..., Lanes],
) -> int:
    """List the candidates of `scores`, `[B, N, C]`, by image, row and class.

    `out` is the arrays `(places, scores, offsets)`, where `places` has a line each for images,
    rows and classes. Return the number of candidates, or a code from `limits`.
    """
    places, values, offsets = out
    images, rows, classes = scores.shape
    room = len(values) + LANES
    memory = allocate((24 + item_size(values)) * room + item_size(values) * rows + 1024)
    if not len(memory):
        return NO_MEMORY
    hit_rows, arena = take(memory, np.int32, room)
    hit_classes, arena = take(arena, np.int32, room)
    hit_scores, arena = take(arena, values, room + LANES)  # `_choose` pads them
    weights, arena = take(arena, values, rows + LANES if objectness.size else 0)
    hits = _Hits(hit_rows, hit_classes, hit_scores)
    by_class = classes < LANES or (
        rows >= LANES and abs(scores.strides[1]) < abs(scores.strides[2])
    )
    lowest = same_type(-np.inf if rule.method == _GREEDY else 0.0, values)

    quiet = -1
    if not objectness.size and scores.strides[2 - by_class] == item_size(scores):
        quiet = _last_pattern_up_to(rule.score_threshold, scores, widen)

    written = offsets[0] = 0
    for image in range(images):
        if objectness.size and not _read_weights(objectness[image], rule, weights, widen):
            written = BAD_VALUES
            break
        lines = scores[image].T if by_class else scores[image]
        head = _Head(lines, by_class, weights, rule.score_threshold, lowest, quiet)
        if selection.multi_label:
            count = _walk(head, hits, widen, _append_all)
        else:
            count = _best_classes(head, hits, rows, widen)
        if count >= 0:
            order = _choose(hits, count, selection.max_candidates, arena)
            count = len(order) if written + len(order) <= len(values) else NO_ROOM
        if count < 0:
            written = count
            break
        for i in range(count):
            hit = id_of(order[i])
            places[0, written], places[1, written] = image, hit_rows[hit]
            places[2, written], values[written] = hit_classes[hit], hit_scores[hit]
            written += 1
        offsets[image + 1] = written
    release(memory)
    return written


@inline
def _read_weights(objectness: Any, rule: Rule, weights: Span, widen: Callable[..., Lanes]) -> bool:
    """Objectness that is not above the threshold rules its box out, and becomes 0.

    Return whether all is sound: a negative value would turn a negative logit into a high score.
    """
    sound = ALL_LANES
    for start in range(0, len(objectness), LANES):
        values = widen(read_lanes(objectness, start, len(objectness)))
        store(weights, start, where(values <= rule.score_threshold, 0, values))
        sound &= bits(values >= 0)
    return sound == ALL_LANES


@inline
def _last_pattern_up_to(threshold: float, stored: Any, widen: Callable[..., Lanes]) -> int:
    """The bits of the highest stored value from 0 to the threshold, or -1. By bisection."""
    low, high = -1, (1 << 8 * item_size(stored) - 1) - 1
    while low < high:
        middle = high - (high - low - 1 >> 1) if low >= 0 else 0
        fits = bits(widen(from_patterns(middle, stored)) <= threshold)
        low, high = (middle, high) if fits else (low, middle - 1)
    return low


@inline
def _is_quiet(values: Any, start: int, stop: int, limit: int) -> bool:
    """Whether these 16 or more values are all from 0 to the limit.

    As unsigned integers, negative numbers and NaNs are above any limit: one `max` tests for all.
    """
    highest = patterns(load(values, stop - LANES))
    while start < stop - LANES:
        highest = max(highest, patterns(load(values, start)))
        start += LANES
    return bits(highest > limit) == 0


@kernel
def _walk(head: _Head, hits: _Hits, widen: Callable[..., Lanes], note: Callable[..., int]) -> int:
    """Call `note` on each 16 scores of which some are above the threshold. Return its count."""
    length, count = head.lines.shape[1], 0
    weights_lines = len(head.objectness) > 0 and not head.by_class
    for line in range(len(head.lines)):
        if weights_lines and head.objectness[line] <= head.threshold:
            continue
        start = 0
        while start < length:
            stop = length if length - start < _STRETCH + LANES else start + _STRETCH
            if (
                head.quiet < 0
                or length < LANES
                or not _is_quiet(head.lines[line], start, stop, head.quiet)
            ):
                count = _read(head, hits, count, (line, start, stop), widen, note)
                if count < 0:
                    return count
            start = stop
    return count


@inline
def _read(
    head: _Head,
    hits: _Hits,
    count: int,
    stretch: Any,
    widen: Callable[..., Lanes],
    note: Callable[..., int],
) -> int:
    line, start, stop = stretch
    values, weighted = head.lines[line], len(head.objectness) > 0
    weight = head.objectness[line] if weighted and not head.by_class else same_type(1, hits.scores)
    least = repeat(0, hits.scores)
    while start < stop:
        # Rather than read a short last piece, step back and ignore what was seen.
        at = min(start, max(stop - LANES, 0))
        scores = widen(read_lanes(values, at, stop)) * weight
        if weighted and head.by_class:
            scores = scores * load(head.objectness, at)
        least = min(least, scores)
        above = bits(scores <= head.threshold) ^ ALL_LANES
        if above:
            if bits(scores >= -np.inf) != ALL_LANES:
                return BAD_VALUES
            above &= first_lanes(stop - at) & ALL_LANES << (start - at)
            count = note(head, hits, count, (line, at), scores, above)
            if count < 0:
                return count
        start += LANES
    return BAD_VALUES if bits(least < head.lowest) else count


@inline
def _append_all(head: _Head, hits: _Hits, count: int, place: Any, scores: Lanes, above: int) -> int:
    if count + LANES > len(hits.rows):
        return NO_ROOM
    line, at = place
    along, across = (hits.rows, hits.classes) if head.by_class else (hits.classes, hits.rows)
    values = stack(scores, LANES)
    store(values, 0, scores)
    while above:
        lane = lowest_bit(above)
        across[count], along[count], hits.scores[count] = line, at + lane, values[lane]
        count += 1
        above &= above - 1
    return count


@inline
def _keep_best(head: _Head, hits: _Hits, count: int, place: Any, scores: Lanes, above: int) -> int:
    """Here hit number `row` is that row's best so far, or NaN. A tie keeps the lower class."""
    line, at = place
    if head.by_class:
        best = load(hits.scores, at)
        stays = scores <= best
        store(hits.scores, at, where(stays, best, scores))
        store(hits.classes, at, where(stays, load(hits.classes, at), line))
    elif not largest(scores) <= hits.scores[line]:
        hits.scores[line] = largest(scores)
        hits.classes[line] = at + lowest_bit(bits(scores == largest(scores)))
    return count


@inline
def _best_classes(head: _Head, hits: _Hits, rows: int, widen: Callable[..., Lanes]) -> int:
    """There must be room for a hit per row."""
    for start in range(0, rows, LANES):
        store(hits.scores, start, np.nan)
    count = _walk(head, hits, widen, _keep_best)
    for start in range(0, rows if count == 0 else 0, LANES):
        best = load(hits.scores, start)
        found = bits(best >= -np.inf) & ~bits(best <= head.threshold) & first_lanes(rows - start)
        while found:
            row = start + lowest_bit(found)
            hits.rows[count], hits.classes[count] = row, hits.classes[row]
            hits.scores[count] = hits.scores[row]
            count += 1
            found &= found - 1
    return count


@kernel
def _choose(hits: _Hits, count: int, limit: int, arena: Span) -> Span:
    """The best `limit` hits as items, by row and class."""
    store(hits.scores, count, np.nan)
    scores = part(hits.scores, 0, count + LANES)
    last = _score_at_rank(scores, limit) if limit < count else same_type(-np.inf, scores)
    items, arena = take(arena, np.int64, count)
    spare, _ = take(arena, np.int64, count)
    chosen, ties, in_order = 0, limit, True
    for hit in range(count):
        items[chosen] = hits.rows[hit] << ID_BITS | hit  # a row's hits came by class
        chosen += scores[hit] >= last
        ties -= scores[hit] > last
        in_order &= hits.rows[hit] >= hits.rows[max(hit - 1, 0)]
    if not in_order:
        sort(part(items, 0, chosen), spare)

    kept = 0
    for i in range(chosen):
        items[kept] = items[i]
        tied = scores[id_of(items[i])] == last
        kept += not tied or ties > 0
        ties -= tied
    return part(items, 0, kept)


@inline
def _score_at_rank(scores: Span, rank: int) -> float:
    """The highest value that `rank` scores reach, by bisection. The last 16 are padding."""
    top = 1 << 8 * item_size(scores) - 2
    low, high = -top - (top - 1), top + (top - 1)  # keys: higher ones are lower scores
    while low < high:
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        value, reached = score_with_key(middle, scores), 0
        for start in range(0, len(scores) - LANES, LANES):
            reached += count_bits(bits(load(scores, start) >= value))
        # Past either infinity lie NaNs, which nothing reaches.
        if reached >= rank or (value != value and middle > 0):
            high = middle
        else:
            low = middle + 1
    return score_with_key(low, scores)
