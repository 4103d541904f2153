"""The libraries whose arrays live on a GPU. None is imported: the caller already has."""

import sys
from abc import ABC, abstractmethod
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from fastnms import cuda
from fastnms.cuda.views import Dtype, View, c_steps


def load_runtime() -> ModuleType:
    cuda.require()
    from fastnms.cuda import runtime

    return runtime


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def not_real(name: str, dtype: object) -> TypeError:
    return TypeError(f"{name} must hold real numbers, got dtype {dtype}")


def is_masked(name: str) -> TypeError:
    return TypeError(f"{name} is a masked array; expected a plain one, without the masked rows")


class Library(ABC):
    """One library on the GPU that holds `array`."""

    device: int
    stream: int

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def is_placed(self) -> bool:
        """Whether the array says which GPU it is on."""
        return True

    @abstractmethod
    def view(self, name: str) -> View:
        """The array in place. `name` is the argument's, for errors."""

    @abstractmethod
    def to_numpy(self, name: str) -> Any:
        """A copy of the array."""

    @abstractmethod
    def from_numpy(self, array: Any) -> Any:
        """A copy of this kind, on this GPU."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: Dtype) -> tuple[Any, int]:
        """A new array and its address. The GPU is the current one."""


class Torch(Library):
    """Its array interface refuses `requires_grad` and bfloat16, and so is not used."""

    _dtypes: dict[Any, Any] = {}  # noqa: RUF012 - filled once, in both directions

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self._torch = torch = sys.modules["torch"]
        self.device = array.device.index
        if not self._dtypes:
            dtypes = {np.dtype(code) for code in "?bBhHiIqQefd"}
            pairs = {d: getattr(torch, d.name) for d in dtypes if hasattr(torch, d.name)}
            self._dtypes.update(pairs | {theirs: ours for ours, theirs in pairs.items()})

    @cached_property
    def stream(self) -> int:  # type: ignore[override]
        return self._torch.cuda.current_stream(self.device).cuda_stream

    def view(self, name: str) -> View:
        tensor = _widened(self.array.resolve_neg())
        dtype = self._dtypes.get(tensor.dtype)
        if dtype is None:
            raise not_real(name, tensor.dtype)
        return View(tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), dtype, dtype, tensor)

    def to_numpy(self, name: str) -> Any:
        return tensor_to_numpy(self.array)

    def from_numpy(self, array: Any) -> Any:
        return self._torch.from_numpy(array).to(self.array.device)

    def empty(self, shape: tuple[int, ...], dtype: Dtype) -> tuple[Any, int]:
        tensor = self._torch.empty(shape, dtype=self._dtypes[dtype], device=self.array.device)
        return tensor, tensor.data_ptr()


def _widened(tensor: Any) -> Any:
    """float8 and bfloat16 as float32, since NumPy has neither."""
    is_float8 = tensor.element_size() == 1 and tensor.is_floating_point()
    if is_float8 or tensor.dtype is sys.modules["torch"].bfloat16:
        return tensor.detach().float()
    return tensor


def tensor_to_numpy(tensor: Any) -> Any:
    return _widened(tensor).numpy(force=True)


def _view_of(name: str, interface: dict[str, Any], owner: object) -> View:
    """From a `__cuda_array_interface__`."""
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if dtype.kind not in "fiub":
        raise not_real(name, dtype)
    if interface.get("mask") is not None:
        raise is_masked(name)
    address, strides, size = int(interface["data"][0]), interface.get("strides"), dtype.itemsize
    if not dtype.isnative or size > 8 or any(at % size for at in (address, *(strides or ()))):
        raise TypeError(f"{name} must be aligned and of a native dtype to be read on a GPU")
    steps = tuple(int(stride) // size for stride in strides) if strides else c_steps(shape)
    return View(address, shape, steps, dtype, dtype, owner)


class CuPy(Library):
    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self._cupy = sys.modules["cupy"]
        self.device = array.device.id
        with array.device:
            self.stream = self._cupy.cuda.get_current_stream().ptr

    def view(self, name: str) -> View:
        return _view_of(name, self.array.__cuda_array_interface__, self.array)

    def to_numpy(self, name: str) -> Any:
        with self.array.device:
            return self.array.get()

    def from_numpy(self, array: Any) -> Any:
        with self.array.device:
            return self._cupy.asarray(array)

    def empty(self, shape: tuple[int, ...], dtype: Dtype) -> tuple[Any, int]:
        with self.array.device:
            array = self._cupy.empty(shape, dtype)
        return array, array.data.ptr


class Numba(Library):
    """Numba's device arrays, and any other with their interface. None means the current GPU."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self._runtime = runtime = load_runtime()
        self._interface = interface = {} if array is None else array.__cuda_array_interface__
        self._address = int(interface["data"][0]) if interface and all(interface["shape"]) else 0
        self.stream = int(interface.get("stream") or 0)
        self.device = (
            runtime.device_of(self._address) if self._address else runtime.current_device()
        )

    @property
    def is_placed(self) -> bool:
        return self._address != 0  # an empty array has no memory

    def view(self, name: str) -> View:
        return _view_of(name, self._interface, self.array)

    def to_numpy(self, name: str) -> Any:
        with self._runtime.on_device(self.device):
            return self._runtime.download(self.view(name), self.stream)

    def from_numpy(self, array: Any) -> Any:
        array = np.ascontiguousarray(array)
        with self._runtime.on_device(self.device):
            copy, address = self.empty(array.shape, array.dtype)
            self._runtime.copy_in(address, array, self.stream)
            self._runtime.wait_for(self.stream)
        return copy

    def empty(self, shape: tuple[int, ...], dtype: Dtype) -> tuple[Any, int]:
        return self._runtime.new_array(shape, dtype, like=self.array)


def library_of(value: Any) -> Library | None:
    """None for anything that is not on a GPU."""
    if is_tensor(value):
        return Torch(value) if value.is_cuda else None
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        return CuPy(value)
    return Numba(value) if hasattr(value, "__cuda_array_interface__") else None
