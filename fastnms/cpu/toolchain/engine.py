"""The JIT: makes machine code for this process, and loads it."""

from llvmlite import binding as llvm

from fastnms.cpu.boundary.functions import EntryFunction, from_machine_code
from fastnms.cpu.toolchain import backend
from fastnms.cpu.toolchain.machine import host


def _new_engine() -> llvm.ExecutionEngine:
    """Making one also lets LLVM see the symbols of this process."""
    return llvm.create_mcjit_compiler(host().parse(""), host().code_generator())


def _is_always_there(symbol: str) -> bool:
    """Numba's helpers are not: it tells LLVM of them only in a process that compiles."""
    return not symbol.startswith(("numba_", "NRT_")) and bool(llvm.address_of_symbol(symbol))


def object_code(bitcode: bytes) -> bytes:
    module = backend.optimised(bitcode, host())
    with _new_engine():  # on loading, LLVM would end the process over a missing symbol
        names = [value.name for value in backend.imports(module)]
        if missing := [name for name in names if not _is_always_there(name)]:
            raise RuntimeError(
                f"the runtime lacks {', '.join(missing)}: kernels must do without Numba's helpers"
            )
    return host().code_generator().emit_object(module)


def load(name: str, code: bytes) -> EntryFunction:
    engine = _new_engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(backend.symbol(host(), name))
    engine.detach()  # the code stays for good: threads may be in it when Python exits
    return from_machine_code(name, address)
