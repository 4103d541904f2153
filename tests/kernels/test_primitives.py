"""Each primitive gives the same bits, in the same type, as Python and compiled.

A case is a kernel that applies primitives to awkward numbers, and notes what they give.
"""

import ctypes
import math
from typing import NamedTuple

import numpy as np
import pytest
from numba.core import types
from numba.core.typing.templates import builtin_registry

from fastnms.cpu.boundary.externals import PyTuple_GetItem
from fastnms.cpu.boundary.functions import from_source
from fastnms.cpu.boundary.records import pack, unpack
from fastnms.cpu.lang import *
from fastnms.cpu.lang.control import (
    as_c_function,
    attempt,
    call_cfunc,
    callback,
    run_c_function,
    stop,
)
from fastnms.cpu.lang.spans import allocate, check_range, release
from fastnms.cpu.toolchain import engine, frontend

COUNT, ROOM = 128, 100_000
CASES = {}


def case(function):
    CASES[function.__name__] = kernel(function)
    return function


@kernel
def note(notes, value):
    """A number and its size. The first note counts the others."""
    at = int(notes[0]) + 1
    notes[at], notes[at + 1], notes[0] = value, item_size(value), at + 1


@kernel
def note_word(notes, word):
    note(notes, word >> 32)
    note(notes, word & 0xFFFFFFFF)


@kernel
def note_lanes(notes, values):
    lanes = stack(values, LANES)
    store(lanes, 0, values)
    note(notes, item_size(values))
    for lane in range(LANES):
        note(notes, lanes[lane])


@case
def scalars(x, n, notes):
    for i in range(len(x) - 1):
        a, b = x[i], x[i + 1]
        for value in a + b, a - b, a * b, a / b, -a, abs(a), min(a, b), max(a, b, x[0]):
            note(notes, value)
        for wide in a * 0.1, 1 - a, 3 / a, a + i, max(a, 0), min(0.1, a), widened(a) ** 2:
            note(notes, wide)
        for wide in exp(a), log(a), sqrt(a), np.float64(a) * b, np.float64(a) / b:
            note(notes, wide)
        note(notes, where(a > b, a, 0.1))
        note(notes, same_type(0.1 * b, a))
        note(notes, from_bits(as_bits(a) ^ 1, a))
        note_word(notes, as_bits(a))
    note(notes, largest_finite(x))


@case
def words(x, n, notes):
    for i in range(len(n) - 1):
        word = n[i]
        for count in count_bits(word), bit_length(word), lowest_bit(word):
            note(notes, count)
        for other in without_lowest(word), min(word, n[i + 1]), where(word > 0, word, 7):
            note_word(notes, other)
        for position in set_bits(word):
            note(notes, position)


@case
def real_lanes(x, n, notes):
    for start in range(0, len(x) - LANES, 7):
        a, b, one = load(x, start), load(x, start + 1), x[start]
        sums = a
        sums += b
        for values in sums, a - b, a * b, a / b, 0.1 - a, a * 3, abs(a), repeat(0.1, x):
            note_lanes(notes, values)
        for values in min(a, b), max(a, b), max(0, a), min(a, one), from_bits(as_bits(a), a):
            note_lanes(notes, values)
        for values in where(a < b, a, b), where(a <= b, 0.1, b), where(a == b, one, 2):
            note_lanes(notes, values)
        note_lanes(notes, convert(a, np.float32))
        note_lanes(notes, convert(a, np.float64))
        note_lanes(notes, convert(min(max(-1e9, a), 1e9), np.int32))
        note(notes, bits((a >= 0.1) & (a > b) | (one < a)))
        for value in largest(a), smallest(a), total(a), total(vector_of(one, x[1], x[2], x[3])):
            note(notes, value)


@case
def integer_lanes(x, n, notes):
    signed, unsigned = span_at(address_of(n), np.int32, 99), span_at(address_of(n), np.uint8, 999)
    for start in range(0, 64, 5):
        a, b = load(signed, start), load(signed, start + 1)
        for values in a + b, a - 1, a * b, a & b, a | 5, a ^ -1, a << 13, a >> 13, max(a, b):
            note_lanes(notes, values)
        note_lanes(notes, convert(a, np.uint8))
        note_lanes(notes, convert(a, np.int64))
        note_lanes(notes, convert(a, x))
        note(notes, largest(a))
        small = load_wide(unsigned, 9 * start)
        note_word(notes, bits(max(small, 200) - 200 == 0))
        note_word(notes, bits(small - (-100) > 127))


@case
def rows_and_lists(x, n, notes):
    rows = stack(np.uint32, 40)
    for i in range(16):
        end = append_lanes(rows, 3, n[i] & ALL_LANES | 1, i % 3, 1)
        note(notes, append_lanes(rows, end, n[i] >> 16 & ALL_LANES, 0, 2))
        for start in 0, 2:
            chosen = part(rows, 3, end)
            for column in load_rows(chosen, start, address_of(x), 5 * item_size(x), x):
                note_lanes(notes, column)


class Record(NamedTuple):
    number: int
    real: float
    flag: bool
    pair: tuple
    items: Span


@case
def memory(x, n, notes):
    heap = allocate(9999)
    small, rest = take(heap, np.uint16, 5)
    example = Record(0, x[0], False, (0, 0.0), x)
    records, rest = take(rest, example, 3)
    note(notes, address_of(records) - address_of(small))
    for i in range(3):
        small[i] = n[i]
        records[i] = Record(n[i], x[i], i == 1, (i, 0.1), part(x, i, 9))
    for i in range(3):
        number, real, flag, pair, items = replace(records[i], "real", 0.1 * x[i])
        note_word(notes, number + small[i] if flag else pair[0] + len(items))
        note(notes, real)
        note(notes, pair[1] + items[0])
    counters, _ = take(rest, np.int64, 1)
    counters[0] = 5
    for old in fetch_add(counters, 0, -7), exchange(counters, 0, 9), fetch(counters, 0):
        note(notes, old)
    prefetch(0)
    check_range(1, 2, 3)
    release(address_of(heap))


pointer_to_half, call_half = callback(0.0, 0.0)
DIFFERENCE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_int64)(lambda a, b: a - b)


@kernel
def half(value):
    if value < 0:
        stop()
    return value * 0.5


@kernel
def half_through_pointer(value):
    return call_half(pointer_to_half(half), value) + 1


@kernel
def doubles(counter):
    counter[0] *= 2
    return 0


@case
def control(x, n, notes):
    for i in range(len(x)):
        has_finished, result = attempt(half_through_pointer, (x[i],))
        note(notes, result if has_finished else -1.0)
    counter = stack(np.int64, 1)
    counter[0] = 21
    run_c_function(as_c_function(doubles, counter), address_of(counter))
    note(notes, counter[0])
    note(notes, call_cfunc(n[len(n) - 1], 9, 4))


class Addresses(NamedTuple):
    x: int = 0
    n: int = 0
    notes: int = 0


def entry_for(function, real):
    like = Addresses()

    @kernel
    def entry(_, arguments):
        x, n, notes = unpack(PyTuple_GetItem(arguments, 0), like)
        function(span_at(x, real, COUNT), span_at(n, 0, COUNT), span_at(notes, 0.0, ROOM))
        return pack((0,))

    return entry


def inputs(real):
    rng, limits = np.random.default_rng(0), np.finfo(real)
    odd = [0.0, -0.0, 1, 1, np.inf, -np.inf, np.nan, limits.max, limits.tiny / 4, 0.1, 710, -750]
    x = rng.permutation([*odd, *odd, *rng.normal(0, 9, COUNT - 2 * len(odd))]).astype(real)
    n = rng.integers(-(2**63), 2**63, COUNT) >> rng.integers(0, 64, COUNT)
    n[4:8] = 0, -1, -(2**63), 2**63 - 1
    n[-1] = ctypes.cast(DIFFERENCE, ctypes.c_void_p).value
    return x, n


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_the_two_forms_agree(name, real):
    entry, (x, n), found = entry_for(CASES[name], real), inputs(real), []
    compiled = engine.load(name, engine.object_code(frontend.bitcode({name: entry})))
    for form in from_source(entry), compiled:
        notes = np.zeros(ROOM)
        form((x.ctypes.data, n.ctypes.data, notes.ctypes.data))
        found.append([repr(value) for value in notes[: int(notes[0]) + 1].tolist()])
    assert len(found[0]) > 20 and found[0] == found[1]


def test_every_primitive_has_a_case():
    primitives = {
        function
        for function, kind in builtin_registry.globals
        if isinstance(kind, types.Function)
        and ".cpu.lang." in str(getattr(function, "__module__", ""))
    }
    kernels = [*CASES.values(), note, note_lanes, half, half_through_pointer]
    used = [globals().get(name) for function in kernels for name in function.__code__.co_names]
    names = {function.__name__ for function in primitives}
    assert len(names) > 40
    assert names <= {getattr(function, "__name__", "") for function in used}


def test_python_checks_every_access():
    items = stack(np.int64, 20)
    for slip in (
        lambda: items[20],
        lambda: items[-1],
        lambda: load(items, 5),
        lambda: part(items, 3, 2),
        lambda: take(stack(np.uint8, 100), np.int64, 13),
    ):
        with pytest.raises(IndexError, match="do not lie within"):
            slip()


def test_a_branch_on_a_vector_is_an_error():
    with pytest.raises(TypeError, match="where"):
        bool(repeat(1, np.int32) > 0)


def test_a_debugger_shows_the_values():
    items = Span.of(np.arange(16, dtype=np.uint8))
    assert "14 15]" in repr(items) and "15 16]" in repr(load(items, 0) + 1)
    assert math.isclose(eval(repr(same_type(0.1, np.float32))), 0.1, rel_tol=1e-7)
