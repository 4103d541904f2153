"""What the facade calls, once `availability.admit` has let a call in. It mirrors the CPU's target.

Arrays are views or NumPy arrays, and results are device arrays, or None if a value is refused.
"""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from fastnms.cuda import runtime, sizes
from fastnms.cuda.errors import BadValues
from fastnms.cuda.kernels import candidates, decoding, heads, overlaps
from fastnms.cuda.kernels.results import REPORT_FIELDS
from fastnms.cuda.library import Library
from fastnms.cuda.pipeline import INT64, LONGS, Pipeline, check_reports, floors_for, settings_for
from fastnms.cuda.queue import Queue
from fastnms.cuda.views import Input, Strided, View, pointer_to
from fastnms.rules import Coding, Dtype, Found, Head, HostArray, Image, Options, Results
from fastnms.rules.checks import LABEL_BOUND
from fastnms.rules.formulas import Real

_NO_BOUND: Any = np.int64(0)
_UINT64 = np.dtype(np.uint64)


class CudaTarget:
    """Each method has waited for its work when it returns. Soft-NMS may raise `TooLong`."""

    def __init__(self, sources: Sequence[Library]) -> None:
        """The first gives the GPU, the stream and the kind of the results."""
        self._sources = sources

    def suppress(self, images: Sequence[Image], options: Options) -> Found:
        return self._work(lambda queue: _suppress(queue, images, options))

    def detect(self, head: Head, options: Options) -> Found:
        return self._work(lambda queue: _detect(queue, head, options))

    def pairwise(self, first: Input, second: Input, options: Options, dtype: Dtype) -> Found:
        return self._work(lambda queue: _pairwise(queue, first, second, options, dtype))

    def download(self, view: View) -> HostArray:
        """A copy of one of the call's arrays."""
        with Queue(self._sources) as queue:
            return runtime.download(queue.view(view), queue.stream)

    def _work(self, steps: Callable[[Queue], Found]) -> Found:
        with Queue(self._sources) as queue:
            try:
                return steps(queue)
            except BadValues:
                return None


def _label_bound(labels: View) -> Real:
    """What float labels must stay below, in a dtype that holds them all. 0 for integers."""
    if labels.stored.kind != "f":
        return _NO_BOUND
    return np.promote_types(labels.stored, np.float32).type(LABEL_BOUND)


def _source(queue: Queue, image: Image) -> candidates.Source:
    boxes, scores = queue.view(image[0]), queue.view(image[1])
    labelled = image[2] is not None
    labels = queue.view(image[2]) if labelled else scores  # without any, it is not read
    return candidates.Source(
        boxes.strided(), scores.strided(), labels.strided(), labelled, _label_bound(labels)
    )


def _result_dtypes(image: Image) -> tuple[Dtype, Dtype]:
    _, scores, labels = image
    return scores.dtype, _UINT64 if labels is not None and labels.dtype == _UINT64 else INT64


def _suppress(queue: Queue, images: Sequence[Image], options: Options) -> list[Results]:
    """Neighbours with the same dtypes, which usually means all, share one pipeline."""
    if len(images) == 1:
        return _run(queue, images, options)
    results: list[Results] = []
    for _, alike in groupby(images, _result_dtypes):
        results += _run(queue, list(alike), options)
    return results


def _run(queue: Queue, images: Sequence[Image], options: Options) -> list[Results]:
    """Either every image has labels or none has."""
    dtype, labels = _result_dtypes(images[0])
    counts = [scores.shape[0] for _, scores, _ in images]
    pipeline = Pipeline(queue, counts, options, dtype)
    if pipeline.fits_one_block():
        return pipeline.run_in_one_block(_source(queue, images[0]), labels)
    for number, image in enumerate(images):
        slots = candidates.Slots(number, pipeline.starts[number], counts[number])
        source = _source(queue, image)
        queue.launch(candidates.collect, source, slots, pipeline.settings, pipeline.table)
    pipeline.suppress(images[0][2] is not None, floors_for(queue, None, dtype))
    return pipeline.emit(labels)


def _decoded(queue: Queue, array: Input, coding: Coding, dtype: Dtype, logits: bool) -> View:
    """One of a head's arrays as plain numbers. It is copied if it is quantised or holds logits."""
    view = queue.view(array)
    if coding != Coding():
        view = queue.view(view.coded(coding))
    if not logits:
        return view
    copy = queue.empty(view.shape, dtype)
    queue.launch(decoding.sigmoid, view.strided(), view.shape, dtype.type(1), copy.strided().data)
    return copy


def _matrix(queue: Queue, head: Head, options: Options) -> heads.Matrix:
    """A single image becomes a batch of one."""
    shape, dtype, logits = (1, *head.scores.shape)[-3:], head.dtype, options.logits
    scores = _decoded(queue, head.scores, head.codings.scores, dtype, logits)
    weights = scores[..., 0]  # without objectness, it is not read
    if head.objectness is not None:
        weights = _decoded(queue, head.objectness, head.codings.objectness, dtype, logits)
    return heads.Matrix(
        scores.broadcast_to(shape).strided(),
        weights.broadcast_to(shape[:2]).strided(),
        head.objectness is not None,
        options.multi_label,
        floors_for(queue, head.thresholds, dtype),
        shape,
    )


def _boxes(queue: Queue, head: Head) -> Strided:
    """By image, row, class and coordinate. Images and classes that it lacks have a step of 0."""
    data, steps = _decoded(queue, head.boxes, head.codings.boxes, head.dtype, False).strided()
    if len(steps) == len(head.scores.shape):  # every class has the same box
        steps = *steps[:-1], 0, steps[-1]
    return Strided(data, (0, *steps)[-4:])


def _detect(queue: Queue, head: Head, options: Options) -> list[Results]:
    """It waits twice: the first time for the number of candidates, which sets the memory."""
    if head.scores.shape[:-2] == (0,):
        return []
    matrix = _matrix(queue, head, options)
    images, rows, _ = matrix.shape
    strips = images * math.ceil(rows / sizes.THREADS)
    (totals,) = queue.scratch((LONGS, strips))
    queue.launch(heads.count_hits, matrix, settings_for(options, head.dtype), totals)
    hits = queue.read(totals, strips)
    if (hits == heads.BAD_SCORES).any():
        raise BadValues

    pipeline = Pipeline(queue, hits.reshape(images, -1).sum(axis=1).tolist(), options, head.dtype)
    boxes, starts = _boxes(queue, head), queue.view(np.append(0, hits.cumsum())).strided().data
    queue.launch(heads.list_hits, matrix, boxes, starts, pipeline.settings, pipeline.table)
    pipeline.cap_candidates(options.max_candidates)
    pipeline.suppress(not options.class_agnostic, matrix.floors)
    return pipeline.emit(INT64)


def _pairwise(
    queue: Queue, first: Input, second: Input, options: Options, dtype: Dtype
) -> list[Results]:
    """The metric between all pairs, `[..., N, M]`. Batch axes broadcast."""
    counts = first.shape[-2], second.shape[-2]
    batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    matrix = queue.library.allocate((*batch, *counts), dtype)
    batch = batch or (1,)
    a, b = (queue.view(s).broadcast_to(batch + s.shape[-2:]).strided() for s in (first, second))
    fields = 2 * REPORT_FIELDS * math.prod(batch)
    (reports,) = queue.scratch((LONGS, fields))
    settings, out = settings_for(options, dtype), pointer_to(dtype)(matrix.address)
    queue.launch(overlaps.pairwise, a, b, batch + counts, settings, out, reports)
    check_reports(queue.read(reports, fields))
    return [(queue.library.part(matrix, 0, matrix.shape[0]),)]
