"""What the kernels refer to and their system does not supply.

Besides these they call only Python's stable ABI and the C library, so they run without Numba.
"""

from typing import NamedTuple

from llvmlite import binding as llvm


class _System(NamedTuple):
    """Kernels call the C library by Linux's names."""

    other_names: dict[str, str]
    source: str  # LLVM IR, with stand-ins for the functions that it lacks
    long_bits: int = 64
    set_mask: int = 3  # SIG_SETMASK


_NO_ADVICE = "define i32 @madvise(ptr %start, i64 %length, i32 %advice) { ret i32 0 }"
_NO_SIGNALS = """
define i32 @sigfillset(ptr %signals) { ret i32 0 }
define i32 @sigdelset(ptr %signals, i32 %number) { ret i32 0 }
define i32 @sigprocmask(i32 %how, ptr %new, ptr %old) { ret i32 0 }
"""

# Each is known by a word of its triple. The last is macOS, or a BSD.
_SYSTEMS = {
    "linux": _System({}, "", set_mask=2),
    "windows": _System(
        # The nanoseconds of `_timespec64_get` have 32 bits.
        {"sched_yield": "SwitchToThread", "timespec_get": "_timespec64_get"},
        _NO_ADVICE + _NO_SIGNALS,
        long_bits=32,
    ),
    # Only on Linux is `sigprocmask` for one thread. There `pthread_sigmask` may need a library.
    "": _System({"sigprocmask": "pthread_sigmask"}, _NO_ADVICE),
}

# Numba's wrapper raises a kernel's exception, as under NUMBA_BOUNDSCHECK=1, through these three.
# The exception is a pickled (class, arguments, place). None has arguments made at run time.
_EXCEPTIONS = r"""
@pickle = private constant [7 x i8] c"pickle\00"
@loads = private constant [6 x i8] c"loads\00"
@one_object = private constant [2 x i8] c"N\00"
@PyExc_SystemError = external global ptr
declare ptr @PyImport_ImportModule(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)
declare ptr @PyTuple_GetItem(ptr, i64)
declare void @PyErr_SetObject(ptr, ptr)
declare void @Py_DecRef(ptr)

define ptr @numba_unpickle(ptr %data, i32 %size, ptr %hash) cold noinline {
  %module = call ptr @PyImport_ImportModule(ptr @pickle)
  %length = zext i32 %size to i64
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %data, i64 %length)
  %exception = call ptr (ptr, ptr, ptr, ...)
      @PyObject_CallMethod(ptr %module, ptr @loads, ptr @one_object, ptr %bytes)
  call void @Py_DecRef(ptr %module)
  ret ptr %exception
}
define void @numba_do_raise(ptr %exception) cold noinline {
  %class = call ptr @PyTuple_GetItem(ptr %exception, i64 0)
  %arguments = call ptr @PyTuple_GetItem(ptr %exception, i64 1)
  call void @PyErr_SetObject(ptr %class, ptr %arguments)
  call void @Py_DecRef(ptr %exception)
  ret void
}
define ptr @numba_runtime_build_excinfo_struct(ptr %pickled, ptr %arguments) cold noinline {
  %class = load ptr, ptr @PyExc_SystemError
  call void @PyErr_SetObject(ptr %class, ptr %arguments)
  ret ptr null
}
"""


def complete(module: llvm.ModuleRef, vector_bits: int) -> None:
    """Give a module what it lacks on the system of its triple."""
    system = next(system for word, system in _SYSTEMS.items() if word in module.triple)
    for function in module.functions:
        if function.name in system.other_names:
            function.name = system.other_names[function.name]
    constants = f"""
    @fastnms_vector_bits = constant i64 {vector_bits}
    @fastnms_long_bits = constant i64 {system.long_bits}
    @fastnms_set_mask = constant i64 {system.set_mask}
    """
    module.link_in(llvm.parse_assembly(constants + system.source + _EXCEPTIONS))
