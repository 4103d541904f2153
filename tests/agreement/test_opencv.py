"""Soft-NMS against OpenCV's, which takes whole-pixel xywh boxes and works in float32."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnms
from tests import scenes

METHODS = {
    "linear": cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_LINEAR,
    "gaussian": cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN,
}

# OpenCV finds IoU as 1 minus a float32 distance, so it may round a pair that lies exactly on the
# threshold to either side. No small fraction equals this one.
IOU_THRESHOLD = 0.30007


def assert_agrees(boxes, scores, method, sigma):
    boxes = scenes.in_format(boxes.round(), "xywh").astype(np.int32)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], 1)  # OpenCV gives two empty boxes an IoU of 1
    expected, expected_rows = cv2.dnn.softNMSBoxes(
        boxes, scores, 0.001, IOU_THRESHOLD, sigma=sigma, method=METHODS[method]
    )
    rows, decayed = fastnms.soft_nms(
        boxes.astype(np.float32),
        scores,
        method=method,
        sigma=sigma,
        iou_threshold=IOU_THRESHOLD,
        box_format="xywh",
    )
    assert (decayed < scores[rows]).any()
    assert_array_equal(np.sort(rows), np.sort(expected_rows))
    # Near-ties may swap places, so compare by rank and by box.
    assert_allclose(decayed, expected, rtol=5e-5)
    assert_allclose(decayed[rows.argsort()], expected[expected_rows.argsort()], rtol=5e-5)


SETTINGS = pytest.mark.parametrize(
    ("method", "sigma"), [("linear", 0.5), ("gaussian", 0.5), ("gaussian", 0.1)]
)


@SETTINGS
def test_real_detector_output(workload, method, sigma):
    for boxes, scores, _ in workload("eval")[:8]:
        assert_agrees(boxes, scores, method, sigma)


@SETTINGS
@pytest.mark.parametrize("scene", ["clusters", "mixed_sizes", "crossed_lines", "nested"])
def test_seeded_scenes(scene, method, sigma):
    assert_agrees(*scenes.make(800, scene)[:2], method, sigma)
