"""Each kind of device array, and `device=`. It runs on the simulator and on a real GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import fastnms
from tests import oracle, scenes
from tests.cuda.kinds import repeated
from tests.cuda.plugin import kind_named

BOXES, SCORES, LABELS = scenes.make(14, labels="few")
KEPT = oracle.nms(BOXES, SCORES, labels=LABELS)


def test_results_come_back_as_the_same_kind(kind):
    boxes, scores, labels = map(kind.put, (BOXES, SCORES, LABELS))
    for device in (None, "cuda", "cpu"):
        assert_array_equal(kind.get(fastnms.nms(boxes, scores, labels=labels, device=device)), KEPT)
        (found,) = fastnms.nms_many([boxes], [scores], labels=[labels], device=device)
        assert_equal(list(map(kind.get, found)), [BOXES[KEPT], SCORES[KEPT], LABELS[KEPT], KEPT])
        overlaps = fastnms.box_iou(boxes, boxes[:3], device=device)
        assert_array_equal(kind.get(overlaps), oracle.box_iou(BOXES, BOXES[:3]))


def test_no_boxes(kind):
    rows, scores = fastnms.soft_nms(kind.put(BOXES[:0]), kind.put(SCORES[:0]))
    assert (kind.get(rows).shape, kind.get(scores).dtype) == ((0,), np.float32)
    assert kind.get(fastnms.box_iou(kind.put(BOXES[:0]), kind.put(BOXES))).shape == (0, 14)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_columns_of_one_array_are_read_in_place(kind, dtype):
    table = np.column_stack([BOXES, SCORES, LABELS]).astype(dtype)
    dets = kind.put(table)
    expected = oracle.nms(table[::2, :4], table[::2, 4], labels=table[::2, 5])
    for device in (None, "cpu"):
        kept = fastnms.batched_nms(dets[::2, :4], dets[::2, 4:5], dets[::2, 5], device=device)
        assert_array_equal(kind.get(kept), expected)
    assert_array_equal(kind.get(dets), table)


def test_a_head_is_read_in_place(kind):
    table = np.column_stack([BOXES, SCORES, SCORES[::-1], SCORES**2])[None].astype(np.float16)
    head = kind.put(table)
    (found,) = fastnms.multiclass_nms(head[:, :, :4], head[:, :, 5:], objectness=head[:, :, 4:5])
    expected = oracle.multiclass_nms(table[0, :, :4], table[0, :, 5:], objectness=table[0, :, 4])
    assert_equal(tuple(map(kind.get, found)), expected)


@pytest.mark.parametrize("dtype", ["i1", "u1", "u2", "i4", "u8"])
def test_quantized_arrays_give_exactly_the_result_of_float32(kind, dtype):
    """The widest integers have more digits than a float32."""
    scale = 1.1 * float(BOXES.max() - BOXES.min()) / np.iinfo(dtype).max
    table = np.column_stack([BOXES - BOXES.min(), SCORES * np.ptp(BOXES)]).astype(np.float64)
    values = (table / scale + 3).astype(dtype)
    real = np.asarray(fastnms.Quantized(values, scale, 3))
    dets = fastnms.Quantized(kind.put(values), scale, 3)
    calls = [
        lambda a: fastnms.soft_nms(a[:, :4], a[:, 4:], method="linear", iou_threshold=1),
        lambda a: fastnms.nms_many([a[::2, :4]], [a[::2, 4]])[0],
        lambda a: fastnms.multiclass_nms(a[:, :4], a[:, 4:]),
        lambda a: [fastnms.nms(a[:, :4], a[:, 4]), fastnms.box_iou(a[:3, :4], a[:, :4])],
    ]
    for call in calls:
        for found, expected in zip(call(dets), call(real), strict=True):
            assert_array_equal(kind.get(found), expected, strict=True)


def test_a_quantized_value_that_is_refused_is_named(kind):
    scores = fastnms.Quantized(kind.put(np.int16([9] * 13 + [1])), 0.5, 4)
    with pytest.raises(ValueError, match=r"negative score.* row 13: -1.5"):
        fastnms.soft_nms(kind.put(BOXES), scores)


def test_broadcast_arrays(kind):
    boxes, scores, label = BOXES[:1], SCORES[:1], LABELS[:1]
    for device in (None, "cpu"):
        kept = fastnms.nms(kind.put(BOXES), kind.repeat(scores, 14), device=device)
        assert_array_equal(kind.get(kept), oracle.nms(BOXES, repeated(scores, 14)))
        labels = kind.repeat(label, 14)
        kept = fastnms.nms(kind.repeat(boxes, 14), kind.put(SCORES), labels=labels, device=device)
        assert_array_equal(kind.get(kept), oracle.nms(repeated(boxes, 14), SCORES))


def test_reversed_arrays():
    kind = kind_named("cupy")
    with kind.stream():
        boxes, scores = kind.put(BOXES)[::-1], kind.put(SCORES)[::-1]
        assert_array_equal(
            kind.get(fastnms.nms(boxes, scores)), oracle.nms(BOXES[::-1], SCORES[::-1])
        )
        with pytest.raises(ValueError, match=r"row 11\b"):
            fastnms.nms(boxes, kind.put(np.where(np.arange(14) == 2, np.nan, SCORES))[::-1])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_tensors_that_are_narrow_transposed_or_have_gradients(dtype):
    kind = kind_named("torch")
    torch = pytest.importorskip("torch")
    with kind.stream():
        boxes = kind.put(BOXES.T.copy()).requires_grad_().T
        scores = kind.put(SCORES).to(getattr(torch, dtype))
        expected = oracle.nms(BOXES, kind.get(scores.float()))
        assert_array_equal(kind.get(fastnms.nms(boxes, scores)), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("label", [0.5, np.nan, -np.inf])
def test_a_label_that_is_not_whole_is_named(dtype, label):
    kind = kind_named("numba")
    labels = np.where(np.arange(14) == 9, label, LABELS).astype(dtype)
    with pytest.raises(ValueError, match=r"^idxs must hold whole numbers.* row 9\b"):
        fastnms.batched_nms(*map(kind.put, (BOXES, SCORES, labels)))


def test_the_largest_labels_stay_apart_and_come_back():
    labels = np.uint64([2**64 - 1, 2**64 - 2, 2**64 - 1])
    (found,) = fastnms.nms_many([BOXES[[0] * 3]], [SCORES[[0] * 3]], labels=[labels], device="cuda")
    assert found.labels.tolist() == [2**64 - 1, 2**64 - 2]


def test_complex_arrays_are_refused(kind):
    with pytest.raises(TypeError, match="scores must hold real numbers"):
        fastnms.nms(kind.put(BOXES), kind.put(SCORES.astype(np.complex64)))


def test_host_arrays_go_to_the_gpu_and_back_when_asked():
    kept = fastnms.nms(BOXES.astype(">f4"), SCORES, labels=LABELS.tolist(), device="cuda")
    assert type(kept) is np.ndarray
    assert_array_equal(kept, KEPT)
    torch = pytest.importorskip("torch")
    kept = fastnms.nms(*map(torch.from_numpy, (BOXES, SCORES)), labels=LABELS, device="cuda")
    assert (type(kept), kept.is_cuda, kept.tolist()) == (torch.Tensor, False, KEPT.tolist())


def test_mixed_devices_need_a_choice(kind):
    boxes = kind.put(BOXES)
    with pytest.raises(ValueError, match=r"one device.* cpu and cuda:\d"):
        fastnms.nms(boxes, SCORES)
    for device in ("cpu", "cuda"):
        assert_array_equal(kind.get(fastnms.nms(boxes, SCORES, labels=LABELS, device=device)), KEPT)


@pytest.mark.parametrize("function", ["matrix_nms", "nms_groups", "merge_boxes"])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_what_cuda_lacks_runs_on_the_cpu(kind, function, device):
    function, arrays = getattr(fastnms, function), (kind.put(BOXES), kind.put(SCORES))
    with pytest.raises(ValueError, match='not available on CUDA: pass device="cpu"'):
        function(*arrays, device="cuda")
    found, expected = function(*arrays, device=device), function(BOXES, SCORES)
    assert_equal(
        tuple(map(kind.get, found)) if isinstance(found, tuple) else kind.get(found), expected
    )


def test_fusion_copies_over_and_back(kind):
    models = [[BOXES] * 2, [SCORES] * 2, [LABELS] * 2]
    given = [list(map(kind.put, arrays)) for arrays in models]
    found = fastnms.weighted_boxes_fusion(*given, weights=kind.put(np.float32([2, 1])))
    assert_equal(
        tuple(map(kind.get, found)), fastnms.weighted_boxes_fusion(*models, weights=[2, 1])
    )
