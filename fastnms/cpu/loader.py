"""Finds the machine code of an entry point: in an exported build, or through the JIT."""

import importlib
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

EXPORTED_MODULE = "fastnms.cpu._exported"


def is_exported() -> bool:
    return find_spec(EXPORTED_MODULE) is not None


@cache
def load(name: str) -> Callable[..., Any]:
    if is_exported():
        from fastnms.cpu.features import require_exported_features

        require_exported_features()
        return getattr(importlib.import_module(EXPORTED_MODULE), name)
    from fastnms.cpu.compiler.cache import load_or_compile

    return load_or_compile(name)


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
