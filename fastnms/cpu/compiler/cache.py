"""A best-effort disk cache of compiled entry points.

Numba's own cache raises on a read-only or full disk, misses edits to a callee's file, and lets
two processes cross their entries. Here an entry is one file, written by an atomic rename and
read only if its checksum holds. Its folder is named after everything that the code depends on.
"""

import contextlib
import copy
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parents[2]
_DIGEST_SIZE = hashlib.sha256().digest_size


def cpu_description() -> tuple[str, str, str]:
    """The triple, CPU name and features that Numba compiles for."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, features


@functools.cache
def folders() -> list[Path]:
    """Where entries are looked for, in order. They are written to the first that allows it."""
    stamp = hashlib.sha256()
    for source in sorted([*_PACKAGE.glob("cpu/**/*.py"), *_PACKAGE.glob("rules/*.py")]):
        stamp.update(source.read_bytes())
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    stamp.update(repr((versions, cpu_description(), config.BOUNDSCHECK, int(config.OPT))).encode())

    roots = [_PACKAGE / "__pycache__", Path(user_cache_dir("fastnms", appauthor=False))]
    if config.CACHE_DIR:
        roots.insert(0, Path(config.CACHE_DIR))
    # With no home, the user's folder starts with "~", and must not land in the working directory.
    usable = [root for root in roots if not str(root).startswith("~")]
    return [root / f"fastnms-{stamp.hexdigest()[:16]}" for root in usable]


def _checksum(folder: Path, name: str, payload: bytes) -> bytes:
    return hashlib.sha256(f"{folder.name}/{name}".encode() + payload).digest()


def find(name: str) -> tuple[Path, bytes] | None:
    """The first intact copy of an entry: its folder and its content."""
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_DIGEST_SIZE] == _checksum(folder, name, stored[_DIGEST_SIZE:]):
                return folder, stored[_DIGEST_SIZE:]
    return None


def _save(name: str, payload: bytes) -> None:
    for folder in folders():
        draft = folder / f"{name}.{uuid.uuid4().hex}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(folder, name, payload) + payload)
            os.replace(draft, folder / name)
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
        else:
            return


def _compile(name: str) -> Callable[..., Any]:
    from fastnms.cpu.compiler.jit import compile_entry
    from fastnms.cpu.kernels.entries import ENTRIES

    compiled = compile_entry(*ENTRIES[name])
    description = copy.copy(compiled.fndesc)
    description.typemap = description.calltypes = description.global_dict = None
    description.modname = __name__  # so that loading it imports no kernel
    _save(name, pickle.dumps((compiled.library.serialize_using_object_code(), description)))
    return compiled.entry_point


def load_or_compile(name: str) -> Callable[..., Any]:
    """An entry point, from the cache or else compiled."""
    with global_compiler_lock:
        found = find(name)
        if found is None:
            return _compile(name)
        code, description = pickle.loads(found[1])
        context = cpu_target.target_context
        library = context.codegen().unserialize_library(code)
        return context.get_executable(library, description, Environment({}))
