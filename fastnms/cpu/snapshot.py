"""What a function reads besides its arguments: globals, its closure and its defaults.

Numba turns those into constants, and keeps what it has compiled for good. So a `Snapshot` says
whether they have changed, and `fresh` gives a copy that Numba has not met. Both follow the calls
into other functions that Numba compiles. Import this only with Numba.
"""

import dis
import hashlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.extending import is_jitted

from fastnms.cpu.compiling import compile_safely


class Definition(NamedTuple):
    function: FunctionType
    options: dict[str, Any]  # of `numba.jit`
    signatures: tuple[object, ...] = ()  # if it was declared with any

    def key(self) -> Hashable:
        return self.function, repr(self.options), self.signatures


@dataclass(frozen=True)
class _Identity:
    """Stands for any object in a key. It holds the object, so that no other gets its id."""

    number: int
    value: object = field(compare=False)


@dataclass(frozen=True)
class Snapshot:
    """A function as it is now. Two are equal if they compile to the same."""

    definition: Definition = field(compare=False)
    state: object


def _codes(code: CodeType) -> Iterator[CodeType]:
    """With those of its inner functions and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@lru_cache(maxsize=256)
def _names_in(code: CodeType) -> tuple[list[str], list[str]]:
    """The globals that it reads, and the names that it may read from a module."""
    steps = [step for inner in _codes(code) for step in dis.get_instructions(inner)]
    variables = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    attributes = {step.argval for step in steps if isinstance(step.argval, str)}  # `getattr`'s too
    return sorted(variables), sorted(attributes)


def _among(names: Sequence[str], values: dict[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}


@lru_cache(maxsize=256)
def _jitable_options(function: FunctionType) -> dict[str, Any] | None:
    """Those of its `register_jitable`. For any other plain function Numba has code of its own."""

    def templates() -> list[type]:
        cpu_target.typing_context.refresh()
        with suppress(ValueError):  # Numba does not know it
            return list(cpu_target.typing_context.resolve_value_type(function).templates)
        return []

    for fields in map(vars, compile_safely(templates)):
        if "register_jitable" in repr(fields.get("_overload_func")):
            return fields["_jit_options"]
    return None


def _definition_of(value: Any) -> Definition | None:
    """What Numba compiles where `value` is called, if that is Python code."""
    if is_jitted(value):
        signatures = () if value._can_compile else tuple(value.nopython_signatures)
        return Definition(
            value.py_func, {**value.targetoptions, "locals": value.locals}, signatures
        )
    options = _jitable_options(value) if isinstance(value, FunctionType) else None
    return None if options is None else Definition(value, options)


def take(function: Any) -> Snapshot:
    options = {"nopython": True, "boundscheck": True}
    is_plain = isinstance(function, FunctionType)
    if (
        definition := Definition(function, options) if is_plain else _definition_of(function)
    ) is None:
        raise TypeError(f"it is a {type(function).__name__}, and not a Python function")
    return Snapshot(definition, _state_of(definition, ()))


def _state_of(definition: Definition, seen: tuple[object, ...]) -> object:
    """`seen` ends a recursion."""
    function, options, signatures = definition
    if definition.key() in seen:
        return seen.index(definition.key())
    variables, attributes = _names_in(function.__code__)
    cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
    reads = tuple(_among(variables, function.__globals__).items()), cells, function.__defaults__
    values = _state_of_value(reads, attributes, (*seen, definition.key()))
    return function.__code__, repr(options), signatures, values


def _state_of_value(value: Any, attributes: Sequence[str], seen: tuple[object, ...]) -> object:
    """`attributes` are what may be read from a module."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, int | float | complex | str | bytes):
        return type(value), repr(value)  # since 0.0 equals -0.0, and NaN nothing
    if isinstance(value, tuple):
        return type(value), *(_state_of_value(item, attributes, seen) for item in value)
    if isinstance(value, ModuleType) and value not in seen:
        reads = tuple(_among(attributes, vars(value)).items())
        return value, _state_of_value(reads, attributes, (*seen, value))
    if definition := _definition_of(value):
        return _state_of(definition, seen)
    return _Identity(id(value), value)


def fresh(definition: Definition) -> Any:
    """A new jitted function, with copies of the arrays and functions that it reads."""
    copies: dict[Hashable, Any] = {}
    declared: list[tuple[Any, tuple[object, ...]]] = []  # callees come first

    def copy(value: Any, attributes: Sequence[str], modules: tuple[object, ...] = ()) -> Any:
        if isinstance(value, np.ndarray):  # Numba only points to a large one
            return value.copy(order="K")
        if isinstance(value, tuple):
            items = [copy(item, attributes, modules) for item in value]
            return getattr(value, "_make", tuple)(items)
        if isinstance(value, ModuleType) and value not in modules:
            old = _among(attributes, vars(value))
            new = {name: copy(old[name], attributes, (*modules, value)) for name in old}
            if all(new[name] is old[name] for name in old):
                return value  # Numba knows NumPy's modules by their identity
            module = ModuleType(value.__name__)
            vars(module).update(vars(value) | new)
            return module
        callee = _definition_of(value)
        return copy_function(callee) if callee else value

    def copy_function(definition: Definition) -> Any:
        (old, options, signatures), key = definition, definition.key()
        if key in copies:
            return copies[key]
        variables, attributes = _names_in(old.__code__)
        names, cells = dict(old.__globals__), tuple(CellType() for _ in old.__closure__ or ())
        defaults = copy(old.__defaults__, attributes)
        new = FunctionType(old.__code__, names, old.__name__, defaults, cells)
        copies[key] = numba.jit(new, **options)  # first, since it may call itself
        names.update({name: copy(names[name], attributes) for name in _among(variables, names)})
        for cell, old_cell in zip(cells, old.__closure__ or (), strict=True):
            cell.cell_contents = copy(old_cell.cell_contents, attributes)
        declared.append((copies[key], signatures))
        return copies[key]

    result = copy_function(definition)
    for dispatcher, signatures in declared:
        for signature in signatures:
            dispatcher.compile(signature)
        if signatures:
            dispatcher.disable_compile()
    return result
