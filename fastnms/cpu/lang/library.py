"""What is written in the language itself, and the bridge to the formulas of `rules/`."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TypeVar

import numpy as np

from fastnms.cpu.lang.functions import Function, inline
from fastnms.cpu.lang.lanes import LANES, max, min
from fastnms.cpu.lang.scalars import Like, same_type
from fastnms.cpu.lang.spans import CACHE_LINE, Arena, Item, Span, item_size, span_at
from fastnms.rules.compiling import chooser, compiled

__all__ = [
    "bits_above",
    "block_of",
    "blocks_for",
    "bytes_for",
    "copy",
    "fill",
    "first_lanes",
    "formula",
    "formula_table",
    "lane_of",
    "no_arena",
    "widened",
]

Result = TypeVar("Result")

_LANE_BITS = LANES.bit_length() - 1


@inline
def widened(value: float) -> float:
    """As a float64."""
    return same_type(value, np.float64)


@inline
def block_of(slot: int) -> int:
    """`slot // LANES`. Numba's own `//` and `%` cost more, as they allow for negative numbers."""
    return slot >> _LANE_BITS


@inline
def lane_of(slot: int) -> int:
    return slot & (LANES - 1)


@inline
def blocks_for(count: int) -> int:
    return block_of(count + LANES - 1)


@inline
def first_lanes(count: int) -> int:
    """The bits of the first `count` lanes."""
    return (1 << min(count, LANES)) - 1


@inline
def bits_above(position: int) -> int:
    """Of a word. In Python a shift alone would not lose the bits past its end."""
    return same_type(-2 << position, np.int64)


@inline
def bytes_for(like: Like, count: int) -> int:
    """The most that `take` takes for them."""
    return count * item_size(like) + CACHE_LINE


@inline
def no_arena() -> Arena:
    return span_at(0, np.uint8, 0)


@inline
def fill(items: Span[Item], value: Item) -> None:
    for i in range(len(items)):
        items[i] = value


@inline
def copy(items: Span[Item], target: Span[Item], start: int) -> int:
    """To `target` from `start` on, which may overlap them from below. Return where they end."""
    for i in range(len(items)):
        target[start + i] = items[i]
    return start + len(items)


def _with_our_builtins(function: Callable[..., object]) -> object:
    assert isinstance(function, FunctionType)
    names = function.__globals__ | {"min": min, "max": max}
    ours = FunctionType(function.__code__, names, closure=function.__closure__)
    ours.__qualname__ = function.__qualname__
    return inline(ours)


def formula(function: Function) -> Function:
    """A formula of `rules/` as a kernel, for scalars and vectors."""
    return compiled(function, _with_our_builtins)  # type: ignore[return-value]


def formula_table(
    table: Sequence[Callable[..., Result]],
) -> Callable[[int, tuple[object, ...]], Result]:
    """The kernel `choose(position, arguments)`, which calls the formula at that position."""
    return chooser(table, _with_our_builtins)
