"""Makes Python functions of entries: from the JIT's machine code, a wheel's, or their source."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from fastnms.cpu.interpreter import Handle, new_handle

EntryFunction: TypeAlias = Callable[..., Any]  # `lifecycle.py` says what it takes and gives

_METH_VARARGS, _ABI_VERSION = 1, 3


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def from_machine_code(name: str, address: int) -> EntryFunction:
    definition = _MethodDefinition(name.encode(), address, _METH_VARARGS, None)
    # As the function's `self`, the definition lives as long as the function does.
    return _new_function(ctypes.addressof(definition), definition, None)


def from_source(entry: Callable[[int, int], int]) -> EntryFunction:
    """It runs the kernels as plain Python, which must not meet compiled helper threads."""
    python = new_handle()

    def function(*given: object) -> object:
        arguments = tuple(python if isinstance(value, Handle) else value for value in given)
        with np.errstate(all="ignore"):
            made = ctypes.c_void_p(entry(0, id(arguments)))
        result = ctypes.cast(made, ctypes.py_object).value
        ctypes.pythonapi.Py_DecRef(made)
        return result

    return function


# This is LLVM IR for Python's stable ABI on a 64-bit system, so building it needs no headers.
_MODULE = """
%Method = type {{ptr, ptr, i32, ptr}}
@methods = private global [{count} x %Method] [{methods} %Method zeroinitializer]
@definition = private global {{i64, ptr, ptr, i64, ptr, ptr, ptr, i64, ptr, [4 x ptr]}} {{
  i64 1, ptr null, ptr null, i64 0, ptr null,  ; PyModuleDef_HEAD_INIT
  ptr {name}, ptr null, i64 -1, ptr @methods, [4 x ptr] zeroinitializer
}}
declare ptr @PyModule_Create2(ptr, i32)
declare i32 @PyModule_AddStringConstant(ptr, ptr, ptr)

define dllexport ptr @PyInit_{short_name}() {{
  %module = call ptr @PyModule_Create2(ptr @definition, i32 {version})
  %made = icmp ne ptr %module, null
  br i1 %made, label %fill, label %fail
fill:
  %first = call i32 @PyModule_AddStringConstant(ptr %module, {builds})
  %second = call i32 @PyModule_AddStringConstant(ptr %module, {architecture})
  %failed = or i32 %first, %second
  switch i32 %failed, label %fail [i32 0, label %done]
done:
  ret ptr %module
fail:
  ret ptr null
}}
"""


def llvm_bytes(content: bytes) -> str:
    """An array of bytes, as a constant in LLVM's syntax."""
    escaped = "".join(f"\\{byte:02x}" for byte in content)
    return f'[{len(content)} x i8] c"{escaped}"'


def module_source(name: str, symbols: Mapping[str, str], builds: str, architecture: str) -> str:
    """An extension module with a function for each symbol, and `BUILDS` and `ARCHITECTURE`."""
    lines = [f'declare hidden ptr @"{symbol}"(ptr, ptr)' for symbol in symbols.values()]

    def text(string: str) -> str:
        label = f"@text{len(lines)}"
        lines.append(f"{label} = private constant {llvm_bytes(string.encode() + bytes(1))}")
        return label

    methods = [
        f'%Method {{ptr {text(function)}, ptr @"{symbol}", i32 {_METH_VARARGS}, ptr null}},'
        for function, symbol in symbols.items()
    ]
    source = _MODULE.format(
        count=len(methods) + 1,
        methods="".join(methods),
        name=text(name),
        short_name=name.rpartition(".")[2],
        version=_ABI_VERSION,
        builds=f"ptr {text('BUILDS')}, ptr {text(builds)}",
        architecture=f"ptr {text('ARCHITECTURE')}, ptr {text(architecture)}",
    )
    return "\n".join([source, *lines])
