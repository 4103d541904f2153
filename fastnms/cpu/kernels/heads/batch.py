"""From a batch of heads to an image for each: its candidates' boxes, scores, classes and rows."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.arrays import Arrays, is_column, item_at, real_kind
from fastnms.cpu.boundary.calls import Call, refuse, reserve, with_scratch
from fastnms.cpu.boundary.outputs import (
    Outputs,
    add_integers,
    add_reals,
    add_table,
    outputs_for,
    start_results,
)
from fastnms.cpu.boundary.scheduler import helpers_for, share, start_work
from fastnms.cpu.kernels.heads.choice import choose
from fastnms.cpu.kernels.heads.decoding import Stored, can_decode, decode_seldom
from fastnms.cpu.kernels.heads.hits import Hits, find_hits, open_matrix
from fastnms.cpu.kernels.sorting import id_of, rank_bytes
from fastnms.cpu.lang import *
from fastnms.rules import MAX_CANDIDATES, BoxFormat, Codings, Options

_SCORES_PER_BOX = 300  # reading this many scores takes as long as greedy NMS does for one box
_SPARE_HITS = 4096


class _Batch(NamedTuple):
    call: Call
    heads: Span[Arrays]  # boxes, scores, and perhaps objectness and each class's threshold
    found: Span[Hits]
    options: Options
    codings: Codings


@inline
def run_heads(call: Call, heads: Span[Arrays], options: Options, codings: Codings) -> None:
    for number in range(len(heads)):
        if not _is_ready(heads[number], options):
            refuse(call)
    found: Span[Hits] = reserve(call, _reserve_hits(call, options, 0), len(heads))
    rows, classes, _ = heads[0][1].shape
    work = len(heads) * (rows * max(classes, LANES) // _SCORES_PER_BOX) if len(heads) > 1 else 0

    start_work(call, work)
    batch = _Batch(call, heads, found, options, codings)
    share(call, _search, batch, len(heads), helpers_for(call, work), no_arena())

    start_results(call, len(heads))
    for number in range(len(heads)):
        boxes = Stored(heads[number][0], codings.boxes, False)
        _give(outputs_for(call, number, 4), boxes, found[number])


@inline
def _is_ready(head: Arrays, options: Options) -> bool:
    """Whether the arrays fit each other, and need no converting."""
    boxes, scores, objectness, _, _ = head
    (rows, classes, _), like = scores.shape, options.score_threshold
    width = 5 if options.box_format == BoxFormat.CXCYWHA else 4
    expected = (rows, width, 1) if boxes.rank == 2 else (rows, classes, width)
    if scores.rank != 2 or boxes.rank > 3 or boxes.shape != expected:
        return False
    if not (can_decode(scores, like) and can_decode(boxes, like)):
        return False
    return objectness.kind == kinds.absent or (
        can_decode(objectness, like) and is_column(objectness, rows)
    )


@inline
def _reserve_hits(call: Call, options: Options, count: int) -> Hits:
    rows: Integers = reserve(call, np.int32, count)
    return Hits(rows, reserve(call, np.int32, count), reserve(call, options.score_threshold, count))


@kernel
def _search(batch: _Batch, number: int, _: Arena) -> None:
    """Most scores of a real head are far too low. If not, start again with more room."""
    rows, classes, _depth = batch.heads[number][1].shape
    most = min(rows * max(classes, 1), MAX_CANDIDATES) + LANES
    room = min(2 * rows + _SPARE_HITS, most)
    while not with_scratch(batch.call, _scratch_bytes(rows, room), _fits, (batch, number, room)):
        if room == most:
            refuse(batch.call)
        room = min(8 * room, most)


@inline
def _scratch_bytes(rows: int, room: int) -> int:
    hits = 2 * bytes_for(np.int32, room) + bytes_for(np.float64, room + LANES)
    return hits + bytes_for(np.float64, rows + LANES) + rank_bytes(room)


@kernel
def _fits(batch: _Batch, number: int, room: int, arena: Arena) -> bool:
    """Find one head's candidates, unless it has more hits than there is `room` for."""
    call, heads, found, options, codings = batch
    rows, arena = take(arena, np.int32, room)
    classes, arena = take(arena, np.int32, room)
    scores, arena = take(arena, options.score_threshold, room + LANES)  # `choose` pads them
    matrix, arena = open_matrix(call, heads[number], options, codings, arena)
    count = find_hits(matrix, Hits(rows, classes, scores))
    if count > min(room, MAX_CANDIDATES):
        return False

    chosen = choose(Hits(rows, classes, scores), count, options.max_candidates, call, arena)
    found[number] = kept = _reserve_hits(call, options, len(chosen))
    for i in range(len(chosen)):
        hit = id_of(chosen[i])
        kept.rows[i], kept.classes[i], kept.scores[i] = rows[hit], classes[hit], scores[hit]
    return True


@inline
def _give(outputs: Outputs, boxes: Stored, hits: Hits) -> None:
    count, (row_step, class_step, step) = len(hits.rows), boxes.array.strides
    width = boxes.array.shape[2]
    if boxes.array.rank == 2:  # the classes share a box
        width, class_step, step = boxes.array.shape[1], 0, class_step
    out = add_table(outputs, 0, hits.scores, (count, width))
    for i in range(count):
        offset = hits.rows[i] * row_step + hits.classes[i] * class_step
        _copy_box(boxes, offset, step, part(out, i * width, (i + 1) * width))
    copy(hits.scores, add_reals(outputs, 1, hits.scores, count), 0)
    copy(hits.classes, add_integers(outputs, 2, count, False), 0)
    copy(hits.rows, add_integers(outputs, 3, count, False), 0)


@inline
def _copy_box(boxes: Stored, offset: int, step: int, out: Reals) -> None:
    like = same_type(0, out)
    if boxes.array.kind == real_kind(like):
        for i in range(len(out)):
            out[i] = item_at(boxes.array, offset + i * step, like)
    else:
        values = stack(like, LANES)
        store(values, 0, decode_seldom(boxes, offset, step, len(out), like))
        copy(part(values, 0, len(out)), out, 0)
