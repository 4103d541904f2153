"""The metric between every box of one set and every box of another."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary.arrays import Arrays, RawArray
from fastnms.cpu.boundary.calls import Call, refuse, reserve
from fastnms.cpu.boundary.outputs import add_table, outputs_for, start_results
from fastnms.cpu.boundary.scheduler import helpers_for, pieces_for, share, start_work
from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.pipeline.inputs import are_ready, new_job
from fastnms.cpu.kernels.shapes.blocks import BLOCK, Blocks, box_at, is_most, load_boxes
from fastnms.cpu.kernels.shapes.general import (
    Linked,
    outline,
    outline_bytes,
    outline_work,
    record_size,
    with_outlines,
)
from fastnms.cpu.kernels.shapes.overlap import overlaps
from fastnms.cpu.lang import *
from fastnms.rules import Options

_PAIRS_PER_BOX = 50  # measuring so many takes as long as greedy NMS does for one box
_PAIRS_AT_ONCE = 2**16


class _Table(NamedTuple):
    job: Job
    singles: Blocks  # each of which is measured against the next, a block at a time
    others: Blocks
    is_turned: bool  # whether `singles` are the columns
    at_once: int  # singles in a piece
    values: Reals


@inline
def run_pairwise(call: Call, given: Span[Arrays], options: Options, shape: Linked) -> None:
    """From one "image" with two sets, to one with their `[N, M]` array."""
    first, second, _, _, _ = given[0]
    if not (are_ready(first, options, shape) and are_ready(second, options, shape)):
        refuse(call)
    lengths = first.shape[0], second.shape[0]
    start_results(call, 1)
    values = add_table(outputs_for(call, 0, 1), 0, options.iou_threshold, lengths)

    job, count = new_job(call, first, options, shape), lengths[0] + lengths[1]
    work = len(values) // _PAIRS_PER_BOX
    start_work(call, work + outline_work(shape, first, count))
    if not job.upright:
        size = max(record_size(shape, first), record_size(shape, second))
        arena: Arena = reserve(call, np.uint8, outline_bytes(count, size))
        job, _arena = with_outlines(job, shape, count, size, arena)
    singles, others = _load(job, shape, first, 0), _load(job, shape, second, lengths[0])

    # Vectors run along the second set, unless it is much the shorter.
    is_turned = job.upright and lengths[1] < min(LANES // 2, lengths[0])
    if is_turned:
        singles, others = others, singles
    at_once = _PAIRS_AT_ONCE // (len(others.rows) + LANES) + 1
    table = _Table(job, singles, others, is_turned, at_once, values)
    pieces = pieces_for(len(singles.rows), at_once)
    share(call, _fill_piece, table, pieces, helpers_for(call, work), no_arena())


@kernel
def _load(job: Job, shape: Linked, boxes: RawArray, first: int) -> Blocks:
    """Other shapes than upright boxes get the records from `first` on."""
    rows: Integers = reserve(job.call, np.uint32, boxes.shape[0])
    fields: Reals = reserve(job.call, job.scores, blocks_for(len(rows)) * BLOCK)
    for row in range(len(rows)):
        rows[row] = row
    if job.upright:
        job = replace(job, "boxes", boxes)
    else:
        outline(job, shape, boxes, rows, first)
        for row in range(len(rows)):
            rows[row] += first
    if is_most(load_boxes(job, rows, fields), len(rows)):
        refuse(job.call)
    return Blocks(fields, rows)


@kernel
def _fill_piece(table: _Table, piece: int, _: Arena) -> None:
    if table.job.upright:  # as a constant, which gives boxes a loop of their own
        _fill_rows(replace(table.job, "upright", True), table, piece)
    else:
        _fill_rows(table.job, table, piece)


@inline
def _fill_rows(job: Job, table: _Table, piece: int) -> None:
    _, singles, others, is_turned, at_once, values = table
    count, width, tail = len(singles.rows), len(others.rows), stack(values, LANES)
    for slot in range(piece * at_once, min((piece + 1) * at_once, count)):
        box, row = box_at(singles.fields, slot), singles.rows[slot]
        whole_blocks = 0 if is_turned else block_of(width)
        for block in range(whole_blocks):
            overlap = overlaps(job, box, row, others, block, ALL_LANES)
            store(values, slot * width + block * LANES, overlap)
        for block in range(whole_blocks, blocks_for(width)):
            at = block * LANES
            store(tail, 0, overlaps(job, box, row, others, block, first_lanes(width - at)))
            lanes = part(tail, 0, min(LANES, width - at))
            if is_turned:
                for lane in range(len(lanes)):
                    values[(at + lane) * count + slot] = lanes[lane]
            else:
                copy(lanes, values, slot * width + at)
