"""The backend of a call that runs on the CPU."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from fastnms.cpu import target as cpu
from fastnms.cuda.libraries import library_of, type_name
from fastnms.facade import tensors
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
        array = value if type(value) is ndarray else self.as_array(name, value)
        if array.dtype.kind in "fiub":
            return array
        if np.can_cast(array.dtype, np.float32):  # as bfloat16 and float8 can
            return array.astype(np.float32)
        if array.dtype.kind == "O" and (held := _held_by(name, value, array)) is not None:
            return self.take(name, held)
        raise TypeError(f"{name} must hold real numbers, got {_describe(name, value, array)}")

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

    def as_array(self, name: str, value: Any) -> HostArray:
        if (quantized := as_quantized(name, value)) is not None:
            values = self.as_array(name, quantized.values)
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
        return self.as_array(name, [self.as_array(name, item) for item in value])


NUMPY = Host()


def _held_by(name: str, value: Any, objects: HostArray) -> HostArray | None:
    """The array in a value that NumPy took for Python objects, if one call gets it."""
    if objects.ndim:  # as from pandas' nullable columns
        held = NUMPY.as_array(name, objects.tolist()) if objects.size else objects.astype(float)
        return None if held.dtype.kind == "O" else held
    openvino = sys.modules.get("openvino")
    if openvino is not None and isinstance(value, openvino.Tensor):
        # For a type that NumPy lacks, such as bfloat16, `data` has the bits under another one.
        return value.data if openvino.Type(value.data.dtype) == value.element_type else None
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"{name} is of type {type_name(value)}, which NumPy cannot read ({error}). "
                "Copy it to the CPU as a NumPy array"
            ) from error
    return None


def _describe(name: str, value: object, array: HostArray) -> str:
    """What came in place of numbers, and what to do."""
    if array.dtype.kind not in "OSUT":
        return f"dtype {array.dtype}"
    if not array.ndim:
        return f"a value of type {type_name(value)}. Convert it to a NumPy array of numbers"
    items = np.ndenumerate(np.asarray(value, object))  # or numbers among strings would be strings
    odd = (at for at in items if np.asarray(at[1]).dtype.kind not in "fiub")
    (row, *_), item = next(odd, ((0,), ""))
    what = f"{type_name(value)} with {item!r}, of type {type_name(item)}, in row {row}"
    if isinstance(item, str | bytes) and name.startswith(("labels", "idxs")):
        return f"{what}. Number the names first, as np.unique(..., return_inverse=True) does"
    return f"{what}. Convert such values to numbers, or drop their rows"
