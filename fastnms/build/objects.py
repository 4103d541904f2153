"""The object files of an extension module: its kernels, and the code that lets Python import it.

That code is LLVM IR for Python's stable ABI on a 64-bit system, so building it needs no headers.
"""

import re
from collections.abc import Mapping, Sequence

from llvmlite import binding as llvm

from fastnms.build.linker import ObjectFile, is_pythons
from fastnms.cpu.compiler import backend
from fastnms.cpu.compiler.engine import METH_VARARGS
from fastnms.cpu.compiler.target import Target
from fastnms.cpu.loader import EXTENSION

_PYTHON_ABI_VERSION = 3


def _bytes(content: bytes) -> str:
    """An array of bytes, as a constant in LLVM's syntax."""
    escaped = "".join(f"\\{byte:02x}" for byte in content)
    return f'[{len(content)} x i8] c"{escaped}"'


_START = """
%Method = type {{ptr, ptr, i32, ptr}}
@methods = private global [{count} x %Method] [{methods} %Method zeroinitializer]
@definition = private global {{i64, ptr, ptr, i64, ptr, ptr, ptr, i64, ptr, [4 x ptr]}} {{
  i64 1, ptr null, ptr null, i64 0, ptr null,  ; PyModuleDef_HEAD_INIT
  ptr {name}, ptr null, i64 -1, ptr @methods, [4 x ptr] zeroinitializer
}}
declare ptr @PyModule_Create2(ptr, i32)
declare i32 @PyModule_AddStringConstant(ptr, ptr, ptr)

define dllexport ptr @PyInit_{short_name}() {{
  %module = call ptr @PyModule_Create2(ptr @definition, i32 {version})
  %made = icmp ne ptr %module, null
  br i1 %made, label %fill, label %fail
fill:
  %first = call i32 @PyModule_AddStringConstant(ptr %module, {builds})
  %second = call i32 @PyModule_AddStringConstant(ptr %module, {architecture})
  %failed = or i32 %first, %second
  switch i32 %failed, label %fail [i32 0, label %done]
done:
  ret ptr %module
fail:
  ret ptr null
}}
"""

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
    prologue {_bytes(_CPUID)} {{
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


def _with_unwind_data(module: llvm.ModuleRef, target: Target) -> llvm.ModuleRef:
    """Windows walks a stack by it, and LLVM leaves it out for a function that cannot throw.

    llvmlite cannot add this attribute, so it goes into the text.
    """
    return target.parse(re.sub(r"(?m)^attributes #.* nounwind", r"\g<0> uwtable", str(module)))


def _emit(module: llvm.ModuleRef, target: Target) -> ObjectFile:
    if "windows" in target.triple:
        module = _with_unwind_data(module, target)
    imports = backend.imports(module)
    for value in imports:
        if value.name.startswith("fastnms."):
            continue
        if "windows" in target.triple:
            value.storage_class = "dllimport"
        elif is_pythons(value.name):
            value.linkage = "external_weak"  # so the linker can insist on finding all the others
    return ObjectFile(target.machine().emit_object(module), [value.name for value in imports])


def kernels(names: Sequence[str], targets: Sequence[Target]) -> list[ObjectFile]:
    """These entries for each target, from one run of the front end."""
    from fastnms.cpu.compiler import frontend

    bitcode = frontend.bitcode(names)
    return [_emit(backend.optimised(bitcode, target), target) for target in targets]


def start(names: Sequence[str], features: Mapping[Target, Sequence[str]]) -> ObjectFile:
    """A module with a function `CPU.NAME` for each target and entry. `loader.py` reads it."""
    lines: list[str] = []

    def text(string: str) -> str:
        name = f"@text{len(lines)}"
        lines.append(f"{name} = private constant {_bytes(string.encode() + bytes(1))}")
        return name

    methods = []
    for target in features:
        for name in names:
            function, label = f'@"{backend.symbol(target, name)}"', text(f"{target.cpu}.{name}")
            lines.append(f"declare hidden ptr {function}(ptr, ptr)")
            methods.append(
                f"%Method {{ptr {label}, ptr {function}, i32 {METH_VARARGS}, ptr null}},"
            )
    builds = "\n".join(" ".join([target.cpu, *needed]) for target, needed in features.items())
    baseline = Target(target.triple, "")  # any CPU can import it, and ask which build suits
    source = _START.format(
        count=len(methods) + 1,
        methods="".join(methods),
        name=text(EXTENSION),
        short_name=EXTENSION.rpartition(".")[2],
        version=_PYTHON_ABI_VERSION,
        builds=f"ptr {text('BUILDS')}, ptr {text(builds)}",
        architecture=f"ptr {text('ARCHITECTURE')}, ptr {text(target.architecture)}",
    )
    if target.architecture == "x86_64":
        lines.append(_ASK_X86)
    if "windows" in target.triple:
        lines.append("@_fltused = constant i32 0")  # code that uses floats refers to it
    return _emit(baseline.parse("\n".join([source, *lines])), baseline)
