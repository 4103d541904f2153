"""Runs each variant at each setting, and measures it."""

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Any, TypedDict

import numpy as np

import fastnms
from fastnms.compare.accuracy import Evaluator
from fastnms.compare.errors import about
from fastnms.compare.images import Image, as_image, as_images, as_truth, checked_rule
from fastnms.compare.variants import VARIANTS, Function, Trial, Variant, trials
from fastnms.facade.arrays import NUMPY, ArrayLike

_MOST_PASSES, _ENOUGH_SECONDS = 9, 0.2


class Row(TypedDict):
    """One variant at one setting. What does not apply, or was not measured, is None."""

    variant: str
    iou: float | None
    sigma: float | None
    median_ms: float | None
    p95_ms: float | None
    boxes: int
    kept: int
    agreement: float
    map: float | None
    ap50: float | None
    ap75: float | None
    recall: float | None


def _call(function: Function, image: Image) -> tuple[Any, float]:
    """The result and the seconds that it took. The function gets copies, and may write to them."""
    boxes, scores, labels = image.boxes.copy(), image.scores.copy(), image.labels.copy()
    start = perf_counter()
    result = function(boxes, scores, labels)
    return result, perf_counter() - start


def _kept(result: Any, image: Image) -> tuple[Any, Image]:
    """The kept rows and their detections, from any form of result."""
    boxes = scores = None
    if isinstance(result, fastnms.Detections):
        boxes, scores, _, result = result
    elif isinstance(result, tuple):
        result, scores = result
    rows = NUMPY.take("the result", result)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError(f"expected 1-D integer indices, got {rows.dtype} {list(rows.shape)}")
    if rows.size and not 0 <= rows.min() <= rows.max() < len(image.scores):
        raise ValueError(f"expected indices from 0 to {len(image.scores) - 1}, got {rows}")
    rows = rows.astype(np.int64)
    return rows, as_image(
        image.boxes[rows] if boxes is None else boxes,
        image.scores[rows] if scores is None else scores,
        image.labels[rows],
    )


def _milliseconds(function: Function, images: list[Image]) -> Sequence[float | None]:
    """The median and 95th percentile over the images that have boxes."""
    images = [image for image in images if len(image.scores)]
    if not images:
        return None, None
    passes: list[list[float]] = []
    while len(passes) < _MOST_PASSES and np.sum(passes) < _ENOUGH_SECONDS:
        passes.append([_call(function, image)[1] for image in images])
    return np.percentile(1000 * np.median(passes, axis=0), [50, 95]).tolist()


def _measure(trial: Trial, images: list[Image], iou: float, evaluator: Evaluator | None) -> Row:
    """`iou` is greedy NMS's, for the agreement. The first pass is not timed: it may compile."""
    found, kept, both, either = [], 0, 0, 0
    for number, image in enumerate(images):
        if not len(image.scores):
            found.append(image)
            continue
        with about(f"{trial.name} on image {number}"):
            greedy = VARIANTS["greedy"](*image, iou)
            rows, detections = _kept(_call(trial.call, image)[0], image)
        marked = np.zeros(len(image.scores), bool)
        marked[rows] = True
        shared = int(np.count_nonzero(marked[greedy]))
        kept, both, either = (
            kept + len(rows),
            both + shared,
            either + len(rows) + len(greedy) - shared,
        )
        found.append(detections)
    median, p95 = _milliseconds(trial.call, images)
    accuracy = evaluator(found) if evaluator else None
    mean_ap, ap50, ap75, recall = accuracy or (None, None, None, None)
    return Row(
        variant=trial.name,
        iou=trial.iou,
        sigma=trial.sigma,
        median_ms=median,
        p95_ms=p95,
        boxes=sum(len(image.scores) for image in images),
        kept=kept,
        agreement=both / either if either else 1.0,
        map=mean_ap,
        ap50=ap50,
        ap75=ap75,
        recall=recall,
    )


def _values(name: str, given: float | Sequence[float]) -> list[float]:
    values = np.ravel(given).tolist()
    if not values:
        raise ValueError(f"{name} must have at least one value")
    for value in values:
        checked_rule(**{name: value})
    return list(dict.fromkeys(values))


def compare(
    boxes: Sequence[ArrayLike],
    scores: Sequence[ArrayLike],
    labels: Sequence[ArrayLike] | None = None,
    *,
    truth: Sequence[Sequence[ArrayLike]] | None = None,
    variants: Iterable[Variant] = tuple(VARIANTS),
    iou: float | Sequence[float] = 0.5,
    sigma: float | Sequence[float] = 0.5,
    progress: Callable[[list[Any]], Iterable[Any]] = iter,
) -> list[Row]:
    """Measure NMS variants on raw detections.

    Args:
        boxes, scores, labels: An array per image, as for `nms_many`. Boxes are xyxy.
        truth: Per image, `(boxes, labels)` or `(boxes, labels, iscrowd)`. It needs the `compare`
            extra.
        variants: Names of built-in variants, functions, and `(name, function)` pairs. A function
            takes one image's `boxes, scores, labels`, and returns the indices that it keeps,
            `(indices, new_scores)` or `Detections`.
        iou, sigma: The values to try, for each variant with a parameter `iou_threshold` or `sigma`.
        progress: Wraps the list of settings, as `tqdm` does.

    Returns:
        A row per variant and setting, in the order given.
    """
    ious, sigmas = _values("iou", iou), _values("sigma", sigma)
    planned = list(trials([variants] if isinstance(variants, str) else variants, ious, sigmas))
    images = as_images(boxes, scores, labels)
    if truth is not None and len(truth) != len(images):
        raise ValueError(f"truth has {len(truth)} images, but boxes has {len(images)}")
    evaluator = None if truth is None else Evaluator(as_truth(truth))
    return [
        _measure(trial, images, ious[0] if trial.iou is None else trial.iou, evaluator)
        for trial in progress(planned)
    ]
