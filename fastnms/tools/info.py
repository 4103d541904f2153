"""`fastnms info`."""

import argparse
import platform
from collections import Counter
from collections.abc import Iterator

import numpy as np

import fastnms
from fastnms import cuda
from fastnms.cpu import features, loader

Lines = Iterator[tuple[str, str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def _of_an_export() -> Lines:
    build = loader.exported()
    yield "kernels", f"exported for {build.CPU}; they need no Numba and no cache"
    if missing := features.missing_features(build):
        yield "", f"they cannot run on this CPU, which lacks {', '.join(missing)}"
    yield "vectors", features.describe_vectors(lambda name: name in build.FEATURES.split())


def _of_the_jit() -> Lines:
    import llvmlite
    import numba

    from fastnms.cpu.compiler import cache, target

    yield "Numba", f"{numba.__version__} (llvmlite {llvmlite.__version__})"
    yield "kernels", f"compiled on first use, for {target.target().cpu}"
    yield "vectors", features.describe_vectors(target.has)

    names, writable = loader.entry_names(), cache.writable_folder()
    held = Counter(found[0] for name in names if (found := cache.find(name)))
    advice = "" if held.total() == len(names) else "; `fastnms warmup` compiles the rest"
    yield "cache", f"{held.total()} of {len(names)} kernels{advice}"
    for folder, count in held.items():
        yield "", f"{count} in {folder}"
    yield "", f"new ones go to {writable}" if writable else "no folder is writable"


def run(options: argparse.Namespace) -> int:
    """Show versions, vector width, threads, and the state of the cache and of CUDA."""
    lines = [
        ("fastnms", fastnms.__version__),
        ("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        ("NumPy", np.__version__),
        *(_of_an_export() if loader.is_exported() else _of_the_jit()),
        ("threads", str(fastnms.get_num_threads())),
        ("CUDA", cuda.status()),
    ]
    for subject, text in lines:
        print(f"{subject:9}{text}")
    return 0
