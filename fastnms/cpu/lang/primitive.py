"""A short way to give a Python function a second body, of a few LLVM instructions."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba.core import base, cgutils, config, types
from numba.core.extending import lower_builtin
from numba.core.typing import templates

Value: TypeAlias = ir.Value
Builder: TypeAlias = ir.IRBuilder
NumbaType: TypeAlias = types.Type
Emitter: TypeAlias = Callable[..., Value]
Operation: TypeAlias = Callable[..., object]

CHECKS_BOUNDS = bool(config.BOUNDSCHECK)

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Use:
    """One use of a primitive: the builder to emit into, and the Numba types involved."""

    def __init__(
        self, context: base.BaseContext, builder: Builder, signature: templates.Signature
    ) -> None:
        self.context = context
        self.builder = builder
        self.types = signature.args
        self.returns = signature.return_type

    def llvm(self, kind: NumbaType) -> ir.Type:
        return self.context.get_value_type(kind)

    def pointer(self, address: Value, kind: NumbaType) -> Value:
        """A pointer or an integer as a pointer to `kind`, however this Numba spells one."""
        convert = self.builder.inttoptr if address.type == I64 else self.builder.bitcast
        return convert(address, self.llvm(types.CPointer(kind)))

    def cast(self, value: Value, position: int, kind: NumbaType = types.int64) -> Value:
        """The argument at `position`, converted to `kind`."""
        return self.context.cast(self.builder, value, self.types[position], kind)

    def external(self, name: str, returns: ir.Type, *args: Value) -> Value:
        """Call an LLVM intrinsic or a C function."""
        kind = ir.FunctionType(returns, [arg.type for arg in args])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), args
        )

    def stop_if(self, condition: Value) -> None:
        """Leave every kernel up to the nearest `attempt`, as an exception would."""
        with self.builder.if_then(condition, likely=False):
            self.context.call_conv.return_exc(self.builder)

    def check_range(self, start: Value, count: Value, length: Value) -> None:
        """Under NUMBA_BOUNDSCHECK=1, stop unless `count` items from `start` fit in `length`."""
        if CHECKS_BOUNDS:
            builder = self.builder
            starts_outside = builder.icmp_unsigned(">", start, length)
            ends_outside = builder.icmp_unsigned(">", count, builder.sub(length, start))
            self.stop_if(builder.or_(starts_outside, ends_outside))


def lowers(
    operation: Operation, returns: Callable[..., NumbaType], *classes: type
) -> Callable[[Emitter], Emitter]:
    """Let `emit(use, *values)` stand in for a Python function in compiled kernels.

    `returns` maps the argument types to the result's. For an operation that Numba knows already,
    such as `len`, `classes` are those of the argument types that this is for. Unlike
    `numba.extending.overload`, it compiles nothing per use.
    """

    class Template(templates.AbstractTemplate):
        key = operation
        prefer_literal = not classes  # `stack` and `replace` need their constants

        def generic(self, args: Sequence[NumbaType], kws: object) -> templates.Signature | None:
            if classes and not (len(args) == len(classes) and all(map(isinstance, args, classes))):
                return None
            return returns(*args)(*args)

    def register(emit: Emitter) -> Emitter:
        def lower(
            context: base.BaseContext,
            builder: Builder,
            signature: templates.Signature,
            values: Sequence[Value],
        ) -> Value:
            result = emit(Use(context, builder, signature), *values)
            return context.get_dummy_value() if signature.return_type == types.none else result

        templates.infer_global(operation, types.Function(Template))
        lower_builtin(operation, *(classes or [types.VarArg(types.Any)]))(lower)
        return emit

    return register


def scalar_type(kind: NumbaType) -> NumbaType:
    """The scalar type that an argument stands for: `np.int32`, a value, or a container."""
    return (
        getattr(kind, "instance_type", None)
        or getattr(kind, "dtype", None)
        or types.unliteral(kind)
    )


# The usual values of `returns`.


def nothing(*_: NumbaType) -> NumbaType:
    return types.none


def integer(*_: NumbaType) -> NumbaType:
    return types.int64


def double(*_: NumbaType) -> NumbaType:
    return types.float64


def as_first(first: NumbaType, *_: NumbaType) -> NumbaType:
    return first


def item_type(items: NumbaType, *_: NumbaType) -> NumbaType:
    """Integers are read as int64: Numba turns a mix of signed and unsigned ones into floats."""
    return types.int64 if isinstance(items.dtype, types.Integer) else items.dtype
