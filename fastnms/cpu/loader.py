"""Finds the machine code of an entry point: in the wheel's extension module, or through the JIT."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

from fastnms.cpu.compiling import compile_safely
from fastnms.cpu.features import lacking

Kernel = Callable[..., Any]  # the types are those of its entry's signature

EXTENSION = "fastnms.cpu._compiled"
TESTED_NUMBA = "numba>=0.62,<0.69"  # CI runs both ends, and wheels are built with no other


class KernelsUnavailable(RuntimeError):
    """No kernel can run here. The message says what to do."""


class Build(NamedTuple):
    """The wheel's kernels for one CPU."""

    extension: ModuleType
    cpu: str
    features: list[str]


def jit_is_asked_for() -> bool:
    return os.environ.get("FASTNMS_KERNELS") == "jit"


def builds() -> list[Build]:
    """What this install came with, the fastest first. Importing it is safe on any CPU."""
    if find_spec(EXTENSION) is None:
        return []
    import fastnms.cpu._compiled as extension  # by name, for tools that bundle programs

    lines = [line.split() for line in extension.BUILDS.splitlines()]
    return [Build(extension, cpu, features) for cpu, *features in lines]


@cache
def chosen_build() -> Build | None:
    """The build that runs here, or None for the JIT."""
    if jit_is_asked_for():
        return None
    candidates = builds()
    if asked := os.environ.get("FASTNMS_KERNELS"):
        choices = ", ".join(["jit", *(build.cpu for build in candidates)])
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


@contextmanager
def using_numba() -> Iterator[None]:
    """Say what to install if Numba is missing, or its private parts are not as we know them."""
    try:
        yield
    except (KernelsUnavailable, MemoryError):
        raise
    except Exception as error:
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


_loaded: dict[str, Kernel] = {}


def load(name: str, announce: bool = True) -> Kernel:
    """An entry point. With `announce`, the first wait for the compiler is logged."""
    if build := chosen_build():
        return getattr(build.extension, f"{build.cpu}.{name}")
    return _loaded.get(name) or compile_safely(partial(_from_the_jit, name, announce))


def _from_the_jit(name: str, announce: bool) -> Kernel:
    with using_numba():
        if name not in _loaded:
            from fastnms.cpu.compiler import cache, engine

            if found := cache.find(name):
                code = found[1]
            else:
                if announce:
                    _announce_compiling()
                cache.save(name, code := engine.object_code(name))
            _loaded[name] = engine.load(name, code)
        return _loaded[name]


def entry_names() -> list[str]:
    with using_numba():
        from fastnms.cpu.compiler import frontend

        return frontend.entry_names()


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
