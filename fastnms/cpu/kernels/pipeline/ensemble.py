"""Weighted boxes fusion: joins the models' candidates into one image, and scores its clusters."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.arrays import NO_ARRAY, Arrays, as_column, as_table, item_at, real_kind
from fastnms.cpu.boundary.calls import Call, refuse, reserve
from fastnms.cpu.boundary.outputs import start_results
from fastnms.cpu.boundary.scheduler import start_work
from fastnms.cpu.kernels.methods.fusion import fusion
from fastnms.cpu.kernels.pipeline.candidates import check_boxes, check_labels, read_labels, select
from fastnms.cpu.kernels.pipeline.image import image_scratch_bytes, run_image, work_in
from fastnms.cpu.kernels.pipeline.inputs import Workspace, open_image
from fastnms.cpu.kernels.pipeline.results import give
from fastnms.cpu.kernels.shapes.blocks import values_at
from fastnms.cpu.kernels.shapes.general import Linked
from fastnms.cpu.kernels.sorting import rank
from fastnms.cpu.lang import *
from fastnms.rules import MAX_CANDIDATES, Options


class _Joined(NamedTuple):
    """By row: every model's candidates."""

    boxes: Reals
    scores: Reals  # times their weights
    labels: Integers
    weights: Reals


@inline
def run_fusion(call: Call, given: Span[Arrays], options: Options, shape: Linked) -> None:
    """From an image for each model, and a last one that holds their weights as float64 or None."""
    models, weights = part(given, 0, len(given) - 1), given[len(given) - 1][0]
    is_unsigned, rows = models[0][2].kind == kinds.uint64, 0
    for model in range(len(models)):
        boxes, _, labels, _, _ = models[model]
        rows += boxes.shape[0]
        if (
            labels.kind == kinds.absent
            or (labels.kind == kinds.uint64) != is_unsigned
            or rows > MAX_CANDIDATES
        ):
            refuse(call)
    joined = _reserve_joined(call, rows, options.iou_threshold)
    arena: Arena = reserve(call, np.uint8, image_scratch_bytes(NO_ARRAY, rows, options, shape))

    start_work(call, work_in(options, rows))
    count, all_weights = 0, 0.0
    for model in range(len(models)):
        weight = 1.0 if weights.kind == kinds.absent else item_at(weights, 8 * model, np.float64)
        image = open_image(call, models[model], options, shape)
        count, all_weights = _append(image, weight, joined, count, arena), all_weights + weight
    all_rows = replace(options, "score_threshold", np.nan)
    image = open_image(call, _as_arrays(joined, count, is_unsigned), all_rows, shape)
    count = run_image(fusion, image, shape, arena)
    image = _scored(image, count, joined, all_weights, arena)

    start_results(call, 1)
    give(image, 0, count, arena)


@inline
def _reserve_joined(call: Call, count: int, like: float) -> _Joined:
    return _Joined(
        boxes=reserve(call, like, 4 * count),
        scores=reserve(call, like, count),
        labels=reserve(call, np.int64, count),
        weights=reserve(call, np.float64, count),
    )


@inline
def _append(model: Workspace, weight: float, joined: _Joined, start: int, arena: Arena) -> int:
    """Add a model's candidates from row `start` on, and return the new end."""
    job, boxes = model.job, joined.boxes
    rows, arena = take(arena, np.uint32, len(model.rows) + LANES)
    rows = part(rows, 0, select(job, model.arrays.scores, rows))
    check_boxes(job, rows, arena)
    check_labels(model.arrays.labels, job.call)
    read_labels(model.arrays.labels, rows, part(joined.labels, start, start + len(rows)))
    for i in range(len(rows)):
        row, at = start + i, 4 * (start + i)
        values = values_at(job.boxes, rows[i], job.options.iou_threshold)
        boxes[at], boxes[at + 1], boxes[at + 2], boxes[at + 3] = values
        joined.scores[row] = job.scores[rows[i]] * same_type(weight, job.scores)
        joined.weights[row] = weight
    return start + len(rows)


@inline
def _as_arrays(joined: _Joined, count: int, is_unsigned: bool) -> Arrays:
    boxes = as_table(part(joined.boxes, 0, 4 * count), 4)
    scores = as_column(part(joined.scores, 0, count), real_kind(joined.scores))
    labels = as_column(part(joined.labels, 0, count), kinds.uint64 if is_unsigned else kinds.int64)
    return boxes, scores, labels, NO_ARRAY, NO_ARRAY


@inline
def _scored(
    image: Workspace, count: int, joined: _Joined, all_weights: float, arena: Arena
) -> Workspace:
    """Give the `count` founders their clusters' scores, and put them in the order of those."""
    job, founders = image.job, part(image.rows, 0, count)
    # By founder. The sum is of scores relative to the founder's, which cannot overflow.
    sums, arena = take(arena, np.float64, len(job.leaders))
    weights, arena = take(arena, np.float64, len(job.leaders))
    fill(sums, 0)
    fill(weights, 0)
    for row in range(len(job.leaders)):
        founder, score = job.leaders[row], widened(job.scores[row])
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
    copy(order, founders, 0)
    return replace(image, "job", replace(job, "final_scores", joined.scores))
