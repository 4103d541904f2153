"""The functions of the C library and of Python's stable ABI that kernels call."""

from typing import TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types import int32, int64, none, uint64, voidptr

from fastnms.cpu.compiler.primitive import I64, NumbaType, Primitive, Use, Value, integer, primitive

PyObject: TypeAlias = object  # a pointer to a Python object, or a null one

OBJECT = types.Object(object)  # Numba's wrapper passes it in and out as it is
_LONG = uint64  # as a result, C's `unsigned long`, whose width depends on the system


def _constant(use: Use, name: str) -> Value:
    """One that `runtime.py` defines for each system."""
    module = use.builder.module
    return use.builder.load(module.globals.get(name) or ir.GlobalVariable(module, I64, name))


def _external(name: str, returns: NumbaType, *takes: NumbaType) -> Primitive:
    """Kernels pass and get an integer where C has a `voidptr`."""

    @primitive(lambda *_: int64 if returns in (voidptr, int32, _LONG) else returns)
    def call(use: Use, *values: Value) -> Value:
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


@primitive(lambda: OBJECT)
def null(use: Use) -> Value:
    """What an entry returns to raise the exception that is set."""
    return cgutils.voidptr_t(None)


@primitive(lambda: OBJECT)
def py_none(use: Use) -> Value:
    """A new reference to None."""
    return use.context.get_python_api(use.builder).make_none()


@primitive(integer)
def sig_setmask(use: Use) -> Value:
    """The value of SIG_SETMASK."""
    return _constant(use, "fastnms_set_mask")


calloc = _external("calloc", voidptr, int64, int64)
sched_yield = _external("sched_yield", int32)
timespec_get = _external("timespec_get", int32, voidptr, int32)
fegetenv = _external("fegetenv", int32, voidptr)
fesetenv = _external("fesetenv", int32, voidptr)
sigfillset = _external("sigfillset", int32, voidptr)
sigdelset = _external("sigdelset", int32, voidptr, int32)
sigprocmask = _external("sigprocmask", int32, int32, voidptr, voidptr)

# These need no GIL.
Py_IsInitialized = _external("Py_IsInitialized", int32)
PyEval_RestoreThread = _external("PyEval_RestoreThread", none, voidptr)
PyThread_get_thread_ident = _external("PyThread_get_thread_ident", _LONG)
PyThread_start_new_thread = _external("PyThread_start_new_thread", _LONG, voidptr, voidptr)
PyThread_allocate_lock = _external("PyThread_allocate_lock", voidptr)
PyThread_acquire_lock = _external("PyThread_acquire_lock", int32, voidptr, int32)
PyThread_release_lock = _external("PyThread_release_lock", none, voidptr)

PyEval_SaveThread = _external("PyEval_SaveThread", voidptr)
PyErr_CheckSignals = _external("PyErr_CheckSignals", int32)
PyErr_NoMemory = _external("PyErr_NoMemory", OBJECT)
Py_DecRef = _external("Py_DecRef", none, OBJECT)  # it takes a null pointer too
PyLong_AsSsize_t = _external("PyLong_AsSsize_t", int64, OBJECT)
PyLong_FromSsize_t = _external("PyLong_FromSsize_t", OBJECT, int64)
PyTuple_New = _external("PyTuple_New", OBJECT, int64)
PyTuple_Size = _external("PyTuple_Size", int64, OBJECT)
PyTuple_GetItem = _external("PyTuple_GetItem", OBJECT, OBJECT, int64)
PyTuple_SetItem = _external("PyTuple_SetItem", int32, OBJECT, int64, OBJECT)
PyObject_CallNoArgs = _external("PyObject_CallNoArgs", OBJECT, OBJECT)


@primitive(lambda *_: OBJECT)
def call_with(use: Use, function: Value, *arguments: Value) -> Value:
    """Call a Python function with objects."""
    return use.context.get_python_api(use.builder).call_function_objargs(function, arguments)
