"""Weighted boxes fusion: joins the models' candidates into one image, and scores its clusters."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.externals import PyObject, null
from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.lanes import LANES
from fastnms.cpu.compiler.records import replace
from fastnms.cpu.compiler.spans import (
    Arena,
    Integers,
    Reals,
    address_of,
    largest_finite,
    part,
    release,
    same_type,
    stack,
    take,
)
from fastnms.cpu.interpreter import Interpreter
from fastnms.cpu.methods.fusion import fusion
from fastnms.cpu.pipeline.batch import give_all
from fastnms.cpu.pipeline.candidates import check_boxes, check_labels, read_labels, select
from fastnms.cpu.pipeline.image import run_image, work_in
from fastnms.cpu.pipeline.inputs import Image, Input, image_bytes, lay_out, read_inputs
from fastnms.cpu.shapes.blocks import values_at
from fastnms.cpu.shapes.general import linked
from fastnms.cpu.support.arrays import ABSENT, INT64, UINT64, Array, array_in, as_table, items_at
from fastnms.cpu.support.calls import (
    CALL,
    FAILED,
    REFUSED,
    acquire_gil,
    allocate_for,
    begin,
    fail,
    failure,
    release_gil,
)
from fastnms.cpu.support.job import arena_bytes
from fastnms.cpu.support.scheduler import enlist
from fastnms.cpu.support.sorting import rank
from fastnms.rules import MAX_CANDIDATES, Options


class _Joined(NamedTuple):
    """By row: every model's candidates."""

    boxes: Reals
    scores: Reals  # times their weights
    labels: Integers
    weights: Reals


@inline
def fuse(python: Interpreter, models: PyObject, options: Options, extras: PyObject) -> PyObject:
    """Like `batch.run_batch`, with one result. `extras` holds the weights as float64, or None."""
    call, shape, weights = (
        stack(np.int64, CALL),
        linked(python, python.none),
        array_in(python, extras, 0),
    )
    begin(call)
    inputs, result, total = read_inputs(python, models, options, shape, call), null(), 0
    for model in range(len(inputs)):
        kind = inputs[model].labels.kind
        total += inputs[model].scores.shape[0]
        if kind == ABSENT or (kind == UINT64) != (inputs[0].labels.kind == UINT64):
            fail(call, REFUSED)
    if total > MAX_CANDIDATES:
        fail(call, REFUSED)

    like, total = options.iou_threshold, 0 if call[FAILED] else total
    memory = allocate_for(
        call, 96 * total + image_bytes(total, options) + arena_bytes(total, options)
    )
    enlist(python, call, work_in(options, total))
    if not call[FAILED]:
        release_gil(call)
        joined, arena = _room_for(total, like, memory)
        count, all_weights = 0, 0.0
        for model in range(len(inputs)):
            weight = 1.0 if weights.kind == ABSENT else items_at(weights, 8 * model, 0.0, 1)[0]
            image, rest = lay_out(inputs[model], options, shape, call, arena)
            count, all_weights = _append(image, weight, joined, count, rest), all_weights + weight

        given = _as_input(joined, count, inputs[0])
        image, arena = lay_out(
            given, replace(options, "score_threshold", np.nan), shape, call, arena
        )
        images, counts = stack(image, 1), stack(np.int64, 1)
        counts[0] = run_image(fusion, image, shape, arena)
        images[0] = image if call[FAILED] else _scored(image, counts[0], joined, all_weights, arena)
        acquire_gil(call)
        if not call[FAILED]:
            result = give_all(python, images, counts, arena)
    release(memory)
    release(inputs)
    return failure(call) if call[FAILED] else result


@inline
def _room_for(count: int, like: float, arena: Arena) -> tuple[_Joined, Arena]:
    boxes, arena = take(arena, like, 4 * count)
    scores, arena = take(arena, like, count)
    labels, arena = take(arena, np.int64, count)
    weights, arena = take(arena, np.float64, count)
    return _Joined(boxes, scores, labels, weights), arena


@inline
def _append(model: Image, weight: float, joined: _Joined, start: int, arena: Arena) -> int:
    """Add a model's candidates from row `start` on, and return the new end."""
    job, boxes = model.job, joined.boxes
    rows, arena = take(arena, np.uint32, len(model.rows) + LANES)
    rows = part(rows, 0, select(job, model.input.scores, rows))
    check_boxes(job, rows, arena)
    check_labels(model.input.labels, job.call)
    read_labels(model.input.labels, rows, part(joined.labels, start, start + len(rows)))
    for i in range(len(rows)):
        row, at = start + i, 4 * (start + i)
        values = values_at(job.boxes, rows[i], job.options.iou_threshold)
        boxes[at], boxes[at + 1], boxes[at + 2], boxes[at + 3] = values
        joined.scores[row] = job.scores[rows[i]] * same_type(weight, job.scores)
        joined.weights[row] = weight
    return start + len(rows)


@inline
def _as_input(joined: _Joined, count: int, first: Input) -> Input:
    kind = UINT64 if first.labels.kind == UINT64 else INT64
    labels = Array(address_of(joined.labels), kind, 1, (count, 1, 1), (8, 0, 0))
    boxes, scores = part(joined.boxes, 0, 4 * count), part(joined.scores, 0, count)
    return Input(
        as_table(boxes, 4), as_table(scores, 1), labels, first.origins, first.own_thresholds
    )


@inline
def _scored(image: Image, count: int, joined: _Joined, all_weights: float, arena: Arena) -> Image:
    """Give the `count` founders their clusters' scores, and put them in the order of those."""
    job, founders = image.job, part(image.rows, 0, count)
    # By founder. The sum is of scores relative to the founder's, which cannot overflow.
    sums, arena = take(arena, np.float64, len(job.leaders))
    weights, arena = take(arena, np.float64, len(job.leaders))
    for row in range(len(job.leaders)):
        sums[row] = weights[row] = 0
    for row in range(len(job.leaders)):
        founder, score = job.leaders[row], 1.0 * job.scores[row]
        sums[founder] += score / job.scores[founder] if score > 0 else 0.0
        weights[founder] += joined.weights[row]

    # Of equal scores, the cluster with the better founder comes first.
    fused, arena = take(arena, job.scores, count)
    order, arena = take(arena, np.uint32, count)
    for i in range(count):
        row, order[i] = founders[i], i
        # The weighted mean, times `min(w, W) / W`. Rounding must not take it to infinity.
        score = sums[row] / max(weights[row], all_weights) * job.scores[row]
        fused[i] = joined.scores[row] = min(score, largest_finite(fused))
    rank(fused, order, arena)
    for i in range(count):
        order[i] = founders[order[i]]
    for i in range(count):
        founders[i] = order[i]
    return replace(image, "job", replace(job, "final_scores", joined.scores))
