"""One image's arrays, as the variants and the evaluator take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastnms.compare.errors import about
from fastnms.facade import diagnosis
from fastnms.facade.arrays import NUMPY, ArrayLike, take_image, take_images
from fastnms.facade.options import GREEDY, make_rule
from fastnms.rules import Rule


class Image(NamedTuple):
    """Detections, with xyxy boxes."""

    boxes: Any
    scores: Any
    labels: Any


class Truth(NamedTuple):
    """Annotations, with xyxy boxes. `crowd` is COCO's `iscrowd`."""

    boxes: Any
    labels: Any
    crowd: Any = None


def checked_rule(iou: float = 0.5, sigma: float = 0.5) -> Rule:
    return make_rule(iou, None, None, "xyxy", 0, "iou", GREEDY, sigma)


def as_image(boxes: ArrayLike, scores: ArrayLike, labels: ArrayLike) -> Image:
    return Image(*take_image(NUMPY, boxes, scores, labels, checked_rule()))


def as_images(
    boxes: Sequence[ArrayLike], scores: Sequence[ArrayLike], labels: Sequence[ArrayLike] | None
) -> list[Image]:
    """Without labels, every box is of class 0."""
    _, images = take_images(boxes, scores, labels, checked_rule(), "cpu", "image")
    return [Image(b, s, np.zeros(len(s), np.int64) if c is None else c) for b, s, c in images]


def as_truth(truth: Sequence[Sequence[ArrayLike]]) -> list[Truth]:
    checked, rule = [], checked_rule()
    for number, fields in enumerate(truth):
        with about(f"truth of image {number}"):
            boxes, labels, crowd = Truth(*fields)
            crowd = np.zeros(len(boxes)) if crowd is None else crowd
            names = "boxes", "crowd", "labels"
            boxes, crowd, labels = take_image(NUMPY, boxes, crowd, labels, rule, names)
            diagnosis.check_boxes("boxes", boxes, rule)
        checked.append(Truth(boxes, labels, crowd != 0))
    return checked
