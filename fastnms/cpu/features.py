"""The optional instruction sets that LLVM may use for the kernels, and how a CPU reports them.

The JIT compiles for the CPU that it runs on. A wheel can be moved to another one.
"""

import ctypes
from collections.abc import Collection
from functools import cache
from types import ModuleType

_OSXSAVE, _AT_HWCAP, _AT_HWCAP2 = 27, 16, 26


def _bits(word: int, **positions: int) -> dict[str, int]:
    """Masks into `capabilities`, by the features' names in LLVM."""
    return {name.replace("_", "."): 1 << (64 * word + bit) for name, bit in positions.items()}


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
MASKS = {"x86_64": _X86, "aarch64": _ARM}
VECTOR_BITS = {"avx512f": 512, "avx2": 256}  # AVX alone has no wide integers


def vector_bits(features: Collection[str]) -> int:
    return max((bits for name, bits in VECTOR_BITS.items() if name in features), default=128)


def _ask_x86(library: ctypes.CDLL) -> list[int]:
    def cpuid(leaf: int, part: int = 0) -> list[int]:
        registers = (ctypes.c_uint32 * 4)()
        library.fastnms_cpuid(ctypes.c_uint32(leaf), part, registers)
        return list(registers)

    # Past its last leaf, a CPU answers with something else.
    basic, extended = cpuid(1), cpuid(0x80000001)
    newer = cpuid(7) if cpuid(0)[0] >= 7 else [0] * 4
    newest = cpuid(7, 1) if newer[0] >= 1 else [0] * 4
    saved = (library.fastnms_xgetbv() & 0xFFFFFFFF) if basic[2] & (1 << _OSXSAVE) else 0
    return [basic[2], *newer[1:], newest[0], newest[3], extended[2], saved]


def _ask_arm(library: ctypes.CDLL) -> list[int]:
    library.getauxval.restype = ctypes.c_ulong
    return [library.getauxval(ctypes.c_ulong(kind)) for kind in (_AT_HWCAP, _AT_HWCAP2)]


@cache
def capabilities(extension: ModuleType) -> int:
    """What this CPU offers, as 64-bit words in one number."""
    on_x86 = extension.ARCHITECTURE == "x86_64"
    words = _ask_x86(ctypes.CDLL(extension.__file__)) if on_x86 else _ask_arm(ctypes.CDLL(None))
    return sum(word << (64 * number) for number, word in enumerate(words))


def lacking(wanted: Collection[str], extension: ModuleType) -> list[str]:
    """Those of the features that this CPU lacks. The wheel's extension module helps to ask."""
    masks = MASKS[extension.ARCHITECTURE]
    return [name for name in wanted if masks[name] & ~capabilities(extension)]
