"""Runs every variant at every setting, and gathers the rows."""

import math
import numbers
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnms.compare import checks
from fastnms.compare.accuracy import COCO_MAX_DETECTIONS, Accuracy, Evaluator, restore
from fastnms.compare.decision import decide
from fastnms.compare.images import Dataset, as_dataset
from fastnms.compare.measure import Kept, agreement, milliseconds, run_trial
from fastnms.compare.rows import Row
from fastnms.compare.variants import VARIANTS, Trial, Variant, trials, values_to_try
from fastnms.rules import Array

Progress: TypeAlias = Callable[[list[Trial]], Iterable[Trial]]


class Plan(NamedTuple):
    """The checked options of a comparison."""

    trials: list[Trial]
    ious: list[float]
    class_agnostic: bool
    score: float | None
    max_detections: int | None


def make_plan(
    variants: Iterable[Variant],
    iou: float | Sequence[float] = 0.5,
    sigma: float | Sequence[float] = 0.5,
    class_agnostic: bool = False,
    score: float | None = None,
    max_detections: int | None = None,
) -> Plan:
    ious, sigmas = values_to_try("iou", iou), values_to_try("sigma", sigma)
    if score is not None and not (isinstance(score, numbers.Real) and math.isfinite(score)):
        raise ValueError(f"score must be a finite number, got {score!r}")
    cap: object = max_detections
    if cap is not None and not (isinstance(cap, numbers.Integral) and int(cap) > 0):
        raise ValueError(f"max_detections must be an integer above 0, got {cap!r}")
    return Plan(
        list(trials([variants] if isinstance(variants, str) else variants, ious, sigmas)),
        ious,
        class_agnostic,
        None if score is None else float(score),
        None if max_detections is None else int(max_detections),
    )


class Comparison:
    """A plan on a data set. `notices` are doubts about the input, known before anything runs."""

    def __init__(self, dataset: Dataset, plan: Plan) -> None:
        self._dataset, self._plan = dataset, plan
        images, _, truth = dataset
        self._images = images  # as the variants get them
        if plan.class_agnostic:
            self._images = [image._replace(labels=np.zeros_like(image.labels)) for image in images]
        self._scored: list[tuple[Trial, Accuracy]] = []
        self._evaluator: Evaluator | None = None
        self.notices = list(checks.check_before_nms(self._images))
        if truth is not None and any(not image.crowd.all() for image in truth):
            self.notices += checks.check_against_truth(images, truth)
            wide = any(len(image.scores) and image.scores.itemsize == 8 for image in images)
            dtype = np.float64 if wide else np.float32
            self._evaluator = Evaluator(truth, dtype, plan.score, plan.max_detections)
        elif truth is not None:
            self.notices.append("The truth has no objects, so there is no accuracy to measure.")

    def about_the_cap(self) -> list[str]:
        """What to say if the figures do not have COCO's cap on detections."""
        if self._evaluator is None or self._evaluator.max_detections == COCO_MAX_DETECTIONS:
            return []
        if cap := self._evaluator.max_detections:
            return [f"The best {cap:,} detections of each class in each image are scored."]
        return [
            f"An image has {self._evaluator.most_objects:,} objects of one class, so COCO's cap of "
            f"{COCO_MAX_DETECTIONS} detections is lifted: all are scored."
        ]

    def _score(self, trial: Trial, kept: list[Kept], evaluator: Evaluator) -> Accuracy:
        accuracy = evaluator(list(map(restore, kept, self._images, self._dataset.originals)))
        self._scored.append((trial, accuracy))
        return accuracy

    def _row(self, trial: Trial) -> Row:
        kept = run_trial(trial, self._images)  # before the timed passes, as it may compile
        median, p95 = milliseconds(trial, self._images)
        iou = trial.setting.get("iou_threshold")
        accuracy = self._score(trial, kept, self._evaluator) if self._evaluator else None
        low = high = None
        if accuracy and len(self._images) > 1:
            first = self._scored[0][1].map
            gain, margin = accuracy.map.value - first.value, accuracy.map.margin(first)
            low, high = gain - margin, gain + margin
        return Row(
            variant=trial.name,
            iou=iou,
            sigma=trial.setting.get("sigma"),
            median_ms=median,
            p95_ms=p95,
            boxes=sum(len(image.scores) for image in self._images),
            kept=sum(len(image.rows) for image in kept),
            agreement=agreement(kept, self._images, self._plan.ious[0] if iou is None else iou),
            map=accuracy.map.value if accuracy else None,
            ap50=accuracy.ap50 if accuracy else None,
            ap75=accuracy.ap75 if accuracy else None,
            recall=accuracy.recall if accuracy else None,
            map_gain_low=low,
            map_gain_high=high,
            score=accuracy.score if accuracy else None,
            precision=accuracy.precision if accuracy else None,
            recall_at_score=accuracy.recall_at_score if accuracy else None,
            f1=accuracy.f1.value if accuracy else None,
            max_detections=self._evaluator.max_detections if self._evaluator else None,
        )

    def run(self, progress: Progress = iter) -> list[Row]:
        return [self._row(trial) for trial in progress(self._plan.trials)]

    def decision(self) -> list[str]:
        """After `run`: a paragraph on mAP and one on F1. It runs greedy NMS if no row did."""
        if self._evaluator is None:
            return []
        if not any(trial.is_greedy for trial, _ in self._scored):
            for trial in trials(["greedy"], self._plan.ious, []):
                self._score(trial, run_trial(trial, self._images), self._evaluator)
        return decide(self._scored, len(self._images), self._plan.class_agnostic)


def compare(
    boxes: Sequence[Array],
    scores: Sequence[Array],
    labels: Sequence[Array] | None = None,
    *,
    truth: Sequence[Sequence[Array]] | None = None,
    variants: Iterable[Variant] = tuple(VARIANTS),
    iou: float | Sequence[float] = 0.5,
    sigma: float | Sequence[float] = 0.5,
    class_agnostic: bool = False,
    score: float | None = None,
    max_detections: int | None = None,
    progress: Progress = iter,
) -> list[Row]:
    """Measure NMS variants on raw detections.

    Args:
        boxes, scores, labels: An array per image, as for `nms_many`. Boxes are xyxy.
        truth: Per image, `(boxes, labels)` or `(boxes, labels, iscrowd)`.
        variants: Names of built-in variants, `"module:function"`, functions, and
            `(name, function)` pairs. A function takes one image's `boxes, scores, labels`, and
            returns the indices that it keeps, `(indices, new_scores)` or `Detections`.
        iou, sigma: The values to try, for each variant with a parameter `iou_threshold` or `sigma`.
        class_agnostic: Whether boxes suppress those of other classes. Accuracy stays by class.
        score: The threshold for precision and F1. By default each row has its best.
        max_detections: How many of each class in each image are scored. By default COCO's 100,
            or all if the truth has more than that.
        progress: Wraps the list of settings, as `tqdm` does.

    Returns:
        A row per variant and setting, in the order given.

    Raises:
        ValueError: An argument is malformed, or the detections do not fit the truth: their
            classes are off by one, or only one side is normalised. Lesser doubts are warnings.
        ImportError: There is `truth`, but the `compare` extra is not installed.

    Example:
        >>> boxes, scores = [[[0, 0, 10, 10], [2, 0, 12, 10]]], [[0.9, 0.8]]
        >>> [row["kept"] for row in compare(boxes, scores, variants="greedy", iou=[0.5, 0.7])]
        [1, 2]
    """
    plan = make_plan(variants, iou, sigma, class_agnostic, score, max_detections)
    comparison = Comparison(as_dataset(boxes, scores, labels, truth), plan)
    for notice in comparison.notices:
        warnings.warn(notice, stacklevel=2)
    return comparison.run(progress)
