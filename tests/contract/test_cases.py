"""Cases that other libraries got wrong. Each runs alone, and among enough boxes to need a tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnms
from tests import scenes

A, FAR = [0, 0, 10, 10], [50, 50, 60, 60]
MAP = [5e6, 5e6, 5e6 + 0.2, 5e6 + 0.2]

# name: boxes, the right result, and what differs from float32 with scores 0.9, 0.8 and 0.7
GREEDY_CASES = {
    "float16 area overflow": ([[0, 0, 200, 200], [1, 1, 201, 201]], [0], {"dtype": np.float16}),
    "negative coordinates with classes": ([A, [-11, -11, -1, -1]], [0, 1], {"labels": [0, 1]}),
    "ties": ([A] * 100, [0], {"scores": [0.5] * 100}),
    "on the threshold 0.5": ([A, [0, 0, 10, 5]], [0, 1], {}),
    "on the threshold 0.3": ([A, [0, 0, 10, 3]], [0, 1], {"iou_threshold": 0.3}),
    "threshold 0": ([A, FAR], [0, 1], {"iou_threshold": 0}),
    "threshold 1": ([A, A], [0, 1], {"iou_threshold": 1}),
    "a narrow search window": ([A, [0, 0, 32, 10]], [0], {"iou_threshold": 0.3}),
    "a suppressed box suppressing": ([A, [3, 0, 13, 10], [6, 0, 16, 10]], [0, 2], {}),
    "unclamped intersection": ([A, [20, 20, 30, 30]], [0, 1], {}),
    "0 / 0": ([[1, 1, 1, 1], [50, 50, 50, 50]], [0, 1], {}),
    "filtered indices": ([A, FAR], [1], {"scores": [0.05, 0.9], "score_threshold": 0.1}),
    "cap before suppression": ([A, A, FAR], [0, 2], {"max_output": 2}),
    "all pairs overlap": ([A] * 30_000, [0], {"scores": [0.5] * 30_000}),
    "map coordinates": ([MAP, MAP], [0], {"dtype": np.float64}),
}

# name: boxes, scores, keywords, the right indices and scores
SOFT_CASES = {
    "decayed scores": (
        [A, [0, 0, 10, 5], FAR],
        [0.9, 0.8, 0.5],
        {},
        [0, 2, 1],
        [0.9, 0.5, 0.485225],
    ),
    "input order": ([A, FAR], [0.2, 0.9], {}, [1, 0], [0.9, 0.2]),
    "first pick filtered": ([A], [0.2], {"score_threshold": 0.3}, [], []),
    "linear": (
        [A, [0, 0, 10, 5], [0, 7, 10, 10]],
        [0.9, 0.8, 0.7],
        {"method": "linear"},
        [0, 2, 1],
        [0.9, 0.7, 0.4],
    ),
}


def greedy_case(name):
    """Boxes, scores, keywords and the right result."""
    boxes, expected, options = GREEDY_CASES[name]
    options = dict(options)
    dtype = options.pop("dtype", np.float32)
    scores = options.pop("scores", [0.9, 0.8, 0.7][: len(boxes)])
    return np.array(boxes, dtype), np.array(scores, dtype), options, expected


def with_bystanders(boxes, scores, options, count):
    """Add boxes that overlap nothing and rank last."""
    more = scenes.make(count, "disjoint")[0] + 300
    if "labels" in options:
        options["labels"] = options["labels"] + [0] * count
    return (
        np.concatenate([boxes, more], dtype=boxes.dtype),
        np.concatenate([scores, np.full(count, 0.15)], dtype=scores.dtype),
    )


@pytest.mark.parametrize("bystanders", [0, 2000])
@pytest.mark.parametrize("name", GREEDY_CASES)
def test_greedy(name, bystanders):
    boxes, scores, options, expected = greedy_case(name)
    kept = fastnms.nms(*with_bystanders(boxes, scores, options, bystanders), **options)
    assert kept[kept < len(boxes)].tolist() == expected


@pytest.mark.parametrize("bystanders", [0, 2000])
@pytest.mark.parametrize("name", SOFT_CASES)
def test_soft(name, bystanders):
    boxes, scores, options, expected_rows, expected = SOFT_CASES[name]
    given = with_bystanders(np.float32(boxes), np.float32(scores), options, bystanders)
    before = [array.copy() for array in given]
    rows, decayed = fastnms.soft_nms(*given, **options)
    assert rows[rows < len(boxes)].tolist() == expected_rows
    assert_allclose(decayed[rows < len(boxes)], expected, rtol=1e-5)
    for array, copy in zip(given, before, strict=True):
        assert_array_equal(array, copy)


@pytest.mark.parametrize("method", ["gaussian", "linear"])
def test_matrix_nms_of_duplicates_gives_no_nan(method):
    _, decayed = fastnms.matrix_nms([A, A, A], [0.9, 0.8, 0.7], method=method, score_threshold=None)
    factor = np.exp(-2) if method == "gaussian" else 0
    assert_allclose(decayed, [0.9, 0.8 * factor, 0.7 * factor])


def test_a_negative_diou_decays_nothing():
    boxes = [A, [9, 9, 19, 19]]
    assert fastnms.box_iou(boxes, boxes, metric="diou")[0, 1] < 0
    assert fastnms.soft_nms(boxes, [0.9, 0.8], metric="diou")[1].tolist() == [0.9, 0.8]
