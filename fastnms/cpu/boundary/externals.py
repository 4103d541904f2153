"""The functions of Python's stable ABI and of the C library that the boundary calls.

Pointers are integers, those to Python objects too. In Python they are called through ctypes.
"""

import ctypes
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils
from numba.core.types import int32, int64, none, uint64, voidptr

from fastnms.cpu.lang.primitive import I32, I64, NumbaType, Use, Value, integer, lowers

PyObject: TypeAlias = int  # 0 stands for an exception that has been set

_LONG = uint64  # as a result, C's `unsigned long`, whose width depends on the system
_C_TYPES: dict[NumbaType, Any] = {
    none: None,
    int32: ctypes.c_int,
    int64: ctypes.c_int64,
    voidptr: ctypes.c_int64,
    _LONG: ctypes.c_long,
}
_TIME_UTC = 1


def _constant(use: Use, name: str) -> Value:
    """One that `toolchain/runtime.py` defines for each system."""
    module = use.builder.module
    return use.builder.load(module.globals.get(name) or ir.GlobalVariable(module, I64, name))


def _external(
    name: str, returns: NumbaType, *takes: NumbaType, blocks: bool = False, stub: int | None = None
) -> Callable[..., Any]:
    """In Python, one that `blocks` lets go of the GIL, and one with a `stub` only gives that."""
    make = ctypes.CFUNCTYPE if blocks else ctypes.PYFUNCTYPE
    prototype = make(*[_C_TYPES[kind] for kind in (returns, *takes)])

    def call(*arguments: int) -> object:
        return prototype((name, ctypes.pythonapi))(*arguments) if stub is None else stub

    @lowers(call, lambda *_: int64 if returns in (voidptr, int32, _LONG) else returns)
    def _(use: Use, *values: Value) -> Value:
        builder = use.builder
        arguments = [
            builder.inttoptr(value, cgutils.voidptr_t)
            if kind == voidptr
            else use.cast(value, position, kind)
            for position, (value, kind) in enumerate(zip(values, takes, strict=True))
        ]
        kind = ir.VoidType() if returns == none else use.llvm(returns)
        result = use.external(name, kind, *arguments)
        if returns == voidptr:
            return builder.ptrtoint(result, I64)
        if returns == _LONG:  # the bits above it hold anything: fill them with its sign
            spare = builder.sub(I64(64), _constant(use, "fastnms_long_bits"))
            return builder.ashr(builder.shl(result, spare), spare)
        return builder.sext(result, I64) if returns == int32 else result

    return call


# These need the GIL. Python cannot do without it, so there it is never released.
PyEval_SaveThread = _external("PyEval_SaveThread", voidptr, stub=1)
PyErr_CheckSignals = _external("PyErr_CheckSignals", int32)
PyErr_NoMemory = _external("PyErr_NoMemory", voidptr)
Py_IncRef = _external("Py_IncRef", none, voidptr)
Py_DecRef = _external("Py_DecRef", none, voidptr)  # it takes a null pointer too
PyLong_AsSsize_t = _external("PyLong_AsSsize_t", int64, voidptr)
PyLong_FromSsize_t = _external("PyLong_FromSsize_t", voidptr, int64)
PyTuple_New = _external("PyTuple_New", voidptr, int64)
PyTuple_Size = _external("PyTuple_Size", int64, voidptr)
PyTuple_GetItem = _external("PyTuple_GetItem", voidptr, voidptr, int64)
PyTuple_SetItem = _external("PyTuple_SetItem", int32, voidptr, int64, voidptr)
PyObject_CallNoArgs = _external("PyObject_CallNoArgs", voidptr, voidptr)

# These do not. In Python no helper thread starts, so the caller does all the work.
Py_IsInitialized = _external("Py_IsInitialized", int32)
PyEval_RestoreThread = _external("PyEval_RestoreThread", none, voidptr, stub=0)
PyThread_get_thread_ident = _external("PyThread_get_thread_ident", _LONG)
PyThread_start_new_thread = _external("PyThread_start_new_thread", _LONG, voidptr, voidptr, stub=-1)
PyThread_allocate_lock = _external("PyThread_allocate_lock", voidptr)
PyThread_acquire_lock = _external("PyThread_acquire_lock", int32, voidptr, int32, blocks=True)
PyThread_release_lock = _external("PyThread_release_lock", none, voidptr)
sched_yield = _external("sched_yield", int32, stub=0)
fegetenv = _external("fegetenv", int32, voidptr, stub=0)
fesetenv = _external("fesetenv", int32, voidptr, stub=0)
sigfillset = _external("sigfillset", int32, voidptr, stub=0)
sigdelset = _external("sigdelset", int32, voidptr, int32, stub=0)
sigprocmask = _external("sigprocmask", int32, int32, voidptr, voidptr, stub=0)


def sig_setmask() -> int:
    """The value of SIG_SETMASK, for `sigprocmask`."""
    return 0


@lowers(sig_setmask, integer)
def _(use: Use) -> Value:
    return _constant(use, "fastnms_set_mask")


def nanoseconds() -> int:
    """By the wall clock."""
    return time.time_ns()


@lowers(nanoseconds, integer)
def _(use: Use) -> Value:
    builder, timespec = use.builder, cgutils.alloca_once(use.builder, I64, 2)
    use.external("timespec_get", I32, timespec, I32(_TIME_UTC))
    seconds, rest = (builder.load(builder.gep(timespec, [I64(field)])) for field in range(2))
    rest = builder.and_(rest, I64(0xFFFFFFFF))  # Windows sets only 32 of its bits
    return builder.add(builder.mul(seconds, I64(10**9)), rest)


def call_with(function: PyObject, first: PyObject, second: PyObject) -> PyObject:
    """Call a Python function with two objects."""
    callee, *arguments = map(object_at, (function, first, second))
    result = callee(*arguments)
    Py_IncRef(id(result))
    return id(result)


@lowers(call_with, integer)
def _(use: Use, *values: Value) -> Value:
    function, *arguments = (use.builder.inttoptr(value, cgutils.voidptr_t) for value in values)
    result = use.context.get_python_api(use.builder).call_function_objargs(function, arguments)
    return use.builder.ptrtoint(result, I64)


def object_at(address: PyObject) -> Any:
    """For Python alone."""
    return ctypes.cast(address, ctypes.py_object).value
