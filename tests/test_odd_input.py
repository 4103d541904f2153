"""Input that only some functions can meet, and the known traps through every route to NMS."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastnms
from tests import scenes
from tests.contract.test_cases import GREEDY_CASES, SOFT_CASES, greedy_case

A, STRAY = [0, 0, 10, 10], [5, 5, 1, 1]


def by_nms_many(boxes, scores, labels, **options):
    """Between other images, which hold the same boxes and must not suppress them."""
    return fastnms.nms_many([boxes] * 3, [scores] * 3, labels=[labels] * 3, **options)[1]


def by_multiclass_nms(boxes, scores, labels, score_threshold=0, **options):
    matrix = np.zeros((len(scores), 2), scores.dtype)
    matrix[np.arange(len(scores)), labels] = scores
    return fastnms.multiclass_nms(boxes, matrix, score_threshold=score_threshold, **options)


def by_nms_groups(boxes, scores, max_output=None, **options):
    leaders = fastnms.nms_groups(boxes, scores, **options)
    return np.flatnonzero(leaders == np.arange(len(leaders)))[:max_output]


def by_merge_boxes(boxes, scores, max_output=None, **options):
    return fastnms.merge_boxes(boxes, scores, **options).indices[:max_output]


def by_rotated_nms(boxes, scores, **options):
    rotated = np.pad(scenes.in_format(boxes, "cxcywh"), [(0, 0), (0, 1)])
    return fastnms.nms(rotated, scores, box_format="cxcywha", **options)


ROUTES = {
    "nms_many": lambda *arrays, **options: by_nms_many(*arrays, **options).indices,
    "multiclass_nms": lambda *arrays, **options: by_multiclass_nms(*arrays, **options).indices,
    "nms_groups": by_nms_groups,
    "merge_boxes": by_merge_boxes,
    "rotated": by_rotated_nms,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", GREEDY_CASES)
def test_greedy_cases_by_every_route(name, route):
    boxes, scores, options, expected = greedy_case(name)
    options.setdefault("labels", [0] * len(boxes))
    assert ROUTES[route](boxes, scores, **options).tolist() == expected


@pytest.mark.parametrize("route", [by_nms_many, by_multiclass_nms])
@pytest.mark.parametrize("name", SOFT_CASES)
def test_soft_cases_by_every_route(name, route):
    boxes, scores, options, rows, decayed = SOFT_CASES[name]
    options = {"method": "gaussian", "iou_threshold": 0.3} | options
    found = route(np.float32(boxes), np.float32(scores), [0] * len(boxes), **options)
    assert found.indices.tolist() == rows
    assert_allclose(found.scores, decayed, rtol=1e-5)


@pytest.mark.parametrize("name", GREEDY_CASES)
def test_greedy_cases_give_as_many_fused_boxes(name):
    boxes, scores, options, expected = greedy_case(name)
    options = {"iou_threshold": 0.5, "labels": [0] * len(boxes)} | options
    options.pop("max_output", None)
    fused, _, _ = fastnms.weighted_boxes_fusion(
        [boxes], [scores], [options.pop("labels")], **options
    )
    assert len(fused) == len(expected) and np.isfinite(fused).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_are_widened(dtype):
    narrow = [a.astype(getattr(ml_dtypes, dtype)) for a in scenes.make(50, "whole_pixels")[:2]]
    assert_equal(fastnms.soft_nms(*narrow), fastnms.soft_nms(*map(np.float32, narrow)))


@pytest.mark.parametrize("scale", [2.0**-300, 2.0**1022])
def test_only_the_ratios_of_fusion_weights_count(scale):
    boxes, scores, labels = scenes.make(60, labels="few")
    models = [boxes, boxes + 1], [scores, scores], [labels, labels]
    assert_equal(
        fastnms.weighted_boxes_fusion(*models, weights=[scale, 3 * scale]),
        fastnms.weighted_boxes_fusion(*models, weights=[1, 3]),
    )


@pytest.mark.parametrize("weights", [[1e300, 1e-300], [1e-31, 1], [5e-324, 1e308]])
def test_fusion_weights_too_far_apart_are_refused(weights):
    with pytest.raises(ValueError, match=r"weights must be within a factor of 1e\+30"):
        fastnms.weighted_boxes_fusion([[A], [A]], [[0.5], [0.5]], [[0], [1]], weights=weights)


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_fusion_at_the_ends_of_the_range(real):
    boxes, labels, largest = real([A, [2, 0, 12, 10]]), [0, 0], np.finfo(real).max
    fused, scores, _ = fastnms.weighted_boxes_fusion(
        [boxes[:0], boxes], [real([]), real([0.25, 0.75])], [[], labels], weights=[1, 1e-29]
    )
    assert_allclose([*fused[0], *scores], [1.5, 0, 11.5, 10, 1e-29], rtol=1e-6)
    for weights in None, [1, 1, 1.5]:
        fused, scores, _ = fastnms.weighted_boxes_fusion(
            [boxes] * 3, [real([largest] * 2)] * 3, [labels] * 3, weights=weights
        )
        assert_allclose([*fused[0], *scores], [1, 0, 11, 10, largest], rtol=1e-6)


def test_fusion_never_confuses_signed_and_unsigned_labels():
    def fused_labels(*labels):
        return fastnms.weighted_boxes_fusion([[A]] * 2, [[0.5]] * 2, labels)[2]

    largest = np.uint64([2**64 - 1])
    assert_array_equal(fused_labels(largest, largest), largest, strict=True)
    assert_array_equal(fused_labels(np.uint64([5]), [5]), np.int64([5]), strict=True)
    with pytest.raises(ValueError, match=r"labels .* uint64"):
        fused_labels(largest, [-1])


def test_the_hint_about_xywh_is_only_for_boxes_read_as_xyxy():
    with pytest.raises(ValueError, match=r"box_format='xywh'\. Is box_format right\?$"):
        fastnms.nms([[0, 0, -1, 1]] * 2, [0.9, 0.8], box_format="xywh")
    with pytest.raises(ValueError, match="This is how 'xywh'"):
        fastnms.nms([STRAY] * 2, [0.9, 0.8])


def test_pixel_offset_counts_towards_a_side_before_it_is_called_inverted():
    def kept(x2):
        return fastnms.nms([[5, 5, x2, 9]] * 2, [0.9, 0.8], pixel_offset=1).tolist()

    assert kept(4.5) == [0] and kept(4) == [0, 1]
    with pytest.raises(ValueError, match="negative width"):
        kept(3.5)


@pytest.mark.parametrize(("real", "limit"), [(np.float32, 1e18), (np.float64, 1e150)])
def test_the_largest_coordinates(real, limit):
    boxes, scores = real([[-limit, -limit, limit, limit]] * 2), real([0.9, 0.8])
    assert fastnms.nms(boxes, scores).tolist() == [0]
    boxes[1, 2] = np.nextafter(boxes[1, 2], real("inf"))
    with pytest.raises(ValueError, match=r"overflow .* row 1"):
        fastnms.nms(boxes, scores)


@pytest.mark.parametrize("method", ["greedy", "gaussian"])
def test_logits_with_objectness_are_refused(method):
    """The product of two negative logits would make the background the best detection."""
    with pytest.raises(ValueError, match=r"objectness .*logit.* row 1"):
        fastnms.multiclass_nms([A, A], [[0.9], [-6]], objectness=[0.9, -8], method=method)
