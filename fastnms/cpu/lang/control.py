"""Leaving kernels early, and calling them through a pointer or from C."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, cast

from llvmlite import ir
from numba import typeof
from numba.core import base, cgutils, compiler, types

from fastnms.cpu.lang.primitive import (
    I64,
    NumbaType,
    Operation,
    Use,
    Value,
    double,
    integer,
    lowers,
    nothing,
)
from fastnms.cpu.lang.scalars import Float64
from fastnms.cpu.lang.spans import Item, Span, make_span

Result = TypeVar("Result")

_functions: dict[int, Operation] = {}  # by what stands for their addresses in Python


def pointer_in_python(function: Operation) -> int:
    _functions[id(function)] = function
    return id(function)


def _compile(kernel: types.Dispatcher, takes: Sequence[NumbaType]) -> compiler.CompileResult:
    signature = tuple(map(types.unliteral, takes))
    kernel.dispatcher.compile(signature)
    return kernel.dispatcher.overloads[signature]


def _declare(use: Use, takes: Sequence[NumbaType]) -> tuple[ir.Function, compiler.CompileResult]:
    """The kernel that is the primitive's first argument."""
    compiled = _compile(use.types[0], takes)
    use.context.add_linking_libs([compiled.library])
    return use.context.declare_function(use.builder.module, compiled.fndesc), compiled


def _function_at(use: Use, address: Value, kind: ir.FunctionType) -> Value:
    example = ir.Function(ir.Module(), kind, "example")  # for this llvmlite's type of pointer
    return use.builder.inttoptr(address, example.type)


class Stop(Exception):
    """What `stop` raises in Python."""


def stop() -> NoReturn:
    """Leave every kernel up to the nearest `attempt`."""
    raise Stop


@lowers(stop, nothing)
def _(use: Use) -> None:
    use.stop_if(cgutils.true_bit)


def attempt(function: Callable[..., Result], arguments: tuple[object, ...]) -> tuple[bool, Result]:
    """Whether a kernel ran to its end, and if so its result.

    Compiled, it also catches a failed check of bounds. In Python that is an `IndexError`, which
    goes on to the caller with its traceback.
    """
    try:
        return True, function(*arguments)
    except Stop:
        return False, cast(Result, None)


def _attempt_type(kernel: types.Dispatcher, arguments: types.BaseTuple) -> NumbaType:
    return types.Tuple([types.boolean, _compile(kernel, arguments).signature.return_type])


@lowers(attempt, _attempt_type)
def _(use: Use, function: Value, arguments: Value) -> Value:
    callee, compiled = _declare(use, use.types[1])
    returns, takes = compiled.signature.return_type, compiled.signature.args
    values = cgutils.unpack_tuple(use.builder, arguments)
    status, result = use.context.call_conv.call_function(
        use.builder, callee, returns, takes, values
    )
    return use.context.make_tuple(use.builder, use.returns, [status.is_ok, result])


def callback(
    result: Result, *examples: object
) -> tuple[Callable[[Operation], int], Callable[..., Result]]:
    """For kernels with these types: `pointer_to(kernel)`, and `call(pointer, *arguments)`.

    Their floats are float64.
    """
    returns, takes = typeof(result), [typeof(example) for example in examples]

    def pointer_to(function: Operation) -> int:
        return pointer_in_python(function)

    @lowers(pointer_to, integer)
    def _(use: Use, function: Value) -> Value:
        callee, compiled = _declare(use, takes)
        if compiled.signature.return_type != returns:
            raise TypeError(f"{use.types[0]} must return {returns}, not {compiled.signature}")
        return use.builder.ptrtoint(callee, I64)

    def call(pointer: int, *arguments: object) -> Result:
        values = [Float64(value) if isinstance(value, float) else value for value in arguments]
        return cast(Result, _functions[pointer](*values))

    @lowers(call, lambda *_: returns)
    def _(use: Use, pointer: Value, *arguments: Value) -> Value:
        convention = use.context.call_conv
        callee = _function_at(use, pointer, convention.get_function_type(returns, takes))
        values = [use.cast(value, i + 1, takes[i]) for i, value in enumerate(arguments)]
        status, result = convention.call_function(use.builder, callee, returns, takes, values)
        use.stop_if(status.is_error)
        return result

    return pointer_to, call


def c_function(
    context: base.BaseContext, module: ir.Module, name: str, compiled: compiler.CompileResult
) -> ir.Function:
    """A C function that calls a kernel, and gives its integer, or 0 if it stops.

    It takes the kernel's integers as they are, and an address for a span of one item.
    """
    returns, takes = compiled.signature.return_type, compiled.signature.args
    outer = ir.Function(module, ir.FunctionType(I64, [I64] * len(takes)), name)
    use = Use(context, ir.IRBuilder(outer.append_basic_block()), compiled.signature)
    values = [
        value if kind == types.int64 else make_span(use, value, I64(1), kind)
        for value, kind in zip(outer.args, takes, strict=True)
    ]
    callee = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(use.builder, callee, returns, takes, values)
    use.builder.ret(use.builder.select(status.is_ok, result, I64(0)))
    return outer


def as_c_function(function: Callable[[Any], int], like: int | Span[Item]) -> int:
    """The address of the `c_function` for a kernel with one argument, of the type of `like`."""
    if isinstance(like, int):
        return pointer_in_python(function)
    return pointer_in_python(lambda address: function(Span(address, like.like, 1)))


@lowers(as_c_function, integer)
def _(use: Use, function: Value, like: Value) -> Value:
    (callee, compiled), module = _declare(use, use.types[1:]), use.builder.module
    outer = c_function(use.context, module, module.get_unique_name(f"c_{callee.name}"), compiled)
    outer.linkage = "internal"
    return use.builder.ptrtoint(outer, I64)


def run_c_function(address: int, argument: int) -> None:
    """Call what `as_c_function` gave."""
    _functions[address](argument)


@lowers(run_c_function, nothing)
def _(use: Use, address: Value, argument: Value) -> None:
    use.builder.call(_function_at(use, address, ir.FunctionType(I64, [I64])), [argument])


def call_cfunc(address: int, first: int, second: int) -> float:
    """Call a `numba.cfunc` that takes two pointers and returns a float64."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p)
    function: Callable[..., Any] = _functions.get(address) or prototype(address)
    return Float64(function(first, second))


@lowers(call_cfunc, double)
def _(use: Use, address: Value, *addresses: Value) -> Value:
    pointers = [use.builder.inttoptr(value, cgutils.voidptr_t) for value in addresses]
    kind = ir.FunctionType(ir.DoubleType(), [cgutils.voidptr_t] * len(pointers))
    return use.builder.call(_function_at(use, address, kind), pointers)
