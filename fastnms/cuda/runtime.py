"""All that touches the driver: copies, waits, and compiling and launching kernels.

Kernels take addresses, not Numba arrays. Wrapping a foreign array costs more than a launch, may
wait for its stream, and would compile a kernel again for each layout.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numba.cuda import types

from fastnms.cuda import sizes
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


def on_device(device: int) -> AbstractContextManager[None]:
    """Makes a GPU current for this thread, and then puts the caller's back."""
    return cuda.gpus[device]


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


def classes_of(value: Any) -> Any:
    """A quick key for the Numba type of an argument."""
    if isinstance(value, tuple):
        return (type(value), *map(classes_of, value))
    return type(value)


def numba_type(classes: Any) -> Any:
    if isinstance(classes, tuple):
        members = [numba_type(member) for member in classes[1:]]
        return types.BaseTuple.from_types(members, classes[0])
    if issubclass(classes, Pointer):
        return types.CPointer(getattr(types, classes.dtype.name))
    return getattr(types, "int64" if classes in (int, bool) else classes.__name__)


@cache
def _compiled(kernel: Callable[..., None], classes: Any, device: int) -> Any:
    """GPUs may differ in their architecture, so each gets its own copy."""
    # Without the bound, a kernel could take more registers than a block of this size has.
    # Without link-time optimisation, what runs is the very PTX that the tests inspect.
    signature = types.void(*numba_type(classes))
    return cuda.jit(signature, launch_bounds=sizes.THREADS, lto=False)(kernel)


@lru_cache(maxsize=1024)
def configured(kernel: Callable[..., None], classes: Any, device: int, stream: int) -> Any:
    queue = cuda.external_stream(stream) if stream else 0
    return _compiled(kernel, classes, device)[sizes.BLOCKS, sizes.THREADS, queue]


class Queue:
    """One call's work on the caller's stream, and the memory that must outlive that work."""

    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        self._held: list[object] = []

    def launch(self, kernel: Callable[..., None], *arguments: Any) -> None:
        device, stream = self.allocator.device, self.allocator.stream
        configured(kernel, classes_of(arguments), device, stream)(*arguments)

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
