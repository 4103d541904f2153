"""One call's work on the caller's stream, and the memory that must outlive that work."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, ParamSpec, TypeAlias

import numpy as np

from fastnms.cuda import launcher, runtime
from fastnms.cuda.kernels import decoding
from fastnms.cuda.launcher import Kernel
from fastnms.cuda.library import Library
from fastnms.cuda.views import Axes, Input, Pointer, View, c_steps, pointer_to
from fastnms.rules import Dtype, HostArray

Arguments = ParamSpec("Arguments")
Part: TypeAlias = tuple[type[Pointer[Any]], int]  # a type of pointer, and a number of values

_ALIGNMENT = 256
_BYTE = np.dtype(np.uint8)


class Placement(NamedTuple):
    """Of several arrays in one allocation, in bytes."""

    starts: list[tuple[type[Pointer[Any]], int]]
    size: int


def lay_out(*parts: Part) -> Placement:
    starts, size = [], 0
    for pointer, count in parts:
        starts.append((pointer, size))
        size += pointer.dtype.itemsize * count
        size += -size % _ALIGNMENT
    return Placement(starts, size or 1)


class Queue(runtime.OnDevice):
    """Use it in a `with` block, which makes its GPU the current one."""

    def __init__(self, sources: Sequence[Library]) -> None:
        """The first of the call's device arrays gives the GPU, the stream and the memory."""
        self.library = library = sources[0]
        self.device, self.stream = library.device, library.stream()
        self._held: list[object] = []
        # Arrays of another library or stream may still be being written.
        for other in sources[1:]:
            if not library.shares_stream(other):
                with self:
                    runtime.wait_for(other.stream())

    def launch(
        self, kernel: Kernel[Arguments], /, *arguments: Arguments.args, **_: Arguments.kwargs
    ) -> None:
        launcher.launch(kernel, arguments, self.device, self.stream)

    def scratch(self, *parts: Part) -> list[Pointer[Any]]:
        """Room for each part, out of one allocation. It is not cleared."""
        return self.allocate(lay_out(*parts))

    def allocate(self, placement: Placement) -> list[Pointer[Any]]:
        buffer = self.library.allocate((placement.size,), _BYTE)
        self._held.append(buffer)
        base = buffer.address
        return [pointer(base + start) for pointer, start in placement.starts]

    def view(self, array: Input) -> View:
        """An input as kernels read it. NumPy arrays are copied over, and quantised ones widened."""
        if not isinstance(array, View):
            return self._upload(array)
        if array.coding is None:
            return array
        exact = np.float32 if array.stored.itemsize <= 2 else np.float64
        numbers: tuple[Any, Any] = exact(array.coding.zero_point), np.float32(array.coding.scale)
        copy = self.empty(array.shape, np.dtype(np.float32))
        out = copy.strided().data
        self.launch(decoding.dequantize, array.strided(), array.shape, *numbers, out)
        return copy.astype(array.dtype)

    def empty(self, shape: Axes, dtype: Dtype) -> View:
        (address,) = self.scratch((pointer_to(_BYTE), math.prod(shape) * dtype.itemsize))
        return View(int(address), shape, c_steps(shape), dtype, dtype, self)

    def _upload(self, array: HostArray) -> View:
        dtype: Dtype = np.dtype("f8") if array.itemsize > 8 else array.dtype.newbyteorder("=")
        array = np.ascontiguousarray(array, dtype)
        self._held.append(array)
        copy = self.empty(array.shape, dtype)
        runtime.copy_in(copy.address, array, self.stream)
        return copy

    def read(self, pointer: Pointer[Any], count: int) -> HostArray:
        """It waits for the work so far."""
        return runtime.copy_out(int(pointer), count, pointer.dtype, self.stream)
