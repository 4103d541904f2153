import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastnms
from tests import oracle
from tests.strategies import MODEST_SIZES, THRESHOLDS, problems

A = [0, 0, 10, 10]


@given(problems(MODEST_SIZES), THRESHOLDS)
def test_nms_groups_equals_the_plain_loop(problem, threshold):
    boxes, scores, options = problem
    leaders = fastnms.nms_groups(boxes, scores, threshold, **options)
    assert leaders.dtype == np.int64
    assert_array_equal(leaders, oracle.nms_groups(boxes, scores, threshold, **options))


@given(problems(MODEST_SIZES), THRESHOLDS, st.sampled_from(["weighted", "union"]))
def test_merge_boxes_equals_the_plain_loop(problem, threshold, mode):
    boxes, scores, options = problem
    found = fastnms.merge_boxes(boxes, scores, threshold, mode=mode, **options)
    merged, rows = oracle.merge_boxes(boxes, scores, threshold, mode, **options)
    assert_array_equal(found.indices, rows)
    assert_array_equal(found.scores, scores[rows])
    assert_array_equal(found.labels, 0 if options["labels"] is None else options["labels"][rows])
    assert_allclose(found.boxes, merged, rtol=1e-6, atol=1e-12 * np.abs(merged).max(initial=0))


@pytest.mark.parametrize("score", [1e308, 1e-320])
def test_merging_weighs_scores_of_any_size(score):
    merged = fastnms.merge_boxes([[0, 0, 10, 10], [1, 0, 11, 10]], [score, score])
    assert merged.boxes.tolist() == [[0.5, 0, 10.5, 10]]


def test_fusion_by_hand():
    boxes, scores, labels = fastnms.weighted_boxes_fusion(
        [[A, [50, 50, 60, 60]], [[1, 0, 11, 10], A], []],
        [[0.6, 0.9], [0.8, 0.1], []],
        [[7, 7], [7, 7], []],
        weights=[2, 1, 1],
        score_threshold=0.1,
    )
    assert_allclose(boxes, [[0.4, 0, 10.4, 10], [50, 50, 60, 60]])
    assert_allclose(scores, [(1.2 + 0.8) / 4, 1.8 / 4])
    assert labels.tolist() == [7, 7]


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, -1], [1, np.nan], [[1, 1]]])
def test_fusion_refuses_bad_weights(weights):
    with pytest.raises(ValueError, match="weights must be 2 positive"):
        fastnms.weighted_boxes_fusion([[A], [A]], [[1], [1]], [[0], [0]], weights=weights)


def test_rotated_boxes_cannot_be_merged():
    with pytest.raises(ValueError, match=r"merge_boxes.*cxcywha"):
        fastnms.merge_boxes([[0, 0, 1, 1, 0]], [1], box_format="cxcywha")
    with pytest.raises(ValueError, match=r"weighted_boxes_fusion.*cxcywha"):
        fastnms.weighted_boxes_fusion([[[0, 0, 1, 1, 0]]], [[1]], [[0]], box_format="cxcywha")
