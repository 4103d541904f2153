"""A CPU and a system to compile for.

python -m fastnms.cpu.toolchain.machine TRIPLE CPU    # prints its features
"""

import sys
from typing import NamedTuple

from llvmlite import binding as llvm

from fastnms.cpu import features

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

_PROBE = """
define internal void @"{feature}"(ptr %flag) "target-features"="{adjustments}" {{
  store volatile i8 0, ptr %flag
  ret void
}}
define void @"calls {feature}"(ptr %flag) {{
  call void @"{feature}"(ptr %flag)
  ret void
}}
"""


class Machine(NamedTuple):
    triple: str
    cpu: str
    adjustments: str = ""  # to the features that the CPU's name implies, as in "+avx2,-avx512f"
    in_process: bool = False  # whether the code is for the JIT, and not for a shared library

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    def code_generator(self) -> llvm.TargetMachine:
        create = llvm.Target.from_triple(self.triple).create_target_machine
        if not self.in_process:
            return create(self.cpu, self.adjustments, opt=3, reloc="pic", codemodel="default")
        reloc = {"x86_64": "static", "powerpc64le": "pic"}.get(self.architecture, "default")
        return create(self.cpu, self.adjustments, opt=3, reloc=reloc, jit=True)

    def parse(self, source: bytes | str) -> llvm.ModuleRef:
        """A module for this machine, from bitcode or text."""
        module = (llvm.parse_bitcode if isinstance(source, bytes) else llvm.parse_assembly)(source)
        module.triple, module.data_layout = self.triple, str(self.code_generator().target_data)
        return module

    def optimise(self, module: llvm.ModuleRef) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False  # as in Numba
        builder = llvm.create_pass_builder(self.code_generator(), tuning)
        builder.getModulePassManager().run(module, builder)


def host() -> Machine:
    """What the JIT compiles for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change it."""
    from numba.core import codegen, config

    adjustments = config.CPU_FEATURES
    return Machine(
        llvm.get_process_triple(),
        config.CPU_NAME or llvm.get_host_cpu_name(),
        codegen.get_host_cpu_features() if adjustments is None else adjustments,
        in_process=True,
    )


def features_among(machine: Machine, names: list[str]) -> list[str]:
    """Those of the instruction sets that the machine has.

    llvmlite cannot list what a CPU's name implies. But LLVM inlines a function only into a caller
    that has all of its features, so we offer it one that adds a feature, and see if it is left.
    """
    probes = (
        _PROBE.format(feature=name, adjustments=f"{machine.adjustments},+{name}".lstrip(","))
        for name in names
    )
    module = machine.parse("".join(probes))
    machine.optimise(module)
    left = {function.name for function in module.functions}
    return [name for name in names if name not in left]


def vector_bits(machine: Machine) -> int:
    on_x86 = machine.architecture == "x86_64"
    return features.vector_bits(features_among(machine, [*features.VECTOR_BITS]) if on_x86 else [])


if __name__ == "__main__":  # LLVM ends the process on a CPU that it does not know
    asked = Machine(sys.argv[1], sys.argv[2])
    print(*features_among(asked, [*features.MASKS[asked.architecture]]))
