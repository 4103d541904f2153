"""What holds for every shape: its overlaps, each method over them, and the usual input handling."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastnms
from tests import oracle, scenes, shape_oracle
from tests.shape_scenes import EVERY_KIND, KINDS, WITH_COORDINATES, make, nearness
from tests.strategies import CAPS, MODEST_SIZES, SEEDS, THRESHOLDS

every_kind = pytest.mark.parametrize("kind", EVERY_KIND)
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])

SCENES = ["clusters", "text_lines", "whole_pixels", "mixed_sizes", "islands", "strays", "identical"]


def everything(shapes, scores, labels, options):
    """The arrays that each function gives."""
    (fast,) = fastnms.nms_many([shapes], [scores], labels=[labels], method="fast", **options)
    return [
        fastnms.nms(shapes, scores, **options),
        fastnms.batched_nms(shapes, scores, labels, **options),
        fastnms.nms_groups(shapes, scores, **options),
        *fastnms.soft_nms(shapes, scores, **options),
        *fastnms.matrix_nms(shapes, scores, **options),
        fastnms.box_iou(shapes[:50], shapes, **options),
        *fast,
    ]


def assert_all_equal(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_array_equal(one, other)


@every_kind
@both_dtypes
def test_overlaps_equal_the_oracle(kind, dtype):
    shapes, (options, _, table) = make(kind, 60, dtype=dtype)[0], KINDS[kind]
    for metric in [{}, {"metric": "ios"}][: 1 + KINDS[kind].has_ios]:
        found = fastnms.box_iou(shapes[:45], shapes[10:], **options, **metric)
        assert found.dtype == (np.float32 if kind == "mask" else dtype)
        assert ((found > 0.1) & (found < 0.9)).sum() > 50
        tolerance = 1e-6 if found.dtype == np.float32 else 1e-7 if kind == "probiou" else 1e-10
        assert_allclose(found, table(shapes[:45], shapes[10:], **metric), atol=tolerance)


@every_kind
@both_dtypes
def test_overlaps_are_symmetric_and_1_for_duplicates(kind, dtype):
    shapes = make(kind, 300, dtype=dtype)[0]
    found = fastnms.box_iou(shapes, shapes, **KINDS[kind].options)
    assert_array_equal(found, found.T)
    assert_array_equal(np.diag(found), shapes.reshape(300, -1).any(axis=1))


@st.composite
def problems(draw, kind):
    """Shapes, scores, their table of overlaps, the keywords of the shape, and the others."""
    dtype = np.float32 if kind == "mask" else draw(st.sampled_from([np.float32, np.float64]))
    shapes, scores, labels = make(
        kind,
        draw(MODEST_SIZES),
        draw(st.sampled_from(SCENES)),
        draw(st.sampled_from(["detector", "ties"])),
        draw(st.sampled_from(["none", "none", "few"])),
        dtype,
        draw(SEEDS),
    )
    options = KINDS[kind].options
    if KINDS[kind].has_ios and draw(st.booleans()):
        options = options | {"metric": "ios"}
    threshold = draw(st.sampled_from([None, 0, 0.001, 0.25]))
    if threshold is not None:
        scores[2::3] = 0  # stray boxes lie there: among a few candidates they could be a majority
    others = {"labels": labels, "score_threshold": threshold, "max_output": draw(CAPS)}
    return shapes, scores, fastnms.box_iou(shapes, shapes, **options), options, others


@every_kind
@settings(max_examples=30)
@given(st.data(), THRESHOLDS)
def test_greedy_and_fast_nms_equal_the_plain_loop(kind, data, threshold):
    shapes, scores, table, options, others = data.draw(problems(kind))
    kept = oracle.nms(scores, scores, threshold, table=table, **others)
    assert_array_equal(fastnms.nms(shapes, scores, threshold, **options, **others), kept)

    fast, labels = shape_oracle.fast_nms(table, scores, threshold, **others), others["labels"]
    many = others | {"labels": None if labels is None else [labels] * 2}
    for method, rows in ("greedy", kept), ("fast", fast):
        for found in fastnms.nms_many(
            [shapes] * 2, [scores] * 2, threshold, method=method, **options, **many
        ):
            classes = np.zeros(len(rows)) if labels is None else labels[rows]
            assert_all_equal(found, (shapes[rows], scores[rows], classes, rows))

    del others["max_output"]
    assert_array_equal(
        fastnms.nms_groups(shapes, scores, threshold, **options, **others),
        oracle.nms_groups(scores, scores, threshold, table=table, **others),
    )


@every_kind
@settings(max_examples=20)
@given(st.data(), st.sampled_from(["linear", "gaussian"]))
def test_decays_equal_the_plain_loop(kind, data, method):
    shapes, scores, table, options, others = data.draw(problems(kind))
    # Scores that decay until they underflow would tie.
    others |= {"method": method, "score_threshold": others["score_threshold"] or 1e-30}
    if kind == "probiou":  # from afar it decays by less than the oracle can see, which breaks ties
        scores *= np.linspace(1, 0.9, len(scores))
    rows, decayed = fastnms.soft_nms(shapes, scores, **options, **others)
    expected = oracle.soft_nms(scores, scores, table=table, follow=rows, **others)
    assert_array_equal(rows, expected[0])
    assert_allclose(decayed, expected[1], rtol=5e-5, atol=1e-35)

    rows, decayed = fastnms.matrix_nms(shapes, scores, **options, **others)
    expected = oracle.matrix_nms(scores, scores, table=table, **others)
    assert_allclose(decayed, expected[1], rtol=5e-5)
    every = others | {"score_threshold": None, "max_output": None}
    order, values = oracle.matrix_nms(scores, scores, table=table, **every)
    assert_allclose(decayed, values[np.argsort(order)][rows], rtol=5e-5)  # near ties may swap


@every_kind
def test_threads_change_nothing(kind, threads):
    problem = make(kind, {"mask": 1500, "own": 3500}.get(kind, 7000), labels="few")
    threads(1)
    expected = everything(*problem, KINDS[kind].options)
    threads(4)
    assert_all_equal(everything(*problem, KINDS[kind].options), expected)


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "rows last": lambda a: np.moveaxis(np.moveaxis(a, 0, -1).copy(), -1, 0),
    "backwards": lambda a: np.flip(np.flip(a).copy()),
    "every other": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "read-only and unaligned": lambda a: np.ndarray(a.shape, a.dtype, b"." + a.tobytes(), 1),
}


@every_kind
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_and_is_left_alone(kind, layout):
    problem = make(kind, 100, labels="few")
    given = [LAYOUTS[layout](array) for array in problem]
    found = everything(*given, KINDS[kind].options)
    assert_all_equal(found, everything(*problem, KINDS[kind].options))
    assert_all_equal(given, make(kind, 100, labels="few"))


@every_kind
def test_lists_and_integers(kind):
    shapes, scores, labels = make(kind, 40, labels="few", dtype=np.float64)
    whole = shapes.round() if kind != "mask" else shapes
    expected = everything(whole, scores, labels, KINDS[kind].options)
    for rows in whole.tolist(), whole.astype(np.int32):
        assert_all_equal(everything(rows, scores.tolist(), labels, KINDS[kind].options), expected)


@every_kind
def test_tensors_give_tensors(kind):
    torch = pytest.importorskip("torch")
    problem = make(kind, 40, labels="few")
    found = everything(*map(torch.from_numpy, problem), KINDS[kind].options)
    assert all(map(torch.is_tensor, found))
    assert_all_equal(found, everything(*problem, KINDS[kind].options))


@every_kind
def test_empty_input(kind):
    (shapes, scores, labels), options = make(kind, 3, labels="few"), KINDS[kind].options
    for empty in shapes[:0], []:
        assert all(len(found) == 0 for found in everything(empty, scores[:0], labels[:0], options))
        assert fastnms.box_iou(empty, shapes, **options).shape == (0, 3)
        assert fastnms.box_iou(shapes, empty, **options).shape == (3, 0)


@pytest.mark.parametrize("kind", WITH_COORDINATES)
def test_box_iou_broadcasts(kind):
    shapes, options = make(kind, 24)[0], KINDS[kind].options
    table = fastnms.box_iou(shapes, shapes[:5], **options)
    found = fastnms.box_iou(shapes.reshape(2, 3, 4, *shapes.shape[1:]), shapes[None, :5], **options)
    assert_array_equal(found, table.reshape(2, 3, 4, 5))


@pytest.mark.parametrize("kind", ["rotated", "probiou", "polygon", "cuboid"])
@pytest.mark.parametrize(
    ("dtype", "power"), [(np.float32, -100), (np.float32, 48), (np.float64, -900), (float, 488)]
)
def test_scale_changes_nothing(kind, dtype, power):
    shapes, scores, labels = make(kind, 700, labels="few", dtype=dtype)
    options, scaled = KINDS[kind].options, np.ldexp(shapes, power)
    if options["box_format"] == "cxcywha":
        scaled[:, 4] = shapes[:, 4]
    found, expected = (everything(given, scores, labels, options) for given in (scaled, shapes))
    del found[-4], expected[-4]  # the shapes themselves
    assert_all_equal(found, expected)


@pytest.mark.parametrize(
    ("box_format", "sides"), [("cxcywha", [0, 0, 1, 2, 0]), ("xyzxyz", [-1, -2, -3, 1, 2, 3])]
)
@pytest.mark.parametrize("small", [1e100, 1, 1e-100, 1e-200])
def test_a_speck_inside_a_giant(box_format, sides, small):
    shapes = np.outer([1e149, small], sides)
    if box_format == "cxcywha":
        shapes[:, 4] = 0.3, 1
    assert_allclose(fastnms.box_iou(shapes, shapes, box_format, metric="ios"), 1)
    assert_allclose(fastnms.box_iou(shapes, shapes, box_format), np.eye(2), atol=1e-90)


@pytest.mark.parametrize("kind", WITH_COORDINATES)
@pytest.mark.parametrize(("value", "problem"), [(np.nan, "NaN"), (np.inf, "NaN"), (3e18, "beyond")])
def test_a_bad_value_is_named_by_row(kind, value, problem):
    (shapes, scores, _), options = make(kind, 200), KINDS[kind].options
    for column in range(shapes[0].size):
        bad = shapes.copy()
        bad.reshape(200, -1)[137, column] = value
        for function in fastnms.nms, fastnms.soft_nms, fastnms.matrix_nms:
            with pytest.raises(ValueError, match=f"boxes has .*{problem}.* row 137"):
                function(bad, scores * 0 + 0.5, **options)
        with pytest.raises(ValueError, match=f"boxes2 has .*{problem}.* row 137"):
            fastnms.box_iou(shapes, bad, **options)
        with pytest.raises(ValueError, match=r"boxes of image 1 .* row 137"):
            fastnms.nms_many([shapes, bad], [scores] * 2, **options)
    scores[137] = 0  # it is no candidate now
    assert_array_equal(
        fastnms.nms(bad, scores, score_threshold=0, **options),
        fastnms.nms(shapes, scores, score_threshold=0, **options),
    )


@every_kind
def test_a_bad_score_is_named_by_row(kind):
    shapes, scores, _ = make(kind, 9)
    scores[7] = np.nan
    with pytest.raises(ValueError, match="scores has a NaN in row 7"):
        fastnms.nms(shapes, scores, **KINDS[kind].options)


@pytest.mark.parametrize(
    ("box_format", "row", "side"),
    [("interval", [5, 2], "length"), ("xyzxyz", [0, 0, 5, 1, 1, 2], "width, height or depth")],
)
def test_a_start_and_a_size_are_not_taken_for_corners(box_format, row, side):
    with pytest.raises(ValueError, match=f"2 of 2 boxes have a negative {side} .*{box_format}"):
        fastnms.nms([row] * 2, [0.9, 0.8], box_format=box_format)


@pytest.mark.parametrize(
    ("box_format", "axes"),
    [
        ("cxcywha", "5"),
        ("xyzxyz", "6"),
        ("interval", "2"),
        ("polygon", "K, 2"),
        ("mask", "H, W"),
    ],
)
@pytest.mark.parametrize("shape", [(3,), (3, 4), (3, 7), (3, 2, 4, 2)])
def test_wrong_axes_are_named(box_format, axes, shape):
    scores = np.ones(3, np.float32)
    fastnms.nms(np.ones((3, 4), np.float32), scores)  # now a kernel sees the arrays first
    with pytest.raises(ValueError, match=rf"boxes must have shape \[N, {axes}\]"):
        fastnms.nms(np.ones(shape, np.float32), scores, box_format=box_format)


OTHER_FORMATS = ["cxcywha", "xyzxyz", "interval", "polygon", "mask"]


@pytest.mark.parametrize("box_format", OTHER_FORMATS)
def test_what_a_format_does_not_suit_is_refused_by_name(box_format):
    def refused(function, *arrays, match, **options):
        with pytest.raises(ValueError, match=f"{match}.*{box_format}"):
            function([], [], *arrays, box_format=box_format, **options)

    refused(fastnms.merge_boxes, match="merge_boxes")
    refused(fastnms.weighted_boxes_fusion, [], match="weighted_boxes_fusion")
    for function in fastnms.nms, fastnms.soft_nms, fastnms.nms_many, fastnms.box_iou:
        refused(function, metric="diou", match="diou")
        refused(function, metric=nearness, match="a function as metric")
        refused(function, pixel_offset=1, match="pixel_offset")
    if box_format != "cxcywha":
        refused(fastnms.multiclass_nms, match="multiclass_nms")
        refused(fastnms.nms, metric="probiou", match="probiou")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (fastnms.nms, {"metric": "probiou"}, "probiou.*xyxy"),
        (fastnms.merge_boxes, {"metric": "probiou"}, "probiou.*xyxy"),
        (fastnms.merge_boxes, {"metric": nearness}, "merge_boxes .* a function"),
        (fastnms.multiclass_nms, {"metric": nearness}, "multiclass_nms .* a function"),
        (fastnms.nms, {"metric": nearness, "pixel_offset": 1}, "pixel_offset.* a function"),
        (fastnms.nms, {"metric": nearness, "box_format": "xywh"}, "a function .*xywh"),
        (fastnms.soft_nms, {"method": "fast"}, "method .*fast"),
        (fastnms.matrix_nms, {"method": "fast"}, "method .*fast"),
    ],
)
def test_other_combinations_are_refused_by_name(function, options, message):
    with pytest.raises(ValueError, match=message):
        function([], [], **options)


@every_kind
def test_another_thread_may_write_to_the_input(kind):
    """The results may be anything, but they come, and their indices are rows."""
    (shapes, scores, labels), options = make(kind, 700, labels="few"), KINDS[kind].options
    sound, done, rng = (shapes.copy(), scores.copy()), threading.Event(), np.random.default_rng(0)

    def scribble():
        while not done.is_set():
            shapes[rng.integers(9) :: 9] = rng.choice([np.nan, 1e30, -1e17, 0, 0, 5])
            np.negative(scores, out=scores, where=rng.random() < 0.1)
            shapes[:], scores[:] = sound

    writer, answered = threading.Thread(target=scribble), 0
    writer.start()
    try:
        while answered < 10:
            for method in "greedy", "fast", "linear", "matrix":
                try:
                    (found,) = fastnms.nms_many(
                        [shapes], [scores], labels=[labels * 0], method=method, **options
                    )
                    table = fastnms.box_iou(shapes[:50], shapes, **options)
                except ValueError:
                    continue
                answered += 1
                assert np.isin(found.indices, range(700)).all() and table.shape == (50, 700)
    finally:
        done.set()
        writer.join()


def test_an_interval_is_a_box_of_height_1():
    boxes, scores, labels = scenes.make(6000, labels="few")
    boxes[:, 1::2] = 0, 1
    found = everything(boxes[:, ::2], scores, labels, {"box_format": "interval"})
    expected = everything(boxes, scores, labels, {})
    expected[-4] = expected[-4][:, ::2]
    assert_all_equal(found, expected)
