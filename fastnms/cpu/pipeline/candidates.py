"""The first steps for an image: which rows take part, and in which groups."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import ALL_LANES, LANES, append_lanes, bits, store
from fastnms.cpu.compiler.spans import (
    Arena,
    Integers,
    Like,
    address_of,
    largest_finite,
    part,
    same_type,
    take,
)
from fastnms.cpu.shapes.blocks import BLOCK, blocks_for, first_lanes, is_most, load_boxes
from fastnms.cpu.support.arrays import ABSENT, FLOAT32, FLOAT64, INT32, Array, items_at, read_lanes
from fastnms.cpu.support.calls import REFUSED, Call, fail
from fastnms.cpu.support.job import Job
from fastnms.cpu.support.sorting import ID_BITS, as_it_is, id_of, sort_by
from fastnms.rules import Options

_CHECKED_AT_ONCE = 256


class Plan(NamedTuple):
    members: Integers  # rows, group after group; each group's result overwrites its start
    starts: Integers  # by group, and then the end of the last
    kept: Integers  # by group


@inline
def score_range(options: Options) -> tuple[float, float]:
    """A score outside it is an error."""
    like = options.score_threshold
    if options.multiplies_scores:
        return same_type(0, like), largest_finite(like)
    return same_type(-np.inf, like), same_type(np.inf, like)


@kernel
def select(job: Job, scores: Array, rows: Integers) -> int:
    """List the rows above the threshold, and return their number. It fills `job.scores`."""
    (lowest, highest), threshold = score_range(job.options), job.options.score_threshold
    total, stride, count, sound = scores.shape[0], scores.strides[0], 0, ALL_LANES
    for block in range(blocks_for(total)):
        start = block * LANES
        values = read_lanes(scores, start * stride, stride, total - start, threshold)
        if address_of(job.scores) != scores.data:
            store(job.scores, start, values)
        sound &= bits((values >= lowest) & (values <= highest))
        above = ~bits(values <= threshold) & first_lanes(total - start)
        count = append_lanes(rows, count, above, start, 1)
    if sound != ALL_LANES:
        fail(job.call, REFUSED)
        return 0
    return count


@kernel
def check_boxes(job: Job, rows: Integers, arena: Arena) -> None:
    """Fail the call unless these upright boxes are fit to be an image's candidates."""
    fields, _ = take(arena, job.scores, blocks_for(_CHECKED_AT_ONCE) * BLOCK)
    inverted = start = 0
    while start < len(rows):
        stop = min(start + _CHECKED_AT_ONCE, len(rows))
        inverted, start = inverted + load_boxes(job, part(rows, start, stop), fields), stop
    if is_most(inverted, len(rows)):
        fail(job.call, REFUSED)


@inline
def _gather(labels: Array, rows: Integers, out: Integers, like: Like) -> None:
    for i in range(len(rows)):
        out[i] = items_at(labels, rows[i] * labels.strides[0], like, 1)[0]


@inline
def _whole(labels: Array, row: int) -> tuple[int, bool]:
    """A label that is a float, and whether it is a whole number that fits int64."""
    at = row * labels.strides[0]
    if labels.kind == FLOAT32:
        value = 1.0 * items_at(labels, at, np.float32, 1)[0]
    else:
        value = items_at(labels, at, np.float64, 1)[0]
    label = int(value if -(2.0**63) <= value < 2.0**63 else 0.0)
    return label, label == value


@inline
def _are_floats(labels: Array) -> bool:
    return (labels.kind == FLOAT32) | (labels.kind == FLOAT64)


@kernel
def check_labels(labels: Array, call: Call) -> None:
    """Fail the call unless every row's label is a whole number."""
    sound = True
    for row in range(labels.shape[0] if _are_floats(labels) else 0):
        sound &= _whole(labels, row)[1]
    if not sound:
        fail(call, REFUSED)


@kernel
def read_labels(labels: Array, rows: Integers, out: Integers) -> None:
    """As int64, and zeros if there are none."""
    if labels.kind == ABSENT:
        for i in range(len(rows)):
            out[i] = 0
    elif labels.kind == INT32:
        _gather(labels, rows, out, np.int32(0))
    elif _are_floats(labels):
        for i in range(len(rows)):
            out[i] = _whole(labels, rows[i])[0]
    else:
        _gather(labels, rows, out, np.int64(0))


@kernel
def group_by_label(job: Job, labels: Array, rows: Integers, plan: Plan, arena: Arena) -> int:
    """Copy `rows` to the plan, one label after another and otherwise in order.

    Return the number of groups.
    """
    count, members, starts = len(rows), plan.members, plan.starts
    values, arena = take(arena, np.int64, count)
    low = high = 0
    if count and labels.kind != ABSENT and not job.options.class_agnostic:
        read_labels(labels, rows, values)
        low = high = values[0]
        for i in range(count):
            low, high = min(low, values[i]), max(high, values[i])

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
        for i in range(count):
            items[i] = i
        sort_by(as_it_is, values, items, arena)
        for i in range(count):
            members[i] = rows[id_of(items[i])]
            if i == 0 or values[id_of(items[i])] != values[id_of(items[i - 1])]:
                starts[groups] = i
                groups += 1
    starts[groups] = count
    return groups


@inline
def _counting_sort(
    labels: Integers, low: int, rows: Integers, members: Integers, ends: Integers
) -> None:
    for label in range(len(ends)):
        ends[label] = 0
    for i in range(len(rows)):
        label = labels[i] - low
        labels[i] = label << ID_BITS | ends[label + 1]  # with its position among its own kind
        ends[label + 1] += 1
    for label in range(1, len(ends)):
        ends[label] += ends[label - 1]
    for i in range(len(rows)):
        members[ends[labels[i] >> ID_BITS] + id_of(labels[i])] = rows[i]
