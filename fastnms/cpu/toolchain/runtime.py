"""What the kernels refer to and their system does not supply.

Besides these they call only Python's stable ABI and the C library, so they run without Numba.
"""

from typing import NamedTuple

from llvmlite import binding as llvm


class _System(NamedTuple):
    """Kernels call the C library by Linux's names."""

    other_names: dict[str, str]
    source: str  # LLVM IR, with stand-ins for the functions that it lacks
    long_bits: int = 64
    set_mask: int = 3  # SIG_SETMASK


_NO_ADVICE = "define i32 @madvise(ptr %start, i64 %length, i32 %advice) { ret i32 0 }"
_NO_SIGNALS = """
define i32 @sigfillset(ptr %signals) { ret i32 0 }
define i32 @sigdelset(ptr %signals, i32 %number) { ret i32 0 }
define i32 @sigprocmask(i32 %how, ptr %new, ptr %old) { ret i32 0 }
"""

# Each is known by a word of its triple. The last is macOS, or a BSD.
_SYSTEMS = {
    "linux": _System({}, "", set_mask=2),
    "windows": _System(
        # The nanoseconds of `_timespec64_get` have 32 bits.
        {"sched_yield": "SwitchToThread", "timespec_get": "_timespec64_get"},
        _NO_ADVICE + _NO_SIGNALS,
        long_bits=32,
    ),
    # Only on Linux is `sigprocmask` for one thread. There `pthread_sigmask` may need a library.
    "": _System({"sigprocmask": "pthread_sigmask"}, _NO_ADVICE),
}


def complete(module: llvm.ModuleRef) -> None:
    """Give a module what it lacks on the system of its triple."""
    system = next(system for word, system in _SYSTEMS.items() if word in module.triple)
    for function in module.functions:
        if function.name in system.other_names:
            function.name = system.other_names[function.name]
    constants = f"""
    @fastnms_long_bits = constant i64 {system.long_bits}
    @fastnms_set_mask = constant i64 {system.set_mask}
    """
    module.link_in(llvm.parse_assembly(constants + system.source))
