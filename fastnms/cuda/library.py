"""What the target needs of a library whose arrays live on a GPU. `interop` has those it knows."""

from typing import Any, TypeAlias

import numpy as np

from fastnms.cuda.views import Axes, Buffer, DeviceArray, View, c_steps
from fastnms.rules import Dtype, HostArray

Interface: TypeAlias = dict[str, Any]  # a `__cuda_array_interface__`


class Library:
    """One library on the GPU that holds `array`."""

    array: DeviceArray
    device: int
    knows_device = True  # or else `device` is only the current one
    foreign_context: object = None  # that of its memory, if our kernels cannot run there

    def stream(self) -> int:
        """The handle of the stream that the caller works on."""
        raise NotImplementedError

    def view(self, name: str) -> View:
        """The array, without a copy. `name` is the argument's, for errors."""
        raise NotImplementedError

    def to_numpy(self, name: str) -> HostArray:
        """A copy of the array."""
        raise NotImplementedError

    def from_numpy(self, array: HostArray) -> DeviceArray:
        """A copy of this kind, on this GPU."""
        raise NotImplementedError

    def allocate(self, shape: Axes, dtype: Dtype) -> Buffer:
        """The GPU must be the current one."""
        raise NotImplementedError

    def shares_stream(self, other: "Library") -> bool:
        """`other` is on the same GPU, for which torch and CuPy each have one current stream."""
        return type(other) is type(self) or other.stream() == self.stream()

    def part(self, buffer: Buffer, start: int, stop: int) -> DeviceArray:
        """A stretch of a buffer's first axis, as an array of this kind."""
        return buffer.memory[start:stop]


def unreadable(name: str, dtype: object) -> TypeError:
    return TypeError(f"{name} must hold real numbers, got dtype {dtype}")


def view_of(name: str, interface: Interface, strides: Axes | None, owner: object) -> View:
    """`strides` are in bytes, or None for C order."""
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if dtype.kind not in "fiub":
        raise unreadable(name, dtype)
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask; expected a plain array, without the masked rows")
    address, size = int(interface["data"][0]), dtype.itemsize
    steps, stray = [], address % size != 0
    for length, stride in zip(shape, strides or (), strict=False):
        steps.append(int(stride) // size)
        stray = stray or (length > 1 and stride % size != 0)
    if stray or size > 8 or not dtype.isnative:
        raise TypeError(f"{name} must be aligned and of a native dtype to be read on a GPU")
    return View(address, shape, tuple(steps) or c_steps(shape), dtype, dtype, owner)
