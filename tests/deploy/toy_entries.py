"""Small entries that stand in for the real ones, to test the compiler, the cache and the build.

They compile in a moment, and ask of the system the kinds of things that real ones do.
"""

import math
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastnms.cpu.compiler.jit import inline, kernel

POINTER, I32, I64 = ir.PointerType(), ir.IntType(32), ir.IntType(64)


class Options(NamedTuple):
    factor: float
    divisor: int
    negate: bool


def call(builder, name, returns, *arguments):
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def vector_bits(_):
    def emit(context, builder, *_):
        return builder.load(ir.GlobalVariable(builder.module, I64, "fastnms_vector_bits"))

    return types.int64(), emit


@intrinsic
def seconds_now(_):
    """The time, from a frame of many pages, and after other calls that differ by system."""

    def emit(context, builder, *_):
        frame = builder.bitcast(builder.alloca(ir.ArrayType(I64, 4000)), POINTER)
        block = call(builder, "malloc", POINTER, I64(4096))
        call(builder, "madvise", I32, block, I64(0), I32(0))
        call(builder, "fegetenv", I32, block)
        call(builder, "sigfillset", I32, block)
        call(builder, "sigprocmask", I32, I32(0), POINTER(None), block)
        call(builder, "sched_yield", I32)
        call(builder, "Py_IsInitialized", I32)
        call(builder, "fesetenv", I32, block)
        call(builder, "free", ir.VoidType(), block)
        call(builder, "timespec_get", I32, frame, I32(1))
        return builder.load(frame, typ=I64)

    return types.int64(), emit


@inline
def wave(x):
    return math.exp(math.sin(x)) + math.cos(x) * math.log(math.sqrt(x))


@kernel
def scaled(x, options):
    if options.divisor == 0:
        raise IndexError("no divisor")
    return wave(x) * (-options.factor if options.negate else options.factor) / options.divisor


ENTRIES = {
    "scaled": (
        lambda x, options: scaled(x, options),
        types.float64(
            types.float64, types.NamedTuple([types.float32, types.int64, types.boolean], Options)
        ),
    ),
    "bits": (lambda: vector_bits(), types.int64()),
    "now": (lambda: seconds_now(), types.int64()),
}
