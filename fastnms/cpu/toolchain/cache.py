"""A best-effort disk cache of the JIT's machine code.

Numba's own cache raises on a read-only or full disk, misses edits to a callee's file, and lets
two processes cross their entries. Here an entry is one file, written by an atomic rename and
read only if its checksum holds. Its folder is named after everything that the code depends on.
"""

import contextlib
import functools
import hashlib
import os
import sys
import uuid
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import llvmlite
import numba
from numba.core import config
from numba.misc.appdirs import user_cache_dir

from fastnms.cpu.toolchain.machine import host

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

_DIGEST_SIZE = hashlib.sha256().digest_size


def _sources(folder: "Traversable") -> Iterator[tuple[str, bytes]]:
    """The names and digests of the modules below a folder, on disk or in a zip."""
    if not folder.is_dir():
        return
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.endswith((".py", ".pyc")) and path.is_file():  # some images ship only .pyc
            yield path.name, hashlib.sha256(path.read_bytes()).digest()
        elif path.name != "__pycache__":
            yield from _sources(path)


@functools.cache
def folders() -> list[Path]:
    """Where entries are looked for, in order. They are written to the first that allows it."""
    package = resources.files("fastnms")
    sources = [list(_sources(package / layer)) for layer in ("cpu", "rules")]
    if not all(sources):
        return []  # a frozen program has no files by which to tell its kernels from another's
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    key = hashlib.sha256(repr((sources, versions, host(), bool(config.BOUNDSCHECK))).encode())

    roots = [Path(str(package), "__pycache__"), Path(user_cache_dir("fastnms", appauthor=False))]
    if config.CACHE_DIR:
        roots.insert(0, Path(config.CACHE_DIR))
    # With no home, the user's folder starts with "~", and must not land in the working directory.
    usable = [root for root in roots if not str(root).startswith("~")]
    return [root / f"fastnms-{key.hexdigest()[:16]}" for root in usable]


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


def save(name: str, payload: bytes) -> None:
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
