"""Fills the arrays that `options.output` asks for with an image's results."""

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.outputs import Outputs, add_integers, add_reals, add_table, outputs_for
from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.methods.merging import corners_of, merge_to_means, merge_to_unions
from fastnms.cpu.kernels.pipeline.candidates import gather, read_labels
from fastnms.cpu.kernels.pipeline.inputs import Workspace
from fastnms.cpu.lang import *
from fastnms.rules import Output


@kernel
def give(image: Workspace, number: int, count: int, arena: Arena) -> None:
    """`number` is the image's in its batch, and `count` how many of `image.rows` are results."""
    job, rows = image.job, part(image.rows, 0, count)
    if job.options.output == Output.INDICES:
        _add_indices(outputs_for(job.call, number, 1), 0, image, rows)
    elif job.options.output == Output.LEADERS:
        outputs = outputs_for(job.call, number, 1)
        copy(job.leaders, add_integers(outputs, 0, len(job.leaders), False), 0)
    elif job.options.output == Output.INDICES_AND_SCORES:
        outputs = outputs_for(job.call, number, 2)
        _add_indices(outputs, 0, image, rows)
        _add_scores(outputs, 1, job, rows)
    else:
        outputs, labels = outputs_for(job.call, number, 4), image.arrays.labels
        _add_boxes(outputs, 0, job, rows, arena)
        _add_scores(outputs, 1, job, rows)
        read_labels(labels, rows, add_integers(outputs, 2, count, labels.kind == kinds.uint64))
        _add_indices(outputs, 3, image, rows)


@inline
def _add_indices(outputs: Outputs, position: int, image: Workspace, rows: Integers) -> None:
    out, origins = add_integers(outputs, position, len(rows), False), image.arrays.origins
    if origins.kind == kinds.absent:
        copy(rows, out, 0)
    else:
        gather(origins, rows, out, np.int64)


@inline
def _add_scores(outputs: Outputs, position: int, job: Job, rows: Integers) -> None:
    out = add_reals(outputs, position, job.scores, len(rows))
    for i in range(len(rows)):
        out[i] = job.final_scores[rows[i]]


@inline
def _add_boxes(outputs: Outputs, position: int, job: Job, rows: Integers, arena: Arena) -> None:
    if not job.upright:  # Python picks other shapes out of the input by their rows
        copy(rows, add_integers(outputs, position, len(rows), False), 0)
        return
    width = job.boxes.shape[1]
    out = add_table(outputs, position, job.scores, (len(rows), width))
    for i in range(len(rows)):
        x1, y1, x2, y2 = corners_of(job, rows[i])
        if width == 2:  # an interval
            out[2 * i], out[2 * i + 1] = x1, x2
        else:
            out[4 * i], out[4 * i + 1], out[4 * i + 2], out[4 * i + 3] = x1, y1, x2, y2
    if job.options.output == Output.UNIONS:
        merge_to_unions(job, rows, out, arena)
    elif job.options.output == Output.MEANS:
        merge_to_means(job, rows, out, arena)
