"""Numba's device arrays. Importing this module needs numba-cuda."""

import math
from typing import Any

import numpy as np

from fastnms.cuda import runtime
from fastnms.cuda.library import Interface, Library, view_of
from fastnms.cuda.views import Axes, Buffer, DeviceArray, View
from fastnms.rules import Dtype, HostArray


class Numba(Library):
    """Numba's device arrays, and any other with their interface. Without one, the current GPU."""

    _context: Any = None  # Numba's, which is slow to look up

    def __init__(self, array: DeviceArray = None, interface: Interface | None = None) -> None:
        self.array, self._interface = array, interface or {}
        self._is_numbas = hasattr(array, "__cuda_ndarray__")
        address = int(interface["data"][0]) if interface and all(interface["shape"]) else 0
        self.knows_device = address != 0  # an empty array has no memory
        self.device = runtime.device_of(address) if address else runtime.current_device()
        if interface and not self._is_numbas:
            self.foreign_context = runtime.foreign_context(address, self.device)

    def stream(self) -> int:
        return int(self._interface.get("stream") or 0)

    def shares_stream(self, other: Library) -> bool:
        return other.stream() == self.stream()

    def view(self, name: str) -> View:
        # Numba's interface passes a broadcast array off as one in C order.
        strides = self.array.strides if self._is_numbas else self._interface.get("strides")
        return view_of(name, self._interface, strides, self.array)

    def to_numpy(self, name: str) -> HostArray:
        foreign = self.foreign_context
        with runtime.OnDevice(self.device) if foreign is None else runtime.in_context(foreign):
            return runtime.download(self.view(name), self.stream())

    def from_numpy(self, array: HostArray) -> DeviceArray:
        if self.foreign_context is not None:  # in which Numba's arrays are of no use
            return array
        array = np.ascontiguousarray(array)
        with runtime.OnDevice(self.device):
            buffer = self.allocate(array.shape, array.dtype)
            runtime.copy_in(buffer.address, array, self.stream())
            runtime.wait_for(self.stream())
            return self.part(buffer, 0, len(array))

    def allocate(self, shape: Axes, dtype: Dtype) -> Buffer:
        """Bare memory, since making and slicing a Numba array each cost more than a launch."""
        self._context = self._context or runtime.numba_context()
        memory = self._context.memalloc(math.prod(shape) * dtype.itemsize or 1)
        return Buffer(memory, memory.device_ctypes_pointer.value, shape, dtype)

    def part(self, buffer: Buffer, start: int, stop: int) -> DeviceArray:
        stream = self.array.stream if self._is_numbas else 0
        return runtime.numba_array(buffer, start, stop, stream)


def result_to_numpy(result: DeviceArray) -> HostArray:
    """For a call without device arrays, whose results are Numba's."""
    source = Numba(result, result.__cuda_array_interface__)
    return np.ascontiguousarray(source.to_numpy("the result"))
