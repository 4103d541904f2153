"""Has faster-coco-eval decide which detections find an object.

COCO matches within a group: one class in one image. A group without annotations holds only false
positives, so just the others go to the evaluator, each as an image of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastnms.compare import extra
from fastnms.compare.images import Flags, Ints, Scored, Truth
from fastnms.facade.types import Floats

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class Matches(NamedTuple):
    """A column per scored detection, best first. Equal scores are in the order of their images."""

    images: Ints
    classes: Ints  # columns of `Matcher.objects`; one more for those that the truth lacks
    scores: Floats
    hit: Flags  # a row per IoU threshold: it found an object
    ignored: Flags  # likewise: it lies on a crowd, and is neither right nor wrong


def _images_and_labels(images: Sequence[Scored | Truth]) -> tuple[Ints, Ints]:
    """Of every box."""
    owners = np.repeat(np.arange(len(images)), [len(image.labels) for image in images])
    return owners, np.concatenate([image.labels.astype(np.int64) for image in images])


def _coco(count: int, groups: Ints, xywh: Floats, key: str, values: Floats | Flags) -> object:
    """`count` groups as a data set of one category. An inverted box is one without area."""
    from faster_coco_eval import COCO

    boxes = np.maximum(xywh, [-np.inf, -np.inf, 0, 0])
    records = zip(groups.tolist(), boxes.tolist(), values.tolist(), strict=True)
    annotations = [
        {"id": number, "image_id": group, "category_id": 0, "bbox": box, "area": 1, key: value}
        for number, (group, box, value) in enumerate(records, 1)
    ]
    images = [{"id": group} for group in range(count)]
    return COCO({"images": images, "categories": [{"id": 0}], "annotations": annotations})


class Matcher:
    """Holds the truth. `objects[image, class]` counts the annotations that are not crowds."""

    def __init__(self, truth: list[Truth]) -> None:
        extra.require(extra.EVALUATOR)
        images, labels = _images_and_labels(truth)
        crowd = np.concatenate([image.crowd for image in truth])
        self._labels, classes = np.unique(labels, return_inverse=True)
        self.objects = np.zeros((len(truth), len(self._labels)), np.int32)
        np.add.at(self.objects, (images, classes), ~crowd)
        self._groups, groups = np.unique(self._group(images, classes), return_inverse=True)
        xywh = np.concatenate([image.xywh for image in truth])
        self._truth = _coco(len(self._groups), groups, xywh, "iscrowd", crowd)

    def _group(self, images: Ints, classes: Ints) -> Ints:
        return images * (len(self._labels) + 1) + classes

    def _evaluate(self, groups: Ints, xywh: Floats, scores: Floats) -> tuple[Flags, Flags]:
        """Whether each detection is matched, and ignored. They come by group, then best first."""
        from faster_coco_eval import COCOeval_faster

        found = _coco(len(self._groups), groups, xywh, "score", scores)
        evaluation = COCOeval_faster(self._truth, found, "bbox", separate_eval=True)
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, 2]], [len(scores)]
        evaluation.evaluate()
        # The evaluator shows its matches by IoU threshold only in the state that it pickles.
        matched, ignored = [], []
        for group in evaluation._evalImgs_cpp:
            object_ids, _, _, _, on_crowd, *_ = group.__getstate__()
            matched.append(np.array(object_ids, bool).reshape(len(IOU_THRESHOLDS), -1))
            ignored.append(np.array(on_crowd, bool).reshape(len(IOU_THRESHOLDS), -1))
        return np.hstack(matched), np.hstack(ignored)

    def match(self, results: list[Scored], max_detections: int | None) -> Matches:
        """Only the best `max_detections` of each class in each image are scored."""
        images, labels = _images_and_labels(results)
        scores = np.concatenate([image.scores for image in results])
        rows = np.lexsort((-scores, labels, images))
        if max_detections is not None:
            earlier, later = rows[:-max_detections], rows[max_detections:]
            same_group = (images[earlier] == images[later]) & (labels[earlier] == labels[later])
            rows = np.concatenate([rows[:max_detections], later[~same_group]])
        images, labels, scores = images[rows], labels[rows], scores[rows]
        known = np.isin(labels, self._labels)
        classes = np.where(known, np.searchsorted(self._labels, labels), len(self._labels))

        groups = self._group(images, classes)
        annotated = np.isin(groups, self._groups)
        matched, ignored = np.zeros((2, len(IOU_THRESHOLDS), len(rows)), bool)
        matched[:, annotated], ignored[:, annotated] = self._evaluate(
            np.searchsorted(self._groups, groups[annotated]),
            np.concatenate([image.xywh for image in results])[rows[annotated]],
            scores[annotated],
        )
        order = np.argsort(-scores, kind="stable")
        hit = matched & ~ignored
        return Matches(
            images[order], classes[order], scores[order], hit[:, order], ignored[:, order]
        )
