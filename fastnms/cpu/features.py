"""The optional instruction sets that LLVM may use for the kernels, and how a CPU reports them.

The JIT compiles for the CPU that it runs on. An exported build can be moved to another one.
"""

import ctypes
import os
from collections.abc import Callable, Collection
from functools import cache
from types import ModuleType

_OSXSAVE, _AT_HWCAP, _AT_HWCAP2 = 27, 16, 26


def _bits(word: int, **positions: int) -> dict[str, int]:
    """Masks into `capabilities`, by the features' names in LLVM."""
    return {name.replace("_", "."): 1 << 64 * word + bit for name, bit in positions.items()}


_X86 = {
    **_bits(0, sse3=0, ssse3=9, fma=12, sse4_1=19, sse4_2=20, movbe=22, popcnt=23, avx=28, f16c=29),
    **_bits(1, bmi=3, avx2=5, bmi2=8),
    **_bits(1, avx512f=16, avx512dq=17, avx512ifma=21, avx512cd=28, avx512bw=30, avx512vl=31),
    **_bits(2, avx512vbmi=1, avx512vbmi2=6, gfni=8),
    **_bits(2, avx512vnni=11, avx512bitalg=12, avx512vpopcntdq=14),
    **_bits(3, avx512fp16=23),
    **_bits(4, avxvnni=4, avx512bf16=5, avxifma=23),
    **_bits(5, egpr=21),
    **_bits(6, lzcnt=5, sse4a=6, xop=11, fma4=16, tbm=21),
}
# Wider registers are of no use unless the operating system saves them.
for _name, _saved in _bits(7, avx=2, avx512f=7, egpr=19).items():
    _X86[_name] |= _saved

_ARM = {
    **_bits(0, lse=8, fullfp16=10, rdm=12, complxnum=14, rcpc=15, sha3=17, dotprod=20, sve=22),
    **_bits(1, sve2=1, i8mm=13, bf16=14, cssc=34, mops=43),
}


def masks() -> dict[str, int]:
    """This architecture's features. It is empty where none can be checked."""
    machine = os.uname().machine.lower() if hasattr(os, "uname") else "x86_64"
    return {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}.get(machine, {})


def describe_vectors(has: Callable[[str], bool]) -> str:
    if masks() is not _X86:
        return "128 bits (NEON)" if masks() is _ARM else "unknown"
    widest = {"avx512f": "512 bits (AVX-512)", "avx2": "256 bits (AVX2)", "avx": "256 bits (AVX)"}
    return next((text for name, text in widest.items() if has(name)), "128 bits (SSE)")


def _ask_x86(library: ctypes.CDLL) -> list[int]:
    def cpuid(leaf: int, part: int = 0) -> list[int]:
        registers = (ctypes.c_uint32 * 4)()
        library.fastnms_cpuid(ctypes.c_uint32(leaf), part, registers)
        return list(registers)

    # Past its last leaf, a CPU answers with something else.
    basic, extended = cpuid(1), cpuid(0x80000001)
    newer = cpuid(7) if cpuid(0)[0] >= 7 else [0] * 4
    newest = cpuid(7, 1) if newer[0] >= 1 else [0] * 4
    saved = library.fastnms_xgetbv() & 0xFFFFFFFF if basic[2] >> _OSXSAVE & 1 else 0
    return [basic[2], *newer[1:], newest[0], newest[3], extended[2], saved]


def _ask_arm(library: ctypes.CDLL) -> list[int]:
    library.getauxval.restype = ctypes.c_ulong
    return [library.getauxval(ctypes.c_ulong(kind)) for kind in (_AT_HWCAP, _AT_HWCAP2)]


@cache
def capabilities(build: ModuleType) -> int:
    """What this CPU offers, as 64-bit words in one number."""
    on_x86 = masks() is _X86
    words = _ask_x86(ctypes.CDLL(build.__file__)) if on_x86 else _ask_arm(ctypes.CDLL(None))
    return sum(word << 64 * number for number, word in enumerate(words))


def lacking(wanted: Collection[str], present: int) -> list[str]:
    return [name for name, mask in masks().items() if name in wanted and mask & ~present]


def missing_features(build: ModuleType) -> list[str]:
    """What an exported build may use and this CPU lacks."""
    return lacking(build.FEATURES.split(), capabilities(build))


def require_exported_features(build: ModuleType) -> None:
    if missing := missing_features(build):
        raise RuntimeError(
            f"this build of fastnms is for the CPU {build.CPU}, and the one here lacks "
            f"{', '.join(missing)}: build another with `fastnms export --cpu NAME`. "
            "The name generic suits every CPU of an architecture."
        )
