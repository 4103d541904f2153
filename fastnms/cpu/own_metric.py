"""The caller's own overlap function, compiled with the values that it reads now."""

import ctypes
import math
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from fastnms.cpu import loader
from fastnms.cpu.compiling import compile_safely
from fastnms.cpu.interpreter import FAILED_PAIR, FUNCTION, ROW_BITS, WORDS
from fastnms.rules import OverlapFunction

if TYPE_CHECKING:
    from fastnms.cpu.snapshot import Snapshot

Found = TypeVar("Found")


class _Compiled(NamedTuple):
    for_python: Callable[..., float]
    for_kernels: Any  # a C function of two pointers, which gives NaN in place of raising
    address: int


def _require_numba() -> None:
    if sys.modules.get("numba") is None:
        try:
            compile_safely(partial(import_module, "numba"))
        except ImportError as error:
            raise RuntimeError("a function as metric needs Numba: pip install numba") from error
    import numba  # this waits if another thread is in the middle of importing it

    if loader.chosen_build() and numba.config.DISABLE_JIT:
        raise RuntimeError(
            "NUMBA_DISABLE_JIT keeps a function as metric from being compiled, so compiled kernels "
            "cannot call it: unset it, or also set FASTNMS_KERNELS=python"
        )


def _current(function: OverlapFunction, dtype: np.dtype[Any], axes: tuple[int, ...]) -> _Compiled:
    from fastnms.cpu import snapshot

    return _compiled(snapshot.take(function), dtype, axes)


@lru_cache(maxsize=32)
def _compiled(function: "Snapshot", dtype: np.dtype[Any], axes: tuple[int, ...]) -> _Compiled:
    return compile_safely(partial(_compile, function, dtype, axes))


def _compile(function: "Snapshot", dtype: np.dtype[Any], axes: tuple[int, ...]) -> _Compiled:
    import numba

    from fastnms.cpu import snapshot

    jitted = snapshot.fresh(function.definition)
    shape = (1, *axes)  # so that a row without axes comes as a number

    def call(first: Any, second: Any) -> float:
        try:
            return 1.0 * jitted(numba.carray(first, shape)[0], numba.carray(second, shape)[0])
        except Exception:
            return math.nan

    if numba.config.DISABLE_JIT:  # so it can be debugged too
        from fastnms.cpu.lang.control import pointer_in_python

        def call_at(*addresses: int) -> float:
            row = ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype))
            return call(*(ctypes.cast(address, row) for address in addresses))

        return _Compiled(jitted, call_at, pointer_in_python(call_at))
    row = numba.types.CPointer(numba.from_dtype(dtype))
    compiled = numba.cfunc(numba.float64(row, row))(call)
    return _Compiled(jitted, compiled, compiled.address)


class OwnMetric:
    """A function, made ready for one array or two. Their rows have one shape."""

    def __init__(self, function: OverlapFunction, *arrays: np.ndarray[Any, Any]) -> None:
        _require_numba()
        dtype, axes = np.result_type(*arrays).newbyteorder("="), arrays[0].shape[1:]
        if dtype.kind == "f":  # Numba has only these two
            dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
        # Copies, since the function could write to them.
        self._arrays = [np.array(array, dtype, order="C") for array in arrays]
        self.rows = [a.reshape(len(a), math.prod(a.shape[1:])) for a in self._arrays]
        self._name = getattr(function, "__name__", repr(function))
        self._context = np.full(WORDS, -1, np.int64)
        self.address = self._context.ctypes.data
        if not all(map(len, arrays)):
            return  # it is never called, and `[]` has no rows to compile it for
        try:
            self._compiled = _current(function, dtype, axes)
        except Exception as error:
            raise TypeError(
                f"metric={self._name} does not compile with Numba as a function that takes two "
                f"{dtype} rows of shape {list(axes)} and returns a number: {error}"
            ) from error
        self._context[FUNCTION] = self._compiled.address

    def checked(self, found: Found) -> Found:
        """What the kernel returned, unless the function made it fail."""
        if self._context[FAILED_PAIR] < 0:
            return found
        i, j = divmod(int(self._context[FAILED_PAIR]), 1 << ROW_BITS)
        try:  # again, since compiled code cannot say what it caught
            rows = self._arrays[0][i], self._arrays[-1][j]
            float(compile_safely(partial(self._compiled.for_python, *rows)))
        except Exception as error:
            raise ValueError(f"metric={self._name} raised {error!r} on rows {i} and {j}") from error
        raise ValueError(f"metric={self._name} returned NaN on rows {i} and {j}")
