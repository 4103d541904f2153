"""`Span`: a pointer and a length, which kernels index and slice like a 1-D array.

It has no negative indices, no strides and no reference count, so an access is one instruction,
and it compiles faster than an array does. NUMBA_BOUNDSCHECK=1 checks every access.
"""

import operator
import sys
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.extending import models, register_model

from fastnms.cpu.compiler.primitive import (
    I8,
    I32,
    I64,
    Call,
    NumbaType,
    Value,
    integer,
    nothing,
    primitive,
    scalar_type,
)

Span: TypeAlias = Any

_HUGE_PAGE, _MADV_HUGEPAGE = 2**21, 14


class SpanType(types.Type):
    def __init__(self, dtype: NumbaType) -> None:
        self.dtype = dtype
        super().__init__(f"Span({dtype})")


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, kind: SpanType) -> None:
        super().__init__(
            manager, kind, [("data", types.CPointer(kind.dtype)), ("nitems", types.int64)]
        )


def _make(call: Call, pointer: Value, length: Value, kind: NumbaType = None) -> Value:
    struct = call.llvm(kind or call.returns)
    pointer = call.builder.bitcast(pointer, struct.elements[0])
    made = call.builder.insert_value(struct(ir.Undefined), pointer, 0)
    return call.builder.insert_value(made, length, 1)


def _field(call: Call, container: Value, name: str) -> Value:
    return call.context.data_model_manager[call.types[0]].get(call.builder, container, name)


def address(call: Call, container: Value, index: Value, count: int) -> Value:
    """Where `count` items start. The first two arguments are a span or array, and an index."""
    index = call.cast(index, 1, types.int64)
    call.check_range(index, I64(count), _field(call, container, "nitems"))
    return call.builder.gep(_field(call, container, "data"), [index], inbounds=True)


@primitive(lambda array: SpanType(array.dtype))
def span(call: Call, array: Value) -> Value:
    """The items of a C-contiguous array."""
    assert call.types[0].layout == "C"
    return _make(call, _field(call, array, "data"), _field(call, array, "nitems"))


@primitive(integer, (len, SpanType))
def _length(call: Call, items: Value) -> Value:
    return _field(call, items, "nitems")


def _item_type(items: SpanType, _: NumbaType) -> NumbaType:
    """Integers are read as int64: Numba turns a mix of signed and unsigned ones into floats."""
    return types.int64 if isinstance(items.dtype, types.Integer) else items.dtype


@primitive(_item_type, (operator.getitem, SpanType, types.Integer))
def _get(call: Call, items: Value, index: Value) -> Value:
    item = call.builder.load(address(call, items, index, 1))
    return call.context.cast(call.builder, item, call.types[0].dtype, call.returns)


@primitive(nothing, (operator.setitem, SpanType, types.Integer, types.Type))
def _set(call: Call, items: Value, index: Value, value: Value) -> None:
    call.builder.store(call.cast(value, 2, call.types[0].dtype), address(call, items, index, 1))


@primitive(lambda items, *_: items)
def part(call: Call, items: Value, start: Value, stop: Value) -> Value:
    """`items[start:stop]`, for bounds that lie inside."""
    count = call.builder.sub(call.cast(stop, 2, types.int64), call.cast(start, 1, types.int64))
    call.check_range(call.cast(start, 1, types.int64), count, _field(call, items, "nitems"))
    return _make(call, address(call, items, start, 0), count)


@primitive(lambda dtype, _: SpanType(scalar_type(dtype)))
def stack(call: Call, dtype: Value, count: Value) -> Value:
    """A constant number of uninitialised items, which live until the function returns."""
    length = call.types[1].literal_value
    with call.builder.goto_entry_block():
        pointer = call.builder.alloca(ir.ArrayType(call.llvm(call.returns.dtype), length))
    return _make(call, pointer, I64(length))


@primitive(lambda *_: types.int64)
def item_size(call: Call, like: Value) -> Value:
    """The bytes in one item: a constant, so a branch on it costs nothing."""
    return I64(scalar_type(call.types[0]).bitwidth // 8)


@primitive(lambda value, like: scalar_type(like))
def same_type(call: Call, value: Value, like: Value) -> Value:
    """A number in the scalar type of `like`."""
    return call.cast(value, 0, call.returns)


# Scratch memory. An arena is a span of bytes: `take` splits it, and passes the rest on.


@primitive(lambda _: SpanType(types.uint8))
def allocate(call: Call, size: Value) -> Value:
    """An arena from the heap. It is empty if memory has run out."""
    builder, pointer = call.builder, call.external("malloc", I8.as_pointer(), size)
    length = builder.select(cgutils.is_null(builder, pointer), I64(0), size)
    if sys.platform == "linux":
        # As NumPy does for large arrays: huge pages spare most page faults and TLB misses.
        with builder.if_then(builder.icmp_signed(">=", length, I64(2 * _HUGE_PAGE)), likely=False):
            skipped = builder.and_(builder.neg(builder.ptrtoint(pointer, I64)), I64(_HUGE_PAGE - 1))
            start, rest = builder.gep(pointer, [skipped]), builder.sub(length, skipped)
            call.external("madvise", I32, start, rest, I32(_MADV_HUGEPAGE))
    return _make(call, pointer, length)


@primitive(nothing)
def release(call: Call, arena: Value) -> None:
    call.external("free", ir.VoidType(), _field(call, arena, "data"))


@primitive(lambda arena, dtype, _: types.Tuple([SpanType(scalar_type(dtype)), arena]))
def take(call: Call, arena: Value, dtype: Value, count: Value) -> Value:
    """`count` uninitialised items that start on a cache line, and the rest of the arena."""
    builder, returns = call.builder, call.returns
    base, length = _field(call, arena, "data"), _field(call, arena, "nitems")
    count = call.cast(count, 2, types.int64)
    padding = builder.and_(builder.neg(builder.ptrtoint(base, I64)), I64(63))
    used = builder.add(padding, builder.mul(count, I64(returns[0].dtype.bitwidth // 8)))
    call.check_range(I64(0), used, length)
    items = _make(call, builder.gep(base, [padding]), count, returns[0])
    rest = _make(call, builder.gep(base, [used]), builder.sub(length, used), returns[1])
    return call.context.make_tuple(builder, returns, [items, rest])


# What threads need to share a job.


@primitive(integer)
def fetch_add(call: Call, counters: Value, index: Value, amount: Value) -> Value:
    """Add atomically and return the old value. It orders the accesses before and after it."""
    amount = call.cast(amount, 2, types.int64)
    return call.builder.atomic_rmw("add", address(call, counters, index, 1), amount, "seq_cst")


@primitive(nothing)
def yield_core(call: Call) -> None:
    call.external("SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)
