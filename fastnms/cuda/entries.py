"""The target's entry points. They mirror the CPU's, after a first argument: the queue to work on.

Arrays are views or NumPy arrays, results are of the allocator's kind, and a bad value raises
`BadValues`. Each has waited for its work when it returns.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from fastnms.cuda import sizes
from fastnms.cuda.kernels import candidates, heads, overlaps
from fastnms.cuda.kernels.results import REPORT_FIELDS
from fastnms.cuda.pipeline import INT64, Pipeline, check_reports, settings_for
from fastnms.cuda.runtime import Queue
from fastnms.cuda.views import Dtype, View, pointer_to
from fastnms.rules import BadValues, Detections, Method, Rule, Selection

Image: TypeAlias = tuple[Any, Any, Any]  # boxes, scores, and labels or None


def _label_bound(labels: View) -> Any:
    """What float labels must stay below, in a dtype that holds them all. 0 for integers."""
    if labels.stored.kind != "f":
        return np.int64(0)
    return np.promote_types(labels.stored, np.float32).type(2.0**63)


def _run(queue: Queue, images: Sequence[Image], rule: Rule) -> Pipeline:
    """The images share a working dtype. Either every one has labels or none has."""
    labelled, counts = images[0][2] is not None, [image[1].shape[0] for image in images]
    pipeline = Pipeline(queue, counts, rule, images[0][1].dtype)
    for number, image in enumerate(images):
        boxes, scores = queue.view(image[0]), queue.view(image[1])
        labels = queue.view(image[2]) if labelled else scores  # a stand-in, which is not read
        source = candidates.Image(
            boxes.strided(), scores.strided(), labels.strided(), labelled, _label_bound(labels)
        )
        slots = candidates.Slots(number, pipeline.starts[number], counts[number])
        queue.launch(candidates.collect, source, slots, pipeline.settings, pipeline.table)
    pipeline.suppress(labelled)
    return pipeline


def _detections(pipeline: Pipeline, labels: Dtype = INT64) -> list[Detections]:
    found = pipeline.emit(4, labels)
    return [Detections(boxes, scores, classes, rows) for rows, scores, classes, boxes in found]


def suppress(queue: Queue, boxes: Any, scores: Any, labels: Any, rule: Rule) -> tuple[Any, Any]:
    """The rows that are kept, best first, and their decayed scores if the method has them."""
    decays = rule.method != Method.GREEDY
    (found,) = _run(queue, [(boxes, scores, labels)], rule).emit(2 if decays else 1)
    return found[0], found[1] if decays else None


def _result_dtypes(image: Image) -> tuple[Dtype, Dtype]:
    _, scores, labels = image
    return scores.dtype, labels.dtype if labels is not None and labels.dtype == "u8" else INT64


def detect_many(queue: Queue, images: Sequence[Image], rule: Rule) -> list[Detections]:
    """Neighbours with the same dtypes, which usually means all, share one pipeline."""
    return [
        found
        for (_, labels), alike in groupby(images, _result_dtypes)
        for found in _detections(_run(queue, list(alike), rule), labels)
    ]


def detect_classes(
    queue: Queue, boxes: Any, scores: Any, objectness: Any, rule: Rule, selection: Selection
) -> list[Detections]:
    """It waits twice: the first time for the number of candidates, which sets the memory."""
    images, rows, classes = scores.shape
    if not images:
        return []
    dtype = np.promote_types(scores.dtype, np.float32)
    boxes, scores = queue.view(boxes).strided(), queue.view(scores)
    if len(boxes.steps) == 3:  # every class has the same box
        boxes = boxes._replace(steps=(*boxes.steps[:2], 0, boxes.steps[2]))
    weights = scores[..., 0] if objectness is None else queue.view(objectness)
    head = heads.Head(
        scores.strided(),
        weights.strided(),
        objectness is not None,
        selection.multi_label,
        (images, rows, classes),
    )

    tiles = images * math.ceil(rows / sizes.THREADS)
    (totals,) = queue.scratch((np.int64, tiles))
    queue.launch(heads.count_hits, head, settings_for(rule, dtype), totals)
    hits = queue.read(totals, tiles)
    if (hits == heads.BAD_SCORES).any():
        raise BadValues

    pipeline = Pipeline(queue, hits.reshape(images, -1).sum(axis=1).tolist(), rule, dtype)
    starts = queue.view(np.append(0, hits.cumsum())).strided().data
    queue.launch(heads.list_hits, head, boxes, starts, pipeline.settings, pipeline.table)
    pipeline.cap_candidates(selection.max_candidates)
    pipeline.suppress(not selection.class_agnostic)
    return _detections(pipeline)


def pairwise(queue: Queue, first: Any, second: Any, rule: Rule) -> Any:
    """The metric between all pairs, `[N, M]`."""
    shape, dtype = (first.shape[0], second.shape[0]), first.dtype
    matrix, address = queue.allocator.empty(shape, dtype)
    (reports,) = queue.scratch((np.int64, 2 * REPORT_FIELDS))
    sets = queue.view(first).strided(), queue.view(second).strided()
    out = pointer_to(dtype)(address)
    queue.launch(overlaps.pairwise, *sets, shape, settings_for(rule, dtype), out, reports)
    check_reports(queue.read(reports, 2 * REPORT_FIELDS))
    return matrix
