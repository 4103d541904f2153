"""Compiles entry points on several processes. Numba compiles one function at a time in each."""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from fastnms.cpu.threads import get_num_threads

Result = TypeVar("Result")

_MOST_BY_DEFAULT = 4  # each takes hundreds of megabytes, and compiles the shared kernels again


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=_positive,
        default=min(get_num_threads(), _MOST_BY_DEFAULT),
        metavar="N",
        help="processes to compile on (default: %(default)s)",
    )


def _adopt(environment: Mapping[str, str]) -> None:
    os.environ.update(environment)


def map_entries(
    function: Callable[[str], Result], names: list[str], jobs: int, environment: Mapping[str, str]
) -> dict[str, Result]:
    """`function(name)` for each name, in processes that read `environment` on importing Numba."""
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(jobs, get_context("spawn"), _adopt, (environment,))
    results: dict[str, Result] = {}
    try:
        running = {pool.submit(function, name): name for name in names}
        for future in as_completed(running):
            results[running[future]] = future.result()
            print(f"[{len(results)}/{len(names)}] {running[future]}", file=sys.stderr)
    except BrokenExecutor:
        sys.exit("fastnms: a compiling process died. If memory ran out, lower --jobs.")
    finally:
        pool.shutdown(cancel_futures=True)
    return results
