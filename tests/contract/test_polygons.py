import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal

import fastnms
from tests import oracle, scenes, shape_oracle
from tests.shape_scenes import make, stars

POLYGON = {"box_format": "polygon"}
SQUARE = np.array([[0, 0], [4, 0], [4, 4], [0, 4]], float)
ELL = np.array([[0, 0], [4, 0], [4, 2], [2, 2], [2, 4], [0, 4]], float)


def turned(polygons, angle):
    return polygons @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]


def awkward(kind, rng):
    low = rng.uniform(0, 20, (40, 2))
    boxes = np.hstack([low, low + rng.uniform(10, 40, (40, 2))])
    polygons = stars(rng, boxes, {"triangles": 3, "many corners": 60}.get(kind, 7))
    if kind == "shared edges":
        polygons = ELL * rng.choice([-2, -1, 1, 2], (40, 1, 2)) + rng.integers(0, 3, (40, 1, 2)) * 2
    elif kind == "shared slanted edges":
        polygons = turned(awkward("shared edges", rng), 0.3)
    elif kind == "nearly upright edges":
        polygons = turned(awkward("shared edges", rng), 1e-15)
    elif kind == "a hair apart":
        polygons = polygons[0] + rng.normal(size=(40, 7, 2)) * 10 ** rng.uniform(
            -14, -3, (40, 1, 1)
        )
    elif kind == "nested":
        polygons = stars(rng, np.array([[-9.0, -9, 9, 9]])) * rng.uniform(0.05, 2, (40, 1, 1))
    elif kind == "slivers":
        polygons = turned(polygons * [10, 1e-3], 0.7)
    elif kind == "far away":
        polygons = polygons + np.array([3e5, -5e5])
    return polygons


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize(
    "kind",
    [
        *("triangles", "many corners", "shared edges", "shared slanted edges"),
        *("nearly upright edges", "a hair apart", "nested", "slivers", "far away"),
    ],
)
def test_overlap_agrees_with_shapely(kind, metric, dtype):
    polygons = awkward(kind, np.random.default_rng(1))[:24].astype(dtype)
    found = fastnms.box_iou(polygons, polygons, metric=metric, **POLYGON)
    expected = shape_oracle.polygons(polygons, polygons, metric)
    assert_allclose(found, expected, atol=1e-6 if dtype == np.float32 else 1e-8)
    assert_array_equal(found, found.T)
    assert_array_equal(np.diag(found), 1)


@pytest.mark.parametrize("angle", [0, 1e-310, 1e-17, 0.3, np.pi / 4, np.pi / 2, -2])
@pytest.mark.parametrize("origin", [0, 1e6])
def test_known_overlaps(angle, origin):
    def overlap(first, second, metric="iou"):
        first, second = ([turned(corners, angle) + origin] for corners in (first, second))
        return fastnms.box_iou(first, second, metric=metric, **POLYGON)[0, 0]

    assert overlap(SQUARE, ELL) == pytest.approx(0.75)
    assert overlap(ELL, np.roll(ELL[::-1], 2, axis=0)) == pytest.approx(1)
    assert overlap(SQUARE, SQUARE / 4 + 1) == pytest.approx(1 / 16)
    assert overlap(SQUARE, SQUARE / 4 + 1, "ios") == 1
    assert overlap(SQUARE, SQUARE + np.array([4, 0])) == 0
    assert overlap(ELL, SQUARE / 2 + 2) == (pytest.approx(0, abs=1e-9) if origin else 0)


def test_upright_rectangles_are_boxes():
    boxes = scenes.make(300, dtype=np.float64)[0]
    polygons = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    found = fastnms.box_iou(polygons, polygons, **POLYGON)
    assert_allclose(found, fastnms.box_iou(boxes, boxes), atol=1e-13)
    assert_array_equal(np.diag(found), 1)


def test_a_repeated_corner_pads():
    polygons = make("polygon", 50)[0]
    expected = fastnms.box_iou(polygons, polygons, **POLYGON)
    for corners in (
        [0, 1, 2, 3, 4, 5, 6, 6, 6],
        [0, 1, 2, 3, 4, 5, 6, 0],
        [0, 0, 1, 2, 2, 3, 4, 5, 6],
    ):
        for others in polygons, polygons[:, corners]:
            found = fastnms.box_iou(polygons[:, corners], others, **POLYGON)
            assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize(
    "flat", [[[1, 1]] * 4, [[0, 0], [1, 1], [3, 3], [2, 2]], [[0, 0], [4, 4], [0, 0], [0, 4]]]
)
def test_a_polygon_without_area_overlaps_nothing(flat):
    assert_array_equal(fastnms.box_iou([flat], [flat, SQUARE], metric="ios", **POLYGON), 0)


def test_a_polygon_that_crosses_itself_covers_what_the_even_odd_rule_says():
    bow, bar = [[0, 0], [40, 0], [2, 10], [38, 10]], [[16, 0], [24, 0], [24, 3], [16, 3]]
    assert fastnms.box_iou([bow], [bar], "polygon") == pytest.approx(0.126, abs=5e-4)
    pentagram = [turned(np.array([5.0, 0]), 0.8 * np.pi * tip) for tip in range(5)]
    for corners in bow, [[0, 0], [4, 4], [4, 0], [0, 4]], pentagram:
        covered, square = shapely.make_valid(shapely.Polygon(corners)), shapely.Polygon(SQUARE)
        expected = (covered & square).area / (covered | square).area
        assert fastnms.box_iou([corners], [SQUARE], "polygon") == pytest.approx(expected)
        assert fastnms.box_iou([corners], [corners], "polygon") == 1


def test_what_is_wound_twice_is_a_hole():
    frame = [*SQUARE, SQUARE[0], *(SQUARE / 2 + 1), SQUARE[0] + 1]
    found = fastnms.box_iou([frame], [SQUARE, SQUARE / 2 + 1], "polygon")
    assert found.tolist() == [[0.75, 0]]
    assert fastnms.box_iou([[*SQUARE, *SQUARE]], [SQUARE], "polygon") == 0


def among_simple_ones(polygons):
    """As many again, and one more, so that the guard lets them through."""
    boxes = np.hstack([polygons.min(axis=1), polygons.max(axis=1) + 1])
    simple = stars(np.random.default_rng(0), boxes[[0, *range(len(boxes))]], polygons.shape[1])
    return np.concatenate([polygons, simple])


def scribbles(kind, corners):
    rng = np.random.default_rng(corners)
    if kind == "on a grid":  # where edges coincide, and cross at corners
        return rng.integers(1, 6, (12, corners, 2)).astype(float)
    if kind == "on a slanted grid":
        return turned(scribbles("on a grid", corners), 0.3)
    polygons = rng.uniform(1, 9, (12, corners, 2))
    if kind == "a hair apart":
        return polygons[0] + polygons * 10 ** rng.uniform(-15, -3, (12, 1, 1))
    return polygons + (3e5 if kind == "far away" else 0)


@pytest.mark.parametrize("corners", [4, 5, 9, 20])
@pytest.mark.parametrize(
    "kind", ["anywhere", "on a grid", "on a slanted grid", "a hair apart", "far away"]
)
def test_self_crossing_polygons_agree_with_shapely(kind, corners):
    polygons = among_simple_ones(scribbles(kind, corners))
    found = fastnms.box_iou(polygons, polygons, **POLYGON)
    assert_allclose(found, shape_oracle.polygons(polygons, polygons), atol=1e-8)
    assert_array_equal(found, found.T)
    assert set(np.diag(found)) <= {0, 1}


@pytest.mark.parametrize("corners", [4, 9])
@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_self_crossing_polygons_stay_in_range_and_agree_with_box_iou(corners, metric):
    rng = np.random.default_rng(0)
    polygons = rng.integers(0, 6, (400, corners, 2)) + rng.integers(0, 9, (400, 1, 2))
    polygons = among_simple_ones(polygons + rng.random(polygons.shape).round(1) ** 9)
    scores = rng.random(len(polygons))
    options = {"metric": metric, **POLYGON}
    table = fastnms.box_iou(polygons, polygons, **options)
    assert table.min() == 0 and table.max() == 1
    assert_array_equal(table, table.T)
    for threshold in 0, 0.3, 0.8:
        expected = oracle.nms(scores, scores, threshold, table=table)
        assert_array_equal(fastnms.nms(polygons, scores, threshold, **options), expected)


SQUARES = SQUARE + np.array([[[10, 10]], [[20, 20]], [[30, 30]]])
TEXT_LINE = np.array([[x, y] for y in (0, 3) for x in range(7)], float)  # both rows from the left


def assert_refused(polygons, message):
    scores = np.ones(len(polygons))
    for function in fastnms.nms, fastnms.soft_nms, fastnms.matrix_nms, fastnms.nms_groups:
        with pytest.raises(ValueError, match=f"^boxes: {message}"):
            function(polygons, scores, **POLYGON)
    with pytest.raises(ValueError, match=f"^boxes2: {message}"):
        fastnms.box_iou(SQUARES, polygons, **POLYGON)
    with pytest.raises(ValueError, match=f"^boxes of image 1: {message}"):
        fastnms.nms_many([SQUARES, polygons], [[1, 1, 1], scores], **POLYGON)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "polygons",
    [SQUARES[:, [0, 1, 3, 2]], SQUARES[:, [0, 3, 1, 2] + [0] * 20], [TEXT_LINE] * 3],
    ids=["reading order", "by columns, and padded", "a line of text"],
)
def test_corners_out_of_order_are_refused(polygons, dtype):
    assert_refused(dtype(polygons), "3 of 3 polygons cross themselves.* order of their corners")


def test_slight_twists_are_no_wrong_order():
    twisted = np.array([[0, 0], [40, 0], [40, 40], [-1, 40], [-1, 41], [0, 41]])
    assert fastnms.nms([twisted] * 3, [0.9, 0.8, 0.7], **POLYGON).tolist() == [0]
    assert fastnms.box_iou([twisted], [SQUARE * 10], **POLYGON) == pytest.approx(1600 / 1601)


def test_the_joined_pieces_of_a_traced_contour_are_no_wrong_order():
    """Three squares and the bridges between them. One square runs the other way round."""
    x = [50, 50, 58, 58, 50, 28, 20, 20, 18, 18, 10, 10, 18, 20, 28, 28]
    y = [60, 68, 68, 60, 60, 48, 48, 40, 38, 30, 30, 38, 38, 40, 40, 48]
    contours = [np.column_stack([x, y])] * 2
    found = fastnms.box_iou(contours, [SQUARE * 25], **POLYGON)
    assert_allclose(found, 3 * 8**2 / 100**2)


def test_rectangles_that_are_clipped_at_the_origin_are_not_padded():
    rng = np.random.default_rng(0)
    rotated = rng.uniform([0, 0, 5, 5, -3], [20, 20, 90, 90, 3], (300, 5))
    clipped = shape_oracle.corners(rotated).clip(0)
    clipped = clipped[(clipped[:, -1] == 0).all(axis=1)]
    assert len(clipped) > 30
    for corners in clipped:
        assert len(fastnms.nms([corners] * 2, [0.9, 0.8], **POLYGON)) == 1


@pytest.mark.parametrize("filler", [0, -1])
@pytest.mark.parametrize("count", [1, 4])
def test_padding_with_a_constant_is_refused(filler, count):
    padded = np.pad(SQUARES, [(0, 0), (0, count), (0, 0)], constant_values=filler)
    assert_refused(padded, "3 of 3 polygons end with .* padding.*mode='edge'")


@pytest.mark.parametrize(
    "corners", [ELL[::-1], [[0, 0], [4, 1], [1, 4], [0, 0]], [[4, 0], [0, 4], [0, 0], [0, 0]]]
)
def test_a_true_corner_at_the_origin_is_no_padding(corners):
    assert fastnms.nms([corners] * 3, [0.9, 0.8, 0.7], **POLYGON).tolist() == [0]


def test_the_guards_count_only_candidates_and_need_a_majority():
    polygons = np.concatenate([SQUARES, SQUARES[:, [0, 1, 3, 2]] + 50])
    assert len(fastnms.nms(polygons, np.ones(6), **POLYGON)) == 6
    assert_refused(polygons[1:], "3 of 5")
    assert len(fastnms.nms(polygons[1:], [1, 1, 1, 0, 0], score_threshold=0, **POLYGON)) == 3


def test_too_few_corners():
    with pytest.raises(ValueError, match="at least 3 corners"):
        fastnms.nms(np.ones((1, 2, 2)), [0.5], **POLYGON)
