"""Every function on CPU tensors: tensors come back, with the values that arrays give."""

import pytest
from numpy.testing import assert_array_equal

import fastnms
from tests import scenes

# Each takes one image's boxes, scores and labels, and returns a tuple of arrays.
FUNCTIONS = {
    "nms": lambda b, s, c: (fastnms.nms(b, s, labels=c),),
    "batched_nms": lambda b, s, c: (fastnms.batched_nms(b, s, c),),
    "soft_nms": lambda b, s, c: fastnms.soft_nms(b, s, labels=c),
    "matrix_nms": lambda b, s, c: fastnms.matrix_nms(b, s, labels=c),
    "box_iou": lambda b, s, c: (fastnms.box_iou(b, b[:5]),),
    "nms_groups": lambda b, s, c: (fastnms.nms_groups(b, s, labels=c),),
    "merge_boxes": lambda b, s, c: fastnms.merge_boxes(b, s, labels=c),
    "nms_many": lambda b, s, c: fastnms.nms_many([b[:9], b], [s[:9], s], labels=[c[:9], c])[1],
    "nms_many, stacked": lambda b, s, c: fastnms.nms_many(b[None], s[None], labels=c[None])[0],
    "multiclass_nms": lambda b, s, c: fastnms.multiclass_nms(b, s[:, None], objectness=s),
    "multiclass_nms, batch": lambda b, s, c: fastnms.multiclass_nms(b[None], s[None, :, None])[0],
    "weighted_boxes_fusion": lambda b, s, c: fastnms.weighted_boxes_fusion(
        [b[::2], b[1::2]], [s[::2], s[1::2]], [c[::2], c[1::2]]
    ),
}

KINDS = {
    "float32": lambda tensor: tensor,
    "float64": lambda tensor: tensor.double(),
    "float16": lambda tensor: tensor.half(),
    "bfloat16": lambda tensor: tensor.bfloat16(),
    "requires_grad": lambda tensor: tensor.requires_grad_(),
    "bfloat16 in a graph": lambda tensor: tensor.requires_grad_().bfloat16(),
    "strided": lambda tensor: tensor.repeat_interleave(3, dim=-1)[..., ::3],
    "transposed": lambda tensor: tensor.t().contiguous().t(),
}


@pytest.fixture(params=FUNCTIONS)
def call(request):
    return FUNCTIONS[request.param]


def assert_tensors_of(torch, tensors, arrays):
    for tensor, array in zip(tensors, arrays, strict=True):
        assert type(tensor) is torch.Tensor and not tensor.requires_grad
        assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_tensors_give_tensors_and_are_left_alone(torch, call, kind):
    """The labels are floats of the same kind, as in `detections[:, 5]`."""
    image = scenes.make(300, labels="few")
    given = [KINDS[kind](torch.tensor(array, dtype=torch.float32)) for array in image]
    working = torch.float64 if kind == "float64" else torch.float32
    arrays = [tensor.detach().to(working).numpy().copy() for tensor in given]
    expected = call(*arrays)
    assert len(expected[0]) > 50
    assert_tensors_of(torch, call(*given), expected)
    assert_tensors_of(torch, [tensor.detach().to(working) for tensor in given], arrays)


def test_no_boxes(torch, call):
    image = scenes.make(0, labels="few")
    assert_tensors_of(torch, call(*map(torch.from_numpy, image)), call(*image))


def test_results_share_no_memory_with_the_input(torch, call):
    image = scenes.make(1, labels="few")
    given = [torch.tensor(array) for array in image]
    for result in call(*given):
        result.fill_(-7)
    assert_tensors_of(torch, given, image)


@pytest.mark.parametrize("position", range(3))
def test_one_tensor_among_arrays_gives_tensors(torch, position):
    image = list(scenes.make(50, labels="few"))
    expected = fastnms.batched_nms(*image)
    image[position] = torch.from_numpy(image[position])
    assert_tensors_of(torch, [fastnms.batched_nms(*image)], [expected])


def test_options_and_weights_may_be_tensors(torch):
    boxes, scores, labels = scenes.make(50, labels="few")
    found = fastnms.nms(boxes, scores, torch.tensor(0.25), max_output=torch.tensor(4))
    assert_array_equal(found, fastnms.nms(boxes, scores, 0.25)[:4])
    models = [boxes, boxes + 1], [scores, scores], [labels, labels]
    assert_array_equal(
        fastnms.weighted_boxes_fusion(*models, weights=torch.tensor([2.0, 1]).requires_grad_())[0],
        fastnms.weighted_boxes_fusion(*models, weights=[2, 1])[0],
    )


def test_a_bad_row_is_named(torch, call):
    boxes, scores, labels = map(torch.from_numpy, scenes.make(30, scores="equal", labels="few"))
    boxes[0, 2] = torch.nan
    with pytest.raises(ValueError, match=r"^boxes.* row 0\b"):
        call(boxes.bfloat16().requires_grad_(), scores, labels)


@pytest.mark.parametrize("kind", ["float32", "requires_grad", "bfloat16"])
def test_lists_of_tensors_are_read_as_lists(torch, kind):
    boxes, scores = (KINDS[kind](torch.tensor(array)) for array in scenes.make(50)[:2])
    expected = fastnms.nms(boxes, scores).numpy()
    assert_array_equal(fastnms.nms(list(boxes), list(scores)), expected, strict=True)
    assert_array_equal(fastnms.nms([tuple(box) for box in boxes], scores), expected)


def test_float8_is_widened(torch):
    boxes, scores, _ = scenes.make(50, "whole_pixels", "ties")  # which float8 holds exactly
    narrow = [torch.tensor(array).to(torch.float8_e4m3fn) for array in (boxes, scores)]
    assert_tensors_of(torch, fastnms.soft_nms(*narrow), fastnms.soft_nms(boxes, scores))
