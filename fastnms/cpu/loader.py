"""Finds an entry: in the wheel's extension module, through the JIT, or as plain Python."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

from fastnms.cpu.compiling import compile_safely
from fastnms.cpu.features import lacking

EXTENSION = "fastnms.cpu._compiled"

_OLDEST_NUMBA, _TOO_NEW_NUMBA = 62, 69  # CI runs both ends, and wheels are built with no other
TESTED_NUMBA = f"numba>=0.{_OLDEST_NUMBA},<0.{_TOO_NEW_NUMBA}"
_FROM_SOURCE = "jit", "python"  # values of FASTNMS_KERNELS; the others name a wheel's CPUs


class KernelsUnavailable(RuntimeError):
    """No kernel can run here. The message says what to do."""


class Build(NamedTuple):
    """The wheel's kernels for one CPU."""

    extension: ModuleType
    cpu: str
    features: list[str]


def needs_source() -> bool:
    """Whether the environment asks for other kernels than a wheel's."""
    return os.environ.get("FASTNMS_KERNELS") in _FROM_SOURCE


def runs_as_python() -> bool:
    """Where no build of a wheel runs."""
    with using_numba():
        from numba import config

    return os.environ.get("FASTNMS_KERNELS") == "python" or bool(config.DISABLE_JIT)


def builds() -> list[Build]:
    """What this install came with, the fastest first. Importing it is safe on any CPU."""
    if find_spec(EXTENSION) is None:
        return []
    import fastnms.cpu._compiled as extension  # by name, for tools that bundle programs

    lines = [line.split() for line in extension.BUILDS.splitlines()]
    return [Build(extension, cpu, features) for cpu, *features in lines]


@cache
def chosen_build() -> Build | None:
    """The build that runs here, or None if the kernels come from their source."""
    if needs_source():
        return None
    candidates = builds()
    if asked := os.environ.get("FASTNMS_KERNELS"):
        choices = ", ".join([*_FROM_SOURCE, *(build.cpu for build in candidates)])
        if not (candidates := [build for build in candidates if build.cpu == asked]):
            raise KernelsUnavailable(f"FASTNMS_KERNELS is {asked!r}; this install has {choices}")
    for build in candidates:
        if not (missing := lacking(build.features, build.extension)):
            return build
    if candidates:
        raise KernelsUnavailable(
            f"these kernels of fastnms are for the CPU {build.cpu}, and cannot run on this one, "
            f"which lacks {', '.join(missing)}. Without --cpu, `fastnms export` builds a wheel "
            "for every CPU of an architecture."
        )
    return None


def _has_tested_numba() -> bool:
    version = getattr(sys.modules.get("numba"), "__version__", "")
    return version.startswith(tuple(f"0.{n}." for n in range(_OLDEST_NUMBA, _TOO_NEW_NUMBA)))


@contextmanager
def using_numba() -> Iterator[None]:
    """Say what to install if Numba is missing or unknown. Otherwise an error is a kernel's own."""
    try:
        yield
    except (KernelsUnavailable, MemoryError):
        raise
    except Exception as error:
        if _has_tested_numba():
            raise
        raise KernelsUnavailable(
            f"fastnms cannot compile its kernels ({type(error).__name__}: {error}). "
            f'It needs a Numba that it knows: pip install "{TESTED_NUMBA}". Or install it with '
            "its kernels compiled: `pip install .` in a clone, on Linux or Windows."
        ) from error


@cache
def _announce_compiling() -> None:
    import logging

    logging.getLogger("fastnms").warning(
        "fastnms is compiling a kernel, which takes some seconds the first time that each is "
        "used. `fastnms warmup` compiles them all in advance. On Linux and Windows, an install "
        "that is not editable comes with them compiled."
    )


_loaded: dict[str, Callable[..., Any]] = {}


def load(name: str, announce: bool = True) -> Callable[..., Any]:
    """An entry of `entries.py`. With `announce`, the first wait for the compiler is logged."""
    if build := chosen_build():
        return getattr(build.extension, f"{build.cpu}.{name}")
    return _loaded.get(name) or compile_safely(partial(_from_source, name, announce))


def _from_source(name: str, announce: bool) -> Callable[..., Any]:
    with using_numba():
        if name not in _loaded:  # as it is if another thread came first
            _loaded[name] = as_python(name) if runs_as_python() else _from_the_jit(name, announce)
        return _loaded[name]


def as_python(name: str) -> Callable[..., Any]:
    from fastnms.cpu.boundary.functions import from_source
    from fastnms.cpu.entries import ENTRIES

    return from_source(ENTRIES[name])


def _from_the_jit(name: str, announce: bool) -> Callable[..., Any]:
    from fastnms.cpu.toolchain import cache, engine

    if found := cache.find(name):
        return engine.load(name, found[1])
    if announce:
        _announce_compiling()
    code = engine.object_code(bitcode_of([name]))
    cache.save(name, code)
    return engine.load(name, code)


def bitcode_of(names: Iterable[str]) -> bytes:
    from fastnms.cpu.entries import ENTRIES
    from fastnms.cpu.toolchain import frontend

    return frontend.bitcode({name: ENTRIES[name] for name in names})


def entry_names() -> list[str]:
    with using_numba():
        from fastnms.cpu.entries import ENTRIES

    return list(ENTRIES)


def warmup() -> None:
    """Compile every CPU kernel that is not compiled yet, so that no later call waits.

    An install from a wheel has them all already. With the JIT this takes a minute or so, once: the
    kernels are then loaded from a disk cache.

    Raises:
        RuntimeError: The JIT is needed, and Numba is missing or of an unknown version.

    Examples:
        >>> fastnms.warmup()
    """
    if chosen_build() is None:
        for name in compile_safely(entry_names):
            load(name, announce=False)
