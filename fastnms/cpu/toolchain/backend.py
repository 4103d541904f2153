"""From the front end's bitcode to machine code for one machine, for the JIT and wheels alike."""

from llvmlite import binding as llvm

from fastnms.cpu.toolchain import runtime
from fastnms.cpu.toolchain.machine import Machine


def symbol(machine: Machine, name: str) -> str:
    """What an entry is called in the machine code, where several CPUs' may lie side by side."""
    return f"fastnms.{machine.cpu}.{name}"


def optimised(bitcode: bytes, machine: Machine) -> llvm.ModuleRef:
    """A module in which only the entries are public."""
    module = machine.parse(bitcode)
    runtime.complete(module)
    for value in [*module.functions, *module.global_variables]:
        if value.name.startswith("entry."):
            value.name = symbol(machine, value.name.removeprefix("entry."))
        elif not value.is_declaration and not value.name.startswith("llvm."):
            value.linkage = "internal"
    machine.optimise(module)
    return module


def imports(module: llvm.ModuleRef) -> list[llvm.ValueRef]:
    """The functions and variables that a module uses and does not define."""
    values = [*module.functions, *module.global_variables]
    return [v for v in values if v.is_declaration and not v.name.startswith("llvm.")]
