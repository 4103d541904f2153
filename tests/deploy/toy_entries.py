"""Small entries that stand in for the real ones, to test the compiler, the cache and the build.

They compile in a moment, and ask of the system the kinds of things that real ones do.
"""

import math
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastnms.cpu.boundary.externals import PyThread_get_thread_ident, PyTuple_GetItem
from fastnms.cpu.boundary.lifecycle import entry_giving
from fastnms.cpu.boundary.records import pack, unpack
from fastnms.cpu.lang import *

POINTER, I32, I64 = ir.PointerType(), ir.IntType(32), ir.IntType(64)


class Options(NamedTuple):
    x: float = 0.0
    divisor: int = 0
    negate: bool = False


OPTIONS = Options()


def call(builder, name, returns, *arguments):
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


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
    return total(repeat(exp(math.sin(x)) + math.cos(x) * log(sqrt(x)), x)) / LANES


@kernel
def scaled(_, arguments):
    options = unpack(PyTuple_GetItem(arguments, 0), OPTIONS)
    value = wave(options.x) / options.divisor
    return pack((int(1e12 * (-value if options.negate else value)), PyThread_get_thread_ident()))


ENTRIES = {
    "scaled": scaled,
    "answer": entry_giving(kernel(lambda: (42,))),
    "now": entry_giving(kernel(lambda: (seconds_now(),))),
}
