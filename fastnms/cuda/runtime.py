"""Devices, memory and streams: what a call needs of the driver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda

from fastnms.cuda import launcher
from fastnms.cuda.views import Allocator, Dtype, Pointer, View, c_steps, pointer_to

_ALIGNMENT = 256


def _checked(status: Any, value: Any = None) -> Any:
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver reports {status.name}")
    return value


def current_device() -> int:
    return int(cuda.get_current_device().id)


def device_of(address: int) -> int:
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_checked(*driver.cuPointerGetAttribute(ordinal, address)))


@cache
def _primary_context(device: int) -> Any:
    return _checked(*driver.cuDevicePrimaryCtxRetain(device))


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """Make a GPU current for this thread, and then put the caller's back.

    Numba's `cuda.gpus[device]` loses the caller's the first time that it meets another GPU.
    """
    _checked(*driver.cuCtxPushCurrent(_primary_context(device)))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()  # unchecked, so as not to hide an earlier error


def new_array(shape: tuple[int, ...], dtype: Dtype, like: Any) -> tuple[Any, int]:
    """A Numba device array and its address. If `like` is one, they share their default stream."""
    stream = like.stream if hasattr(like, "__cuda_ndarray__") else 0
    array = cuda.device_array(shape, dtype, stream=stream)
    return array, int(array.__cuda_array_interface__["data"][0])


def wait_for(stream: int) -> None:
    _checked(*driver.cuStreamSynchronize(stream))


def copy_in(address: int, array: Any, stream: int) -> None:
    """`array` is in C order. It may be page-locked, and so must last until the next wait."""
    if array.size:
        _checked(*driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))


def copy_out(address: int, count: int, dtype: Any, stream: int) -> Any:
    """Wait for the stream's work, and return `count` values."""
    array = np.empty(count, dtype)
    if count:
        _checked(*driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
    wait_for(stream)
    return array


def download(view: View, stream: int) -> Any:
    """Copy the stretch of memory that a view spans, and lay the view over it."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    reaches = [(length - 1) * step for length, step in zip(view.shape, view.steps, strict=True)]
    below, size = sum(-reach for reach in reaches if reach < 0), view.stored.itemsize
    span = copy_out(view.address - below * size, sum(map(abs, reaches)) + 1, view.stored, stream)
    strides = [step * size for step in view.steps]
    array = np.ndarray(view.shape, view.stored, span, below * size, strides)
    return array.astype(view.dtype, copy=False)


class Queue:
    """One call's work on the caller's stream, and the memory that must outlive that work."""

    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        self._held: list[object] = []

    def launch(self, kernel: Callable[..., None], *arguments: Any) -> None:
        launcher.launch(kernel, arguments, self.allocator.device, self.allocator.stream)

    def scratch(self, *parts: tuple[Any, int]) -> list[Pointer]:
        """Room for each `(dtype, count)`, out of one allocation. It is not cleared."""
        starts = [0]
        for dtype, count in parts:
            size = pointer_to(dtype).dtype.itemsize * count
            starts.append(starts[-1] + size + -size % _ALIGNMENT)
        memory, base = self.allocator.empty((starts.pop() or 1,), np.dtype(np.uint8))
        self._held.append(memory)
        return [pointer_to(part[0])(base + at) for part, at in zip(parts, starts, strict=True)]

    def view(self, array: Any) -> View:
        """An input as a view. A NumPy array is copied over."""
        if isinstance(array, View):
            return array
        dtype: Dtype = np.dtype("f8") if array.itemsize > 8 else array.dtype.newbyteorder("=")
        array = np.ascontiguousarray(array, dtype)
        self._held.append(array)
        (address,) = self.scratch((np.uint8, array.nbytes))
        copy_in(int(address), array, self.allocator.stream)
        return View(int(address), array.shape, c_steps(array.shape), dtype, dtype, self)

    def read(self, pointer: Pointer, count: int) -> Any:
        return copy_out(int(pointer), count, pointer.dtype, self.allocator.stream)
