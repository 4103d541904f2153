"""Turns the entry points into an extension module that needs no Numba.

Each object file comes from the very bitcode that the JIT runs, so the two agree in results, in
speed and in releasing the GIL. `numba.pycc` would compile the kernels anew, with other options.
"""

import ctypes
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from llvmlite import binding as llvm

from fastnms.cpu.compiler import cache, runtime, target

FILE_NAME = "_exported.abi3.so"

_PACKAGES = "on Debian: apt install gcc"


class BuildError(Exception):
    pass


def object_code(name: str) -> bytes:
    """An entry point, with the symbols that `runtime` expects and no others."""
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
            f"export needs a C compiler to link with, and there is no {program!r}: "
            f"install one ({_PACKAGES}), or name it in CC"
        )
    done = subprocess.run([program, *options, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise BuildError(
            f"export needs a working C compiler to link with ({_PACKAGES}), "
            f"but {program} failed:\n{done.stderr.strip()}"
        )


def start_module(folder: Path, names: Sequence[str], cpu: str, features: Iterable[str]) -> None:
    """Leave the module's own object file in `folder`, and make sure that it can be linked.

    It is for the architecture's baseline, so that it can be imported to ask if the CPU will do.
    """
    triple = target.target().triple
    source = runtime.build(triple, names, {"CPU": cpu, "FEATURES": " ".join(features)})
    llvm.initialize_native_asmparser()
    baseline = llvm.Target.from_triple(triple).create_target_machine(
        reloc="pic", codemodel="default"
    )
    (folder / "_module.o").write_bytes(baseline.emit_object(llvm.parse_assembly(source)))
    _cc("-shared", folder / "_module.o", "-o", folder / FILE_NAME)


def link(folder: Path) -> bytes:
    """The extension module, from the object files in `folder`."""
    library = folder / FILE_NAME
    _cc("-shared", "-s", "-Wl,-Bsymbolic", *sorted(folder.glob("*.o")), "-lm", "-o", library)
    try:
        ctypes.PyDLL(str(library))  # Python's symbols are left open, so only loading tells
    except OSError as error:
        raise BuildError(f"the kernels need something that runtime.py lacks: {error}") from None
    return library.read_bytes()
