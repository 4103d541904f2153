"""The object files of an extension module: its kernels, and the code that lets Python import it."""

import re
from collections.abc import Mapping, Sequence

from llvmlite import binding as llvm

from fastnms.build.linker import ObjectFile, is_pythons
from fastnms.cpu.boundary.functions import llvm_bytes, module_source
from fastnms.cpu.loader import EXTENSION, bitcode_of
from fastnms.cpu.toolchain import backend
from fastnms.cpu.toolchain.machine import Machine

# llvmlite assembles only for the machine that it runs on, and LLVM has no intrinsic for cpuid.
_CPUID = bytes.fromhex(
    "4989d9 4989d0 89f8 89f1"  # r9 = rbx; r8 = rdx; eax = edi; ecx = esi
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "4c89cb c3"  # rbx = r9; ret
)

# The two instructions that `features.py` calls through ctypes.
_ASK_X86 = f"""
define internal x86_64_sysvcc void @cpuid(i32, i32, ptr) naked noinline
    prologue {llvm_bytes(_CPUID)} {{
  unreachable
}}
define dllexport void @fastnms_cpuid(i32 %leaf, i32 %part, ptr %out) {{
  call x86_64_sysvcc void @cpuid(i32 %leaf, i32 %part, ptr %out)
  ret void
}}
declare i64 @llvm.x86.xgetbv(i32)
define dllexport i64 @fastnms_xgetbv() "target-features"="+xsave" {{
  %saved = call i64 @llvm.x86.xgetbv(i32 0)
  ret i64 %saved
}}
"""


def _with_unwind_data(module: llvm.ModuleRef, machine: Machine) -> llvm.ModuleRef:
    """Windows walks a stack by it, and LLVM leaves it out for a function that cannot throw.

    llvmlite cannot add this attribute, so it goes into the text.
    """
    return machine.parse(re.sub(r"(?m)^attributes #.* nounwind", r"\g<0> uwtable", str(module)))


def _emit(module: llvm.ModuleRef, machine: Machine) -> ObjectFile:
    if "windows" in machine.triple:
        module = _with_unwind_data(module, machine)
    imports = backend.imports(module)
    for value in imports:
        if value.name.startswith("fastnms."):
            continue
        if "windows" in machine.triple:
            value.storage_class = "dllimport"
        elif is_pythons(value.name):
            value.linkage = "external_weak"  # so the linker can insist on finding all the others
    return ObjectFile(
        machine.code_generator().emit_object(module), [value.name for value in imports]
    )


def kernels(names: Sequence[str], machines: Sequence[Machine]) -> list[ObjectFile]:
    """These entries for each machine, from one run of the front end."""
    bitcode = bitcode_of(names)
    return [_emit(backend.optimised(bitcode, machine), machine) for machine in machines]


def start(names: Sequence[str], features: Mapping[Machine, Sequence[str]]) -> ObjectFile:
    """A module with a function `CPU.NAME` for each machine and entry. `loader.py` reads it."""
    symbols = {
        f"{machine.cpu}.{name}": backend.symbol(machine, name)
        for machine in features
        for name in names
    }
    builds = "\n".join(" ".join([machine.cpu, *needed]) for machine, needed in features.items())
    baseline = Machine(
        next(iter(features)).triple, ""
    )  # any CPU can import it, and ask which suits
    parts = [module_source(EXTENSION, symbols, builds, baseline.architecture)]
    if baseline.architecture == "x86_64":
        parts.append(_ASK_X86)
    if "windows" in baseline.triple:
        parts.append("@_fltused = constant i32 0")  # code that uses floats refers to it
    return _emit(baseline.parse("\n".join(parts)), baseline)
