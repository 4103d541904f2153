"""A short way to teach Numba an operation that is a few LLVM instructions."""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.extending import lower_builtin
from numba.core.typing import templates

Value: TypeAlias = Any  # an LLVM value
NumbaType: TypeAlias = Any

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Call:
    """One use of a primitive: the builder to emit into, and the Numba types involved."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context = context
        self.builder = builder
        self.types = signature.args
        self.returns = signature.return_type

    def llvm(self, kind: NumbaType) -> Any:
        return self.context.get_value_type(kind)

    def cast(self, value: Value, position: int, kind: NumbaType) -> Value:
        """The argument at `position`, converted to `kind`."""
        return self.context.cast(self.builder, value, self.types[position], kind)

    def external(self, name: str, returns: Any, *args: Value) -> Value:
        """Call an LLVM intrinsic or a function of the C library."""
        kind = ir.FunctionType(returns, [arg.type for arg in args])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), args
        )

    def check_range(self, start: Value, count: Value, length: Value) -> None:
        """Under NUMBA_BOUNDSCHECK=1, raise unless `count` items from `start` fit in `length`."""
        if not config.BOUNDSCHECK:
            return
        builder = self.builder
        starts_outside = builder.icmp_unsigned(">", start, length)
        ends_outside = builder.icmp_unsigned(">", count, builder.sub(length, start))
        with builder.if_then(builder.or_(starts_outside, ends_outside), likely=False):
            self.context.call_conv.return_user_exc(builder, IndexError, ("out of bounds",))


def primitive(
    returns: Callable[..., NumbaType], *overloads: tuple[Any, ...]
) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Make `emit(call, *values)` the body of a function that kernels can call.

    `returns` maps the argument types to the result's. Each overload is an existing operation
    and the classes of its arguments, such as `(len, SpanType)`; with none, the decorated name
    itself is the function. Unlike `numba.extending.overload`, this compiles nothing per use.
    """

    def register(emit: Callable[..., Value]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Value:
            result = emit(Call(context, builder, signature), *values)
            return context.get_dummy_value() if signature.return_type == types.none else result

        for operation, *classes in overloads or [(emit,)]:
            _declare(operation, classes, returns)
            lower_builtin(operation, *(classes or [types.VarArg(types.Any)]))(lower)
        return emit

    return register


def _declare(operation: Any, classes: list[type], returns: Callable[..., NumbaType]) -> None:
    class Template(templates.AbstractTemplate):
        key = operation
        prefer_literal = not classes  # `stack` needs its constant

        def generic(self, args: Any, kws: Any) -> Any:
            if classes and not (len(args) == len(classes) and all(map(isinstance, args, classes))):
                return None
            return returns(*args)(*args)

    templates.infer_global(operation, types.Function(Template))


def scalar_type(kind: NumbaType) -> NumbaType:
    """The scalar type that an argument stands for: `np.int32`, a value, or a container."""
    return (
        getattr(kind, "instance_type", None)
        or getattr(kind, "dtype", None)
        or types.unliteral(kind)
    )


def nothing(*_: NumbaType) -> NumbaType:
    return types.none


def integer(*_: NumbaType) -> NumbaType:
    return types.int64
