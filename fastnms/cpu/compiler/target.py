"""The CPU that this process compiles for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change it."""

from typing import NamedTuple

from llvmlite import binding as llvm
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastnms.cpu.features import masks

_PROBE = """
define internal void @"needs {name}"(i8* %flag) "target-features"="{features}" {{
  store volatile i8 0, i8* %flag
  ret void
}}
define void @"tries {name}"(i8* %flag) {{
  call void @"needs {name}"(i8* %flag)
  ret void
}}
"""


class Target(NamedTuple):
    triple: str
    cpu: str
    adjustments: str  # to the features that the CPU's name implies, as in "+avx2,-avx512f"


def target() -> Target:
    return Target(*cpu_target.target_context.codegen().magic_tuple())


def machine() -> llvm.TargetMachine:
    """What turns the target's bitcode into code for a shared library."""
    triple, cpu, adjustments = target()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, adjustments, opt=3, reloc="pic", codemodel="default"
    )


def features() -> list[str]:
    """Which of the optional instruction sets the target has.

    llvmlite cannot list what a CPU's name implies. But LLVM inlines a function only into a caller
    that has all of its features, so we offer it one function per feature and see which are left.
    """
    triple, _, adjustments = target()
    probes = [
        _PROBE.format(name=name, features=f"{adjustments},+{name}".lstrip(",")) for name in masks()
    ]
    module = llvm.parse_assembly("".join(probes))
    module.triple = triple
    with global_compiler_lock:
        library = cpu_target.target_context.codegen().create_library("features")
        library.add_llvm_module(module)
        library.finalize()
    left = {function.name for function in library.get_defined_functions()}
    return [name for name in masks() if f"needs {name}" not in left]


if __name__ == "__main__":  # LLVM ends the process on a CPU that it does not know
    print(target().cpu, *features())
