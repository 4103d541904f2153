"""Numbers, one at a time. Integers have 64 bits, and a *word* is one that is used for its bits."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numba.core import base, cgutils, imputils, types
from numba.core.extending import lower_builtin, models, register_model

from fastnms.cpu.lang.primitive import (
    I64,
    Builder,
    Use,
    Value,
    double,
    integer,
    lowers,
    scalar_type,
)

__all__ = [
    "Like",
    "bit_length",
    "count_bits",
    "exp",
    "largest_finite",
    "log",
    "lowest_bit",
    "same_type",
    "set_bits",
    "sqrt",
    "without_lowest",
]

Like: TypeAlias = Any  # only its scalar type counts: a number, a span, or as in `np.int32`
Number: TypeAlias = Any  # an integer or a float, as some `Like` says

_WORD = 2**64


class Float64(float):
    """A float that computes as Numba's do: it overflows and divides by 0 without an exception."""

    __array_priority__ = 1  # so that NumPy's scalars leave an operation to this class

    def __neg__(self) -> float:
        return type(self)(-float(self))

    def __abs__(self) -> float:
        return type(self)(math.fabs(self))


class Float32(Float64):
    """It stays one only beside another. NumPy's would stay one beside a bare `0.5` too."""

    dtype = np.dtype(np.float32)

    def __new__(cls, value: float) -> "Float32":
        return super().__new__(cls, np.float32(float(value)))


def _add_to_floats(operation: Callable[[Number, Number], Number]) -> None:
    def apply(a: Number, b: Number) -> float:
        if not all(map(np.isscalar, (a, b))):
            return NotImplemented
        wide = operation(np.float64(float(a)), np.float64(float(b)))
        return Float32(wide) if {type(a), type(b)} <= {Float32, bool} else Float64(wide)

    setattr(Float64, f"__{operation.__name__}__", apply)
    setattr(Float64, f"__r{operation.__name__}__", lambda b, a: apply(a, b))


for _operation in operator.add, operator.sub, operator.mul, operator.truediv, operator.pow:
    _add_to_floats(_operation)


def dtype_of(like: Like) -> np.dtype[Any]:
    if isinstance(like, type):
        return np.dtype(like)
    return getattr(like, "dtype", np.dtype(np.float64 if isinstance(like, float) else np.int64))


def to_numpy(value: Number, dtype: np.dtype[Any]) -> np.generic:
    """As LLVM converts: an integer loses its high bits."""
    if dtype.kind == "f":
        return dtype.type(float(value))
    return np.uint64(int(value) % _WORD).astype(dtype)


def from_numpy(value: np.generic) -> Number:
    if isinstance(value, np.floating):
        return (Float32 if value.itemsize == 4 else Float64)(float(value))
    return int(value.astype(np.int64))


def same_type(value: Number, like: Like) -> Number:
    """A number in the scalar type of `like`."""
    return from_numpy(to_numpy(value, dtype_of(like)))


@lowers(same_type, lambda value, like: scalar_type(like))
def _(use: Use, value: Value, like: Value) -> Value:
    return use.cast(value, 0, use.returns)


def largest_finite(like: Like) -> float:
    return from_numpy(np.finfo(dtype_of(like)).max)


@lowers(largest_finite, scalar_type)
def _(use: Use, like: Value) -> Value:
    return use.llvm(use.returns)(float(np.finfo(use.returns.name).max))


# Those of `math`, in float64, but with an infinity or a NaN where they would raise.


def exp(value: float) -> float:
    try:
        return Float64(math.exp(value))
    except OverflowError:
        return Float64(math.inf)


def log(value: float) -> float:
    return Float64(math.log(value) if value > 0 else np.log(float(value)))


def sqrt(value: float) -> float:
    return Float64(np.sqrt(float(value)))


def _lower_to_intrinsic(function: Callable[[float], float]) -> None:
    @lowers(function, double)
    def _(use: Use, value: Value) -> Value:
        value = use.cast(value, 0, types.float64)
        return use.external(f"llvm.{function.__name__}.f64", value.type, value)


for _function in exp, log, sqrt:
    _lower_to_intrinsic(_function)


# Words.


def count_bits(word: int) -> int:
    return (word % _WORD).bit_count()


@lowers(count_bits, integer)
def _(use: Use, word: Value) -> Value:
    return use.builder.ctpop(use.cast(word, 0))


def bit_length(word: int) -> int:
    return (word % _WORD).bit_length()


@lowers(bit_length, integer)
def _(use: Use, word: Value) -> Value:
    return use.builder.sub(I64(64), use.builder.ctlz(use.cast(word, 0), cgutils.false_bit))


def lowest_bit(word: int) -> int:
    """The position of the lowest set bit; 64 if there is none."""
    return next(set_bits(word), 64)


@lowers(lowest_bit, integer)
def _(use: Use, word: Value) -> Value:
    return use.builder.cttz(use.cast(word, 0), cgutils.false_bit)


def without_lowest(word: int) -> int:
    """With its lowest set bit cleared. Python's `word - 1` would not wrap round."""
    return same_type(word & (word - 1), np.int64)


@lowers(without_lowest, integer)
def _(use: Use, word: Value) -> Value:
    return _clear_lowest(use.builder, use.cast(word, 0))


def _clear_lowest(builder: Builder, word: Value) -> Value:
    return builder.and_(word, builder.sub(word, I64(1)))


def set_bits(word: int) -> Iterator[int]:
    """The positions of the set bits, from the lowest up."""
    return (position for position in range(64) if (word >> position) & 1)


class _SetBits(types.SimpleIteratorType):
    """A pointer to the bits that are left."""


register_model(_SetBits)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, I64.as_pointer())
)


@lowers(set_bits, lambda _: _SetBits("set_bits", types.int64))
def _(use: Use, word: Value) -> Value:
    return cgutils.alloca_once_value(use.builder, use.cast(word, 0))


@lower_builtin("iternext", _SetBits)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _(_: base.BaseContext, builder: Builder, __: object, args: Sequence[Value], step: Any) -> None:
    word = builder.load(args[0])
    step.set_valid(builder.icmp_unsigned("!=", word, I64(0)))
    step.yield_(builder.cttz(word, cgutils.false_bit))
    builder.store(_clear_lowest(builder, word), args[0])
