"""`Lanes`: 16 numbers in one LLVM vector, with the operators of a scalar.

One formula therefore compiles for a single box and for 16 at once. LLVM maps the vector to what
the CPU has: one AVX-512 register, two of AVX2, or four of SSE2 or NEON. A scalar operand is
converted to the vector's dtype and repeated; a comparison gives a mask.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.datamodel import DataModelManager
from numba.core.extending import models, register_model
from numba.core.registry import cpu_target

from fastnms.cpu.lang.primitive import (
    I32,
    I64,
    Builder,
    Emitter,
    NumbaType,
    Use,
    Value,
    as_first,
    integer,
    item_type,
    lowers,
    scalar_type,
)
from fastnms.cpu.lang.scalars import (
    Float32,
    Float64,
    Like,
    dtype_of,
    from_numpy,
    same_type,
    to_numpy,
)

__all__ = [
    "ALL_LANES",
    "LANES",
    "WIDE",
    "IntegerLanes",
    "Lanes",
    "as_bits",
    "bits",
    "convert",
    "from_bits",
    "largest",
    "max",
    "min",
    "repeat",
    "smallest",
    "total",
    "vector_of",
    "where",
]

# A type checker sees a vector as the scalar whose operators it has, and a mask as a `bool`.
Lanes: TypeAlias = float
IntegerLanes: TypeAlias = int
Operand: TypeAlias = Any  # a `Vector` or a scalar
Numbers = TypeVar("Numbers", int, float)

LANES = 16
ALL_LANES = (1 << LANES) - 1
WIDE = 64  # lanes of a byte each, or the bits of a word


class Vector:
    """Lanes in Python. `_add_operator` gives it its operators."""

    __array_ufunc__ = None  # so that NumPy's scalars leave an operation to this class

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array, self.dtype = array, array.dtype

    def __abs__(self) -> "Vector":
        return Vector(abs(self.array))

    def __bool__(self) -> NoReturn:
        raise TypeError("a kernel cannot branch on a vector: use `where` or `bits`")

    def __repr__(self) -> str:
        return f"Lanes({self.array})"


def vector(array: np.ndarray[Any, Any]) -> Operand:
    return Vector(array)


def array_of(value: Operand, like: Like = None) -> np.ndarray[Any, Any]:
    """A vector's lanes, or a scalar in the dtype of `like`."""
    if not isinstance(value, Vector):
        return np.asarray(to_numpy(value, dtype_of(value if like is None else like)))
    assert like is None or value.dtype == dtype_of(like), "vectors of different dtypes"
    return value.array


def _arrays_of(a: Operand, b: Operand) -> list[np.ndarray[Any, Any]]:
    like = b if isinstance(b, Vector) and not isinstance(a, Vector) else a
    return [array_of(a, like), array_of(b, like)]


class LanesType(types.Type):
    def __init__(self, dtype: NumbaType, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({count} x {dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: LanesType) -> None:
        item = manager[kind.dtype].get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, kind.count))


def _common_type(*kinds: NumbaType) -> NumbaType:
    """That of the first vector among the operands, or else the one that holds all the scalars."""
    vectors = [kind for kind in kinds if isinstance(kind, LanesType)]
    if vectors:
        return vectors[0]
    return cpu_target.typing_context.unify_types(*map(types.unliteral, kinds))


def _mask_for(*kinds: NumbaType) -> NumbaType:
    return LanesType(types.boolean, _common_type(*kinds).count)


def shuffle(builder: Builder, first: Value, order: Sequence[int], second: Value = None) -> Value:
    indices = ir.VectorType(I32, len(order))(list(order))
    return builder.shuffle_vector(first, second or first.type(ir.Undefined), indices)


def operand(use: Use, value: Value, position: int, kind: NumbaType) -> Value:
    """The argument at `position` as a `kind`, which may be a vector where it is a scalar."""
    if isinstance(use.types[position], LanesType):
        assert use.types[position] == kind, "vectors of different dtypes"
        return value
    if not isinstance(kind, LanesType):
        return use.cast(value, position, kind)
    scalar = use.cast(value, position, kind.dtype)
    first = use.builder.insert_element(use.llvm(kind)(ir.Undefined), scalar, I32(0))
    return shuffle(use.builder, first, [0] * kind.count)


# Operators. Each emitter takes the builder, the operands' dtype, and the operands.


def _instruction(for_integers: str, for_floats: str = "") -> Emitter:
    return lambda builder, dtype, a, b: getattr(
        builder, for_floats if isinstance(dtype, types.Float) else for_integers
    )(a, b)


def _comparison(symbol: str) -> Emitter:
    def emit(builder: Builder, dtype: NumbaType, a: Value, b: Value) -> Value:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(symbol, a, b)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, a, b)

    return emit


def _extreme(symbol: str) -> Emitter:
    beats = _comparison(symbol)
    return lambda builder, dtype, a, b: builder.select(beats(builder, dtype, b, a), b, a)


def _add_operator(
    operation: Callable[[Operand, Operand], Operand],
    emit: Emitter,
    returns: Callable[..., NumbaType] = _common_type,
) -> None:
    name = operation.__name__.strip("_")
    setattr(Vector, f"__{name}__", lambda a, b: Vector(operation(*_arrays_of(a, b))))
    setattr(Vector, f"__r{name}__", lambda b, a: Vector(operation(*_arrays_of(a, b))))

    def lower(use: Use, a: Value, b: Value) -> Value:
        kind = _common_type(*use.types)
        return emit(use.builder, kind.dtype, operand(use, a, 0, kind), operand(use, b, 1, kind))

    for spelling in {operation, getattr(operator, f"i{name}", operation)}:  # `+` and `+=`
        for classes in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
            lowers(spelling, returns, *classes)(lower)


_add_operator(operator.add, _instruction("add", "fadd"))
_add_operator(operator.sub, _instruction("sub", "fsub"))
_add_operator(operator.mul, _instruction("mul", "fmul"))
_add_operator(operator.truediv, _instruction("", "fdiv"))
_add_operator(operator.and_, _instruction("and_"))
_add_operator(operator.or_, _instruction("or_"))
_add_operator(operator.xor, _instruction("xor"))
_add_operator(operator.lshift, _instruction("shl"))
_add_operator(operator.rshift, _instruction("ashr"))
_add_operator(operator.lt, _comparison("<"), _mask_for)
_add_operator(operator.le, _comparison("<="), _mask_for)
_add_operator(operator.eq, _comparison("=="), _mask_for)
_add_operator(operator.ge, _comparison(">="), _mask_for)
_add_operator(operator.gt, _comparison(">"), _mask_for)


@lowers(abs, as_first, LanesType)
def _(use: Use, values: Value) -> Value:
    kind = use.returns
    return use.external(f"llvm.fabs.v{kind.count}f{kind.dtype.bitwidth}", values.type, values)


def where(mask: bool, a: Numbers, b: Numbers) -> Numbers:
    """`a if mask else b` without a branch, lane by lane. Of two scalars, `a` sets the type."""
    if isinstance(mask, Vector):
        return vector(np.where(mask.array, *_arrays_of(a, b)))
    return a if mask else same_type(b, a)


def _choice_type(mask: NumbaType, a: NumbaType, b: NumbaType) -> NumbaType:
    kind = b if isinstance(b, LanesType) else types.unliteral(a)
    return LanesType(scalar_type(kind), mask.count) if isinstance(mask, LanesType) else kind


@lowers(where, _choice_type)
def _(use: Use, mask: Value, a: Value, b: Value) -> Value:
    a, b = operand(use, a, 1, use.returns), operand(use, b, 2, use.returns)
    chosen = use.builder.select(mask, a, b)
    chosen.set_metadata("unpredictable", use.builder.module.add_metadata([]))
    return chosen


def _winner(beats: Callable[[Operand, Operand], bool], a: Operand, b: Operand) -> Operand:
    if isinstance(a, Vector) or isinstance(b, Vector):
        return where(beats(b, a), b, a)
    winner = b if beats(b, a) else a
    widens = (isinstance(a, float) or isinstance(b, float)) and not type(a) is type(b) is Float32
    return Float64(winner) if widens else winner


def max(*values: Numbers) -> Numbers:
    """As in Python, an earlier value wins unless a later one beats it: `max(0, nan)` is 0."""
    return reduce(lambda a, b: _winner(operator.gt, a, b), values)


def min(*values: Numbers) -> Numbers:
    return reduce(lambda a, b: _winner(operator.lt, a, b), values)


def _lower_extreme(function: Callable[..., object], combine: Emitter) -> None:
    @lowers(function, _common_type)
    def _(use: Use, *values: Value) -> Value:
        operands = [operand(use, value, i, use.returns) for i, value in enumerate(values)]
        return reduce(lambda a, b: combine(use.builder, scalar_type(use.returns), a, b), operands)


_lower_extreme(max, _extreme(">"))
_lower_extreme(min, _extreme("<"))


def _reduction(
    combine: Callable[[Operand, Operand], Operand], emit: Emitter
) -> Callable[[Numbers], Numbers]:
    """It combines the two halves until one lane is left, so that both forms round alike."""

    def reduction(values: Operand) -> Operand:
        while len(values.array) > 1:
            values = combine(*map(Vector, np.split(values.array, 2)))
        return from_numpy(values.array[0])

    @lowers(reduction, item_type)
    def _(use: Use, values: Value) -> Value:
        dtype = use.types[0].dtype
        while (half := values.type.count // 2) > 0:
            low = shuffle(use.builder, values, range(half))
            high = shuffle(use.builder, values, range(half, 2 * half))
            values = emit(use.builder, dtype, low, high)
        result = use.builder.extract_element(values, I32(0))
        return use.context.cast(use.builder, result, dtype, use.returns)

    return reduction


largest = _reduction(max, _extreme(">"))
smallest = _reduction(min, _extreme("<"))
total = _reduction(operator.add, _instruction("add", "fadd"))


# Making and converting vectors.


def repeat(value: float, like: Like) -> Operand:
    """A number in every lane, in the scalar type of `like`."""
    return Vector(np.full(LANES, array_of(value, like)))


@lowers(repeat, lambda _, like: LanesType(scalar_type(like)))
def _(use: Use, value: Value, like: Value) -> Value:
    return operand(use, value, 0, use.returns)


def vector_of(*values: float) -> Lanes:
    """A short vector with a lane for each number. It has the operators and `total`."""
    return vector(np.array([array_of(value) for value in values]))


@lowers(vector_of, lambda *kinds: LanesType(scalar_type(kinds[0]), len(kinds)))
def _(use: Use, *values: Value) -> Value:
    made = use.llvm(use.returns)(ir.Undefined)
    for lane, value in enumerate(values):
        made = use.builder.insert_element(made, value, I32(lane))
    return made


def convert(values: Lanes, like: Like) -> Operand:
    """Like `astype`. A float that becomes an integer must fit, and an integer must be signed."""
    return Vector(array_of(values).astype(dtype_of(like)))


@lowers(convert, lambda _, like: LanesType(scalar_type(like)))
def _(use: Use, values: Value, like: Value) -> Value:
    old, new = use.types[0].dtype, use.returns.dtype
    wider = new.bitwidth > old.bitwidth
    name = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "sext" if wider else "trunc",
    }[isinstance(old, types.Float), isinstance(new, types.Float)]
    return values if old == new else getattr(use.builder, name)(values, use.llvm(use.returns))


def as_bits(values: Lanes) -> IntegerLanes:
    """The bits of floats, as signed integers. It takes a scalar too."""
    patterns = array_of(values).view(f"i{dtype_of(values).itemsize}")
    return vector(patterns) if isinstance(values, Vector) else int(patterns)


def _bits_type(kind: NumbaType) -> NumbaType:
    if isinstance(kind, LanesType):
        return LanesType(types.Integer.from_bitwidth(kind.dtype.bitwidth))
    return types.int64


@lowers(as_bits, _bits_type)
def _(use: Use, values: Value) -> Value:
    if isinstance(use.returns, LanesType):
        return use.builder.bitcast(values, use.llvm(use.returns))
    return use.builder.sext(use.builder.bitcast(values, ir.IntType(use.types[0].bitwidth)), I64)


def from_bits(patterns: IntegerLanes, like: Like) -> Lanes:
    """The inverse of `as_bits`, for floats in the scalar type of `like`."""
    dtype = dtype_of(like)
    if isinstance(patterns, Vector):
        return vector(patterns.array.view(dtype))
    return from_numpy(to_numpy(patterns, np.dtype(f"i{dtype.itemsize}")).view(dtype))


def _floats_type(patterns: NumbaType, like: NumbaType) -> NumbaType:
    return LanesType(scalar_type(like)) if isinstance(patterns, LanesType) else scalar_type(like)


@lowers(from_bits, _floats_type)
def _(use: Use, patterns: Value, like: Value) -> Value:
    if not isinstance(use.returns, LanesType):
        patterns = use.cast(patterns, 0, types.Integer.from_bitwidth(use.returns.bitwidth))
    return use.builder.bitcast(patterns, use.llvm(use.returns))


def bits(mask: bool) -> int:
    """A mask as a word, with lane 0 in the lowest bit."""
    assert isinstance(mask, Vector)
    return same_type(sum(1 << lane for lane in np.flatnonzero(mask.array).tolist()), np.int64)


@lowers(bits, integer)
def _(use: Use, mask: Value) -> Value:
    return use.builder.zext(use.builder.bitcast(mask, ir.IntType(mask.type.count)), I64)
