"""Numba, torch and CuPy arrays on the second simulated GPU, each with a stream of its own."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from tests.cuda.kinds import Kind, repeated
from tests.cuda.machine import driver

DEVICE = 1
STREAMS = {"numba": 101, "torch": 102, "cupy": 103}


def to_device(array, device=DEVICE):
    memory = driver.allocate(array.shape, array.dtype, device)
    memory[...] = array
    return memory


def _get(array, kind):
    assert type(array) is kind
    assert not array.memory.size or driver.allocation_at(array.memory.ctypes.data)[2] == DEVICE
    return array.memory.copy()


def numba():
    def put(array):
        return driver.DeviceArray(to_device(array), STREAMS["numba"])

    def repeat(row, count):
        return driver.DeviceArray(repeated(to_device(row), count), STREAMS["numba"])

    return Kind(put, lambda array: _get(array, driver.DeviceArray), repeat, nullcontext)


class _CuPyDevice:
    id = DEVICE

    def __enter__(self):
        driver.current.append(self.id)

    def __exit__(self, *_):
        driver.current.pop()


class _CuPyArray(driver.DeviceArray):
    device = _CuPyDevice()

    @property
    def __cuda_array_interface__(self):
        strides = self.memory.__array_interface__["strides"]
        return super().__cuda_array_interface__ | {"strides": strides}

    @property
    def data(self):
        return SimpleNamespace(ptr=self.__cuda_array_interface__["data"][0])

    def get(self):
        return self.memory.copy()


def cupy():
    def current_stream():
        return SimpleNamespace(ptr=STREAMS["cupy"] if driver.current[-1] == DEVICE else 0)

    sys.modules["cupy"] = SimpleNamespace(
        ndarray=_CuPyArray,
        empty=lambda shape, dtype: _CuPyArray(driver.allocate(shape, dtype, driver.current[-1])),
        asarray=lambda array: _CuPyArray(to_device(array, driver.current[-1])),
        cuda=SimpleNamespace(get_current_stream=current_stream),
    )
    return Kind(
        lambda array: _CuPyArray(to_device(array)),
        lambda array: _get(array, _CuPyArray),
        lambda row, count: _CuPyArray(repeated(to_device(row), count)),
        nullcontext,
    )


def torch():
    """Real tensors that claim to be on a GPU, and whose memory the driver knows."""
    torch = pytest.importorskip("torch")
    gpu = torch.device("cuda", DEVICE)

    class OnGpu(torch.Tensor):
        is_cpu, is_cuda, device = False, True, gpu

        def int_repr(self):
            return super().int_repr().to(gpu)

        def float(self):
            return self.to(torch.float32).to(gpu)

    def empty(shape, dtype, device):
        size = int(np.prod(shape)) * dtype.itemsize
        memory = torch.from_numpy(driver.allocate(size + 8, np.uint8, device.index))
        return memory[:size].view(dtype).reshape(shape).as_subclass(OnGpu)

    def to(tensor, where):
        if where == gpu:
            return empty(tensor.shape, tensor.dtype, gpu).copy_(tensor)
        return super(torch.Tensor, tensor).to(where)

    def get(tensor):
        assert type(tensor) is OnGpu
        return tensor.numpy().copy()

    torch.empty, torch.Tensor.to = empty, to
    torch.cuda.current_stream = lambda device: SimpleNamespace(
        cuda_stream=STREAMS["torch"] if device == DEVICE else 0
    )

    def put(array):
        return torch.tensor(array).to(gpu)

    return Kind(put, get, lambda row, count: put(row).expand(count, *row.shape[1:]), nullcontext)
