"""Finds the machine code of an entry point: in an exported build, or through the JIT."""

import importlib
import os
import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from fastnms.cpu.features import require_exported_features

EXPORTED_MODULE = "fastnms.cpu._exported"

_loading = threading.RLock()


def is_exported() -> bool:
    return find_spec(EXPORTED_MODULE) is not None


def exported() -> ModuleType:
    """The extension module of an exported build. Importing it is safe on any CPU."""
    return importlib.import_module(EXPORTED_MODULE)


@cache
def _make_forks_wait() -> None:
    """A child forked during another thread's compilation would inherit Numba's lock, held."""
    # Hooks run last first. Logging's must follow ours, for it takes a lock that Numba needs.
    import logging  # noqa: F401

    if hasattr(os, "register_at_fork"):
        release = _loading.release
        os.register_at_fork(
            before=_loading.acquire, after_in_parent=release, after_in_child=release
        )


@cache
def _through_the_jit(name: str) -> Callable[..., Any]:
    from fastnms.cpu.compiler.cache import load_or_compile

    return load_or_compile(name)


def load(name: str) -> Callable[..., Any]:
    if is_exported():
        require_exported_features(exported())
        return getattr(exported(), name)
    _make_forks_wait()
    with _loading:
        return _through_the_jit(name)


def entry_names() -> list[str]:
    """What the JIT can compile. An exported build has nothing left to."""
    if is_exported():
        return []
    from fastnms.cpu.kernels.entries import ENTRIES

    return list(ENTRIES)


def warmup() -> None:
    """Compile every CPU kernel that is not in the disk cache yet, so that no later call waits."""
    for name in entry_names():
        load(name)


class Variants(dict[np.dtype[Any], Callable[..., Any]]):
    """One entry point by working dtype, each loaded on first use.

    There is none for another dtype, so an array of one cannot reach the unchecked code.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __missing__(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        if dtype not in (np.float32, np.float64):
            raise TypeError(f"the CPU target works in float32 or float64, not {dtype}")
        return self.setdefault(dtype, load(f"{self.name}_{dtype.name}"))
