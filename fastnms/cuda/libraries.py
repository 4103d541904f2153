"""The libraries whose arrays live on a GPU. None is imported: the caller already has."""

import math
import sys
from abc import ABC, abstractmethod
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from fastnms import cuda
from fastnms.cuda.views import Buffer, DeviceArray, Dtype, HostArray, Shape, View, c_steps

Interface: TypeAlias = dict[str, Any]  # a `__cuda_array_interface__`


class Library(ABC):
    """One library on the GPU that holds `array`."""

    array: DeviceArray
    device: int
    knows_device = True  # or else `device` is only the current one
    foreign_context: object = None  # that of its memory, if our kernels cannot run there

    @abstractmethod
    def stream(self) -> int:
        """The handle of the stream that the caller works on."""

    @abstractmethod
    def view(self, name: str) -> View:
        """The array, without a copy. `name` is the argument's, for errors."""

    @abstractmethod
    def to_numpy(self, name: str) -> HostArray:
        """A copy of the array."""

    @abstractmethod
    def from_numpy(self, array: HostArray) -> DeviceArray:
        """A copy of this kind, on this GPU."""

    @abstractmethod
    def allocate(self, shape: Shape, dtype: Dtype) -> Buffer:
        """The GPU must be the current one."""

    def shares_stream(self, other: "Library") -> bool:
        """`other` is on the same GPU, for which torch and CuPy each have one current stream."""
        return type(other) is type(self) or other.stream() == self.stream()

    def part(self, buffer: Buffer, start: int, stop: int) -> DeviceArray:
        """A stretch of a buffer's first axis, as an array of this kind."""
        return buffer.memory[start:stop]


def type_name(value: object) -> str:
    """With its package, as in `pandas.DataFrame`."""
    package, name = type(value).__module__.partition(".")[0], type(value).__name__
    return name if package == "builtins" else f"{package}.{name}"


def _unreadable(name: str, dtype: object) -> TypeError:
    return TypeError(f"{name} must hold real numbers, got dtype {dtype}")


@cache
def _torch_dtypes() -> dict[Any, Any]:
    """From NumPy's dtypes to torch's, and back."""
    torch, dtypes = sys.modules["torch"], {np.dtype(code) for code in "?bBhHiIqQefd"}
    pairs = {dtype: getattr(torch, dtype.name) for dtype in dtypes if hasattr(torch, dtype.name)}
    return pairs | {theirs: ours for ours, theirs in pairs.items()}


class Torch(Library):
    """Its array interface refuses `requires_grad` and bfloat16, and so is not used."""

    def __init__(self, array: DeviceArray) -> None:
        self.array, self.device = array, array.device.index

    def stream(self) -> int:
        return sys.modules["torch"].cuda.current_stream(self.device).cuda_stream

    def view(self, name: str) -> View:
        tensor = self.array.resolve_neg() if self.array.is_neg() else self.array
        dtype = _torch_dtypes().get(tensor.dtype)
        if dtype is None:
            if not tensor.is_floating_point():
                raise _unreadable(name, tensor.dtype)
            tensor, dtype = tensor.detach().float(), np.dtype(np.float32)  # bfloat16 or float8
        return View(tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), dtype, dtype, tensor)

    def to_numpy(self, name: str) -> HostArray:
        tensor: DeviceArray = self.view(name).owner
        return tensor.numpy(force=True)

    def from_numpy(self, array: HostArray) -> DeviceArray:
        return sys.modules["torch"].from_numpy(array).to(self.array.device)

    def allocate(self, shape: Shape, dtype: Dtype) -> Buffer:
        torch = sys.modules["torch"]
        tensor = torch.empty(shape, dtype=_torch_dtypes()[dtype], device=self.array.device)
        return Buffer(tensor, tensor.data_ptr(), shape, dtype)


def _view_of(name: str, interface: Interface, strides: Shape | None, owner: object) -> View:
    """`strides` are in bytes, or None for C order."""
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if dtype.kind not in "fiub":
        raise _unreadable(name, dtype)
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask; expected a plain array, without the masked rows")
    address, size = int(interface["data"][0]), dtype.itemsize
    steps, stray = [], address % size
    for length, stride in zip(shape, strides or (), strict=False):
        steps.append(int(stride) // size)
        stray |= stride % size if length > 1 else 0
    if stray or size > 8 or not dtype.isnative:
        raise TypeError(f"{name} must be aligned and of a native dtype to be read on a GPU")
    return View(address, shape, tuple(steps) or c_steps(shape), dtype, dtype, owner)


class CuPy(Library):
    def __init__(self, array: DeviceArray) -> None:
        self.array, self.device = array, array.device.id

    def stream(self) -> int:
        with self.array.device:
            return sys.modules["cupy"].cuda.get_current_stream().ptr

    def view(self, name: str) -> View:
        interface = self.array.__cuda_array_interface__
        return _view_of(name, interface, interface.get("strides"), self.array)

    def to_numpy(self, name: str) -> HostArray:
        with self.array.device:
            return self.array.get()

    def from_numpy(self, array: HostArray) -> DeviceArray:
        with self.array.device:
            return sys.modules["cupy"].asarray(array)

    def allocate(self, shape: Shape, dtype: Dtype) -> Buffer:
        with self.array.device:
            array = sys.modules["cupy"].empty(shape, dtype)
        return Buffer(array, array.data.ptr, shape, dtype)


class Numba(Library):
    """Numba's device arrays, and any other with their interface. Without one, the current GPU."""

    _context: Any = None  # Numba's, which is slow to look up

    def __init__(self, array: DeviceArray = None, interface: Interface | None = None) -> None:
        self.array, self._interface = array, interface or {}
        self._is_numbas = hasattr(array, "__cuda_ndarray__")
        address = int(interface["data"][0]) if interface and all(interface["shape"]) else 0
        self.knows_device = address != 0  # an empty array has no memory
        self.device = cuda.runtime.device_of(address) if address else cuda.runtime.current_device()
        if interface and not self._is_numbas:
            self.foreign_context = cuda.runtime.foreign_context(address, self.device)

    def stream(self) -> int:
        return int(self._interface.get("stream") or 0)

    def shares_stream(self, other: Library) -> bool:
        return other.stream() == self.stream()

    def view(self, name: str) -> View:
        # Numba's interface passes a broadcast array off as one in C order.
        strides = self.array.strides if self._is_numbas else self._interface.get("strides")
        return _view_of(name, self._interface, strides, self.array)

    def to_numpy(self, name: str) -> HostArray:
        runtime, foreign = cuda.runtime, self.foreign_context
        with runtime.OnDevice(self.device) if foreign is None else runtime.in_context(foreign):
            return runtime.download(self.view(name), self.stream())

    def from_numpy(self, array: HostArray) -> DeviceArray:
        if self.foreign_context is not None:  # in which Numba's arrays are of no use
            return array
        array = np.ascontiguousarray(array)
        with cuda.runtime.OnDevice(self.device):
            buffer = self.allocate(array.shape, array.dtype)
            cuda.runtime.copy_in(buffer.address, array, self.stream())
            cuda.runtime.wait_for(self.stream())
            return self.part(buffer, 0, len(array))

    def allocate(self, shape: Shape, dtype: Dtype) -> Buffer:
        """Bare memory, since making and slicing a Numba array each cost more than a launch."""
        self._context = self._context or cuda.runtime.numba_context()
        memory = self._context.memalloc(math.prod(shape) * dtype.itemsize or 1)
        return Buffer(memory, memory.device_ctypes_pointer.value, shape, dtype)

    def part(self, buffer: Buffer, start: int, stop: int) -> DeviceArray:
        stream = self.array.stream if self._is_numbas else 0
        return cuda.runtime.numba_array(buffer, start, stop, stream)


class OutOfReach(Numba):
    """The same where numba-cuda cannot reach a GPU. Results stay on the host."""

    knows_device, device = False, 0

    def __init__(self, array: DeviceArray) -> None:
        self.array = array

    def to_numpy(self, name: str) -> HostArray:
        try:
            return np.asarray(self.array.__array__())
        except (AttributeError, TypeError) as error:
            raise TypeError(
                f"{name} is on a GPU, and its type {type_name(self.array)} does not copy itself to "
                f"NumPy ({error}). Nor can fastnms copy it: {cuda.lack()}. Pass a NumPy array"
            ) from None

    def from_numpy(self, array: HostArray) -> DeviceArray:
        return array


def library_of(value: DeviceArray) -> Library | None:
    """None for anything that is not on an NVIDIA GPU."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        # The build of torch for ROCm calls its GPUs "cuda" too.
        return Torch(value) if value.is_cuda and torch.version.hip is None else None
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        return CuPy(value)
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return None
    return OutOfReach(value) if cuda.lack() else Numba(value, interface)
