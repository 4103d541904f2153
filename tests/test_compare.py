"""The `compare` function, and the NumPy loops that it is held against."""

import time
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

import fastnms
from fastnms.compare import compare, loops
from fastnms.compare.plot import plot
from fastnms.compare.workload import SAMPLE, read_workload
from tests import oracle

# The second box overlaps the first by 0.8. The third is a copy of the first, of another class.
BOXES = np.array([[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 10], [50, 50, 60, 60]], np.float32)
SCORES, LABELS = np.array([0.9, 0.8, 0.7, 0.6], np.float32), np.array([3, 3, 2**40, 3])
SCENE = [BOXES], [SCORES], [LABELS]


@pytest.fixture(scope="module")
def photo():
    return read_workload(SAMPLE)[2]


def test_each_name_is_its_variant(photo):
    boxes, scores, labels = photo
    options = {"labels": labels, "iou_threshold": 0.6}
    expected = {
        "greedy": oracle.nms(boxes, scores, **options),
        "diou": oracle.nms(boxes, scores, metric="diou", **options),
        "ios": oracle.nms(boxes, scores, metric="ios", **options),
        "linear": oracle.soft_nms(boxes, scores, method="linear", **options)[0],
        "gaussian": oracle.soft_nms(boxes, scores, labels=labels, sigma=0.2)[0],
        "matrix": oracle.matrix_nms(boxes, scores, labels=labels, sigma=0.2)[0],
        "merged": oracle.nms(boxes, scores, **options),
    }
    greedy = set(expected["greedy"])
    rows = compare([boxes], [scores], [labels], iou=0.6, sigma=0.2)
    assert [(row["variant"], row["kept"], row["agreement"]) for row in rows] == [
        (name, len(kept), len(greedy & set(kept)) / len(greedy | set(kept)))
        for name, kept in expected.items()
    ]


def test_a_variant_is_swept_over_the_parameters_that_it_leaves_free():
    def mine(boxes, scores, labels, iou_threshold, sigma):
        return [0, 2, 3] if iou_threshold < sigma else [1]

    variants = ["greedy", "matrix", mine, ("fixed", partial(mine, iou_threshold=0, sigma=1))]
    rows = compare(*SCENE, variants=variants, iou=[0.5, 0.9, 0.5], sigma=0.7)
    keys = "variant", "iou", "sigma", "kept", "agreement"
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("greedy", 0.5, None, 3, 1),
        ("greedy", 0.9, None, 4, 1),
        ("matrix", None, 0.7, 4, 0.75),
        ("mine", 0.5, 0.7, 3, 1),
        ("mine", 0.9, 0.7, 1, 0.25),
        ("fixed", None, None, 3, 1),
    ]


def test_without_labels_there_is_one_class():
    assert compare([BOXES.tolist()], [SCORES.tolist()], variants="greedy")[0]["kept"] == 2


def test_new_scores_and_new_boxes_are_what_is_evaluated():
    def reranked(boxes, scores, labels):
        return [0, 3], [0.1, 0.9]

    def moved(boxes, scores, labels):
        return fastnms.Detections(boxes[3:], scores[:1], labels[:1], np.array([0]))

    variants = [lambda *_: [0, 3], reranked, moved, lambda *_: []]
    rows = compare(*SCENE, truth=[(BOXES[3:], [3])], variants=variants)
    assert [row["map"] for row in rows] == pytest.approx([0.5, 1, 1, 0])


def test_truth_without_objects_gives_no_accuracy():
    assert compare(*SCENE, truth=[([], [])], variants=["greedy"])[0]["map"] is None


def test_a_variant_that_writes_to_its_arguments_harms_nothing():
    def vandal(boxes, scores, labels):
        boxes[:], scores[:], labels[:] = 0, 0, 0
        return [0]

    scene = [[array.copy()] for array in (BOXES, SCORES, LABELS)]
    compare(*scene, variants=[vandal])
    np.testing.assert_equal(scene, list(SCENE))


def test_times_leave_out_the_first_call_and_empty_images():
    delays = [1.0]

    def slow_to_start(boxes, scores, labels):
        time.sleep(delays.pop() if delays else 0.02 * len(boxes))
        return []

    boxes, scores = [BOXES[:1], BOXES, [], [], []], [SCORES[:1], SCORES, [], [], []]
    (row,) = compare(boxes, scores, variants=[slow_to_start])
    assert 50 <= row["median_ms"] < row["p95_ms"] < 450


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": ["gredy"]}, "one of 'greedy'.*'gredy'"),
        ({"iou": [0.5, 50]}, "^iou_threshold must be from 0 to 1"),
        ({"sigma": []}, "sigma must have at least one"),
        ({"truth": []}, "truth has 0 images"),
        ({"truth": [(BOXES, [1])]}, "truth of image 0: labels must have shape"),
        ({"truth": [([[0, 0, np.nan, 1]], [1])]}, "truth of image 0: boxes has a NaN"),
        ({"variants": [("mask", lambda b, s, c: s > 0.7)]}, "mask on image 0: .*integer indices"),
        ({"variants": [lambda *_: [-1]]}, "indices from 0 to 3"),
        ({"variants": [lambda *_: [4]]}, "indices from 0 to 3"),
        ({"variants": [lambda *_: ([0, 1], [0.5])]}, "scores must have shape"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        compare(*SCENE, **options)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_loops_give_the_librarys_results(photo, labelled):
    boxes, scores, labels = photo
    labels = labels if labelled else None
    expected = fastnms.nms(boxes, scores, 0.6, labels=labels)
    np.testing.assert_array_equal(loops.greedy(boxes, scores, labels, 0.6), expected)
    for loop in loops.linear, loops.gaussian:
        kept, decayed = fastnms.soft_nms(boxes, scores, labels=labels, method=loop.__name__)
        found = loop(boxes, scores, labels)
        np.testing.assert_array_equal(found[0], kept)
        np.testing.assert_allclose(found[1], decayed, rtol=5e-5)


@pytest.mark.parametrize(("truth", "key"), [(None, "kept"), ([(BOXES[3:], [3])], "map")])
def test_the_plot_shows_the_rows_under_their_literal_names(monkeypatch, truth, key):
    figures, name = [], r"$\mine$"
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    rows = compare(*SCENE, truth=truth, variants=["greedy", (name, lambda *_: [3])], iou=[0.5, 0.9])
    plot(rows, "unused.png")
    (figure,) = figures
    points = [point for line in figure.axes[0].lines for point in line.get_xydata().tolist()]
    assert points == [[row["median_ms"], row[key]] for row in rows]
    assert [text.get_text() for text in figure.legends[0].texts] == ["greedy (IoU)", name]
