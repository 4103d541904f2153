"""One image: select candidates, group them by label, run a method on each group, merge."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnms.cpu.boundary.arrays import RawArray, as_column
from fastnms.cpu.boundary.calls import poll, refuse
from fastnms.cpu.boundary.scheduler import helpers_for, pieces_for, rouse, share
from fastnms.cpu.kernels.job import Job, arena_bytes
from fastnms.cpu.kernels.methods.regions import regions_wanted
from fastnms.cpu.kernels.pipeline.candidates import (
    Grouping,
    check_boxes,
    check_labels,
    group_by_label,
    select,
)
from fastnms.cpu.kernels.pipeline.inputs import Workspace
from fastnms.cpu.kernels.shapes.blocks import is_most
from fastnms.cpu.kernels.shapes.general import (
    Linked,
    is_upright,
    outline,
    outline_bytes,
    record_size,
    with_outlines,
)
from fastnms.cpu.kernels.sorting import rank
from fastnms.cpu.lang import *
from fastnms.rules import Method, Options

GroupMethod: TypeAlias = Callable[[Job, Integers, Arena], int]  # `greedy`, `soft`, ...

_BOXES_PER_POLL = 2048
_MOST_PIECES = 256  # into which an image's groups are cut, for threads to draw


class _Groups(NamedTuple):
    method: GroupMethod
    job: Job
    grouping: Grouping
    size: int  # how many there are
    per_piece: int
    first: int  # the group that the first piece starts with; the last one's turn wraps round


@inline
def _first_shortlist(options: Options) -> int:
    """How many of the best boxes usually yield `max_output` results."""
    return 12 * options.max_output + 64


@inline
def work_in(options: Options, count: int) -> int:
    """The time that `count` candidates take, in boxes of greedy NMS."""
    count = min(count, _first_shortlist(options))
    return count if options.method == Method.GREEDY else 4 * count


@inline
def image_scratch_bytes(boxes: RawArray, count: int, options: Options, shape: Linked) -> int:
    """What `run_image` needs."""
    outlines = 0 if is_upright(shape) else outline_bytes(count, record_size(shape, boxes))
    return 3 * bytes_for(np.uint32, count + LANES) + outlines + arena_bytes(count, options)


@kernel
def run_image(method: GroupMethod, image: Workspace, shape: Linked, arena: Arena) -> int:
    """Write the rows that are kept to `image.rows`, best first, and return their number.

    With a low `max_output`, short lists of the best boxes are tried before all of them. A higher
    score threshold gives the start of the full result, under every method. So a short list that
    yields `max_output` results has yielded the right ones.
    """
    job, (boxes, scores, labels, _, _), size = image.job, image.arrays, len(image.rows)
    starts, arena = take(arena, np.uint32, size + 1)
    kept, arena = take(arena, np.uint32, size)
    rows, arena = take(arena, np.uint32, size + LANES)
    grouping, wanted = Grouping(image.rows, starts, kept), _first_shortlist(job.options)

    check_labels(labels, job.call)
    count = candidates = select(job, scores, rows)
    rouse(job.call, helpers_for(job.call, work_in(job.options, count)))
    if not job.upright:
        job, arena = with_outlines(job, shape, size, record_size(shape, boxes), arena)
        outline(job, shape, boxes, part(rows, 0, count), 0)
    elif _is_short(wanted, count):
        check_boxes(job, part(rows, 0, count), arena)

    own = as_column(part(job.scores, 0, size), scores.kind)
    while True:
        shortened, this_try = _is_short(wanted, candidates), job
        if shortened:
            cut = _score_near_rank(job, part(rows, 0, candidates), wanted, arena)
            this_try = replace(job, "options", replace(job.options, "score_threshold", cut))
            count = select(this_try, own, rows)

        job.inverted[0] = 0
        groups = group_by_label(job, labels, part(rows, 0, count), grouping, arena)
        _run_groups(method, this_try, grouping, groups, arena)
        # Fusion has counted each model's boxes alone.
        if job.options.method != Method.FUSION and is_most(job.inverted[0], candidates):
            refuse(job.call)
        found = _merge(job, grouping, groups, arena)
        if not shortened or found == job.options.max_output:
            return found
        count = candidates = select(job, own, rows)
        wanted *= 6


@inline
def _is_short(shortlist: int, count: int) -> bool:
    """Whether a short list saves more than choosing it costs."""
    return 4 * shortlist < 3 * count


@inline
def _score_near_rank(job: Job, rows: Integers, position: int, arena: Arena) -> float:
    """A score that about so many of the rows exceed, judged from a sample."""
    step = (position // 16) | 1  # odd, so as not to fall in step with a detector's grid
    sample, arena = take(arena, np.uint32, len(rows) // step)
    for i in range(len(sample)):
        sample[i] = rows[i * step]
    rank(job.scores, sample, arena)
    return job.scores[sample[position // step]]


@inline
def _members_of(grouping: Grouping, group: int) -> Integers:
    return part(grouping.members, grouping.starts[group], grouping.starts[group + 1])


@inline
def _run_groups(
    method: GroupMethod, job: Job, grouping: Grouping, count: int, arena: Arena
) -> None:
    helpers = helpers_for(job.call, work_in(job.options, grouping.starts[count]))
    if not helpers or count < 2:
        _run_piece(_Groups(method, job, grouping, count, count, 0), 0, arena)
        return

    # Start with the largest group: if it came last, the other threads would stand idle.
    fullest = 0
    for group in range(count):
        if len(_members_of(grouping, group)) > len(_members_of(grouping, fullest)):
            fullest = group
    size, per_piece = len(_members_of(grouping, fullest)), pieces_for(count, _MOST_PIECES)
    is_dominant = 3 * size > 2 * grouping.starts[count] and job.options.method == Method.GREEDY
    if is_dominant and regions_wanted(job, size) > 1:
        helpers = 0  # they are better used on its regions
    groups = _Groups(method, job, grouping, count, per_piece, fullest)
    scratch = part(arena, 0, arena_bytes(size, job.options))
    share(job.call, _run_piece, groups, pieces_for(count, per_piece), helpers, scratch)


@kernel
def _run_piece(groups: _Groups, piece: int, arena: Arena) -> None:
    """Each group's result has its own place in the grouping, so it matters not who computes it."""
    method, job, grouping, count, per_piece, first = groups
    done = 0
    for turn in range(piece * per_piece, min((piece + 1) * per_piece, count)):
        group = first + turn if first + turn < count else first + turn - count
        rows = _members_of(grouping, group)
        grouping.kept[group] = method(job, rows, arena)
        done += len(rows)
        if done > _BOXES_PER_POLL:
            done = 0
            poll(job.call)


@inline
def _merge(job: Job, grouping: Grouping, groups: int, arena: Arena) -> int:
    """Join the groups' results at the start of the grouping, best first."""
    count = grouping.kept[0] if groups else 0
    for group in range(1, groups):
        count = copy(
            part(_members_of(grouping, group), 0, grouping.kept[group]), grouping.members, count
        )
    if groups > 1:
        rank(job.final_scores, part(grouping.members, 0, count), arena)
    return min(count, job.options.max_output)
