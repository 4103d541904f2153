"""The backend of a call that runs on the CPU."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from fastnms.cpu import target as cpu
from fastnms.cuda.libraries import library_of
from fastnms.facade import containers, tensors
from fastnms.facade.quantized import as_quantized, dequantized
from fastnms.facade.types import HostArray
from fastnms.rules import Array, Head, Image, Options, Results, Selection

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


class Target(Protocol):
    """Where the kernels are: `cpu.target`, or a GPU. A bad value raises `BadValues`."""

    def suppress(self, images: Sequence[Image], options: Options) -> Sequence[Results]: ...
    def detect(self, head: Head, options: Options, selection: Selection) -> Sequence[Results]: ...
    def pairwise(
        self, first: Array, second: Array, options: Options, dtype: np.dtype[Any]
    ) -> Array: ...


class Host:
    """A *backend* is the bridge between the caller's kind of array and a target."""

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

    def convert(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return array if array.dtype is dtype else array.astype(dtype, copy=False)

    def whole_numbers(self, name: str, labels: Array) -> Array:
        """Labels as int32, int64 or uint64."""
        kind, size = labels.dtype.kind, labels.itemsize
        if kind != "f":
            wide = np.dtype(f"{kind}8") if size == 8 else _INT64
            return self.convert(labels, _INT32 if size < 4 or (kind, size) == ("i", 4) else wide)
        with np.errstate(invalid="ignore"):
            whole = labels.astype(_INT64)
            wrong = whole != labels
            if size > 2:
                wrong |= labels >= 2.0**63  # which Arm rounds to a value that compares equal
        if wrong.any():
            row = wrong.argmax()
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
