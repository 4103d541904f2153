"""Turns the entry points into an extension module that needs no Numba.

Each object file comes from the very bitcode that the JIT runs, so the two agree in results, in
speed and in releasing the GIL. `numba.pycc` would compile the kernels anew, with other options.
"""

import ctypes
import os
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from llvmlite import binding as llvm

from fastnms.cpu.compiler import cache, target

FILE_NAME = "_exported.abi3.so"

_SOURCE = Path(__file__).with_suffix(".c")
_PACKAGES = "on Debian: apt install gcc python3-dev"


class BuildError(Exception):
    pass


def object_code(name: str) -> bytes:
    """An entry point, with the symbols that extension.c expects and no others."""
    code = cache.bitcode(name)
    module = llvm.parse_bitcode(code.module)
    public = {code.wrapper: f"fastnms_{name}", code.environment: f"fastnms_{name}_environment"}
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.name in public:
            symbol.name, symbol.linkage = public[symbol.name], "external"
        elif not symbol.is_declaration and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"
    return target.machine().emit_object(module)


def _cc(*arguments: str | Path) -> None:
    program, *options = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if shutil.which(program) is None:
        raise BuildError(
            f"export needs a C compiler, and there is no {program!r}: "
            f"install one ({_PACKAGES}), or name it in CC"
        )
    done = subprocess.run([program, *options, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise BuildError(
            f"export needs a working C compiler and Python's headers ({_PACKAGES}), "
            f"but {program} failed:\n{done.stderr.strip()}"
        )


def compile_module(folder: Path, names: Iterable[str], cpu: str, features: Iterable[str]) -> None:
    """Leave the module's own object file in `folder`."""
    (folder / "build.h").write_text(
        f'#define CPU "{cpu}"\n'
        f'#define FEATURES "{" ".join(features)}"\n'
        f"#define EACH_ENTRY(X) {' '.join(f'X({name})' for name in names)}\n"
    )
    headers = folder, np.get_include(), *map(sysconfig.get_path, ("include", "platinclude"))
    includes = [f"-I{path}" for path in headers]
    _cc("-c", "-O2", "-fPIC", *includes, _SOURCE, "-o", folder / "_module.o")


def link(folder: Path) -> bytes:
    """The extension module, from the object files in `folder`."""
    library = folder / FILE_NAME
    _cc("-shared", "-s", "-Wl,-Bsymbolic", *sorted(folder.glob("*.o")), "-lm", "-o", library)
    try:
        ctypes.PyDLL(str(library))  # Python's symbols are left open, so only loading tells
    except OSError as error:
        raise BuildError(f"the kernels need something that extension.c lacks: {error}") from None
    return library.read_bytes()
