"""Vectors from memory, and back."""

import numpy as np
from llvmlite import ir
from numba.core import types

from fastnms.cpu.lang.lanes import LANES, WIDE, Lanes, LanesType, array_of, operand, shuffle, vector
from fastnms.cpu.lang.primitive import (
    I8,
    I64,
    NumbaType,
    Use,
    Value,
    integer,
    lowers,
    nothing,
    scalar_type,
)
from fastnms.cpu.lang.scalars import Like, set_bits
from fastnms.cpu.lang.spans import Integers, Item, Span, pointer_into

__all__ = ["append_lanes", "load", "load_rows", "load_wide", "store"]


def _vector_at(use: Use, items: Value, index: Value, kind: NumbaType) -> Value:
    return use.pointer(pointer_into(use, items, index, kind.count), kind)


def load(items: Span[Item], index: int) -> Item:
    """16 consecutive items of a span."""
    return vector(items.stretch(index, LANES).copy())


def load_wide(items: Span[Item], index: int) -> Item:
    """64 consecutive items, which can be compared."""
    return vector(items.stretch(index, WIDE).copy())


@lowers(load, lambda items, _: LanesType(items.dtype))
@lowers(load_wide, lambda items, _: LanesType(items.dtype, WIDE))
def _(use: Use, items: Value, index: Value) -> Value:
    return use.builder.load(_vector_at(use, items, index, use.returns), align=1)


def store(items: Span[Item], index: int, values: Item) -> None:
    """A vector, or a scalar 16 times."""
    items.stretch(index, LANES)[:] = array_of(values, items)


class _WholeStore(ir.StoreInstr):
    """Else LLVM stores `min(old, new)` under a mask. That slows Matrix NMS by a tenth on Zen 5."""

    def descr(self, buf: list[str]) -> None:
        super().descr(buf)
        buf[-1] = buf[-1].replace("store", "store volatile", 1)


@lowers(store, nothing)
def _(use: Use, items: Value, index: Value, values: Value) -> None:
    kind = LanesType(use.types[0].dtype)
    pointer = _vector_at(use, items, index, kind)
    stored = use.builder.store(operand(use, values, 2, kind), pointer, align=1)
    stored.__class__ = _WholeStore


def load_rows(rows: Integers, start: int, base: int, stride: int, like: Like) -> tuple[Lanes, ...]:
    """Four columns of `rows[start : start + 16]`, from a table at the address `base`.

    Its columns are adjacent, in the type of `like`. The last of `rows` stands in for any past
    the end.
    """
    chosen = [rows[min(start + lane, len(rows) - 1)] for lane in range(LANES)]
    table = np.array([Span[float](base + row * stride, like, 4).array for row in chosen])
    return tuple(map(vector, table.T.copy()))


@lowers(load_rows, lambda *kinds: types.UniTuple(LanesType(scalar_type(kinds[-1])), 4))
def _(use: Use, rows: Value, start: Value, base: Value, stride: Value, like: Value) -> Value:
    """Each row is one load, and four 4 x 4 transposes turn them into columns."""
    builder, quad = use.builder, LanesType(use.returns.dtype.dtype, 4)
    last = builder.sub(builder.extract_value(rows, 1), I64(1))

    def row(lane: int) -> Value:
        index = builder.add(start, I64(lane))
        index = builder.select(builder.icmp_signed("<", index, last), index, last)
        number = builder.zext(builder.load(pointer_into(use, rows, index, 1)), I64)
        address = builder.add(base, builder.mul(number, stride))
        return builder.load(use.pointer(address, quad), align=1)

    def join(a: Value, b: Value) -> Value:
        return shuffle(builder, a, range(2 * a.type.count), b)

    def mix(a: Value, b: Value, picks: tuple[int, ...]) -> Value:
        return shuffle(builder, a, [4 * quad + pick for quad in range(4) for pick in picks], b)

    a, b, c, d = (join(join(row(i), row(i + 4)), join(row(i + 8), row(i + 12))) for i in range(4))
    columns = [
        mix(mix(a, b, pair), mix(c, d, pair), half)
        for pair in [(0, 16, 1, 17), (2, 18, 3, 19)]
        for half in [(0, 1, 16, 17), (2, 3, 18, 19)]
    ]
    return use.context.make_tuple(builder, use.returns, columns)


def append_lanes(out: Integers, end: int, chosen: int, first: int, step: int) -> int:
    """Append `first + step * lane` to a uint32 span for each chosen lane; return the new end.

    It has no branch, and may write rubbish up to 16 items past the old end.
    """
    store(out, end, -1)
    for lane in set_bits(chosen):
        out[end] = first + step * lane
        end += 1
    return end


def _set_bit_table(module: ir.Module) -> Value:
    """For each byte, the positions of its set bits, a byte each, packed in 64 bits."""
    name = "fastnms.set_bits"
    if name not in module.globals:
        table = ir.GlobalVariable(module, ir.ArrayType(I64, 256), name)
        packed = [int.from_bytes(bytes(set_bits(byte)), "little") for byte in range(256)]
        table.initializer = table.value_type(packed)
        table.global_constant, table.linkage = True, "linkonce_odr"
    return module.globals[name]


@lowers(append_lanes, integer)
def _(use: Use, out: Value, end: Value, chosen: Value, first: Value, step: Value) -> Value:
    builder, kind = use.builder, LanesType(types.uint32, 8)
    start, eight, written = pointer_into(use, out, end, LANES), use.llvm(kind), I64(0)
    first, step = operand(use, first, 3, kind), operand(use, step, 4, kind)
    for half in (0, 8):
        byte = builder.and_(builder.lshr(chosen, I64(half)), I64(255))
        packed = builder.load(builder.gep(_set_bit_table(builder.module), [I64(0), byte]))
        lanes = builder.zext(builder.bitcast(packed, ir.VectorType(I8, 8)), eight)
        base = builder.add(first, builder.mul(step, eight([half] * 8)))
        target = use.pointer(builder.gep(start, [written]), kind)
        builder.store(builder.add(base, builder.mul(step, lanes)), target, align=4)
        written = builder.add(written, builder.ctpop(byte))
    return builder.add(use.cast(end, 1), written)
