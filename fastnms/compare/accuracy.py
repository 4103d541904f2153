"""Scores a trial against the truth, on all images and on seeded resamples of them."""

from decimal import ROUND_FLOOR, Context
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastnms.compare.images import Candidates, Scored, Truth, to_results
from fastnms.compare.matching import Matcher, Matches
from fastnms.compare.measure import Kept
from fastnms.compare.precision import average_precision
from fastnms.facade.types import Floats

COCO_MAX_DETECTIONS = 100
RESAMPLES, _SEED = 300, 0


class Estimate(NamedTuple):
    """A figure on all images, and on each resample. Every trial has the same resamples."""

    value: float
    resampled: Floats

    def margin(self, other: "Estimate", rivals: int = 1) -> float:
        """Half the 95% interval of `self - other`, widened to hold for `rivals` such at once."""
        standard_error = float(np.std(self.resampled - other.resampled, ddof=1))
        return NormalDist().inv_cdf(1 - 0.025 / rivals) * standard_error


class Accuracy(NamedTuple):
    map: Estimate
    ap50: float
    ap75: float
    recall: float
    score: float | None  # the threshold of the next three; None if nothing was kept
    precision: float
    recall_at_score: float
    f1: Estimate


def restore(kept: Kept, image: Candidates, original: Scored) -> Scored:
    """What was kept, with the original's own numbers wherever the variant changed nothing."""
    rows, detections = kept
    xywh, scores, _ = to_results(detections)
    same_box = (detections.boxes == image.boxes[rows]).all(axis=1, keepdims=True)
    return Scored(
        np.where(same_box, original.xywh[rows], xywh),
        np.where(detections.scores == image.scores[rows], original.scores[rows], scores),
        original.labels[rows],
    )


def _short_threshold(lowest_in: np.floating, highest_out: np.floating) -> float:
    """A number of few digits that the first score is above, and the second is not."""
    below = float(np.nextafter(lowest_in, highest_out))
    for digits in range(2, 18):
        threshold = float(Context(digits, ROUND_FLOOR).create_decimal(below))
        if type(highest_out)(threshold) >= highest_out:
            return threshold
    return float(highest_out)


def _best_threshold(scores: Floats, hit: Floats, objects: int) -> float | None:
    """The score threshold with the best F1. `scores` descend, and equal ones stay together."""
    if not len(scores):
        return None
    following = np.append(scores[1:], scores.dtype.type(-np.inf))
    f1 = 2 * hit.cumsum() / (np.arange(1, len(scores) + 1) + objects)
    last = np.where(scores > following, f1, -1).argmax()
    return _short_threshold(scores[last], following[last])


class Evaluator:
    """Scores are compared with a threshold in `dtype`, as `score_threshold` compares them."""

    def __init__(
        self, truth: list[Truth], dtype: type, score: float | None, max_detections: int | None
    ) -> None:
        self._matcher, self._dtype, self._score = Matcher(truth), dtype, score
        self.most_objects = int(self._matcher.objects.max())
        if max_detections is None and self.most_objects <= COCO_MAX_DETECTIONS:
            max_detections = COCO_MAX_DETECTIONS
        self.max_detections = max_detections
        # The first sample is the data set itself. One without any object has no accuracy.
        count, random = len(truth), np.random.default_rng(_SEED)
        objects, draws = self._matcher.objects.sum(axis=1), [np.ones(count, np.intp)]
        while len(draws) <= RESAMPLES:
            if objects[drawn := random.integers(count, size=count)].any():
                draws.append(np.bincount(drawn, minlength=count))
        self._draws = np.array(draws, np.float32)
        self._objects = self._draws @ self._matcher.objects

    def _at_score(self, matches: Matches) -> tuple[float | None, Floats, Floats]:
        """The score threshold, and each sample's true and all detections above it, at IoU 0.5."""
        counted = ~matches.ignored[0]
        images, hit = matches.images[counted], matches.hit[0, counted].astype(np.float64)
        scores: Floats = matches.scores[counted].astype(self._dtype)
        score = self._score
        if score is None:
            score = _best_threshold(scores, hit, int(self._objects[0].sum()))
        above = scores > self._dtype(score or 0)
        count = self._draws.shape[1]
        found = self._draws @ np.bincount(images, hit * above, count)
        return score, found, self._draws @ np.bincount(images, above, count)

    def __call__(self, results: list[Scored]) -> Accuracy:
        matches = self._matcher.match(results, self.max_detections)
        by_threshold = average_precision(matches, self._objects, self._draws)
        mean_ap, objects = by_threshold.mean(axis=1), self._objects[0]
        hits = np.bincount(matches.classes, matches.hit.mean(axis=0), len(objects))[: len(objects)]
        score, found, tried = self._at_score(matches)
        f1 = 2 * found / (tried + self._objects.sum(axis=1))
        return Accuracy(
            map=Estimate(float(mean_ap[0]), mean_ap[1:]),
            ap50=float(by_threshold[0, 0]),
            ap75=float(by_threshold[0, 5]),
            recall=float(np.mean(hits[objects > 0] / objects[objects > 0])),
            score=score,
            precision=float(found[0] / max(tried[0], 1)),
            recall_at_score=float(found[0] / objects.sum()),
            f1=Estimate(float(f1[0]), f1[1:]),
        )
