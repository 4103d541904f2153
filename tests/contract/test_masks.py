import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnms
from tests import oracle, shape_oracle
from tests.contract.test_shapes import assert_all_equal, everything
from tests.shape_scenes import make

MASK = {"box_format": "mask"}


def assert_counts_pixels(first, second):
    expected = shape_oracle.masks(first, second).astype(np.float32)
    assert_array_equal(fastnms.box_iou(first, second, **MASK), expected)


def patches(shape, dtype=bool):
    """Noise inside random boxes. Where integers are inside, only one of their bits is set."""
    rng, (y, x) = np.random.default_rng(0), np.indices(shape)
    (top, bottom), (left, right) = (np.sort(rng.integers(0, n, (2, 20, 1, 1)), 0) for n in shape)
    inside = (y >= top) & (y <= bottom) & (x >= left) & (x <= right)
    inside &= rng.random(inside.shape) < 0.8
    inside[0], inside[1] = True, False
    bits = 1 if dtype is bool else 8 * np.dtype(dtype).itemsize
    return (inside << rng.integers(0, bits, inside.shape)).astype(dtype)


@pytest.mark.parametrize("width", [1, 7, 63, 64, 65, 127, 128, 129, 200])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, ">i2", np.int32, np.uint64])
def test_every_width_and_dtype(width, dtype):
    masks = patches((5, width), dtype)
    assert_counts_pixels(masks, masks)
    assert_counts_pixels(masks.swapaxes(1, 2), masks.swapaxes(1, 2))


def test_two_stacks_may_differ_in_layout_and_dtype():
    masks = patches((70, 90))
    stacks = masks, masks.astype(np.int32), masks.swapaxes(1, 2).copy().swapaxes(1, 2)
    for first in stacks:
        for second in *stacks, np.broadcast_to(masks[:, 30:31], masks.shape):
            assert_counts_pixels(first, second)


@pytest.mark.parametrize("width", [10, 64, 100])
def test_what_lies_around_a_crop_does_not_count(width):
    framed = np.ones((20, 9, width + 140), bool)
    framed[:, 2:-2, 70:-70] = patches((5, width))
    assert_counts_pixels(framed[:, 2:-2, 70:-70], framed[:, 2:-2, 70:-70])


@pytest.mark.parametrize("step", [-1, 2, -3, 4, 5])
@pytest.mark.parametrize("between", [0, 1])
@pytest.mark.parametrize("dtype", [bool, np.uint16])
def test_what_lies_between_pixels_does_not_count(step, between, dtype):
    masks = np.full((20, 9, 70 * abs(step)), between, dtype)[..., ::step]
    masks[:] = patches((9, 70), dtype)
    assert_counts_pixels(masks, masks)


def test_float64_scores_get_float64_overlaps():
    masks, scores, _ = make("mask", 300, dtype=np.float64)
    rows, decayed = fastnms.soft_nms(masks, scores, **MASK)
    expected = oracle.soft_nms(scores, scores, table=shape_oracle.masks(masks, masks), follow=rows)
    assert_array_equal(rows, expected[0])
    np.testing.assert_allclose(decayed, expected[1], rtol=1e-12)


@pytest.mark.parametrize("shape", [(2, 0, 70), (2, 70, 0), (2, 70, 70)])
def test_masks_without_a_pixel_overlap_nothing(shape):
    assert fastnms.nms(np.zeros(shape, bool), [0.5, 0.9], 0, **MASK).tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [bool, np.int64, ">i2"])
def test_the_stack_is_not_copied(dtype):
    masks, scores = np.ones((10, 300, 600), dtype)[:, ::-1, ::2], np.linspace(1, 0, 10)
    fastnms.nms(masks, scores, **MASK)  # which may load a kernel
    tracemalloc.start()
    try:
        assert fastnms.nms(masks, scores, **MASK).tolist() == [0]
        assert tracemalloc.get_traced_memory()[1] < masks[0].size
    finally:
        tracemalloc.stop()


def test_float_masks_are_refused():
    with pytest.raises(TypeError, match=r"float32: threshold them"):
        fastnms.nms(np.ones((1, 4, 4), np.float32), [0.5], **MASK)


def test_stacks_of_two_sizes_are_refused():
    with pytest.raises(ValueError, match=r"one shape, got \[4, 4\] and \[4, 5\]"):
        fastnms.box_iou(np.ones((1, 4, 4), bool), np.ones((1, 4, 5), bool), **MASK)


def test_an_axis_of_1_after_the_first_is_dropped():
    masks, scores, labels = make("mask", 40, labels="few")
    found = everything(masks[:, None], scores, labels, MASK)
    assert_all_equal(found, everything(masks, scores, labels, MASK))
    assert_array_equal(
        fastnms.box_iou(masks[:3, None], masks, **MASK), fastnms.box_iou(masks[:3], masks, **MASK)
    )


@pytest.mark.parametrize("shape", [(2, 3, 4, 4), (1, 2, 4, 4), (2, 1, 1, 4, 4)])
def test_masks_have_no_batch_axes(shape):
    with pytest.raises(ValueError, match=r"boxes1 must have shape \[N, H, W\] or \[N, 1, H, W\]"):
        fastnms.box_iou(np.ones(shape, bool), np.ones((2, 4, 4), bool), **MASK)


@pytest.mark.parametrize("dtype", [">u2", ">i4", ">u8"])
def test_masks_in_the_other_order_of_bytes_come_back_with_their_values(dtype):
    masks = np.ones((2, 3, 3), dtype)
    (found,) = fastnms.nms_many([masks], [[0.8, 0.9]], **MASK)
    assert_array_equal(found.boxes, np.ones((1, 3, 3), dtype[1:]), strict=True)
