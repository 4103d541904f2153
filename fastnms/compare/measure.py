"""Runs one trial on every image: what it keeps, and how long it takes."""

from time import perf_counter
from typing import NamedTuple

import numpy as np

import fastnms
from fastnms.compare.errors import about
from fastnms.compare.images import Candidates, Ints, as_image, to_numpy
from fastnms.compare.variants import Trial

_MOST_PASSES, _ENOUGH_SECONDS = 9, 0.2


class Kept(NamedTuple):
    """What a trial leaves of one image: the rows, and their boxes and scores afterwards."""

    rows: Ints
    detections: Candidates


def _call(trial: Trial, image: Candidates) -> tuple[object, float]:
    """The result and the seconds that it took. The function gets copies, and may write to them."""
    boxes, scores, labels = image.boxes.copy(), image.scores.copy(), image.labels.copy()
    start = perf_counter()
    result = trial.function(boxes, scores, labels, **trial.setting)
    return result, perf_counter() - start


def _read_result(result: object, image: Candidates) -> Kept:
    """From indices, `(indices, scores)` or `Detections`."""
    boxes = scores = None
    if isinstance(result, fastnms.Detections):
        boxes, scores, result = result.boxes, result.scores, result.indices
    elif isinstance(result, tuple):
        result, scores = result
    given = to_numpy("the result", result)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ValueError(f"expected 1-D integer indices, got {given.dtype} {list(given.shape)}")
    if given.size and not 0 <= given.min() <= given.max() < len(image.scores):
        raise ValueError(f"expected indices from 0 to {len(image.scores) - 1}, got {given}")
    rows = given.astype(np.int64)
    detections = as_image(
        image.boxes[rows] if boxes is None else boxes,
        image.scores[rows] if scores is None else scores,
        image.labels[rows],
    )
    if np.isnan(detections.scores).any() or not np.isfinite(detections.boxes).all():
        raise ValueError("the result has a NaN score, or a box that is not finite")
    return Kept(rows, detections)


def run_trial(trial: Trial, images: list[Candidates]) -> list[Kept]:
    """Images without detections are not handed to the variant."""
    kept = []
    for number, image in enumerate(images):
        with about(f"{trial.name} on image {number}"):
            kept.append(_read_result(_call(trial, image)[0] if len(image.scores) else [], image))
    return kept


def milliseconds(trial: Trial, images: list[Candidates]) -> tuple[float | None, float | None]:
    """The median and 95th percentile over the images that have boxes."""
    images = [image for image in images if len(image.scores)]
    if not images:
        return None, None
    passes: list[list[float]] = []
    while len(passes) < _MOST_PASSES and np.sum(passes) < _ENOUGH_SECONDS:
        passes.append([_call(trial, image)[1] for image in images])
    median, p95 = np.percentile(1000 * np.median(passes, axis=0), [50, 95]).tolist()
    return median, p95


def agreement(kept: list[Kept], images: list[Candidates], iou_threshold: float) -> float:
    """The boxes that both a trial and greedy NMS keep, over those that either keeps."""
    both = either = 0
    for (rows, _), (boxes, scores, labels) in zip(kept, images, strict=True):
        votes = np.zeros(len(scores), np.int8)
        votes[rows] = 1
        votes[fastnms.nms(boxes, scores, iou_threshold, labels=labels)] += 1
        both += int(np.count_nonzero(votes == 2))
        either += int(np.count_nonzero(votes))
    return both / either if either else 1.0
