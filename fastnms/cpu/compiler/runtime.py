"""What an exported module needs besides its kernels, as LLVM IR: its start, the four functions of
Numba's runtime that entry points call, and a way to ask what the CPU offers.

It uses only Python's stable ABI, on a 64-bit system, so building it needs no headers.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

Value: TypeAlias = Any  # an LLVM value

_I8, _I32, _I64, _VOID = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.VoidType()
_POINTER = _I8.as_pointer()
_NULL = _POINTER(None)

_METH_VARARGS, _PYBUF_STRIDES, _PYTHON_ABI_VERSION = 1, 0x18, 3

# Py_buffer, and the start of Numba's array, which goes on with the shape and then the strides.
_BUFFER = ir.LiteralStructType([_I64, _POINTER, _I64, _I64, _I32, _I32, *[_POINTER] * 5])
_DATA, _BYTES, _ITEM_SIZE, _RANK, _SHAPE, _STRIDES = 0, 2, 3, 5, 7, 8
_ARRAY_HEAD = 5


def _define(module: Any, name: str, returns: Any, *takes: Any) -> tuple[Any, Sequence[Value]]:
    function = ir.Function(module, ir.FunctionType(returns, takes), name)
    return ir.IRBuilder(function.append_basic_block()), function.args


def _call(builder: Any, name: str, returns: Any, *args: Value) -> Value:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _variable(module: Any, value: Value) -> Value:
    variable = ir.GlobalVariable(module, value.type, module.get_unique_name("data"))
    variable.initializer, variable.linkage, variable.align = value, "internal", 8
    return variable.bitcast(_POINTER)


def _text(module: Any, text: str) -> Value:
    return _variable(module, cgutils.make_bytearray(text.encode() + b"\0"))


def _adapt_array(module: Any) -> None:
    """Describe a NumPy array as Numba does. The call's arguments keep its memory alive."""
    builder, (array, out) = _define(
        module, "numba_adapt_ndarray", _I32, _POINTER, _I64.as_pointer()
    )
    view = builder.alloca(_BUFFER)
    failed = _call(builder, "PyObject_GetBuffer", _I32, array, view, _I32(_PYBUF_STRIDES))
    with builder.if_then(cgutils.is_not_null(builder, failed)):
        builder.ret(failed)

    def field(number: int) -> Value:
        return builder.extract_value(builder.load(view), number)

    count, rank = builder.udiv(field(_BYTES), field(_ITEM_SIZE)), builder.sext(field(_RANK), _I64)
    head = _I64(0), builder.ptrtoint(array, _I64), count, field(_ITEM_SIZE), field(_DATA)
    for word, value in enumerate(head):
        builder.store(value, builder.gep(out, [_I64(word)]))
    shape = builder.gep(out, [_I64(_ARRAY_HEAD)])
    for target, source in (shape, _SHAPE), (builder.gep(shape, [rank]), _STRIDES):
        cgutils.memcpy(builder, target, builder.bitcast(field(source), out.type), rank)
    _call(builder, "PyBuffer_Release", _VOID, view)
    builder.ret(_I32(0))


def _raise_nothing(module: Any) -> None:
    """Kernels report failure in their result. These only complete the path of an exception."""
    error = ir.GlobalVariable(module, _POINTER, "PyExc_SystemError")
    message = _text(module, "a kernel of fastnms raised an exception")
    for name in "numba_unpickle", "numba_runtime_build_excinfo_struct", "numba_do_raise":
        builder, _ = _define(module, name, _POINTER)
        _call(builder, "PyErr_SetString", _VOID, builder.load(error), message)
        builder.ret(_NULL)


def _ask_x86(module: Any) -> None:
    """The two instructions that `features.py` calls through ctypes."""
    builder, (leaf, part, out) = _define(module, "fastnms_cpuid", _VOID, _I32, _I32, _POINTER)
    registers = ir.LiteralStructType([_I32] * 4)
    cpuid = ir.FunctionType(registers, [_I32, _I32])
    found = builder.asm(cpuid, "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", [leaf, part], True)
    builder.store(found, builder.bitcast(out, registers.as_pointer()))
    builder.ret_void()

    builder, _ = _define(module, "fastnms_xgetbv", _I32)
    xgetbv = ir.FunctionType(_I32, [_I32])
    builder.ret(builder.asm(xgetbv, "xgetbv", "={ax},{cx},~{dx}", [_I32(0)], True))


def _start(module: Any, entries: Sequence[str], constants: dict[str, str]) -> None:
    """PyInit: a module with a function for each entry, and some strings."""
    struct = ir.Constant.literal_struct
    methods = []
    for name in entries:
        function = ir.Function(module, ir.FunctionType(_POINTER, []), f"fastnms_{name}")
        method = _text(module, name), function.bitcast(_POINTER), _I32(_METH_VARARGS), _NULL
        methods.append(struct(method))
    table = _variable(module, ir.Constant.literal_array([*methods, methods[0].type(None)]))
    base = _I64(1), _NULL, _NULL, _I64(0), _NULL  # PyModuleDef_HEAD_INIT
    definition = struct([*base, _text(module, "_exported"), _NULL, _I64(-1), table, *[_NULL] * 4])

    builder, _ = _define(module, "PyInit__exported", _POINTER)
    version = _I32(_PYTHON_ABI_VERSION)
    made = _call(builder, "PyModule_Create2", _POINTER, _variable(module, definition), version)
    with builder.if_then(cgutils.is_null(builder, made)):
        builder.ret(_NULL)
    none = ir.GlobalVariable(module, _I8, "_Py_NoneStruct")
    for name in entries:
        # It would hold Python constants. An entry has none, and only checks that it is set.
        builder.store(none, ir.GlobalVariable(module, _POINTER, f"fastnms_{name}_environment"))
    for name, text in constants.items():
        texts = _text(module, name), _text(module, text)
        failed = _call(builder, "PyModule_AddStringConstant", _I32, made, *texts)
        with builder.if_then(cgutils.is_not_null(builder, failed)):
            builder.ret(_NULL)
    builder.ret(made)


def build(triple: str, entries: Sequence[str], constants: dict[str, str]) -> str:
    """The IR. Each entry must come with `fastnms_NAME` and `fastnms_NAME_environment`."""
    module = ir.Module("runtime")
    module.triple = triple
    _adapt_array(module)
    _raise_nothing(module)
    if triple.startswith("x86_64"):
        _ask_x86(module)
    _start(module, entries, constants)
    return str(module)
