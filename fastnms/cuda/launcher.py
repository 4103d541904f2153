"""Compiles kernels and launches them.

Kernels take addresses, not Numba arrays. Wrapping a foreign array costs more than a launch, may
wait for its stream, and would compile a kernel again for each layout. Numba's dispatcher is left
out of a launch too: it makes the same last call, but spends most of a small NMS's time before it.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from cuda import core
from numba import cuda
from numba.cuda import types

from fastnms.cuda import sizes
from fastnms.cuda.views import Pointer

_SHAPE = core.LaunchConfig(grid=sizes.BLOCKS, block=sizes.THREADS)
_loaded: dict[tuple[Any, ...], Any] = {}


def _numba_type(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(_numba_type, value)), type(value))
    if isinstance(value, Pointer):
        return types.CPointer(getattr(types, value.dtype.name))
    names = {int: "int64", bool: "boolean"}
    return getattr(types, names.get(type(value), type(value).__name__))


def _load(kernel: Callable[..., None], arguments: tuple[Any, ...]) -> Any:
    """Compile for the current GPU. The result owns the machine code."""
    # Without the bound, a kernel could take more registers than a block of this size has.
    # Without link-time optimisation, what runs is the very PTX that the tests inspect.
    signature = types.void(*map(_numba_type, arguments))
    dispatcher = cuda.jit(signature, launch_bounds=sizes.THREADS, lto=False)(kernel)
    (compiled,) = dispatcher.overloads.values()
    return compiled.library.get_cufunc()


def _flatten(values: tuple[Any, ...], flat: list[Any]) -> list[Any]:
    """A kernel has a parameter for each member of a tuple."""
    for value in values:
        if isinstance(value, tuple):
            _flatten(value, flat)
        else:
            flat.append(value)
    return flat


@lru_cache(maxsize=64)
def _stream(device: int, handle: int) -> Any:
    """The default stream has the same handle on every GPU."""
    return core.Stream.from_handle(handle)


def launch(
    kernel: Callable[..., None], arguments: tuple[Any, ...], device: int, stream: int
) -> None:
    """`device` is the current one. Arguments are pointers, numbers and tuples of them."""
    flat = _flatten(arguments, [])
    key = kernel, device, *map(type, flat)
    function = _loaded.get(key) or _loaded.setdefault(key, _load(kernel, arguments))
    # cuda.core tries every other type before a subclass of int.
    plain = [int(value) if isinstance(value, Pointer) else value for value in flat]
    core.launch(_stream(device, stream), _SHAPE, function.kernel, *plain)
