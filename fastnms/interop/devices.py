"""The libraries whose arrays live on a GPU. None is imported: the caller already has."""

import sys
from functools import cache
from typing import Any

import numpy as np

from fastnms.cuda import availability
from fastnms.cuda.library import Library, unreadable, view_of
from fastnms.cuda.views import Axes, Buffer, DeviceArray, View
from fastnms.interop.containers import type_name
from fastnms.rules import Dtype, HostArray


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
                raise unreadable(name, tensor.dtype)
            tensor, dtype = tensor.detach().float(), np.dtype(np.float32)  # bfloat16 or float8
        return View(tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), dtype, dtype, tensor)

    def from_numpy(self, array: HostArray) -> DeviceArray:
        return sys.modules["torch"].from_numpy(array).to(self.array.device)

    def allocate(self, shape: Axes, dtype: Dtype) -> Buffer:
        torch = sys.modules["torch"]
        tensor = torch.empty(shape, dtype=_torch_dtypes()[dtype], device=self.array.device)
        return Buffer(tensor, tensor.data_ptr(), shape, dtype)


class CuPy(Library):
    def __init__(self, array: DeviceArray) -> None:
        self.array, self.device = array, array.device.id

    def stream(self) -> int:
        with self.array.device:
            return sys.modules["cupy"].cuda.get_current_stream().ptr

    def view(self, name: str) -> View:
        interface = self.array.__cuda_array_interface__
        return view_of(name, interface, interface.get("strides"), self.array)

    def to_numpy(self, name: str) -> HostArray:
        with self.array.device:
            return self.array.get()

    def from_numpy(self, array: HostArray) -> DeviceArray:
        with self.array.device:
            return sys.modules["cupy"].asarray(array)

    def allocate(self, shape: Axes, dtype: Dtype) -> Buffer:
        with self.array.device:
            array = sys.modules["cupy"].empty(shape, dtype)
        return Buffer(array, array.data.ptr, shape, dtype)


class OutOfReach(Library):
    """Any other device array, where numba-cuda cannot reach a GPU. Results stay on the host."""

    knows_device, device = False, 0

    def __init__(self, array: DeviceArray) -> None:
        self.array = array

    def to_numpy(self, name: str) -> HostArray:
        try:
            return np.asarray(self.array.__array__())
        except (AttributeError, TypeError) as error:
            raise TypeError(
                f"{name} is on a GPU, and its type {type_name(self.array)} does not copy itself to "
                f"NumPy ({error}). Nor can fastnms copy it: {availability.lack()}. "
                "Pass a NumPy array"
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
    if availability.lack():
        return OutOfReach(value)
    from fastnms.interop.numba_arrays import Numba

    return Numba(value, interface)
