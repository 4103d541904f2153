"""Every public function, as a way from one image and some options to a call."""

from functools import partial

import numpy as np

import fastnms
from bench import workloads

CLASSES = 4  # of the score matrix that `multiclass_nms` gets


def _as_given(array):
    return array


def _labels(image):
    return np.zeros(len(image.scores), np.int64) if image.labels is None else image.labels


def _single(function, **fixed):
    def prepare(image, kind=_as_given, **options):
        labels = None if image.labels is None else kind(image.labels)
        boxes, scores = kind(image.boxes), kind(image.scores)
        return partial(function, boxes, scores, labels=labels, **fixed, **options)

    return prepare


def _batched(image, kind=_as_given, **options):
    arrays = image.boxes, image.scores, _labels(image)
    return partial(fastnms.batched_nms, *map(kind, arrays), **options)


def _rotated(function):
    prepare = _single(function, box_format="cxcywha")
    return lambda image, *kind, **options: prepare(
        image._replace(boxes=workloads.rotated(image.boxes)), *kind, **options
    )


def _pairwise(image, kind=_as_given, **options):
    """With a few others, so that the result grows as the input does."""
    return partial(fastnms.box_iou, kind(image.boxes), kind(image.boxes[:16]), **options)


def _multiclass(image, kind=_as_given, score_threshold=0, **options):
    """Each box has a score in one class, so the candidates are those of the other functions."""
    matrix = image.scores[:, None] * (_labels(image)[:, None] % CLASSES == np.arange(CLASSES))
    options["score_threshold"] = score_threshold
    return partial(fastnms.multiclass_nms, kind(image.boxes), kind(matrix), **options)


def _shared_out(image, kind):
    fields = workloads.as_models(image._replace(labels=_labels(image)))
    return [list(map(kind, field)) for field in fields]


def _many(image, kind=_as_given, **options):
    boxes, scores, labels = _shared_out(image, kind)
    labels = None if image.labels is None else labels
    return partial(fastnms.nms_many, boxes, scores, labels=labels, **options)


def _fusion(image, kind=_as_given, **options):
    return partial(fastnms.weighted_boxes_fusion, *_shared_out(image, kind), **options)


# Each is `prepare(image, kind, **options)`, where `kind` converts every array that is passed.
FUNCTIONS = {
    "nms": _single(fastnms.nms),
    "batched_nms": _batched,
    "soft_nms": _single(fastnms.soft_nms),
    "soft_nms linear": _single(fastnms.soft_nms, method="linear"),
    "matrix_nms": _single(fastnms.matrix_nms),
    "nms_groups": _single(fastnms.nms_groups),
    "merge_boxes": _single(fastnms.merge_boxes),
    "weighted_boxes_fusion": _fusion,
    "multiclass_nms": _multiclass,
    "nms_many": _many,
    "box_iou": _pairwise,
    "nms rotated": _rotated(fastnms.nms),
    "soft_nms rotated": _rotated(fastnms.soft_nms),
}
