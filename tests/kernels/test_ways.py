"""With the cut-offs lowered, small inputs take every way through the kernels, here as Python.

Each result must have the bits of the compiled kernels', which take the usual ways.
"""

import numpy as np
import pytest

import fastnms
from fastnms.cpu import sizes
from fastnms.cpu.boundary import scheduler
from fastnms.cpu.kernels import sorting
from fastnms.cpu.kernels.heads import batch as heads
from fastnms.cpu.kernels.heads import hits
from fastnms.cpu.kernels.methods import greedy, regions
from fastnms.cpu.kernels.neighbours import grid, tree
from fastnms.cpu.kernels.pipeline import image, pairwise
from fastnms.cpu.kernels.shapes import general
from tests import scenes, shape_scenes
from tests.kernels.support import python_kernels

LOW_CUT_OFFS = {
    sizes: {
        "GREEDY_SCAN": 12,
        "GREEDY_SIEVE": 140,
        "HULL_SIEVE": 30,
        "GREEDY_SHARED": 250,
        "SOFT_SCAN": 30,
        "MATRIX_SCAN": 30,
        "FAST_SCAN": 30,
    },
    scheduler: {"WORK_PER_THREAD": 30},
    sorting: {"_CHUNK": 32},
    greedy: {"_FREE_WORDS": 0, "_TREE_COST": 2},
    regions: {"_OUTGROWS_CACHE": 350, "_PER_REGION": 40},
    grid: {"_AT_ONCE": 16},
    tree: {"_AT_ONCE": 8, "_CROWDED_CELL": 16},
    image: {"_MOST_PIECES": 4, "_BOXES_PER_POLL": 50},
    pairwise: {"_PAIRS_AT_ONCE": 300, "_PAIRS_PER_BOX": 5},
    general: {"_BYTES_AT_ONCE": 2000},
    heads: {"_SPARE_HITS": 16, "_SCORES_PER_BOX": 10},
    hits: {"_FEWEST_TO_SKIP": 64},
}


@pytest.fixture
def agree(request, threads):
    """Checks calls, and gives their results. The compiled kernels run before any patch."""

    def outcome(call):
        try:
            return call()
        except ValueError as error:
            return str(error)

    def check(*calls, count=1, helpers=False):
        expected = [outcome(call) for call in calls]
        patch = request.getfixturevalue("patch")
        for module, cut_offs in LOW_CUT_OFFS.items():
            for name, value in cut_offs.items():
                patch(module, name, value)
        threads(count)
        with python_kernels(helpers):
            np.testing.assert_equal([outcome(call) for call in calls], expected)
        return expected

    return check


def calls_of(function, *arguments, each, **shared):
    return [lambda own=own: function(*arguments, **shared, **own) for own in each]


@pytest.mark.parametrize("count", [0, 12, 130, 200, 400])
@pytest.mark.parametrize("scene", ["clusters", "far_outlier", "identical", "no_area", "disjoint"])
def test_greedy(agree, scene, count):
    boxes, scores, _ = scenes.make(count, scene, "ties")
    each = [{}, {"max_output": 3}, {"metric": "diou", "pixel_offset": 1}, {"iou_threshold": 1}]
    agree(
        *calls_of(fastnms.nms, boxes, scores, each=each[: 1 if count > 200 else 4]),
        lambda: fastnms.nms_groups(np.asfortranarray(boxes), scores, score_threshold=0.1),
    )


@pytest.mark.parametrize("helpers", [False, True])
@pytest.mark.parametrize("scene", ["clusters", "whole_pixels", "crossed_lines", "mixed_sizes"])
def test_regions_and_groups_on_threads(agree, scene, helpers):
    boxes, scores, labels = scenes.make(500, scene, "close", "skewed", np.float64)
    each = [{}, {"labels": labels}, {"labels": np.arange(500) % 9 // 8}]
    agree(*calls_of(fastnms.nms, boxes, scores, each=each), count=3, helpers=helpers)


@pytest.mark.parametrize("dtype", ["i4", "i8", "u8", "f4", "f8"])
def test_labels(agree, dtype):
    boxes, scores, labels = scenes.make(60, labels="few")
    each = [{"labels": (labels * step).astype(dtype)} for step in (0, 1, 2**20)]
    agree(*calls_of(fastnms.merge_boxes, boxes, scores[::-1], each=each))


def test_a_short_list_that_yields_too_few_is_lengthened(agree):
    boxes, scores, _ = scenes.make(600, "identical")
    boxes[np.argsort(scores)[:5]] += 1000
    assert len(agree(lambda: fastnms.nms(boxes, scores, max_output=2))[0]) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 30, 70])
@pytest.mark.parametrize("function", [fastnms.soft_nms, fastnms.matrix_nms])
def test_decays(agree, function, count, dtype):
    boxes, scores, _ = scenes.make(count, "strays", "ties", dtype=dtype)
    each = [
        {},
        {"score_threshold": None, "sigma": 0.01},
        {"method": "linear", "score_threshold": 0, "metric": "ios"},
        {"method": "linear", "score_threshold": 0.5, "max_output": 4},
    ]
    agree(*calls_of(function, boxes, scores, each=each))


@pytest.mark.parametrize("method", ["greedy", "fast", "gaussian", "matrix"])
def test_batches(agree, method):
    images = [scenes.make(count, "clusters", "ties", "few") for count in (0, 25, 290, 40, 40)]
    boxes, scores, labels = zip(*images, strict=True)
    agree(
        lambda: fastnms.nms_many(boxes[:3], scores[:3], method=method),
        lambda: fastnms.nms_many(boxes[3:], scores[3:], labels=labels[3:], method=method),
        count=2,
    )


def test_merging_and_fusion(agree):
    boxes, scores, labels = scenes.make(150, "whole_pixels", "ties", "few")
    models = [np.split(field, [70]) for field in (boxes, scores, labels)]
    each = [{"score_threshold": 0.1}, {"mode": "union", "score_threshold": 0.1}, {}]
    agree(
        *calls_of(fastnms.merge_boxes, boxes, scores, each=each, box_format="xywh"),
        *calls_of(fastnms.weighted_boxes_fusion, *models, each=[{}, {"weights": [1, 3]}]),
        lambda: fastnms.weighted_boxes_fusion(*models[:2], [labels[:70], labels[70:].astype("u8")]),
    )


@pytest.mark.parametrize("count", [10, 28, 50])
@pytest.mark.parametrize("kind", shape_scenes.KINDS)
def test_shapes(agree, kind, count):
    shapes, scores, _ = shape_scenes.make(kind, count, "strays" if count == 10 else "clusters")
    options = shape_scenes.KINDS[kind].options
    metrics = [{}, {"metric": "ios"}] if shape_scenes.KINDS[kind].has_ios else [{}]
    agree(
        *calls_of(fastnms.nms_groups, shapes, scores, 0.3, each=metrics, **options),
        lambda: fastnms.nms_many([shapes], [scores], method="gaussian", **options),
        lambda: fastnms.box_iou(shapes[:20], shapes[:5], **options),
        count=2,
    )


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8"])
def test_masks_in_any_layout(agree, dtype):
    masks = shape_scenes.make("mask", 5, "identical")[0].astype(dtype)
    layouts = masks, masks.transpose(0, 2, 1), masks[..., ::2], masks[..., ::5]
    agree(*[lambda one=one: fastnms.box_iou(one, one, "mask") for one in layouts])


def test_polygons_that_cross_themselves_or_are_slanted(agree):
    rng = np.random.default_rng(0)
    tangled = rng.random((4, 17, 2))
    lines = np.array([[0, 0], [20, 20], [20, 21], [0, 1]]) + rng.random((6, 1, 2)) * [9, 0]
    agree(
        lambda: fastnms.box_iou(tangled, lines / 9, "polygon"),
        lambda: fastnms.nms(lines, np.ones(6), 0.1, box_format="polygon"),
    )


@pytest.mark.parametrize("others", [0, 3, 40])
def test_pairs(agree, others):
    boxes = scenes.make(40)[0]
    agree(lambda: fastnms.box_iou(boxes, boxes[:others]), count=2, helpers=True)


def as_stored(scores, dtype, logits):
    values = np.log(scores) - np.log1p(-scores) if logits else scores
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    scale, zero = (0.1, 128) if logits else (1 / 200, 30)
    zero += np.iinfo(dtype).min
    return fastnms.Quantized(
        (np.round(values / scale).clip(-128, 200) + zero).astype(dtype), scale, zero
    )


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1"])
@pytest.mark.parametrize(("rows", "classes", "order"), [(150, 3, "F"), (6, 100, "C"), (5, 4, "C")])
def test_heads(agree, rows, classes, order, dtype, logits):
    rng, boxes = np.random.default_rng(0), scenes.make(rows)[0]
    matrix = np.array(rng.random((rows, classes)) ** 40 * 0.9 + 1e-4, order=order)
    matrix[:2, :2] = 0.5
    scores, objectness = (
        as_stored(x, dtype, logits) for x in (matrix, rng.random(rows) * 0.9 + 0.01)
    )
    each = [
        {"score_threshold": 0.25},
        {"score_threshold": 0.1, "objectness": objectness},
        {"score_threshold": 0.25, "multi_label": False, "classes": [0, 2]},
        {"score_threshold": np.linspace(0.1, 0.4, classes), "method": "linear"},
        {"max_candidates": 7},
    ]
    agree(*calls_of(fastnms.multiclass_nms, boxes, scores, each=each, logits=logits))


def test_a_batch_of_heads_with_a_box_for_each_class(agree):
    rng = np.random.default_rng(0)
    boxes = shape_scenes.make("rotated", 3 * 20 * 2)[0].reshape(3, 20, 2, 5).astype("f2")
    scores = rng.random((3, 20, 2), np.float32)
    call = calls_of(fastnms.multiclass_nms, boxes, scores, each=[{}], box_format="cxcywha")
    agree(*call, count=2, helpers=True)


@pytest.mark.parametrize("helpers", [False, True])
def test_what_is_refused(agree, helpers):
    boxes, scores, labels = scenes.make(200, labels="few")
    rotated, spoilt = shape_scenes.make("rotated", 200)[0], np.arange(200) == 150
    bad_boxes, bad_scores = (
        np.where(spoilt[:, None], np.inf, boxes),
        np.where(spoilt, np.nan, scores),
    )
    inverted, matrix = boxes[:, [2, 1, 0, 3]], np.stack([scores] * 2, axis=1)
    found = agree(
        lambda: fastnms.nms(bad_boxes, scores, labels=labels),
        lambda: fastnms.nms(boxes, bad_scores),
        lambda: fastnms.nms(boxes, scores[1:]),
        lambda: fastnms.nms(boxes, scores, labels=labels + 0.5),
        lambda: fastnms.nms(inverted, scores),
        lambda: fastnms.nms(inverted, scores, max_output=1),
        lambda: fastnms.nms(rotated * np.float32(90), scores, box_format="cxcywha"),
        lambda: fastnms.nms(rotated * bad_scores[:, None], scores, box_format="cxcywha"),
        lambda: fastnms.nms(boxes[:9], scores[:9], metric=lambda a, b: np.nan),
        lambda: fastnms.box_iou(boxes, inverted),
        lambda: fastnms.box_iou(boxes, rotated),
        lambda: fastnms.multiclass_nms(boxes, matrix * bad_scores[:, None]),
        lambda: fastnms.multiclass_nms(boxes, matrix, objectness=scores + 2),
        lambda: fastnms.multiclass_nms(boxes[1:], matrix),
        count=2,
        helpers=helpers,
    )
    assert all(isinstance(message, str) for message in found)
