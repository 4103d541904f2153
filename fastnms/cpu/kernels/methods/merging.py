"""Merges each kept box with those that it leads. `boxes` has the corners of the `kept` rows."""

import numpy as np

from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.shapes.blocks import to_corners, values_at
from fastnms.cpu.lang import *
from fastnms.rules.formulas import Box


@inline
def corners_of(job: Job, row: int) -> Box:
    half = same_type(0.5, job.scores)
    return to_corners(values_at(job.boxes, row, half), job.options.box_format, half)


@inline
def _positions_in(job: Job, kept: Integers, arena: Arena) -> tuple[Integers, Arena]:
    """By row. Return the rest of the arena too."""
    positions, arena = take(arena, np.uint32, len(job.leaders))
    for i in range(len(kept)):
        positions[kept[i]] = i
    return positions, arena


@kernel
def merge_to_unions(job: Job, kept: Integers, boxes: Reals, arena: Arena) -> None:
    positions, _ = _positions_in(job, kept, arena)
    for row in range(len(job.leaders)):
        if job.leaders[row] >= 0:
            (x1, y1, x2, y2), i = corners_of(job, row), positions[job.leaders[row]]
            box = part(boxes, 4 * i, 4 * i + 4)
            box[0], box[1] = min(box[0], x1), min(box[1], y1)
            box[2], box[3] = max(box[2], x2), max(box[3], y2)


@kernel
def merge_to_means(job: Job, kept: Integers, boxes: Reals, arena: Arena) -> None:
    """Distances lose nothing far from the origin, and weights of at most 1 cannot overflow."""
    positions, arena = _positions_in(job, kept, arena)
    sums, _ = take(arena, np.float64, 5 * len(kept))  # four distances, and the weights
    fill(sums, 0)
    for row in range(len(job.leaders)):
        score, leader = job.scores[row], job.leaders[row]
        if leader >= 0 and score > 0:
            corners, i = corners_of(job, row), positions[leader]
            weight = widened(score) / job.scores[leader]
            for side in range(4):
                sums[5 * i + side] += (widened(corners[side]) - boxes[4 * i + side]) * weight
            sums[5 * i + 4] += weight

    for i in range(len(kept)):
        scale = 1 / max(sums[5 * i + 4], 1)  # the leader alone weighs 1, unless all weigh nothing
        for side in range(4):
            boxes[4 * i + side] += sums[5 * i + side] * scale
