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
from typing import Any, NamedTuple

import llvmlite
import numba
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parents[2]
_DIGEST_SIZE = hashlib.sha256().digest_size


class Bitcode(NamedTuple):
    """An entry point as optimised LLVM bitcode, and the two symbols by which it is used."""

    module: bytes
    wrapper: str  # the function that Python calls
    environment: str  # a pointer that the wrapper wants to be set


@functools.cache
def folders() -> list[Path]:
    """Where entries are looked for, in order. They are written to the first that allows it."""
    stamp = hashlib.sha256()
    # Some images ship each .pyc in place of its .py.
    for source in sorted([*_PACKAGE.glob("cpu/**/*.py*"), *_PACKAGE.glob("rules/*.py*")]):
        if source.parent.name != "__pycache__":
            stamp.update(source.read_bytes())
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    cpu = cpu_target.target_context.codegen().magic_tuple()
    options = bool(config.BOUNDSCHECK), int(config.OPT)
    stamp.update(repr((versions, cpu, options)).encode())

    roots = [_PACKAGE / "__pycache__", Path(user_cache_dir("fastnms", appauthor=False))]
    if config.CACHE_DIR:
        roots.insert(0, Path(config.CACHE_DIR))
    # With no home, the user's folder starts with "~", and must not land in the working directory.
    usable = [root for root in roots if not str(root).startswith("~")]
    return [root / f"fastnms-{stamp.hexdigest()[:16]}" for root in usable]


def writable_folder() -> Path | None:
    """Where a new entry would go, if the disk has room. Asking creates nothing."""
    for folder in folders():
        nearest = next(filter(os.path.exists, [folder, *folder.absolute().parents]))
        if nearest.is_dir() and os.access(nearest, os.W_OK):
            return folder
    return None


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


def _compile(name: str) -> tuple[Callable[..., Any], bytes]:
    """An entry point, and what the cache was offered of it."""
    if config.DISABLE_JIT:
        raise RuntimeError("fastnms's kernels only run compiled: unset NUMBA_DISABLE_JIT")
    from fastnms.cpu.compiler.jit import compile_entry
    from fastnms.cpu.kernels.entries import ENTRIES

    compiled = compile_entry(*ENTRIES[name])
    description = copy.copy(compiled.fndesc)
    description.typemap = description.calltypes = description.global_dict = None
    description.modname = __name__  # so that loading it imports no kernel
    payload = pickle.dumps((compiled.library.serialize_using_object_code(), description))
    _save(name, payload)
    return compiled.entry_point, payload


def load_or_compile(name: str) -> Callable[..., Any]:
    """An entry point, from the cache or else compiled."""
    with global_compiler_lock:
        found = find(name)
        if found is None:
            return _compile(name)[0]
        code, description = pickle.loads(found[1])
        context = cpu_target.target_context
        library = context.codegen().unserialize_library(code)
        return context.get_executable(library, description, Environment({}))


def bitcode(name: str) -> Bitcode:
    """An entry point's bitcode, from the cache or else compiled."""
    with global_compiler_lock:
        _, payload = find(name) or _compile(name)
    (_, _, (_, module)), description = pickle.loads(payload)
    return Bitcode(module, description.llvm_cpython_wrapper_name, description.env_name)
