"""The first steps for an image: which rows take part, and in which groups."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.arrays import RawArray, item_at, read_lanes
from fastnms.cpu.boundary.calls import Call, refuse
from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.shapes.blocks import is_most, load_boxes, take_fields
from fastnms.cpu.kernels.sorting import as_it_is, id_of, item_for, key_in, sort_by
from fastnms.cpu.lang import *
from fastnms.rules import Options, checks

_CHECKED_AT_ONCE = 256

is_sound_score = formula(checks.is_sound_score)
_score_range = formula(checks.score_range)
_fits_int64 = formula(checks.fits_int64)
_is_whole_label = formula(checks.is_whole_label)


class Grouping(NamedTuple):
    members: Integers  # rows, group after group; each group's result overwrites its start
    starts: Integers  # by group, and then the end of the last
    kept: Integers  # by group


@inline
def score_range(options: Options) -> tuple[float, float]:
    """A score outside it is an error."""
    zero, infinity = same_type(0, options.iou_threshold), same_type(np.inf, options.iou_threshold)
    return _score_range(options.multiplies_scores, zero, largest_finite(zero), infinity)


@kernel
def select(job: Job, scores: RawArray, rows: Integers) -> int:
    """List the rows above the threshold, and return their number. It fills `job.scores`."""
    (lowest, highest), threshold = score_range(job.options), job.options.score_threshold
    rows_given, stride, count, sound = scores.shape[0], scores.strides[0], 0, ALL_LANES
    for start in range(0, rows_given, LANES):
        values = read_lanes(scores, start * stride, stride, rows_given - start, threshold)
        if address_of(job.scores) != scores.data:
            store(job.scores, start, values)
        sound &= bits(is_sound_score(values, lowest, highest))
        above = ~bits(values <= threshold) & first_lanes(rows_given - start)
        count = append_lanes(rows, count, above, start, 1)
    if sound != ALL_LANES:
        refuse(job.call)
    return count


@kernel
def check_boxes(job: Job, rows: Integers, arena: Arena) -> None:
    """Refuse these upright boxes unless they are fit to be an image's candidates."""
    fields, _ = take_fields(job, _CHECKED_AT_ONCE, arena)
    inverted = 0
    for start in range(0, len(rows), _CHECKED_AT_ONCE):
        some = part(rows, start, min(start + _CHECKED_AT_ONCE, len(rows)))
        inverted += load_boxes(job, some, fields)
    if is_most(inverted, len(rows)):
        refuse(job.call)


@inline
def gather(column: RawArray, rows: Integers, out: Integers, like: Like) -> None:
    for i in range(len(rows)):
        out[i] = item_at(column, rows[i] * column.strides[0], like)


@inline
def _whole(labels: RawArray, row: int) -> tuple[int, bool]:
    """A label that is a float, and whether it is a whole number that fits int64."""
    at = row * labels.strides[0]
    if labels.kind == kinds.float32:
        value = widened(item_at(labels, at, np.float32))
    else:
        value = item_at(labels, at, np.float64)
    label = int(value if _fits_int64(value, checks.LABEL_BOUND) else 0.0)
    return label, _is_whole_label(value, label, checks.LABEL_BOUND)


@inline
def _are_floats(labels: RawArray) -> bool:
    return labels.kind in (kinds.float32, kinds.float64)


@inline
def can_be_labels(labels: RawArray) -> bool:
    return labels.kind in (kinds.int32, kinds.int64, kinds.uint64) or _are_floats(labels)


@kernel
def check_labels(labels: RawArray, call: Call) -> None:
    """Refuse them unless every row's label is a whole number."""
    if not _are_floats(labels):
        return
    sound = True
    for row in range(labels.shape[0]):
        sound &= _whole(labels, row)[1]
    if not sound:
        refuse(call)


@kernel
def read_labels(labels: RawArray, rows: Integers, out: Integers) -> None:
    """As int64, and zeros if there are none."""
    if labels.kind == kinds.absent:
        fill(part(out, 0, len(rows)), 0)
    elif labels.kind == kinds.int32:
        gather(labels, rows, out, np.int32)
    elif _are_floats(labels):
        for i in range(len(rows)):
            out[i] = _whole(labels, rows[i])[0]
    else:
        gather(labels, rows, out, np.int64)


@kernel
def group_by_label(
    job: Job, labels: RawArray, rows: Integers, grouping: Grouping, arena: Arena
) -> int:
    """Copy `rows` to the grouping, one label after another and otherwise in order.

    Return the number of groups.
    """
    count, members, starts = len(rows), grouping.members, grouping.starts
    values, arena = take(arena, np.int64, count)
    low = high = 0
    if count and labels.kind != kinds.absent and not job.options.class_agnostic:
        read_labels(labels, rows, values)
        low = high = values[0]
        for i in range(count):
            low, high = min(low, values[i]), max(high, values[i])

    starts[0] = groups = 0
    if low == high:
        copy(rows, members, 0)
        groups = min(count, 1)
    elif high // 2 - low // 2 < count + 128:  # in halves, which cannot overflow
        ends, _ = take(arena, np.uint32, high - low + 2)
        _counting_sort(values, low, rows, members, ends)
        end = 0
        for label in range(len(ends)):
            groups += int(ends[label] != end)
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
    fill(ends, 0)
    for i in range(len(rows)):
        label = labels[i] - low
        labels[i] = item_for(label, ends[label + 1])  # with its position among its own kind
        ends[label + 1] += 1
    for label in range(1, len(ends)):
        ends[label] += ends[label - 1]
    for i in range(len(rows)):
        members[ends[key_in(labels[i])] + id_of(labels[i])] = rows[i]
