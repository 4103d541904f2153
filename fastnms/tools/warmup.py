"""`fastnms warmup`."""

import argparse
import sys

from fastnms.cpu import loader
from fastnms.tools import workers

add_arguments = workers.add_arguments


def _compile(name: str) -> None:
    loader.load(name)


def run(options: argparse.Namespace) -> int:
    """Compile every CPU kernel into the disk cache, so that no later call waits."""
    if loader.is_exported():
        print("This is an exported build: its kernels are already compiled.")
        return 0
    from fastnms.cpu.compiler import cache

    names = loader.entry_names()
    missing = [name for name in names if cache.find(name) is None]
    if missing and cache.writable_folder():
        workers.map_entries(_compile, missing, options.jobs, {})
    places = [found[0] for name in names if (found := cache.find(name))]
    if len(places) < len(names):
        sys.exit(
            f"fastnms: cannot save the kernels in {' or '.join(map(str, cache.folders()))}: "
            "set NUMBA_CACHE_DIR to a folder that is writable and has room"
        )
    print(f"All {len(names)} kernels are cached in {' and '.join(map(str, sorted(set(places))))}")
    return 0
