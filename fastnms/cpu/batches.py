"""Several images, or a matrix of class scores. Threads take a few whole images each."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastnms.cpu import limits, threads
from fastnms.cpu.loader import Variants
from fastnms.cpu.suppression import (
    BOXES_PER_THREAD,
    Array,
    corners,
    failure,
    labels_of,
    suppress,
    work_in,
)
from fastnms.rules import MAX_CANDIDATES, Detections, Rule, Selection

Image = tuple[Array, Array, Array | None]  # boxes, scores, labels

_CANDIDATES, _HALF_CANDIDATES = Variants("candidates"), Variants("half_candidates")

_LARGEST_PART = 50_000  # in boxes of greedy NMS; it bounds what is copied together
_SCORES_PER_BOX = 300  # reading this many scores takes as long as suppressing one box


def _in_parts(
    detect: Callable[[slice, bool], list[Detections]], work: list[int]
) -> list[Detections]:
    """Run `detect(images, alone)` over a batch, in parts of about equal `work`."""
    total = sum(work)
    if total < 2 * BOXES_PER_THREAD or len(work) == 1:
        return detect(slice(None), len(work) > 1)
    workers = min(threads.get_num_threads(), total // BOXES_PER_THREAD)
    # Joining images spares calls, but for large ones the copy costs more.
    largest = _LARGEST_PART if total < len(work) * BOXES_PER_THREAD else BOXES_PER_THREAD
    share = total / (workers * -(-total // (workers * largest)))
    bounds, reached = [0], 0
    for image, done in enumerate(accumulate(work[:-1]), 1):
        # Cut where the middle of the next image passes the end of a share.
        if (passed := int((done + work[image] / 2) / share)) > reached:
            bounds.append(image)
            reached = passed
    parts = [slice(*pair) for pair in pairwise([*bounds, len(work)])]
    # A lone image that outweighs a thread's share may ask for help with its classes.
    results = threads.map_parts(
        lambda part: detect(
            part, part.stop - part.start > 1 or work[part.start] * workers <= total
        ),
        parts,
    )
    return [detections for part in results for detections in part]


def _join(arrays: Sequence[Any]) -> Array:
    """`np.concatenate` lets go of the GIL for each array, which keeps other threads waking."""
    try:
        joined = np.frombuffer(b"".join(arrays), arrays[0].dtype)
    except TypeError:  # one has gaps, or is not in C order
        return np.concatenate(arrays)
    return joined.reshape(-1, *arrays[0].shape[1:])


def _split(whole: Detections, offsets: Array) -> list[Detections]:
    if len(offsets) == 2:
        return [whole]
    boxes, scores, labels, rows = whole
    return [
        Detections(boxes[a:b], scores[a:b], labels[a:b], rows[a:b])
        for a, b in pairwise(offsets.tolist())
    ]


def _detect(image: Image, grouped: bool, rule: Rule, offsets: Array, alone: bool) -> Detections:
    boxes, scores, labels = image
    rows, decayed = suppress(boxes, scores, labels if grouped else None, rule, offsets, alone=alone)
    final = scores[rows] if decayed is None else decayed
    return Detections(corners(boxes, rows, rule), final, labels_of(labels, rows), rows)


def detect_many(images: Sequence[Image], rule: Rule) -> list[Detections]:
    """Either every image has labels or none has."""

    def detect(chosen: Sequence[Image], alone: bool) -> list[Detections]:
        if len(chosen) == 1:
            return [
                _detect(chosen[0], True, rule, np.array([0, len(chosen[0][1])], np.int64), alone)
            ]
        boxes, scores, labels = zip(*chosen, strict=True)
        if len({a.dtype for a in scores}) != 1 or len({a is None or a.dtype for a in labels}) != 1:
            # Joining them would change some image's dtype.
            return [detect([image], True)[0] for image in chosen]
        starts = np.array([0, *accumulate(map(len, scores))], np.int64)
        joined = None if labels[0] is None else _join(labels)
        offsets = starts.copy()
        found = _detect((_join(boxes), _join(scores), joined), True, rule, offsets, True)
        rows = found.indices
        rows -= starts[:-1].repeat(offsets[1:] - offsets[:-1])
        return _split(found, offsets)

    work = [max(work_in(len(scores), rule), len(scores) // 8) for _, scores, _ in images]
    return _in_parts(lambda part, alone: detect(images[part], alone), work)


def detect_classes(
    boxes: Array, scores: Array, objectness: Array | None, rule: Rule, selection: Selection
) -> list[Detections]:
    """`scores` is `[B, N, C]` and `objectness` `[B, N]`, both in the working dtype, or both in
    float16 where that is float32. `boxes` is `[B, N, 4]` or `[B, N, C, 4]`, in any real dtype.
    """
    capped_later = selection.class_agnostic and rule.max_per_class < MAX_CANDIDATES
    first_rule = rule
    if capped_later:
        first_rule = rule._replace(max_output=MAX_CANDIDATES, max_per_class=MAX_CANDIDATES)

    def detect(part: slice, alone: bool) -> list[Detections]:
        weights = None if objectness is None else objectness[part]
        places, values, offsets = _candidates(scores[part], weights, rule, selection)
        rows, classes = places[1], places[2]
        own = (rows,) if boxes.ndim == 3 else (rows, classes)
        # NumPy is much quicker with one index than with two.
        chosen = boxes[part][0][own] if len(offsets) == 2 else boxes[part][(places[0], *own)]
        image = chosen.astype(values.dtype, copy=False), values, classes
        found = _detect(image, not selection.class_agnostic, first_rule, offsets, alone)
        return _split(Detections(*found[:3], rows[found.indices]), offsets)

    count, rows, classes = scores.shape
    results = _in_parts(detect, [rows * max(classes, 16) // _SCORES_PER_BOX + 1] * count)
    return [_cap_classes(found, rule) for found in results] if capped_later else results


def _candidates(
    scores: Array, objectness: Array | None, rule: Rule, selection: Selection
) -> tuple[Array, Array, Array]:
    """Each candidate's image, row and class, as three lines; its score; and each image's bounds."""
    half = scores.itemsize == 2
    dtype = np.dtype(np.float32) if half else scores.dtype
    kernel = (_HALF_CANDIDATES if half else _CANDIDATES)[dtype]
    if objectness is None:
        objectness = np.empty((0, 0), scores.dtype)
    images, rows, classes = scores.shape
    offsets = np.empty(images + 1, np.int64)
    most = min(images * rows * max(classes, 1), MAX_CANDIDATES - 32)
    room = min(rows * (images + 1) + 4096, most)  # most scores of a real head are far too low
    while True:
        places, values = np.empty((3, room), np.int64), np.empty(room, dtype)
        count = kernel(scores, objectness, rule, selection, (places, values, offsets))
        if count >= 0:
            return places[:, :count], values[:count], offsets
        if count != limits.NO_ROOM:
            raise failure(count)
        if room == most:
            raise ValueError("there are 2**31 candidates or more; raise score_threshold")
        room = min(8 * room, most)


def _cap_classes(found: Detections, rule: Rule) -> Detections:
    """The first `max_per_class` of each class, and then the first `max_output` of those."""
    by_class = np.argsort(found.labels, kind="stable")
    labels = found.labels[by_class]
    rank = np.arange(len(labels)) - np.searchsorted(labels, labels)
    kept = np.sort(by_class[rank < rule.max_per_class])[: rule.max_output]
    return Detections(*(field[kept] for field in found))
