"""The first steps of the pipeline: which rows take part, and in which groups."""

from typing import Any, NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import ALL_LANES, LANES, Lanes, append_lanes, bits, load
from fastnms.cpu.compiler.spans import Span, item_size, stack, take
from fastnms.cpu.kernels.blocks import Job, first_lanes
from fastnms.cpu.kernels.sorting import ID_BITS, as_it_is, best_first, id_of, sort_by
from fastnms.cpu.limits import BAD_VALUES
from fastnms.rules import Method

_GREEDY = Method.GREEDY.value


class Labels(NamedTuple):
    """At most one is not empty. Taking both spares a conversion and a second compiled copy."""

    int32: Any
    int64: Any


@inline
def read_lanes(values: Any, start: int, stop: int) -> Lanes:
    """16 values of a 1-D array of any stride. The one before `stop` fills what lies past it."""
    if start + LANES <= stop and values.strides[0] == item_size(values):
        return load(values, start)
    copy = stack(values, LANES)
    for lane in range(LANES):
        copy[lane] = values[np.uint64(min(start + lane, stop - 1))]
    return load(copy, 0)


@kernel
def select(job: Job, threshold: float, start: int, stop: int, rows: Span) -> int:
    """List the rows whose scores are above the threshold. Return their number, or BAD_VALUES."""
    decays = job.rule.method != _GREEDY
    lowest, highest = (0.0, np.finfo(job.scores.dtype).max) if decays else (-np.inf, np.inf)
    count, sound = 0, ALL_LANES
    while start < stop:
        scores = read_lanes(job.scores, start, stop)
        sound &= bits((scores >= lowest) & (scores <= highest))
        above = ~bits(scores <= threshold) & first_lanes(stop - start)
        count = append_lanes(rows, count, above, start, 1)
        start += LANES
    return count if sound == ALL_LANES else BAD_VALUES


@kernel
def rank(scores: Any, rows: Span, arena: Span) -> None:
    """Put rows in visiting order: best first, and equal scores by row."""
    items, arena = take(arena, np.int64, len(rows))
    spare, _ = take(arena, np.int64, len(rows))
    for i in range(len(rows)):
        items[i] = rows[i]
    sort_by(best_first, scores, items, spare)
    for i in range(len(rows)):
        rows[i] = id_of(items[i])


@inline
def _gather(labels: Any, rows: Span, out: Span) -> tuple[Any, Any]:
    low = high = np.int64(labels[rows[0]])
    for i in range(len(rows)):
        out[i] = label = np.int64(labels[rows[i]])
        low, high = min(low, label), max(high, label)
    return low, high


@kernel
def group_by_label(labels: Labels, rows: Span, members: Span, starts: Span, arena: Span) -> int:
    """Copy `rows` to `members`, one label after another and otherwise in order.

    Return the number of groups. `starts` gets the start of each, and the end of the last.
    """
    count = len(rows)
    values, arena = take(arena, np.int64, count)
    low = high = 0
    if count and len(labels.int32):
        low, high = _gather(labels.int32, rows, values)
    elif count and len(labels.int64):
        low, high = _gather(labels.int64, rows, values)

    starts[0] = groups = 0
    if low == high:
        for i in range(count):
            members[i] = rows[i]
        groups = min(count, 1)
    elif (high >> 1) - (low >> 1) < count + 128:  # in halves, which cannot overflow
        ends, _ = take(arena, np.uint32, high - low + 2)
        _counting_sort(values, low, rows, members, ends)
        end = 0
        for label in range(len(ends)):
            groups += ends[label] != end
            starts[groups] = end = ends[label]
    else:
        items, arena = take(arena, np.int64, count)
        spare, _ = take(arena, np.int64, count)
        for i in range(count):
            items[i] = i
        sort_by(as_it_is, values, items, spare)
        for i in range(count):
            members[i] = rows[id_of(items[i])]
            if i == 0 or values[id_of(items[i])] != values[id_of(items[i - 1])]:
                starts[groups] = i
                groups += 1
    starts[groups] = count
    return groups


@inline
def _counting_sort(labels: Span, low: int, rows: Span, members: Span, ends: Span) -> None:
    for label in range(len(ends)):
        ends[label] = 0
    for i in range(len(rows)):
        label = labels[i] - low
        labels[i] = label << ID_BITS | ends[label + 1]  # with its place among its own kind
        ends[label + 1] += 1
    for label in range(1, len(ends)):
        ends[label] += ends[label - 1]
    for i in range(len(rows)):
        members[ends[labels[i] >> ID_BITS] + id_of(labels[i])] = rows[i]
