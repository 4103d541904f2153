"""A call, from Python's tuple of heads to a tuple of images that the pipeline can take."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.externals import (
    Py_DecRef,
    PyObject,
    PyTuple_GetItem,
    PyTuple_New,
    PyTuple_SetItem,
    PyTuple_Size,
    null,
    py_none,
)
from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import LANES, store
from fastnms.cpu.compiler.records import replace
from fastnms.cpu.compiler.spans import (
    Arena,
    Integers,
    Reals,
    Span,
    address_of,
    part,
    release,
    same_type,
    span_at,
    stack,
    take,
)
from fastnms.cpu.heads.background import Background, background_of
from fastnms.cpu.heads.choice import choose
from fastnms.cpu.heads.decoding import Stored, can_decode, decode_seldom
from fastnms.cpu.heads.hits import Hits, Matrix, find_hits, read_objectness
from fastnms.cpu.interpreter import Interpreter
from fastnms.cpu.pipeline.candidates import score_range
from fastnms.cpu.support.arrays import (
    ABSENT,
    Array,
    add_column,
    add_table,
    array_in,
    items_at,
    real_dtype,
    real_kind,
)
from fastnms.cpu.support.calls import (
    CALL,
    FAILED,
    REFUSED,
    Call,
    acquire_gil,
    allocate_for,
    begin,
    fail,
    failure,
    release_gil,
    stops_at,
)
from fastnms.cpu.support.scheduler import draw, enlist, helpers_for, shared
from fastnms.cpu.support.sorting import id_of, rank_bytes
from fastnms.rules import MAX_CANDIDATES, PROBABILITY_SLACK, BoxFormat, Codings, Options

_ROTATED = BoxFormat.CXCYWHA.value
_SCORES_PER_BOX = 300  # reading this many scores takes as long as greedy NMS does for one box
_FEWEST_TO_SKIP = 4096  # scores that repay finding the background


class _Head(NamedTuple):
    boxes: Stored
    scores: Stored
    objectness: Stored
    thresholds: Array


class _Found(NamedTuple):
    memory: Arena
    hits: Hits
    chosen: Integers


class _Batch(NamedTuple):
    heads: Span[_Head]
    found: Span[_Found]
    options: Options
    drawn: Integers
    call: Call


@inline
def find_candidates(
    python: Interpreter, heads: PyObject, options: Options, codings: Codings
) -> PyObject:
    """Return an image for each head, or None if a value is refused. There is at least one."""
    call, drawn, count = stack(np.int64, CALL), stack(np.int64, 1), PyTuple_Size(heads)
    begin(call)
    head = _read_head(python, PyTuple_GetItem(heads, 0), options, codings)
    if not _is_ready(head, options):  # the others of a batch are views of the same arrays
        return py_none()
    memory = allocate_for(call, 1024 * count)
    if call[FAILED]:
        return failure(call)
    nothing = _room_for(0, options, part(memory, 0, len(memory)))[0]
    all_heads, arena = take(memory, head, count)
    found, _ = take(arena, nothing, count)
    for number in range(count):
        all_heads[number] = _read_head(python, PyTuple_GetItem(heads, number), options, codings)
        found[number] = replace(nothing, "memory", span_at(0, np.uint8, 0))

    rows, classes, _ = head.scores.array.shape
    work, drawn[0] = rows * max(classes, LANES) // _SCORES_PER_BOX * count * (count > 1), 0
    enlist(python, call, work)
    release_gil(call)
    batch = _Batch(all_heads, found, options, drawn, call)
    _share_heads(call, min(helpers_for(call, work), count - 1), batch, part(memory, 0, 1))
    acquire_gil(call)

    images = null() if call[FAILED] else PyTuple_New(count)
    for number in range(count):
        if address_of(images) and not _give(python, batch, number, images):
            Py_DecRef(images)
            images = null()
        release(found[number].memory)
    release(memory)
    return failure(call) if call[FAILED] else images


@kernel
def _read_head(python: Interpreter, arrays: PyObject, options: Options, codings: Codings) -> _Head:
    return _Head(
        Stored(array_in(python, arrays, 0), codings.boxes, False),
        Stored(array_in(python, arrays, 1), codings.scores, options.logits),
        Stored(array_in(python, arrays, 2), codings.objectness, options.logits),
        array_in(python, arrays, 3),
    )


@inline
def _is_ready(head: _Head, options: Options) -> bool:
    """Whether the arrays fit each other, and need no converting."""
    boxes, scores, objectness = head.boxes.array, head.scores.array, head.objectness.array
    (rows, classes, _), like = scores.shape, options.score_threshold
    width = 5 if options.box_format == _ROTATED else 4
    expected = (rows, width, 1) if boxes.rank == 2 else (rows, classes, width)
    return (
        scores.rank == 2
        and can_decode(scores, like) & can_decode(boxes, like)
        and (boxes.rank <= 3) & (boxes.shape == expected)
        and (
            objectness.kind == ABSENT
            or (
                can_decode(objectness, like)
                and objectness.rank == 1
                and objectness.shape[0] == rows
            )
        )
    )


@inline
def _room_for(count: int, options: Options, memory: Arena) -> tuple[_Found, Arena]:
    rows, arena = take(memory, np.int32, count)
    classes, arena = take(arena, np.int32, count)
    scores, arena = take(arena, options.score_threshold, count + LANES)  # `choose` pads them
    return _Found(memory, Hits(rows, classes, scores), span_at(0, np.int64, 0)), arena


@kernel
def _work_on_heads(batch: _Batch, _: Arena) -> None:
    number = draw(batch.drawn)
    while number < len(batch.heads) and not stops_at(batch.call, number):
        _search(batch, number)
        number = draw(batch.drawn)


@inline
def _search(batch: _Batch, number: int) -> None:
    """Most scores of a real head are far too low. If not, start again with more room."""
    head, like = batch.heads[number], batch.options.score_threshold
    rows, classes, _ = head.scores.array.shape
    most = min(rows * max(classes, 1), MAX_CANDIDATES) + LANES
    room = min(2 * rows + 4096, most)
    while True:
        memory = allocate_for(batch.call, 16 * room + 8 * rows + 1024 + rank_bytes(room))
        if not address_of(memory):
            return
        found, arena = _room_for(room, batch.options, memory)
        objectness, arena = take(arena, like, rows + LANES)
        count = find_hits(_matrix_of(head, batch, objectness), found.hits)
        if count <= min(room, MAX_CANDIDATES):
            chosen = choose(found.hits, count, batch.options.max_candidates, batch.call, arena)
            batch.found[number] = replace(found, "chosen", chosen)
            return
        release(memory)
        if room == most or batch.call[FAILED]:
            fail(batch.call, REFUSED)
            return
        room = min(8 * room, most)


_share_heads = shared(_work_on_heads)


@inline
def _matrix_of(head: _Head, batch: _Batch, objectness: Reals) -> Matrix:
    array, threshold = head.scores.array, batch.options.score_threshold
    (rows, classes, _), has_objectness = array.shape, head.objectness.array.kind != ABSENT
    by_class = classes < LANES or (rows >= LANES and abs(array.strides[0]) < abs(array.strides[1]))
    sound, safe = score_range(batch.options), threshold
    if has_objectness:
        sound = (
            same_type(-PROBABILITY_SLACK, threshold),
            same_type(1 + PROBABILITY_SLACK, threshold),
        )
        safe = same_type(threshold / (1 + 2 * PROBABILITY_SLACK), threshold)
    elif head.scores.logits:  # rounding can make the sigmoid of a lower logit a little higher
        safe = same_type(threshold * 0.9999, threshold)

    background = Background(False, 0, 0)
    along = array.strides[0] if by_class else array.strides[1]
    # Class scores that objectness multiplies are seldom all below a low threshold.
    may_skip = not has_objectness or threshold > 0.01
    if may_skip and along == array.kind & 15 and rows * classes >= _FEWEST_TO_SKIP:
        background = background_of(head.scores, sound[0], min(safe, sound[1]))
    matrix = Matrix(
        scores=head.scores,
        by_class=by_class,
        background=background,
        multi_label=batch.options.multi_label,
        threshold=threshold,
        sound=sound,
        has_objectness=has_objectness,
        objectness=objectness,
        has_thresholds=head.thresholds.kind != ABSENT,
        thresholds=span_at(head.thresholds.data, threshold, classes),
        call=batch.call,
    )
    if has_objectness:
        read_objectness(matrix, head.objectness)
    return matrix


@inline
def _give(python: Interpreter, batch: _Batch, number: int, images: PyObject) -> bool:
    """Put one head's candidates in `images`. Return False if Python raised."""
    boxes, (_, hits, chosen) = batch.heads[number].boxes, batch.found[number]
    count, per_class, real = len(chosen), boxes.array.rank == 3, real_dtype(python, hits.scores)
    width, arrays = boxes.array.shape[2] if per_class else boxes.array.shape[1], PyTuple_New(4)
    if not address_of(arrays):
        return False
    PyTuple_SetItem(images, number, arrays)
    at_boxes = add_table(python, arrays, 0, real, (count, width))
    at_scores = at_boxes and add_column(python, arrays, 1, real, count)
    at_labels = at_scores and add_column(python, arrays, 2, python.int64, count)
    at_rows = at_labels and add_column(python, arrays, 3, python.int64, count)
    if not at_rows:
        return False

    out, scores = (
        span_at(at_boxes, hits.scores, count * width),
        span_at(at_scores, hits.scores, count),
    )
    labels, rows = span_at(at_labels, np.int64, count), span_at(at_rows, np.int64, count)
    row_step, class_step, step = boxes.array.strides
    class_step, step = (class_step, step) if per_class else (0, class_step)
    for i in range(count):
        hit = id_of(chosen[i])
        rows[i], labels[i], scores[i] = hits.rows[hit], hits.classes[hit], hits.scores[hit]
        box = part(out, i * width, (i + 1) * width)
        _copy_box(boxes, rows[i] * row_step + labels[i] * class_step, step, box)
    return True


@inline
def _copy_box(boxes: Stored, offset: int, step: int, out: Reals) -> None:
    like = same_type(0, out)
    if boxes.array.kind == real_kind(like):
        for i in range(len(out)):
            out[i] = items_at(boxes.array, offset + i * step, like, 1)[0]
    else:
        values = stack(like, LANES)
        store(values, 0, decode_seldom(boxes, offset, step, len(out), like))
        for i in range(len(out)):
            out[i] = values[i]
