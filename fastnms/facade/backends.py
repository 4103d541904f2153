"""A *backend* is the bridge between the caller's kind of array and a target."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from fastnms.cpu import target as cpu
from fastnms.cuda.availability import admit
from fastnms.cuda.library import Library
from fastnms.cuda.views import Input, View
from fastnms.facade.quantized import as_quantized, dequantized
from fastnms.interop import containers, tensors
from fastnms.interop.devices import library_of
from fastnms.rules import Array, Coding, Dtype, Found, Head, HostArray, Image, Options, checks

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_LABEL_BOUND = np.float64(checks.LABEL_BOUND)  # a Python float would overflow beside float16


class Target(Protocol):
    """Where the kernels are: `cpu.target`, or a GPU."""

    def suppress(self, images: Sequence[Image], options: Options) -> Found: ...
    def detect(self, head: Head, options: Options) -> Found: ...
    def pairwise(self, first: Array, second: Array, options: Options, dtype: Dtype) -> Found: ...


class Host:
    """For a call that runs on the CPU."""

    target: Target = cpu

    def __init__(self, give: Callable[[Array], Array] | None = None) -> None:
        """`give` turns a result into the caller's kind, unless it is that already."""
        self.give = give

    def take(self, name: str, value: object) -> Array:
        """`value` as a real-valued array, without a copy where there can be none."""
        array = value if type(value) is ndarray else self._as_array(name, value)
        if array.dtype.kind in "fiub":
            return array
        array = containers.unwrapped(name, value, array)
        if array.dtype.kind in "fiub":
            return array
        if np.can_cast(array.dtype, np.float32):  # as bfloat16 and float8 can
            return array.astype(np.float32)
        raise TypeError(
            f"{name} must hold real numbers, got {containers.describe(name, value, array)}"
        )

    def convert(self, array: Array, dtype: Dtype) -> Array:
        return array if array.dtype is dtype else array.astype(dtype, copy=False)

    def whole_numbers(self, name: str, labels: Array) -> Array:
        """Labels as int32, int64 or uint64."""
        kind, size = labels.dtype.kind, labels.itemsize
        if kind != "f":
            wide = np.dtype(f"{kind}8") if size == 8 else _INT64
            return self.convert(labels, _INT32 if size < 4 or (kind, size) == ("i", 4) else wide)
        with np.errstate(invalid="ignore"):
            whole = labels.astype(_INT64)
            sound = checks.is_whole_label(labels, whole, _LABEL_BOUND)
        if not sound.all():
            row = sound.argmin()
            raise ValueError(
                f"{name} must hold whole numbers that fit int64, but row {row} is {labels[row]}"
            )
        return whole

    def to_numpy(self, array: Array) -> HostArray:
        return array

    def _as_array(self, name: str, value: Any) -> HostArray:
        if (quantized := as_quantized(name, value)) is not None:
            values = self._as_array(name, quantized.values)
            return dequantized(values, quantized.scale, quantized.zero_point)
        if tensors.is_tensor(value):
            return tensors.to_numpy(value)
        if source := library_of(value):
            return source.to_numpy(name)
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(value, masked.MaskedArray):
            raise TypeError(
                f"{name} is a masked array; expected a plain one, without the masked rows"
            )
        try:
            return np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
        except (TypeError, RuntimeError):
            if not isinstance(value, list | tuple):
                raise
        # It holds tensors that refuse NumPy, as those with `requires_grad` do.
        return self._as_array(name, [self._as_array(name, item) for item in value])


NUMPY = Host()


class Gpu(Host):
    """Device arrays become views. Host arrays are read as on the host, and copied over last."""

    def __init__(
        self,
        sources: Sequence[Library],
        options: Options,
        give_on_host: Callable[[HostArray], object] | None,
    ) -> None:
        """`sources` are the call's device arrays. Without any, results go back to the host."""
        placed = admit(sources, options)  # so numba-cuda works, which these imports need
        from fastnms.cuda.target import CudaTarget
        from fastnms.interop.numba_arrays import Numba, result_to_numpy

        self.target = self._gpu = CudaTarget(placed or [Numba()])
        if sources:
            super().__init__()
        elif give_on_host is None:
            super().__init__(result_to_numpy)
        else:
            super().__init__(lambda result: give_on_host(result_to_numpy(result)))
        self._sources = {id(source.array): source for source in sources}
        self._float_labels: list[tuple[str, View]] = []

    def take(self, name: str, value: object) -> Input:
        source = self._sources.get(id(value))
        if source is not None and not getattr(value, "is_quantized", False):
            return source.view(name)
        if isinstance(value, View):  # it has been taken already
            return value
        quantized = as_quantized(name, value)
        # The integers of a quantised tensor are a new tensor, which is not among the sources.
        source = library_of(value if quantized is None else quantized.values)
        if source is None:
            return super().take(name, value)
        view = source.view(name)
        if quantized is None:
            return view
        return view.coded(Coding(quantized.scale, quantized.zero_point))

    def convert(self, array: Input, dtype: Dtype) -> Input:
        return array.astype(dtype) if isinstance(array, View) else super().convert(array, dtype)

    def whole_numbers(self, name: str, labels: Input) -> Input:
        if not isinstance(labels, View):
            return super().whole_numbers(name, labels)
        if labels.dtype.kind == "f":  # a kernel checks them as it reads them
            self._float_labels.append((name, labels))
        return labels

    def to_numpy(self, array: Input) -> HostArray:
        """It is called to name a refused value. As on the host, a bad label is named first."""
        while self._float_labels:
            name, labels = self._float_labels.pop(0)
            super().whole_numbers(name, self._gpu.download(labels))
        return self._gpu.download(array) if isinstance(array, View) else array
