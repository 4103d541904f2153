"""Tensors on MPS, XPU and ROCm are computed on the CPU, and results go back to their device.

A stand-in is a CPU tensor that claims to be elsewhere. It shows what fastnms asks of torch, but not
that a real device does it. The same tests use the real devices where there are any.
"""

import pytest
from numpy.testing import assert_array_equal

import fastnms
from tests import scenes
from tests.test_torch import FUNCTIONS

DEVICES = {"mps": "mps:0", "xpu": "xpu:0", "rocm": "cuda:0"}


def stand_in(torch, place, monkeypatch):
    class Elsewhere(torch.Tensor):
        device, is_cpu, is_cuda = place, False, place.type == "cuda"

        def numpy(self, *, force=False):
            if not force:
                raise TypeError(f"can't convert {place} device type tensor to numpy")
            return self.cpu().numpy(force=True)

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def data_ptr(self):
            raise AssertionError("this memory is neither the host's nor CUDA's")

    def to(tensor, device):
        assert device == place and (place.type, tensor.dtype) != ("mps", torch.float64)
        return tensor.as_subclass(Elsewhere)

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.version, "hip", "6.4" if place.type == "cuda" else None)


REAL = [pytest.param(f"real {name}", marks=pytest.mark.hardware) for name in DEVICES]


@pytest.fixture(params=[*DEVICES, *REAL])
def device(request, torch, monkeypatch):
    place = torch.device(DEVICES[request.param.removeprefix("real ")])
    if request.param in DEVICES:
        stand_in(torch, place, monkeypatch)
    elif not getattr(torch, place.type).is_available() or (
        place.type == "cuda" and not torch.version.hip
    ):
        pytest.skip(f"there is no {request.param} device")
    return place


def assert_on(device, tensors, arrays):
    for tensor, array in zip(tensors, arrays, strict=True):
        assert tensor.device == device
        assert_array_equal(tensor.cpu().numpy(), array, strict=True)


def test_results_go_back_to_the_device(torch, device):
    image = scenes.make(100, labels="few")
    given = [torch.from_numpy(array).to(device) for array in image]
    for call in FUNCTIONS.values():
        assert_on(device, call(*given), call(*image))
    assert_on(device, [fastnms.nms(*given[:2], device="cpu")], [fastnms.nms(*image[:2])])


def test_one_tensor_on_the_device_decides(torch, device):
    image = scenes.make(100, labels="few")
    for position in range(3):
        given = [torch.from_numpy(array) for array in image]
        given[position] = given[position].to(device)
        assert_on(device, [fastnms.batched_nms(*given)], [fastnms.batched_nms(*image)])


def test_only_mps_gets_float32_in_place_of_float64(torch, device):
    boxes = scenes.make(20, "whole_pixels")[0].astype("int32")
    expected = fastnms.box_iou(boxes, boxes)
    assert expected.dtype == "float64"
    found = fastnms.box_iou(torch.from_numpy(boxes).to(device), boxes)
    assert_on(device, [found], [expected.astype("float32") if device.type == "mps" else expected])


def test_quantized_values_on_the_device(torch, device):
    boxes, scores, _ = scenes.make(100)
    steps = (scores[:, None] * 255).astype("uint8")
    found, expected = (
        fastnms.multiclass_nms(boxes, fastnms.Quantized(values, 1 / 255))
        for values in (torch.from_numpy(steps).to(device), steps)
    )
    assert_on(device, found, expected)
