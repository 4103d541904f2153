"""Reads the kernels' assembly. scripts/other-cpus runs it, after tests that fill the cache."""

import os
import re

import pytest
from llvmlite import binding as llvm

from fastnms.cpu import loader
from fastnms.cpu.compiler import cache, target

# Arithmetic on whole registers of floats, and what must not appear.
PACKED, TOO_NEW = {
    "AVX2": (r"\tv(add|sub|mul|div|min|max)p[sd]\t.*%ymm", r"%zmm"),
    "SSE2": (r"\t(add|sub|mul|div|min|max)p[sd]\t.*%xmm", r"\tv\w+\t.*%[xyz]mm"),
    "NEON": (r"\tf(add|sub|mul|div|min|max)\w*\tv\d+\.(4s|2d)", r"\bz\d+\.[bhsd]"),
}[os.environ["FASTNMS_VECTORS"]]

LANE_ARITHMETIC = r"= f(add|sub|mul|div) <16 x (float|double)>"


def inside_loops(assembly):
    blocks = re.split(r"^(?=\.LBB|(?:#|//) %bb\.)", assembly, flags=re.MULTILINE)
    return "".join(block for block in blocks if re.search(r"in Loop:|Loop Header", block))


@pytest.fixture(scope="module")
def listings():
    """The assembly of each compiled entry that computes on 16 lanes."""
    machine = target.machine()
    machine.set_asm_verbosity(True)  # its comments mark the loops
    modules = {
        name: llvm.parse_bitcode(cache.bitcode(name).module)
        for name in loader.entry_names()
        if cache.find(name)
    }
    found = {
        name: machine.emit_assembly(module)
        for name, module in modules.items()
        if re.search(LANE_ARITHMETIC, str(module))
    }
    assert found
    return found


def test_loops_use_the_vectors(listings, capsys):
    counts = {name: len(re.findall(PACKED, inside_loops(text))) for name, text in listings.items()}
    with capsys.disabled():
        print("\nvector arithmetic inside loops, in instructions:")
        print(*(f"{count:7} {name}" for name, count in counts.items()), sep="\n")
    assert all(counts.values())


def test_nothing_newer_is_used(listings):
    assert [name for name, text in listings.items() if re.search(TOO_NEW, text)] == []
