"""The calls of docs/recipes.md, against plain loops that are written for each layout."""

import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_array_equal, assert_equal

import fastnms
from tests import onnx_nms, oracle, scenes


def class_by_class(boxes, scores, iou_threshold, score_threshold, extra=0):
    """Which entries of `[N, C]` scores survive. `boxes` is `[N, 4]`, or has a box per class."""
    survives = np.zeros(scores.shape, bool)
    for label, column in enumerate(scores.T):
        rows = np.flatnonzero(column > np.float32(score_threshold))
        own = boxes[rows] if boxes.ndim == 2 else boxes[rows, label]
        survives[rows[oracle.textbook_nms(own, column[rows], iou_threshold, extra)], label] = True
    assert 0 < survives.sum() < (scores > score_threshold).sum()
    return survives


def best_class_only(scores):
    return np.where(np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None], scores, 0)


def assert_survivors(found, scores, survives):
    assert_array_equal(found.scores, np.sort(scores[survives])[::-1])
    assert_array_equal(found.scores, scores[found.indices, found.labels])
    assert survives[found.indices, found.labels].all()


def class_scores(*shape):
    return np.random.default_rng(1).random(shape, np.float32) ** 4


def test_rows_of_a_box_and_its_class_scores():
    rows = np.hstack([scenes.make(400, "whole_pixels")[0], class_scores(400, 3)])
    found = fastnms.multiclass_nms(rows[:, :4], rows[:, 4:], 0.3, multi_label=False, pixel_offset=1)
    survives = class_by_class(rows[:, :4], best_class_only(rows[:, 4:]), 0.3, 0, extra=1)
    assert_survivors(found, rows[:, 4:], survives)
    assert_array_equal(found.boxes, rows[found.indices, :4])


def test_yolov1_gets_its_score_matrix_back():
    boxes, scores = scenes.in_format(scenes.make(98)[0], "cxcywh"), class_scores(98, 20)
    found = fastnms.multiclass_nms(boxes, scores, 0.5, score_threshold=0.2, box_format="cxcywh")
    matrix = np.zeros_like(scores)
    matrix[found.indices, found.labels] = found.scores
    survives = class_by_class(oracle.corners(boxes, "cxcywh"), scores, 0.5, 0.2)
    assert survives.sum(axis=1).max() > 1
    assert_array_equal(matrix, scores * survives)


YOLO = {"multi_label": False, "score_threshold": 0.25, "max_output": 300, "box_format": "cxcywh"}


def assert_yolo(found, boxes, scores):
    boxes = oracle.corners(boxes.astype(np.float32), "cxcywh")
    assert_survivors(found, scores, class_by_class(boxes, best_class_only(scores), 0.45, 0.25))
    assert_array_equal(found.boxes, boxes[found.indices])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_yolov5_and_yolox(head, dtype):
    output = head.astype(dtype)
    batch = fastnms.multiclass_nms(
        output[..., :4], output[..., 5:], 0.45, objectness=output[..., 4], **YOLO
    )
    for found, rows in zip(batch, output.astype(np.float32), strict=True):
        assert_yolo(found, rows[:, :4], rows[:, 5:] * rows[:, 4:5])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_yolov8_with_mask_coefficients(head, dtype):
    coefficients = class_scores(2, 8400, 32)
    parts = head[..., :4], head[..., 5:] * head[..., 4:5], coefficients
    output = np.concatenate(parts, axis=2, dtype=dtype).swapaxes(1, 2).copy()
    rows = output.swapaxes(1, 2)
    batch = fastnms.multiclass_nms(rows[..., :4], rows[..., 4:84], 0.45, **YOLO)
    assert len(batch) == 2
    for image, found in enumerate(batch):
        assert_yolo(found, rows[image, :, :4], rows[image, :, 4:84].astype(np.float32))
        assert_array_equal(
            rows[image, found.indices, 84:], coefficients[image, found.indices].astype(dtype)
        )


def test_a_two_stage_head_without_its_background_class():
    boxes = np.stack([scenes.make(200, seed=seed)[0] for seed in range(6)], axis=1)[:, 1:]
    scores = class_scores(200, 6)[:, 1:]
    found = fastnms.multiclass_nms(boxes, scores, 0.5, score_threshold=0.05)
    assert_survivors(found, scores, class_by_class(boxes, scores, 0.5, 0.05))
    assert_array_equal(found.boxes, boxes[found.indices, found.labels])


@pytest.mark.parametrize("cap", [1, 10, 1000])
@pytest.mark.parametrize("ties", [False, True])
def test_the_layout_of_onnx_gives_the_rows_of_onnxruntime(cap, ties):
    boxes = np.stack([scenes.make(300, seed=seed)[0] for seed in range(3)])
    scores = class_scores(3, 5, 300).round(1 if ties else 9)
    batch = fastnms.multiclass_nms(
        boxes, scores.swapaxes(1, 2), 0.5, score_threshold=0.1, max_per_class=cap
    )
    expected = onnx_nms.session()(boxes, scores, 0.5, 0.1, cap)
    assert len(expected) >= 3 * 5
    assert_array_equal(onnx_nms.rows_of(batch), expected)


def test_dask_workers_take_the_functions_and_return_detections(workload, head, tmp_path):
    boxes, scores, labels = zip(*workload("eval"), strict=True)
    calls = [
        (fastnms.nms, (boxes[0], scores[0]), {}),
        (fastnms.nms_many, (boxes[:20], scores[:20]), {"labels": labels[:20]}),
        (fastnms.nms_many, (boxes[20:], scores[20:]), {"method": "gaussian"}),
        (fastnms.multiclass_nms, (head[..., :4], head[..., 5:]), YOLO),
    ]
    expected = [function(*arrays, **options) for function, arrays, options in calls]
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=tmp_path,
        ) as cluster,
        Client(cluster) as client,
    ):
        found = client.gather(
            [client.submit(f, *arrays, **options) for f, arrays, options in calls]
        )
        with pytest.raises(ValueError, match=r"scores of image 0 .* row 0"):
            client.submit(fastnms.nms_many, [boxes[0]], [scores[0] * np.nan]).result()
    assert_equal(found, expected)
    assert {type(image) for batch in found[1:] for image in batch} == {fastnms.Detections}
