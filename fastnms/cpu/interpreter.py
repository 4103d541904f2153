"""What kernels need of the running Python to read arrays, make arrays and use threads."""

import os
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from fastnms.cpu import threads

KINDS_PER_LETTER = 16  # more than any item size
TYPE_NUMBERS = 32  # more than NumPy's number for any of its own dtypes

# The words that `own_metric.py` shares with its shape. The pair is two row numbers, or else -1.
FUNCTION, FAILED_PAIR, WORDS = range(3)
ROW_BITS = 32


def kind_of(dtype: type[np.generic] | str) -> int:
    """A number for a dtype, the same on every platform."""
    return ord(np.dtype(dtype).kind) * KINDS_PER_LETTER + np.dtype(dtype).itemsize


class Interpreter(NamedTuple):
    """The addresses of objects, and then of memory."""

    none: int
    ndarray: int
    empty: int
    int64: int
    uint64: int
    float32: int
    float64: int
    get_num_threads: int
    raise_overrun: int
    kinds: int
    pool: int
    header: int  # the bytes that every object starts with


class Handle(NamedTuple):
    """What entries take. They read an `Interpreter` from memory, which is quicker than a tuple."""

    address: int
    owners: object  # of all the addresses, which must outlive a reload of this module


def _raise_overrun() -> NoReturn:
    raise SystemError(
        "a kernel of fastnms stopped before it could reach outside its memory. That is a bug in "
        "fastnms: FASTNMS_KERNELS=python gives the traceback"
    )


_KINDS = np.zeros(TYPE_NUMBERS, np.int64)  # by NumPy's number; 0 if kernels cannot read that dtype
for _code in "?bBhHiIlLqQefdg":
    if np.dtype(_code).itemsize <= 8:  # as a long double is on Windows, where it equals float64
        _KINDS[np.dtype(_code).num] = kind_of(_code)


def new_handle() -> Handle:
    """Each has its own helper threads."""
    pool = np.zeros(1, np.int64)  # where the scheduler keeps the address of their state
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(pool.fill, 0))  # a child has none of them
    dtypes = map(np.dtype, (np.int64, np.uint64, np.float32, np.float64))
    objects = None, np.ndarray, np.empty, *dtypes, threads.get_num_threads, _raise_overrun
    fields = [*map(id, objects), _KINDS.ctypes.data, pool.ctypes.data, object.__basicsize__]
    words = np.array(Interpreter._make(fields), np.int64)
    return Handle(words.ctypes.data, (words, objects, _KINDS, pool))


PYTHON = new_handle()
