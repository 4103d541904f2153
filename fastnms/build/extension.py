"""Compiles every entry point into an extension module that needs no Numba, for any platforms."""

import sys
from collections.abc import Sequence
from functools import partial

from fastnms.build import cpus, linker, objects, workers
from fastnms.build.platforms import Platform
from fastnms.cpu import loader
from fastnms.cpu.toolchain.machine import Machine

_SETTINGS = {"NUMBA_BOUNDSCHECK": "0", "NUMBA_DISABLE_JIT": "0", "NUMBA_DEBUGINFO": "0"}


def _compile(machines: Sequence[Machine], names: Sequence[str]) -> list[linker.ObjectFile]:
    with loader.using_numba():
        return objects.kernels(names, machines)


def build(
    platforms: Sequence[Platform], jobs: int, keep_symbols: bool = False
) -> list[linker.Extension]:
    """A library for each platform, with the kernels for each of its CPUs."""
    for platform in platforms:
        linker.require(platform)  # first, for it fails soonest
    names = loader.entry_names()
    machines = [Machine(platform.triple, cpu) for platform in platforms for cpu in platform.cpus]
    cpu_names = ", ".join(dict.fromkeys(machine.cpu for machine in machines))
    print(f"Compiling {len(names)} kernels for {cpu_names}", file=sys.stderr)

    # A process takes neighbouring entries, which have the most kernels in common.
    jobs = min(jobs, len(names))
    shares = [
        names[len(names) * job // jobs : len(names) * (job + 1) // jobs] for job in range(jobs)
    ]
    results = workers.map_tasks(partial(_compile, machines), shares, jobs, _SETTINGS)
    compiled = dict(zip(machines, zip(*results, strict=True), strict=True))

    libraries = []
    for platform in platforms:
        features = {
            Machine(platform.triple, cpu): cpus.features_of(platform, cpu) or []
            for cpu in platform.cpus
        }
        kernels = [file for machine in features for file in compiled[machine]]
        libraries.append(
            linker.link(platform, [objects.start(names, features), *kernels], keep_symbols)
        )
    return libraries
