"""Reads the kernels' assembly for each CPU of the wheels. It compiles them all, in some minutes.

python -m pytest -s tests/deploy/check_vectors.py
"""

import re

import pytest

from fastnms.build.platforms import PLATFORMS
from fastnms.cpu import loader
from fastnms.cpu.toolchain import backend
from fastnms.cpu.toolchain.machine import Machine

# Arithmetic on whole registers of floats, and what must not appear.
CPUS = {
    "x86-64-v4": (r"\tv(add|sub|mul|div|min|max)p[sd]\t.*%zmm", r"%r1[6-9]"),
    "x86-64-v3": (r"\tv(add|sub|mul|div|min|max)p[sd]\t.*%ymm", r"%zmm"),
    "x86-64": (r"\t(add|sub|mul|div|min|max)p[sd]\t.*%xmm", r"\tv\w+\t.*%[xyz]mm"),
    "generic": (r"\tf(add|sub|mul|div|min|max)\w*\tv\d+\.(4s|2d)", r"\bz\d+\.[bhsd]"),
}
LINUX = [platform for platform in PLATFORMS.values() if not platform.is_windows]
TARGETS = {cpu: Machine(platform.triple, cpu) for platform in LINUX for cpu in platform.cpus}


def inside_loops(assembly):
    blocks = re.split(r"^(?=\.LBB|(?:#|//) %bb\.)", assembly, flags=re.MULTILINE)
    return "".join(block for block in blocks if re.search(r"in Loop:|Loop Header", block))


@pytest.fixture(scope="module")
def bitcode():
    return loader.bitcode_of(loader.entry_names())


@pytest.mark.parametrize("cpu", TARGETS)
def test_loops_use_the_widest_vectors_and_nothing_newer(bitcode, cpu):
    (packed, too_new), machine = CPUS[cpu], TARGETS[cpu].code_generator()
    machine.set_asm_verbosity(True)  # its comments mark the loops
    assembly = machine.emit_assembly(backend.optimised(bitcode, TARGETS[cpu]))
    count = len(re.findall(packed, inside_loops(assembly)))
    print(f"{cpu}: {count} instructions of vector arithmetic inside loops")
    assert count > 100
    assert not re.search(too_new, assembly)
