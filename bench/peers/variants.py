"""The variants as other libraries have them.

Each function takes one image and returns a function to time. As in `core`, it converts the
input first, and that is not timed.
"""

from functools import partial

import numpy as np

from bench.peers.core import SCORE_THRESHOLD, SIGMA

THRESHOLD = 0.5


def _sahi(function, metric, image):
    from sahi.postprocess import combine

    rows = np.column_stack([image.boxes, image.scores, np.zeros_like(image.scores)])
    return partial(getattr(combine, function), rows, metric, THRESHOLD)


sahi_ios, sahi_merge = partial(_sahi, "nms", "IOS"), partial(_sahi, "greedy_nmm", "IOU")


def supervision_ios(image):
    import supervision

    rows, metric = np.column_stack([image.boxes, image.scores]), supervision.OverlapMetric.IOS
    return lambda: np.flatnonzero(supervision.box_non_max_suppression(rows, THRESHOLD, metric))


def _matrix_nms(boxes, scores):
    """Gaussian, in float32, in place where it can be, and with one `exp` per box."""
    order = np.argsort(-scores, kind="stable")
    x1, y1, x2, y2 = boxes[order].T.copy()

    def shared(low, high):
        lengths = np.minimum.outer(high, high)
        lengths -= np.maximum.outer(low, low)
        return np.maximum(lengths, 0, out=lengths)

    iou, areas = shared(x1, x2), (x2 - x1) * (y2 - y1)
    iou *= shared(y1, y2)
    iou /= np.add.outer(areas, areas) - iou
    squares = np.triu(np.square(iou, out=iou), 1)
    squares -= squares.max(axis=0)[:, None]
    decayed = scores[order] * np.exp(squares.max(axis=0) / -SIGMA)
    best = np.argsort(-decayed, kind="stable")[: (decayed > SCORE_THRESHOLD).sum()]
    return order[best], decayed[best]


def dense_matrix_nms(image):
    return partial(_matrix_nms, image.boxes, image.scores)


def ensemble_boxes_fusion(models):
    import ensemble_boxes

    return partial(ensemble_boxes.weighted_boxes_fusion, *models)


def _in_degrees(boxes):
    return boxes * [1, 1, 1, 1, 180 / np.pi]


def _powerboxes(function, image):
    import powerboxes

    boxes, scores = _in_degrees(image.boxes), image.scores.astype(float)
    return partial(getattr(powerboxes, function), boxes, scores, THRESHOLD, 0.0)


powerboxes_rotated = partial(_powerboxes, "rotated_nms")
powerboxes_rtree_rotated = partial(_powerboxes, "rtree_rotated_nms")


def powerboxes_rotated_distance(image):
    import powerboxes

    boxes = _in_degrees(image.boxes)
    return partial(powerboxes.rotated_iou_distance, boxes, boxes[:1000])


def opencv_rotated(image):
    import cv2

    boxes = [((x, y), (w, h), angle) for x, y, w, h, angle in _in_degrees(image.boxes).tolist()]
    return partial(cv2.dnn.NMSBoxesRotated, boxes, image.scores, 0, THRESHOLD)
