"""The one pipeline: select candidates, group them by label, run a method on each group, merge.

A method is `greedy`, `soft`, `matrix` or `fusion`. Plain NMS is the case of one group.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnms.cpu import limits
from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import LANES
from fastnms.cpu.compiler.spans import Span, allocate, item_size, part, release, take
from fastnms.cpu.kernels.blocks import BLOCK, Job, blocks_for, is_sound, load_boxes
from fastnms.cpu.kernels.candidates import Labels, group_by_label, select
from fastnms.cpu.kernels.sorting import best_first, id_of, sort_by
from fastnms.cpu.kernels.team import Plan, await_plan, await_results, lay_out_plan, publish
from fastnms.cpu.limits import BAD_VALUES, NO_MEMORY
from fastnms.rules import Rule

_is_short = inline(limits.is_short)
_plan_bytes = inline(limits.plan_bytes)
_first_shortlist = inline(limits.first_shortlist)

_CHECKED_AT_ONCE = 256


class Image(NamedTuple):
    start: int  # its rows
    stop: int
    labels: Labels
    plan: Plan
    shared: bool  # whether helpers are waiting for the plan


@inline
def arena_bytes(count: int, like: Span) -> int:
    """Enough for any step on `count` boxes. Matrix NMS, which needs the most, sets it."""
    return int((40 + 8 * item_size(like)) * count + 65536)


@inline
def run(
    job: Job,
    labels: Labels,
    offsets: Span,
    out: Span,
    team: Span,
    helping: bool,
    work: Callable[..., None],
) -> int:
    """Write the rows that are kept to `out`. Return their number, or a code from `limits`.

    `offsets` bounds the images of a batch, and is overwritten with the bounds of their results.
    `team` is empty, or memory for a plan that the threads with `helping` set take part in.
    """
    largest = 0
    for image in range(len(offsets) - 1):
        largest = max(largest, offsets[image + 1] - offsets[image])
    shared = len(team) > 0
    if helping:
        plan, _ = lay_out_plan(largest, team)
        largest = await_plan(plan)
    memory = allocate(arena_bytes(largest, job.scores) + (0 if shared else _plan_bytes(largest)))
    if not len(memory):
        return NO_MEMORY

    written = 0
    if helping:
        if largest:
            work(job, plan, memory)
    else:
        plan, rest = lay_out_plan(largest, team if shared else memory)
        start = 0
        for image in range(1, len(offsets)):
            here = Image(start, offsets[image], labels, plan, shared)
            kept = _run_image(
                job, here, part(out, written, len(out)), work, memory if shared else rest
            )
            if kept == BAD_VALUES:
                written = BAD_VALUES
                break
            start, written = offsets[image], written + kept
            offsets[image] = written
    release(memory)
    return written


@inline
def _run_image(job: Job, image: Image, out: Span, work: Callable[..., None], arena: Span) -> int:
    """With a low `max_output`, try short lists of the best boxes before all of them.

    A higher score threshold gives the start of the full result, under every method. So a short
    list that yields `max_output` results has yielded the right ones.
    """
    rows, rest = take(arena, np.uint32, image.stop - image.start + LANES)
    wanted, checked = _first_shortlist(job.rule.max_output), False
    while True:
        count = select(job, job.rule.score_threshold, image.start, image.stop, rows)
        if count == BAD_VALUES:
            publish(image.plan, 0, image.shared)
            return BAD_VALUES
        shortened = _is_short(wanted, count) and not image.shared
        cut, candidates = job.rule.score_threshold, count
        if shortened:
            if not checked and not is_sound(_check_boxes(job, part(rows, 0, count), rest), count):
                return BAD_VALUES
            cut, checked = _score_near_rank(job, part(rows, 0, count), wanted, rest), True
            count = select(job, cut, image.start, image.stop, rows)
            if count == BAD_VALUES:  # another thread has changed a score
                return BAD_VALUES

        groups = group_by_label(
            image.labels, part(rows, 0, count), image.plan.members, image.plan.starts, rest
        )
        publish(image.plan, groups, image.shared)
        work(_with_threshold(job, cut), image.plan, arena)
        if not is_sound(await_results(image.plan), candidates):
            return BAD_VALUES
        kept = _merge(job, image.plan, groups, out, arena)
        if not shortened or kept == job.rule.max_output:
            return kept
        wanted *= 6


@inline
def _with_threshold(job: Job, threshold: float) -> Job:
    rule = Rule(*job.rule[:6], threshold, *job.rule[7:])
    return Job(job.boxes, job.frames, job.scores, job.final_scores, job.leaders, rule)


@kernel
def _check_boxes(job: Job, rows: Span, arena: Span) -> int:
    """What `load_boxes` would say of all these rows."""
    fields, _ = take(arena, job.scores, blocks_for(_CHECKED_AT_ONCE) * BLOCK)
    inverted = start = 0
    while start < len(rows):
        stop = min(start + _CHECKED_AT_ONCE, len(rows))
        found = load_boxes(job.boxes, job.frames, part(rows, start, stop), fields, job.rule)
        if found == BAD_VALUES:
            return BAD_VALUES
        inverted, start = inverted + found, stop
    return inverted


@inline
def _score_near_rank(job: Job, rows: Span, rank: int, arena: Span) -> float:
    """A score that about `rank` of the rows exceed, judged from a sample."""
    step = (rank >> 4) | 1  # odd, so as not to fall in step with a detector's grid
    sample, arena = take(arena, np.int64, len(rows) // step)
    spare, _ = take(arena, np.int64, len(sample))
    for i in range(len(sample)):
        sample[i] = rows[i * step]
    sort_by(best_first, job.scores, sample, spare)
    return job.scores[id_of(sample[rank // step])]


@inline
def _merge(job: Job, plan: Plan, groups: int, out: Span, arena: Span) -> int:
    """Join the groups' results, best first."""
    count = 0
    for group in range(groups):
        for i in range(plan.kept[group]):
            out[count + i] = plan.members[plan.starts[group] + i]
        count += plan.kept[group]
    if groups > 1:
        spare, _ = take(arena, np.int64, count)
        sort_by(best_first, job.final_scores, part(out, 0, count), spare)
        for i in range(count):
            out[i] = id_of(out[i])
    return min(count, job.rule.max_output)
