"""`fastnms warmup`."""

import argparse
import sys

from fastnms.build import workers
from fastnms.cpu import loader
from fastnms.tools import jobs

add_arguments = jobs.add_arguments


def _compile(name: str) -> str:
    loader.load(name, announce=False)
    return name


def run(options: argparse.Namespace) -> int:
    """Compile the CPU kernels into the disk cache, unless this install came with them."""
    if loader.chosen_build():
        print("The kernels of this install are already compiled.")
        return 0
    if loader.runs_as_python():
        print("The kernels run as plain Python, so there is nothing to compile.")
        return 0
    with loader.using_numba():
        from fastnms.cpu.toolchain import cache

    names = loader.entry_names()
    missing = [name for name in names if cache.find(name) is None]
    if missing and cache.writable_folder():
        for count, name in enumerate(workers.map_tasks(_compile, missing, options.jobs, {}), 1):
            print(f"[{count}/{len(missing)}] {name}", file=sys.stderr)
    places = [found[0] for name in names if (found := cache.find(name))]
    if len(places) < len(names):
        sys.exit(
            f"fastnms: cannot save the kernels in {' or '.join(map(str, cache.folders()))}: "
            "set NUMBA_CACHE_DIR to a folder that is writable and has room"
        )
    print(f"All {len(names)} kernels are cached in {' and '.join(map(str, sorted(set(places))))}")
    return 0
