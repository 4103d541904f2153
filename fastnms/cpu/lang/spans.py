"""`Span`: a pointer and a length, which kernels index like a 1-D array.

It has no negative indices, no strides and no reference count, so an access is one instruction,
and it compiles faster than an array does. Every access is checked in Python, and in code that is
compiled under NUMBA_BOUNDSCHECK=1.
"""

import operator
import threading
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType, SimpleNamespace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import cgutils, types
from numba.core.datamodel import DataModelManager
from numba.core.extending import models, register_model, typeof_impl

from fastnms.cpu.lang.primitive import (
    I32,
    I64,
    NumbaType,
    Use,
    Value,
    as_first,
    integer,
    item_type,
    lowers,
    nothing,
    scalar_type,
)
from fastnms.cpu.lang.scalars import Like, dtype_of, from_numpy, same_type, to_numpy

__all__ = [
    "Arena",
    "Integers",
    "Reals",
    "Span",
    "address_of",
    "exchange",
    "fetch",
    "fetch_add",
    "item_size",
    "part",
    "prefetch",
    "span_at",
    "stack",
    "take",
]

Item = TypeVar("Item")

CACHE_LINE = 64
_HUGE_PAGE, _MADV_HUGEPAGE = 2**21, 14
_RUBBISH = 0xA5  # what new memory holds in Python, so that a read before the first write shows


class Span(Generic[Item]):
    """Items are numbers, or *records*: tuples of numbers, spans, kernels and other records."""

    def __init__(self, address: int, like: Like, length: int, owner: object = None) -> None:
        self.address, self.length, self.owner = int(address), int(length), owner
        self.record = like if isinstance(like, tuple) else None
        self.dtype = dtype_of(like) if self.record is None else _record_dtype(like)
        self.like = self.record or self.dtype.type

    @classmethod
    def of(cls, array: np.ndarray[Any, Any]) -> "Span[Any]":
        """The items of a contiguous array, for a test that calls a kernel."""
        return cls(array.ctypes.data, array.dtype.type, array.size, array)

    @cached_property
    def array(self) -> np.ndarray[Any, Any]:
        """The same memory."""
        memory = {"data": (self.address, False), "shape": (self.length * self.dtype.itemsize,)}
        interface = SimpleNamespace(__array_interface__={"typestr": "|u1", "version": 3, **memory})
        return np.frombuffer(np.asarray(interface).data if self.address else b"", self.dtype)

    def stretch(self, start: int, count: int) -> np.ndarray[Any, Any]:
        check_range(start, count, self.length)
        return self.array[start : start + count]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Item:
        item = self.stretch(index, 1)[0]
        return _from_words(self.record, iter(item)) if self.record else from_numpy(item)

    def __setitem__(self, index: int, item: Item) -> None:
        self.stretch(index, 1)[0] = _to_words(item) if self.record else to_numpy(item, self.dtype)

    def __repr__(self) -> str:
        return f"Span of {self.length} records" if self.record else f"Span({self.array})"


Integers: TypeAlias = Span[int]
Reals: TypeAlias = Span[float]
Arena: TypeAlias = Span[bytes]  # scratch memory: `take` splits it, and passes the rest on


def _record_dtype(record: tuple[object, ...]) -> np.dtype[Any]:
    """In Python each number of a record takes 8 bytes, which is the most that it does compiled."""
    return np.dtype((np.int64, (len(_to_words(record)),)))


def _to_words(value: object) -> list[np.generic]:
    if isinstance(value, Span):
        value = value.address, value.length
    if isinstance(value, tuple):
        return [word for field in value for word in _to_words(field)]
    if isinstance(value, FunctionType | None):  # these are part of the record's type
        return []
    wide = np.float64 if isinstance(value, float | np.floating) else np.int64
    return [to_numpy(value, np.dtype(wide)).view(np.int64)]


def _from_words(like: Like, words: Iterator[np.int64]) -> Any:
    if isinstance(like, Span):
        return Span(int(next(words)), like.like, int(next(words)))
    if isinstance(like, tuple):
        return tuple.__new__(type(like), [_from_words(field, words) for field in like])
    if isinstance(like, FunctionType | None):
        return like
    if isinstance(like, float | np.floating):
        return same_type(next(words).view(np.float64), like)
    return bool(next(words)) if isinstance(like, bool) else int(next(words))


class SpanType(types.Type):
    def __init__(self, dtype: NumbaType) -> None:
        self.dtype = dtype
        super().__init__(f"Span({dtype})")


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: SpanType) -> None:
        fields = [("data", types.CPointer(kind.dtype)), ("length", types.int64)]
        super().__init__(manager, kind, fields)


@typeof_impl.register(Span)
def _(items: Span[Item], _: object) -> SpanType:
    return SpanType(from_dtype(items.dtype))


def _span_of(like: NumbaType) -> SpanType:
    return SpanType(like if isinstance(like, types.BaseTuple) else scalar_type(like))


def make_span(use: Use, pointer: Value, length: Value, kind: NumbaType = None) -> Value:
    kind = kind or use.returns
    made = use.builder.insert_value(use.llvm(kind)(None), use.pointer(pointer, kind.dtype), 0)
    return use.builder.insert_value(made, length, 1)


def _size(use: Use, kind: SpanType) -> int:
    return use.context.get_abi_sizeof(use.context.get_data_type(kind.dtype))


def pointer_into(use: Use, items: Value, index: Value, count: int) -> Value:
    """Where `count` items start. The primitive's first two arguments are a span and an index."""
    builder, index = use.builder, use.cast(index, 1)
    use.check_range(index, I64(count), builder.extract_value(items, 1))
    return builder.gep(builder.extract_value(items, 0), [index], inbounds=True)


@lowers(len, integer, SpanType)
def _(use: Use, items: Value) -> Value:
    return use.builder.extract_value(items, 1)


@lowers(operator.getitem, item_type, SpanType, types.Integer)
def _(use: Use, items: Value, index: Value) -> Value:
    dtype = use.types[0].dtype
    item = use.context.unpack_value(use.builder, dtype, pointer_into(use, items, index, 1))
    return use.context.cast(use.builder, item, dtype, use.returns)


@lowers(operator.setitem, nothing, SpanType, types.Integer, types.Type)
def _(use: Use, items: Value, index: Value, value: Value) -> None:
    dtype, pointer = use.types[0].dtype, pointer_into(use, items, index, 1)
    use.context.pack_value(use.builder, dtype, use.cast(value, 2, dtype), pointer)


def check_range(start: int, count: int, length: int) -> None:
    """The bounds check, which also serves memory that is no span."""
    if not 0 <= start <= start + count <= length:
        raise IndexError(f"{count} items from {start} on do not lie within {length}")


@lowers(check_range, nothing)
def _(use: Use, start: Value, count: Value, length: Value) -> None:
    use.check_range(start, count, length)


def part(items: Span[Item], start: int, stop: int) -> Span[Item]:
    """`items[start:stop]`, for bounds that lie inside."""
    check_range(start, stop - start, len(items))
    return Span(items.address + start * item_size(items), items.like, stop - start, items.owner)


@lowers(part, as_first)
def _(use: Use, items: Value, start: Value, stop: Value) -> Value:
    count = use.builder.sub(use.cast(stop, 2), use.cast(start, 1))
    use.check_range(use.cast(start, 1), count, use.builder.extract_value(items, 1))
    return make_span(use, pointer_into(use, items, start, 0), count)


def span_at(address: int, like: Like, count: int) -> Span[Any]:
    """The items at an address, which nothing checks."""
    return Span(address, like, count)


@lowers(span_at, lambda _, like, count: _span_of(like))
def _(use: Use, address: Value, like: Value, count: Value) -> Value:
    return make_span(use, use.cast(address, 0), use.cast(count, 2))


def address_of(items: Span[Item]) -> int:
    return items.address


@lowers(address_of, integer)
def _(use: Use, items: Value) -> Value:
    return use.builder.ptrtoint(use.builder.extract_value(items, 0), I64)


def item_size(like: Like) -> int:
    """The bytes in one item. Compiled, it is a constant, so a branch on it costs nothing."""
    return (_record_dtype(like) if isinstance(like, tuple) else dtype_of(like)).itemsize


@lowers(item_size, integer)
def _(use: Use, like: Value) -> Value:
    return I64(_size(use, _span_of(use.types[0])))


def prefetch(address: int) -> None:
    """Start to bring memory into the cache. It reads nothing, so any address is safe."""


@lowers(prefetch, nothing)
def _(use: Use, address: Value) -> None:
    pointer, to_read, to_keep, as_data = use.pointer(address, types.uint8), I32(0), I32(3), I32(1)
    use.external("llvm.prefetch.p0", ir.VoidType(), pointer, to_read, to_keep, as_data)


# New memory. None of it is initialised.


def stack(like: Like, count: int) -> Span[Any]:
    """A constant number of items, which live until the function returns."""
    memory = np.full(count * item_size(like), _RUBBISH, np.uint8)
    return Span(memory.ctypes.data, like, count, memory)


@lowers(stack, lambda like, _: _span_of(like))
def _(use: Use, like: Value, count: Value) -> Value:
    length, item = use.types[1].literal_value, use.context.get_data_type(use.returns.dtype)
    with use.builder.goto_entry_block():
        pointer = use.builder.alloca(ir.ArrayType(item, length))
    return make_span(use, pointer, I64(length))


def take(arena: Arena, like: Like, count: int) -> tuple[Span[Any], Arena]:
    """`count` items that start on a cache line, and the rest of the arena.

    Every build checks that they fit, so a size that is too small is an error and does no harm.
    """
    padding = -arena.address % CACHE_LINE
    used = padding + count * item_size(like)
    if not 0 <= used <= len(arena):
        raise IndexError(f"the arena is too small: {used} bytes do not lie within {len(arena)}")
    return Span(arena.address + padding, like, count, arena.owner), part(arena, used, len(arena))


@lowers(take, lambda arena, like, _: types.Tuple([_span_of(like), arena]))
def _(use: Use, arena: Value, like: Value, count: Value) -> Value:
    builder, returns, count = use.builder, use.returns, use.cast(count, 2)
    base, length = builder.extract_value(arena, 0), builder.extract_value(arena, 1)
    padding = builder.and_(builder.neg(builder.ptrtoint(base, I64)), I64(CACHE_LINE - 1))
    used = builder.add(padding, builder.mul(count, I64(_size(use, returns[0]))))
    use.stop_if(builder.icmp_unsigned(">", used, length))
    items = make_span(use, builder.gep(base, [padding]), count, returns[0])
    rest = make_span(use, builder.gep(base, [used]), builder.sub(length, used), returns[1])
    return use.context.make_tuple(builder, returns, [items, rest])


_heap: dict[int, Arena] = {}  # in Python. After an exception a call's stay, for a debugger to see


def allocate(size: int) -> Arena:
    """An arena from the heap, of at least one byte. Its address is 0 if memory has run out."""
    arena = stack(np.uint8, size)
    return _heap.setdefault(arena.address, arena)


@lowers(allocate, lambda _: SpanType(types.uint8))
def _(use: Use, size: Value) -> Value:
    builder, pointer = use.builder, use.external("malloc", cgutils.voidptr_t, size)
    length = builder.select(cgutils.is_null(builder, pointer), I64(0), size)
    # As NumPy does for large arrays. Huge pages save 10 to 20% of the time at two million boxes.
    with builder.if_then(builder.icmp_signed(">=", length, I64(2 * _HUGE_PAGE)), likely=False):
        skipped = builder.and_(builder.neg(builder.ptrtoint(pointer, I64)), I64(_HUGE_PAGE - 1))
        start, rest = builder.gep(pointer, [skipped]), builder.sub(length, skipped)
        use.external("madvise", I32, start, rest, I32(_MADV_HUGEPAGE))
    return make_span(use, pointer, length)


def release(address: int) -> None:
    """Free what `allocate` gave."""
    del _heap[address]


@lowers(release, nothing)
def _(use: Use, address: Value) -> None:
    use.external("free", ir.VoidType(), use.pointer(address, types.uint8))


# For int64 counters that threads share. Each of these orders the accesses before and after it.

_atomic = threading.Lock()


def fetch(counters: Integers, index: int) -> int:
    return counters[index]


@lowers(fetch, integer)
def _(use: Use, counters: Value, index: Value) -> Value:
    return use.builder.load_atomic(pointer_into(use, counters, index, 1), "seq_cst", 8)


def fetch_add(counters: Integers, index: int, amount: int) -> int:
    """Add, and return the old value."""
    with _atomic:
        old = counters[index]
        counters[index] = old + amount
    return old


@lowers(fetch_add, integer)
def _(use: Use, counters: Value, index: Value, amount: Value) -> Value:
    pointer = pointer_into(use, counters, index, 1)
    return use.builder.atomic_rmw("add", pointer, use.cast(amount, 2), "seq_cst")


def exchange(counters: Integers, index: int, value: int) -> int:
    """Set, and return the old value."""
    with _atomic:
        old, counters[index] = counters[index], value
    return old


@lowers(exchange, integer)
def _(use: Use, counters: Value, index: Value, value: Value) -> Value:
    pointer = pointer_into(use, counters, index, 1)
    return use.builder.atomic_rmw("xchg", pointer, use.cast(value, 2), "seq_cst")
