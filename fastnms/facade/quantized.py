"""Integers that stand for real numbers, as edge accelerators put them out."""

from typing import Any, Generic, TypeVar

import numpy as np

from fastnms.facade.options import number
from fastnms.interop.containers import unwrapped
from fastnms.interop.tensors import is_tensor, item_of, to_numpy
from fastnms.rules import HostArray

Values = TypeVar("Values")


class Quantized(Generic[Values]):
    """Stands for the float32 array `(values - zero_point) * scale`.

    Pass it wherever boxes, scores or objectness are taken, and the result is exactly that
    array's. `multiclass_nms` reads 8-bit values in place. It can be indexed and transposed like
    its values, which copies nothing. A per-tensor quantised torch tensor needs no wrapping.

    Args:
        values: An array or a tensor of integers.
        scale: Positive and finite.
        zero_point: The integer that stands for 0.

    Raises:
        TypeError: `values` are not integers, or another argument is not a number.
        ValueError: `scale` or `zero_point` is out of range.

    Examples:
        >>> head = fastnms.Quantized(np.int8([[-128, -128, -88, -88, 122, -100]]), 0.004, -128)
        >>> fastnms.multiclass_nms(head[:, :4], head[:, 4:], score_threshold=0.25).scores
        array([1.], dtype=float32)
    """

    __slots__ = "_scale", "_values", "_zero_point"

    def __init__(self, values: Values, scale: float, zero_point: int = 0) -> None:
        array: Any = values
        if not hasattr(values, "dtype"):
            array = unwrapped("the values of Quantized", values, np.asarray(values))
        if "int" not in str(getattr(array.dtype, "name", array.dtype)) or "q" in str(array.dtype):
            raise TypeError(f"the values of Quantized must be integers, got dtype {array.dtype}")
        # TFLite's interpreter, for one, gives them as arrays of one item.
        factor, zero = number("scale", _only(scale)), number("zero_point", _only(zero_point))
        if not _SMALLEST <= factor <= _LARGEST:
            raise ValueError(f"scale must be positive and finite in float32, got {scale}")
        if not (abs(zero) <= 2**23 and zero.is_integer()):
            raise ValueError(f"zero_point must be a whole number within ±2**23, got {zero_point}")
        self._values, self._scale, self._zero_point = array, factor, int(zero)

    @property
    def values(self) -> Values:
        return self._values

    @property
    def scale(self) -> float:
        return self._scale

    @property
    def zero_point(self) -> int:
        return self._zero_point

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._values.shape)

    @property
    def ndim(self) -> int:
        return len(self._values.shape)

    @property
    def T(self) -> "Quantized[Values]":
        return self._like(self._values.T)

    def transpose(self, *axes: Any) -> "Quantized[Values]":
        return self._like(self._values.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> "Quantized[Values]":
        return self._like(self._values.swapaxes(first, second))

    def reshape(self, *shape: Any) -> "Quantized[Values]":
        return self._like(self._values.reshape(*shape))

    def __getitem__(self, index: Any) -> "Quantized[Values]":
        return self._like(self._values[index])

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        values = to_numpy(self._values) if is_tensor(self._values) else np.asarray(self._values)
        return np.asarray(dequantized(values, self._scale, self._zero_point), dtype)

    def __repr__(self) -> str:
        return f"Quantized({self._values!r}, {self._scale}, {self._zero_point})"

    def _like(self, values: Values) -> "Quantized[Values]":
        other = object.__new__(Quantized)  # the rest has been checked
        other._values, other._scale, other._zero_point = values, self._scale, self._zero_point
        return other


_SMALLEST, _LARGEST = 2.0**-149, float(np.finfo(np.float32).max)


def _only(value: Any) -> Any:
    return item_of(value) if getattr(value, "shape", None) in ((), (1,)) else value


def dequantized(values: HostArray, scale: float, zero_point: float) -> HostArray:
    exact = np.float32 if values.itemsize <= 2 else np.float64
    steps = np.subtract(values, zero_point, dtype=exact).astype(np.float32, copy=False)
    with np.errstate(over="ignore"):
        return steps * np.float32(scale)


def as_quantized(name: str, value: object) -> Quantized[Any] | None:
    """None for anything that is not quantised."""
    if isinstance(value, Quantized):
        return value
    if not (is_tensor(value) and value.is_quantized):
        return None
    if "per_tensor" not in str(value.qscheme()):
        raise TypeError(f"{name} is quantised per channel; expected one scale. Dequantise it first")
    return Quantized(value.int_repr(), value.q_scale(), value.q_zero_point())
