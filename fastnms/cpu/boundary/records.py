"""Named tuples of numbers, from Python to kernels and back."""

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from numba.core import cgutils, types

from fastnms.cpu.boundary.externals import (
    Py_DecRef,
    PyLong_FromSsize_t,
    PyObject,
    PyTuple_New,
    PyTuple_SetItem,
    object_at,
)
from fastnms.cpu.lang import *
from fastnms.cpu.lang.primitive import I64, NumbaType, Use, Value, lowers

Record = TypeVar("Record", bound=tuple[object, ...])


def example_of(record: type[Record], real: Callable[[int], object] = float) -> Record:
    """One whose floats are `real`. Fields that are no numbers are None, and hidden from kernels."""
    zeros = {int: 0, bool: False, float: real(0)}
    return tuple.__new__(record, map(zeros.get, get_type_hints(record).values()))


def unpack(given: PyObject, like: Record) -> Record:
    """A tuple from our own Python in the types of `like`, to which its floats are rounded.

    Nothing is checked. Numba would check every field, which takes a tenth of a small call's time.
    """
    return _in_types_of(object_at(given), like)


def _in_types_of(value: Any, like: Any) -> Any:
    if isinstance(like, tuple):
        return type(like)(*map(_in_types_of, value, like))
    if like is None:
        return None
    return bool(value) if isinstance(like, bool) else same_type(value, like)


@lowers(unpack, lambda _, like: like)
def _(use: Use, given: Value, like: Value) -> Value:
    return _read(use, use.builder.inttoptr(given, cgutils.voidptr_t), use.returns)


def _read(use: Use, value: Value, kind: NumbaType) -> Value:
    if isinstance(kind, types.BaseTuple):
        fields = [
            use.context.get_dummy_value()
            if field == types.none
            else _read(use, use.external("PyTuple_GetItem", value.type, value, I64(i)), field)
            for i, field in enumerate(kind)
        ]
        return use.context.make_tuple(use.builder, kind, fields)
    is_float = isinstance(kind, types.Float)
    name, wide = (
        ("PyFloat_AsDouble", types.float64) if is_float else ("PyLong_AsSsize_t", types.int64)
    )
    return use.context.cast(use.builder, use.external(name, use.llvm(wide), value), wide, kind)


@kernel
def pack(numbers: tuple[int, ...]) -> PyObject:
    """A new tuple."""
    made = PyTuple_New(len(numbers))
    for position in range(len(numbers)):
        number = PyLong_FromSsize_t(numbers[position]) if made else 0
        if not number:
            Py_DecRef(made)
            return 0
        PyTuple_SetItem(made, position, number)
    return made
