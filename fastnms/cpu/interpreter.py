"""What kernels need of the running Python to read arrays, make arrays and use threads."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastnms.cpu import threads


def kind_of(dtype: type[np.generic] | str) -> int:
    """A number for a dtype, the same on every platform. Its lowest 4 bits are the item size."""
    return ord(np.dtype(dtype).kind) << 4 | np.dtype(dtype).itemsize


class Interpreter(NamedTuple):
    none: None
    ndarray: type
    empty: Callable[..., object]
    int64: object
    uint64: object
    float32: object
    float64: object
    get_num_threads: Callable[[], int]
    header: int  # the bytes that every object starts with
    kinds: int  # the address of `_KINDS`
    pool: int  # the address of `_POOL`
    owners: object  # of those addresses, which must outlive a reload of this module


_KINDS = np.zeros(32, np.int64)  # by NumPy's number for a dtype; 0 if kernels cannot read it
for _code in "?bBhHiIlLqQefdg":
    if np.dtype(_code).itemsize <= 8:  # as a long double is on Windows, where it equals float64
        _KINDS[np.dtype(_code).num] = kind_of(_code)

_POOL = np.zeros(1, np.int64)  # where the scheduler keeps the address of its helpers' state
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(_POOL.fill, 0))  # a child has none of the helpers

PYTHON = Interpreter(
    none=None,
    ndarray=np.ndarray,
    empty=np.empty,
    int64=np.dtype(np.int64),
    uint64=np.dtype(np.uint64),
    float32=np.dtype(np.float32),
    float64=np.dtype(np.float64),
    get_num_threads=threads.get_num_threads,
    header=object.__basicsize__,
    kinds=_KINDS.ctypes.data,
    pool=_POOL.ctypes.data,
    owners=(_KINDS, _POOL),
)
