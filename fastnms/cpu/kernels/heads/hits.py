"""Finds the *hits* of one score matrix: the (row, class) pairs whose scores are high enough."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.arrays import Arrays, item_bytes
from fastnms.cpu.boundary.calls import Call, poll_every, refuse
from fastnms.cpu.kernels.heads.background import Background, background_of, is_background
from fastnms.cpu.kernels.heads.decoding import Stored, decode
from fastnms.cpu.kernels.pipeline.candidates import is_sound_score, score_range
from fastnms.cpu.lang import *
from fastnms.rules import PROBABILITY_SLACK, Codings, Options, checks

_STRETCH = 8 * LANES  # scores that are passed over at once
_FEWEST_TO_SKIP = 4096  # scores that repay finding the background

_is_probability = formula(checks.is_probability)


class ScoreMatrix(NamedTuple):
    """One image's scores, as *lines*: its rows or its columns, whichever lie along memory."""

    scores: Stored
    by_class: bool  # whether a line is a class, and not a box
    background: Background
    multi_label: bool
    threshold: float
    sound: tuple[float, float]  # a score outside this range is an error
    has_objectness: bool
    objectness: Reals  # by row; NaN where it rules the box out
    has_thresholds: bool
    thresholds: Reals  # by class; none is below `threshold`
    call: Call


class Hits(NamedTuple):
    rows: Integers
    classes: Integers
    scores: Reals


@inline
def open_matrix(
    call: Call, head: Arrays, options: Options, codings: Codings, arena: Arena
) -> tuple[ScoreMatrix, Arena]:
    """Decode the objectness, and plan how to read the scores. Return the arena's rest too."""
    _, array, weights, thresholds, _ = head
    scores, threshold = Stored(array, codings.scores, options.logits), options.score_threshold
    (rows, classes, _depth), (row_step, class_step, _depth) = array.shape, array.strides
    by_class = classes < LANES or (rows >= LANES and abs(row_step) < abs(class_step))
    has_objectness = weights.kind != kinds.absent
    objectness, arena = take(arena, threshold, rows + LANES)
    sound, too_low = score_range(options), threshold  # no score up to that can be a hit
    if has_objectness:
        _read_objectness(
            call, Stored(weights, codings.objectness, options.logits), threshold, objectness
        )
        sound = (
            same_type(-PROBABILITY_SLACK, threshold),
            same_type(1 + PROBABILITY_SLACK, threshold),
        )
        too_low = same_type(threshold / (1 + 2 * PROBABILITY_SLACK), threshold)
    elif options.logits:  # rounding can make the sigmoid of a lower logit a little higher
        too_low = same_type(threshold * 0.9999, threshold)

    background = Background(False, 0, 0)
    are_adjacent = (row_step if by_class else class_step) == item_bytes(array)
    # Class scores that objectness multiplies are seldom all below a low threshold.
    are_mostly_low = not has_objectness or threshold > 0.01
    if are_adjacent and are_mostly_low and rows * classes >= _FEWEST_TO_SKIP:
        background = background_of(scores, sound[0], min(too_low, sound[1]))
    matrix = ScoreMatrix(
        scores=scores,
        by_class=by_class,
        background=background,
        multi_label=options.multi_label,
        threshold=threshold,
        sound=sound,
        has_objectness=has_objectness,
        objectness=objectness,
        has_thresholds=thresholds.kind != kinds.absent,
        thresholds=span_at(thresholds.data, threshold, classes),
        call=call,
    )
    return matrix, arena


@inline
def _read_objectness(call: Call, stored: Stored, threshold: float, out: Reals) -> None:
    count, stride, sound = stored.array.shape[0], stored.array.strides[0], ALL_LANES
    for start in range(0, count, LANES):
        values = decode(stored, start * stride, stride, count - start, threshold)
        sound &= bits(_is_probability(values, PROBABILITY_SLACK, 1))
        values = max(0, values)
        store(out, start, where(values <= threshold, np.nan, values))
    if sound != ALL_LANES:
        refuse(call)


@inline
def find_hits(matrix: ScoreMatrix, hits: Hits) -> int:
    """Return their number, or more than `hits` has room for. It must have room for one a row."""
    if matrix.multi_label:
        return _walk(matrix, hits)

    # At first, hit number `row` is that row's best so far, or NaN.
    rows, count = matrix.scores.array.shape[0], 0
    for start in range(0, rows, LANES):
        store(hits.scores, start, np.nan)
    _walk(matrix, hits)
    for start in range(0, rows, LANES):
        best = load(hits.scores, start)
        found = bits(best >= -np.inf) & ~bits(best <= matrix.threshold)
        for lane in set_bits(found & first_lanes(rows - start)):
            row = start + lane
            count = _add(matrix, hits, count, row, hits.classes[row], hits.scores[row])
    return count


@inline
def _by_line(matrix: ScoreMatrix, axes: tuple[int, int, int]) -> tuple[int, int]:
    """A shape or strides: first across the lines, and then along one."""
    return (axes[1], axes[0]) if matrix.by_class else (axes[0], axes[1])


@kernel
def _walk(matrix: ScoreMatrix, hits: Hits) -> int:
    """Read each stretch that is not all background."""
    array, count, reads = matrix.scores.array, 0, 0
    (lines, length), (across, along) = (
        _by_line(matrix, array.shape),
        _by_line(matrix, array.strides),
    )
    skips = matrix.background.exists and length >= LANES
    for line in range(lines):
        if matrix.has_objectness and not matrix.by_class and not matrix.objectness[line] >= 0:
            continue
        start = 0
        while start < length:
            stop = length if length - start < _STRETCH + LANES else start + _STRETCH
            offset = line * across + start * along
            if not (skips and is_background(matrix.background, array, offset, stop - start)):
                count = _read(matrix, hits, count, line, start, stop)
                if count > len(hits.rows):
                    return count
                poll_every(matrix.call, 4096, reads)
                reads += 1
            start = stop
    return count


@inline
def _read(matrix: ScoreMatrix, hits: Hits, count: int, line: int, start: int, stop: int) -> int:
    """Note the hits in one stretch of a line, and return the new number of hits."""
    across, along = _by_line(matrix, matrix.scores.array.strides)
    (lowest, highest), sound = matrix.sound, ALL_LANES
    while start < stop:
        # Rather than read a short last piece, step back and ignore what was seen.
        at = min(start, max(stop - LANES, 0))
        unseen = first_lanes(stop - at) & (ALL_LANES << (start - at))
        scores = decode(matrix.scores, line * across + at * along, along, stop - at, lowest)
        fits = bits(is_sound_score(scores, lowest, highest))
        if matrix.has_objectness:
            weights = _objectness_at(matrix, line, at)
            fits |= ~bits(weights >= 0)  # a box that is ruled out may have any scores
            scores = where(weights >= 0, max(0, scores) * weights, -np.inf)
        sound &= fits
        above = unseen & ~bits(scores <= matrix.threshold)
        if above and not matrix.multi_label:
            _keep_best(matrix, hits, line, at, scores)
        elif above:
            if count + LANES > len(hits.rows):
                return len(hits.rows) + 1
            count = _add_all(matrix, hits, count, (line, at), scores, above)
        start += LANES
    if sound != ALL_LANES:
        refuse(matrix.call)
    return count


@inline
def _objectness_at(matrix: ScoreMatrix, line: int, at: int) -> Lanes:
    if matrix.by_class:
        return load(matrix.objectness, at)
    return repeat(matrix.objectness[line], matrix.objectness)


@inline
def _add(matrix: ScoreMatrix, hits: Hits, count: int, row: int, label: int, score: float) -> int:
    hits.rows[count], hits.classes[count], hits.scores[count] = row, label, score
    return count + int(not (matrix.has_thresholds and score <= matrix.thresholds[label]))


@inline
def _add_all(
    matrix: ScoreMatrix, hits: Hits, count: int, start: tuple[int, int], scores: Lanes, lanes: int
) -> int:
    (line, at), values = start, stack(scores, LANES)
    store(values, 0, scores)
    for lane in set_bits(lanes):
        row, label = (at + lane, line) if matrix.by_class else (line, at + lane)
        count = _add(matrix, hits, count, row, label, values[lane])
    return count


@inline
def _keep_best(matrix: ScoreMatrix, hits: Hits, line: int, at: int, scores: Lanes) -> None:
    """A tie keeps the lower class."""
    if matrix.by_class:
        best = load(hits.scores, at)
        stays = scores <= best
        store(hits.scores, at, where(stays, best, scores))
        store(hits.classes, at, where(stays, load(hits.classes, at), line))
    elif not largest(scores) <= hits.scores[line]:
        hits.scores[line] = largest(scores)
        # Beside a NaN, which is refused later, no lane may be equal.
        hits.classes[line] = at + lane_of(lowest_bit(bits(scores == largest(scores))))
