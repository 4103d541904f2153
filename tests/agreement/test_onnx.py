"""Greedy NMS against onnxruntime, and against the cases that define ONNX's operator."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx.backend.test.case import node
from onnx.helper import get_attribute_value

import fastnms
from tests import onnx_nms, scenes

# Importing the module registers its cases. `collect_testcases` would build every operator's.
importlib.import_module("onnx.backend.test.case.node.nonmaxsuppression")
CASES = {case.name: case for case in node._NodeTestCases if "nonmaxsuppression" in case.name}


@pytest.fixture(scope="module")
def onnxruntime_nms():
    """The indices that onnxruntime keeps of one class."""
    run = onnx_nms.session()
    return lambda boxes, scores, *limits: run(boxes[None], scores[None, None], *limits)[:, 2]


@pytest.mark.parametrize(
    ("name", "images"), [("deploy", 40), ("eval", 40), ("eval_dense", 1), ("proposals", 2)]
)
@pytest.mark.parametrize("threshold", [0.5, 0.7])
def test_real_detector_output(onnxruntime_nms, workload, name, images, threshold):
    suppressed = 0
    for boxes, scores, labels in workload(name)[:images]:
        kept = fastnms.batched_nms(boxes, scores, labels, threshold)
        suppressed += len(boxes) - len(kept)
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            expected = rows[onnxruntime_nms(boxes[rows], scores[rows], threshold)]
            assert_array_equal(kept[labels[kept] == label], expected)
    assert suppressed > 100


# onnxruntime turns an inverted box round, where fastnms lets it overlap nothing.
@pytest.mark.parametrize("scene", [name for name in scenes.SCENES if name != "strays"])
@pytest.mark.parametrize("scores", ["detector", "ties"])
def test_seeded_scenes(onnxruntime_nms, scene, scores):
    boxes, scores, _ = scenes.make(1000, scene, scores)
    for threshold in (0, 0.1, 0.3, 0.5, 0.6, 1):
        expected = onnxruntime_nms(boxes, scores, threshold)
        assert_array_equal(fastnms.nms(boxes, scores, threshold), expected)


@pytest.mark.parametrize("cap", [7, 1000])
def test_score_threshold_and_cap(onnxruntime_nms, cap):
    boxes, scores, _ = scenes.make(1000, scores="ties")
    kept = fastnms.nms(boxes, scores, score_threshold=0.5, max_output=cap)
    assert 0.5 in scores and len(kept) >= 7
    assert_array_equal(kept, onnxruntime_nms(boxes, scores, 0.5, 0.5, cap))


def test_the_cases_of_onnx_are_found():
    assert len(CASES) >= 9 and "test_nonmaxsuppression_flipped_coordinates" in CASES


@pytest.mark.parametrize("name", CASES)
def test_the_cases_of_onnx(name):
    (((boxes, scores, cap, iou_threshold, score_threshold), (expected,)),) = CASES[name].data_sets
    attributes = {a.name: get_attribute_value(a) for a in CASES[name].model.graph.node[0].attribute}
    if "flipped" in name:
        boxes = np.sort(boxes.reshape(1, -1, 2, 2), axis=2).reshape(boxes.shape)
    results = fastnms.multiclass_nms(
        boxes,
        scores.swapaxes(1, 2),
        iou_threshold.item(),
        max_per_class=cap.item(),
        score_threshold=score_threshold.item(),
        box_format="cxcywh" if attributes.get("center_point_box") else "xyxy",
    )
    assert_array_equal(onnx_nms.rows_of(results), expected)
