"""An image as Python gives it, and the memory that it keeps until its results are handed back."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.arrays import Arrays, RawArray, is_column, real_kind
from fastnms.cpu.boundary.calls import Call, refuse, reserve
from fastnms.cpu.kernels.job import Job, Outlines, notes_leaders
from fastnms.cpu.kernels.pipeline.candidates import can_be_labels
from fastnms.cpu.kernels.shapes.general import Linked, is_upright
from fastnms.cpu.lang import *
from fastnms.rules import LAYOUTS, MAX_CANDIDATES, BoxFormat, Method, Options

_WIDTHS = np.array([LAYOUTS[box_format].width for box_format in BoxFormat])


class ImageArrays(NamedTuple):
    """The last two are only those of candidates from a head."""

    boxes: RawArray
    scores: RawArray
    labels: RawArray
    origins: RawArray  # each one's row in the head
    own_thresholds: RawArray


class Workspace(NamedTuple):
    arrays: ImageArrays
    job: Job
    rows: Integers  # room for the result


@inline
def are_ready(boxes: RawArray, options: Options, shape: Linked) -> bool:
    """Whether kernels can read these boxes. The facade has checked any rows of no fixed width."""
    if boxes.kind <= kinds.absent or boxes.shape[0] > MAX_CANDIDATES:
        return False
    if not shape.copied:
        return True
    width = _WIDTHS[options.box_format]
    has_width = width == 0 or (boxes.rank == 2 and boxes.shape[1] == width)
    return has_width and boxes.kind == real_kind(options.iou_threshold)


@inline
def open_image(call: Call, given: Arrays, options: Options, shape: Linked) -> Workspace:
    """It refuses arrays that need converting. Few do, so the facade tries them as they are."""
    arrays = ImageArrays(*given)
    boxes, scores, labels, _, _ = given
    count = boxes.shape[0]
    if not (
        are_ready(boxes, options, shape)
        and scores.kind == real_kind(options.iou_threshold)
        and is_column(scores, count)
        and (labels.kind == kinds.absent or (can_be_labels(labels) and is_column(labels, count)))
    ):
        refuse(call)
    job = new_job(call, boxes, options, shape)
    return Workspace(arrays, _with_rows(job, arrays, count), reserve(call, np.uint32, count))


@inline
def new_job(call: Call, boxes: RawArray, options: Options, shape: Linked) -> Job:
    """Enough to measure overlaps."""
    nothing = span_at(0, options.iou_threshold, 0)
    return Job(
        options=options,
        boxes=boxes,
        upright=is_upright(shape),
        outlines=Outlines(span_at(0, np.float64, 0), 0, 0, True, False),
        scores=nothing,
        final_scores=nothing,
        leaders=span_at(0, np.int32, 0),
        own_thresholds=nothing,
        inverted=reserve(call, np.int64, 1),
        call=call,
    )


@inline
def _with_rows(job: Job, arrays: ImageArrays, count: int) -> Job:
    """With what a method needs for each row."""
    call, options, like = job.call, job.options, job.options.iou_threshold
    if options.multiplies_scores or arrays.scores.strides[0] != item_size(like):
        scores: Reals = reserve(call, like, count + LANES)
    else:
        scores = span_at(arrays.scores.data, like, count)  # they only order the boxes
    job = replace(replace(job, "scores", scores), "final_scores", scores)
    if options.method in (Method.SOFT, Method.MATRIX):
        job = replace(job, "final_scores", reserve(call, like, count))
    if notes_leaders(options):
        job = replace(job, "leaders", reserve(call, np.int32, count))
        fill(job.leaders, -1)  # as `nms_groups` marks a box that takes no part
    if arrays.own_thresholds.kind != kinds.absent:
        job = replace(job, "own_thresholds", span_at(arrays.own_thresholds.data, like, count))
    return job
