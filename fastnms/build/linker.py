"""Links object files into an extension module, and fails on any symbol that a user would lack.

Zig's linker serves every platform from any machine: it knows what glibc and Windows export.
Without it, the system's C compiler can link for the Linux that it runs on.
"""

import ctypes
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fastnms.build import BuildError
from fastnms.build.platforms import Platform, this_platform

ZIG = "ziglang>=0.17,<0.18"

_OLDEST_GLIBC = 17  # 2.17, which is manylinux2014


class ObjectFile(NamedTuple):
    code: bytes
    imports: list[str]  # those that its source names; LLVM may add calls to the C library


class Extension(NamedTuple):
    code: bytes
    suffix: str
    platform_tags: list[str]


def is_pythons(symbol: str) -> bool:
    return symbol.startswith(("Py", "_Py"))


def _run(command: Sequence[str], folder: Path) -> None:
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(folder))
    try:
        subprocess.run(
            command, cwd=folder, env=os.environ | caches, capture_output=True, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", "").strip() or error
        raise BuildError(f"{Path(command[0]).name} failed: {reason}") from None


def _zig(*arguments: str) -> list[str]:
    spec = find_spec("ziglang")
    assert spec and spec.origin
    return [str(Path(spec.origin).with_name("zig")), *arguments]


def _import_library(dll: str, symbols: Sequence[str], folder: Path) -> str:
    (folder / f"{dll}.def").write_text("\n".join([f"LIBRARY {dll}", "EXPORTS", *symbols]))
    _run(_zig("dlltool", "-m", "i386:x86-64", "-d", f"{dll}.def", "-l", f"{dll}.lib"), folder)
    return f"{dll}.lib"


def _command(platform: Platform, pythons: Sequence[str], folder: Path, strips: bool) -> list[str]:
    """What links the files that are named after it into `library`."""
    if find_spec("ziglang") is None:
        here = this_platform()
        if here is None or here.name != platform.name or here.is_windows:
            raise BuildError("the package ziglang is not installed")
        compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
        compiler += ["-s"] if strips else []
        return [*compiler, "-shared", "-Wl,-z,defs,--no-as-needed", "-lm", "-o", "library"]
    zig = _zig("build-lib", "-dynamic", "-OReleaseFast", "-fno-compiler-rt", "-fno-ubsan-rt")
    zig += ["-fstrip" if strips else "-fno-strip", "-femit-bin=library", "-target"]
    if not platform.is_windows:
        return [*zig, f"{platform.architecture}-linux-gnu.2.{_OLDEST_GLIBC}", "-z", "defs", "-lc"]
    return [
        *(*zig, f"{platform.architecture}-windows-gnu", "-fno-entry", "-lucrtbase", "-lkernel32"),
        _import_library("python3.dll", pythons, folder),
        _import_library("ntdll.dll", ["__chkstk"], folder),  # for large frames; Zig omits it
    ]


def _linux_tags(code: bytes, architecture: str) -> list[str]:
    """By the newest version of glibc that the library asks for. It needs no other library."""
    versions = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", code)]
    if not versions:  # another C library
        return [f"linux_{architecture}"]
    minor = max(*versions, _OLDEST_GLIBC)
    older_name = [f"manylinux2014_{architecture}"] if minor == _OLDEST_GLIBC else []
    return [*older_name, f"manylinux_2_{minor}_{architecture}"]


def link(
    platform: Platform, objects: Sequence[ObjectFile], keep_symbols: bool = False
) -> Extension:
    pythons = sorted({name for file in objects for name in file.imports if is_pythons(name)})
    if missing := [name for name in pythons if not hasattr(ctypes.pythonapi, name)]:
        raise BuildError(f"Python has no {', '.join(missing)}")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        names = [f"{n}.{'obj' if platform.is_windows else 'o'}" for n in range(len(objects))]
        for name, file in zip(names, objects, strict=True):
            (folder / name).write_bytes(file.code)
        _run([*_command(platform, pythons, folder, not keep_symbols), *names], folder)
        code = (folder / "library").read_bytes()
    if platform.is_windows:
        return Extension(code, ".pyd", ["win_amd64"])
    return Extension(code, ".abi3.so", _linux_tags(code, platform.architecture))


def require(platform: Platform) -> None:
    """Make sure that there is a working linker for the platform."""
    try:
        link(platform, [])
    except BuildError as error:
        raise BuildError(
            f"there is no working linker for {platform.name} ({error}). "
            'In a clone of fastnms, pip install ".[export]" brings one.'
        ) from None
