"""The CPU that this process compiles for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change it."""

from typing import NamedTuple

from llvmlite import binding as llvm
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastnms.cpu.features import masks

_PROBE = """
define internal void @callee(i8* %%flag) "target-features"="%s" {
  store volatile i8 0, i8* %%flag
  ret void
}
define weak void @fastnms_probe(i8* %%flag) {
  call void @callee(i8* %%flag)
  ret void
}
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


def has(feature: str) -> bool:
    """Whether the target has an instruction set.

    llvmlite cannot list what a CPU's name implies. But LLVM inlines a function only into a caller
    that has all of its features, so we offer it one that adds this feature, and see if it is left.
    """
    triple, _, adjustments = target()
    module = llvm.parse_assembly(_PROBE % f"{adjustments},+{feature}".lstrip(","))
    module.triple = triple
    with global_compiler_lock:
        library = cpu_target.target_context.codegen().create_library("probe")
        library.add_llvm_module(module)
        library.finalize()
    return "callee" not in {function.name for function in library.get_defined_functions()}


if __name__ == "__main__":  # LLVM ends the process on a CPU that it does not know
    print(target().cpu, *filter(has, masks()))
