"""Devices, memory and streams: what a call needs of the driver.

Nothing here outlasts a call, since `numba.cuda.close()` may reset a GPU between two.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from cuda.bindings import driver
from numba import cuda

from fastnms.cuda.views import Buffer, DeviceArray, View, c_steps
from fastnms.rules import Dtype, HostArray

_Self = TypeVar("_Self", bound="OnDevice")

_SUCCESS = driver.CUresult.CUDA_SUCCESS
_CONTEXT = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT
_DEVICE_ORDINAL = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


def _checked(status: driver.CUresult, value: Any = None) -> Any:
    if status != _SUCCESS:
        raise RuntimeError(f"the CUDA driver reports {status.name}")
    return value


def current_device() -> int:
    """Numba would refuse a foreign context. Where there is none, it makes the first GPU's."""
    status, device = driver.cuCtxGetDevice()
    return int(device if status == _SUCCESS else cuda.get_current_device().id)


def device_of(address: int) -> int:
    return int(_checked(*driver.cuPointerGetAttribute(_DEVICE_ORDINAL, address)))


def foreign_context(address: int, device: int) -> "driver.CUcontext | None":
    """That of some memory, unless it is the GPU's primary one, in which our kernels run.

    The address 0 stands for the current context. Memory from a pool belongs to none.
    """
    status, context = (
        driver.cuPointerGetAttribute(_CONTEXT, address) if address else driver.cuCtxGetCurrent()
    )
    if status != _SUCCESS or not int(context):
        return None
    _, _, is_active = driver.cuDevicePrimaryCtxGetState(device)
    if is_active == 0:  # and so must not be started just to compare it
        return context
    with OnDevice(device):
        return None if int(_checked(*driver.cuCtxGetCurrent())) == int(context) else context


@contextmanager
def in_context(context: "driver.CUcontext") -> Iterator[None]:
    _checked(*driver.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


class OnDevice:
    """A `with` block that makes a GPU current for this thread, and then puts the caller's back.

    Numba's `cuda.gpus[device]` loses the caller's the first time that it meets another GPU.
    """

    def __init__(self, device: int) -> None:
        self.device = device

    def __enter__(self: _Self) -> _Self:
        context = _checked(*driver.cuDevicePrimaryCtxRetain(self.device))
        _checked(*driver.cuCtxPushCurrent(context))
        return self

    def __exit__(self, *_: object) -> None:
        # Unchecked, so as not to hide an earlier error.
        driver.cuCtxPopCurrent()
        driver.cuDevicePrimaryCtxRelease(self.device)


def numba_context() -> "cuda.cudadrv.driver.Context":
    """That of the current GPU. It has Numba's memory manager."""
    return cuda.current_context()


def numba_array(buffer: Buffer, start: int, stop: int, stream: object) -> DeviceArray:
    """A stretch of the first axis of memory from Numba. `stream` is Numba's object, or 0."""
    memory, shape, dtype = buffer.memory, buffer.shape, buffer.dtype
    strides = tuple([step * dtype.itemsize for step in c_steps(shape)])
    if start:
        memory = memory.view(start * strides[0], stop * strides[0])
    shape = (stop - start, *shape[1:])
    return cuda.devicearray.DeviceNDArray(shape, strides, dtype, stream, memory)


def wait_for(stream: int) -> None:
    _checked(*driver.cuStreamSynchronize(stream))


def copy_in(address: int, array: HostArray, stream: int) -> None:
    """`array` is in C order. It may be page-locked, and so must last until the next wait."""
    if array.size:
        _checked(*driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))


def copy_out(address: int, count: int, dtype: Dtype, stream: int) -> HostArray:
    """Wait for the stream's work, and return `count` values."""
    array = np.empty(count, dtype)
    if count:
        _checked(*driver.cuMemcpyDtoHAsync(array, address, array.nbytes, stream))
    wait_for(stream)
    return array


def download(view: View, stream: int) -> HostArray:
    """Copy the stretch of memory that a view spans, and lay the view over it."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    extents = [(length - 1) * step for length, step in zip(view.shape, view.steps, strict=True)]
    below, size = sum(-extent for extent in extents if extent < 0), view.stored.itemsize
    span = copy_out(view.address - below * size, sum(map(abs, extents)) + 1, view.stored, stream)
    strides = [step * size for step in view.steps]
    array: HostArray = np.ndarray(view.shape, view.stored, span, below * size, strides)
    return array.astype(view.dtype, copy=False)
