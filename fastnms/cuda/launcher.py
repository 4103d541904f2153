"""Compiles kernels and launches them.

Kernels take addresses, not Numba arrays. Wrapping a foreign array costs more than a launch, may
wait for its stream, and would compile a kernel again for each layout. Numba's dispatcher is left
out of a launch too: it makes the same last call, but spends most of a small NMS's time before it.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Generic, ParamSpec, Protocol

from cuda import core
from numba import cuda
from numba.cuda import types

from fastnms.cuda.sizes import BLOCKS, THREADS
from fastnms.cuda.views import Pointer

Arguments = ParamSpec("Arguments")


class Kernel(Generic[Arguments]):
    """A kernel's source, the shape of its launches, and the code compiled from it so far."""

    def __init__(self, function: Callable[Arguments, None], blocks: int, threads: int) -> None:
        self.function, self.blocks, self.threads = function, blocks, threads
        self.shape = core.LaunchConfig(grid=blocks, block=threads)
        # By GPU and types of arguments: the code, and which of its arguments are pointers.
        self.compiled: dict[tuple[object, ...], tuple[core.Kernel, list[int]]] = {}


class _Decorator(Protocol):
    def __call__(self, function: Callable[Arguments, None]) -> Kernel[Arguments]: ...


def kernel(blocks: int = BLOCKS, threads: int = THREADS) -> _Decorator:
    """Mark a function as a kernel, which is always launched in this shape."""
    return partial(Kernel, blocks=blocks, threads=threads)


def _numba_type(value: object) -> types.Type:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(_numba_type, value)), type(value))
    if isinstance(value, Pointer):
        return types.CPointer(getattr(types, value.dtype.name))
    names: dict[type, str] = {int: "int64", bool: "boolean"}
    return getattr(types, names.get(type(value), type(value).__name__))


def _compile(kernel: Kernel[...], arguments: tuple[object, ...]) -> core.Kernel:
    """For the current GPU."""
    # Without the bound, a kernel could take more registers than a block of this size has.
    # Without link-time optimisation, what runs is the very PTX that the tests inspect.
    signature = types.void(*map(_numba_type, arguments))
    dispatcher = cuda.jit(signature, launch_bounds=kernel.threads, lto=False)(kernel.function)
    (compiled,) = dispatcher.overloads.values()
    return _load(compiled.library, compiled.entry_name)


def compile_nothing() -> None:
    """Take an empty kernel through the compiler, the linker and the driver, for the current GPU."""

    def nothing() -> None:
        pass

    _compile(kernel()(nothing), ())


def _load(library: "cuda.codegen.CUDACodeLibrary", name: str) -> core.Kernel:
    """Numba unloads its copy of the code in `cuda.close()`. This one belongs to no context."""
    return core.ObjectCode.from_cubin(bytes(library.get_cubin().code)).get_kernel(name)


def _flatten(values: tuple[object, ...], flat: list[Any]) -> list[Any]:
    """A kernel has a parameter for each member of a tuple."""
    for value in values:
        if isinstance(value, tuple):
            _flatten(value, flat)
        else:
            flat.append(value)
    return flat


@lru_cache(maxsize=64)
def _stream(device: int, handle: int) -> core.Stream:
    """The default stream has the same handle on every GPU."""
    return core.Stream.from_handle(handle)


def launch(kernel: Kernel[...], arguments: tuple[object, ...], device: int, stream: int) -> None:
    """`device` is the current one. Arguments are pointers, numbers and tuples of them."""
    flat = _flatten(arguments, [])
    key = device, *map(type, flat)
    if (compiled := kernel.compiled.get(key)) is None:
        pointers = [at for at, value in enumerate(flat) if isinstance(value, Pointer)]
        compiled = kernel.compiled.setdefault(key, (_compile(kernel, arguments), pointers))
    code, pointers = compiled
    for at in pointers:  # cuda.core tries every other type before a subclass of int
        flat[at] = +flat[at]  # a plain int, sooner than from `int()`
    core.launch(_stream(device, stream), kernel.shape, code, *flat)
