"""`fastnms info`."""

import argparse
import platform
from collections import Counter
from collections.abc import Iterator

import numpy as np

import fastnms
from fastnms.cpu import features, loader
from fastnms.cuda import availability

Lines = Iterator[tuple[str, str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def _of_the_wheel(build: loader.Build) -> Lines:
    yield "kernels", f"compiled in the wheel, for {build.cpu}; they need no Numba and no cache"
    if others := [other.cpu for other in loader.builds() if other.cpu != build.cpu]:
        yield "", f"it also has them for {' and '.join(others)}"
    yield "vectors", f"{features.vector_bits(build.features)} bits"


def _of_the_jit() -> Lines:
    with loader.using_numba():
        import llvmlite
        import numba

        from fastnms.cpu.toolchain import cache, machine

    yield "Numba", f"{numba.__version__} (llvmlite {llvmlite.__version__})"
    if loader.runs_as_python():
        yield "kernels", "run as plain Python, slowly: see FASTNMS_KERNELS and NUMBA_DISABLE_JIT"
        return
    yield "kernels", f"compiled on first use by the JIT, for {machine.host().cpu}"
    yield "vectors", f"{machine.vector_bits(machine.host())} bits"

    names, writable = loader.entry_names(), cache.writable_folder()
    held = Counter(found[0] for name in names if (found := cache.find(name)))
    advice = "" if held.total() == len(names) else "; `fastnms warmup` compiles the rest"
    yield "cache", f"{held.total()} of {len(names)} kernels{advice}"
    for folder, count in held.items():
        yield "", f"{count} in {folder}"
    yield "", f"new ones go to {writable}" if writable else "no folder is writable"


def _of_the_kernels() -> Lines:
    try:
        build = loader.chosen_build()
        yield from _of_the_wheel(build) if build else _of_the_jit()
    except loader.KernelsUnavailable as error:
        yield "error", str(error)


def run(options: argparse.Namespace) -> int:
    """Show versions, which kernels run, threads, and the state of the cache and of CUDA."""
    lines = [
        ("fastnms", fastnms.__version__),
        ("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        ("NumPy", np.__version__),
        *_of_the_kernels(),
        ("threads", str(fastnms.get_num_threads())),
        ("CUDA", availability.status()),
    ]
    for subject, text in lines:
        print(f"{subject:9}{text}")
    return 0
