"""Times contenders side by side, and prints each race with its ratio to fastnms."""

import json
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

DATA = Path(__file__).parent / "data"
OURS = "fastnms"
YARDSTICKS = "NumPy loop"  # shown, but no peer

_SECONDS_EACH = 0.3
_races = defaultdict(dict)  # (table, row) -> contender -> (seconds, differs)


def pytest_addoption(parser):
    parser.addoption(
        "--workloads", type=Path, metavar="DIR", help="a folder of further .npz workloads"
    )
    parser.addoption("--figures", type=Path, metavar="FILE", help="also write the times as JSON")


def workload_paths(config):
    """By name, smallest first."""
    folders = [DATA, config.getoption("workloads") or DATA]
    found = {}
    for path in (path for folder in folders for path in folder.glob("*.npz")):
        with np.load(path) as data:
            if {"boxes", "scores", "labels", "offsets"} <= set(data):
                found[path.stem] = np.diff(data["offsets"]).mean(), path
    return {name: path for name, (_, path) in sorted(found.items(), key=lambda item: item[1])}


@pytest.fixture
def race(benchmark):
    """`race(table, row, contender, calls)` times the calls, and records their mean.

    With `expected`, a contender is flagged unless each call returns that set of rows.
    """

    def run(table, row, contender, calls, expected=None):
        def once():
            for call in calls:
                call()

        start = time.perf_counter()
        results = [np.sort(call()) if expected else call() for call in calls]
        seconds = time.perf_counter() - start
        differs = expected and not all(map(np.array_equal, results, map(np.sort, expected)))
        if contender.startswith(OURS) or seconds < 0.1:  # the first run may have loaded something
            time.sleep(0.05)  # a runtime's threads spin for a while after its last call
            start = time.perf_counter()
            once()
            seconds = time.perf_counter() - start
        benchmark.group = f"{table}: {row}"
        benchmark.pedantic(
            once, rounds=int(np.clip(_SECONDS_EACH / seconds, 1 if seconds > 0.5 else 5, 2000))
        )
        _races[table, row][contender] = benchmark.stats["median"] / len(calls), bool(differs)

    return run


def _ratio(times):
    """The fastest peer, and how many times as long it takes."""
    peers = [name for name in times if not name.startswith((OURS, YARDSTICKS))]
    if OURS not in times or not peers:
        return None, None
    best = min(peers, key=times.get)
    return best, times[best][0] / times[OURS][0]


def pytest_terminal_summary(terminalreporter, config):
    write = terminalreporter.write_line
    for table in dict.fromkeys(table for table, _ in _races):
        terminalreporter.section(f"{table}: microseconds per call, and as a multiple of {OURS}")
        rows = {row: times for (title, row), times in _races.items() if title == table}
        for row, times in rows.items():
            write(row)
            for name, (seconds, differs) in sorted(times.items(), key=lambda item: item[1]):
                ratio = f"{seconds / times[OURS][0]:9.2f}x" if OURS in times else ""
                write(f"  {name:44}{seconds * 1e6:14,.1f}{ratio}{'  RESULT DIFFERS' * differs}")
        ratios = {row: found for row, times in rows.items() if (found := _ratio(times))[0]}
        for row, (peer, ratio) in ratios.items():
            write(f"=> {row}: {ratio:.1f}x {peer}")
        if table.startswith(("greedy", "Gaussian")):
            counted = [
                r
                for row, (_, r) in ratios.items()
                if row != "deploy" or table.startswith("Gaussian")
            ]
            if counted:
                note = ", without deploy" * table.startswith("greedy")
                write(f"=> geometric mean{note}: {statistics.geometric_mean(counted):.1f}x")
    if path := config.getoption("figures"):
        rows = [
            {"table": table, "row": row, "contender": name, "seconds": seconds, "differs": differs}
            for (table, row), times in _races.items()
            for name, (seconds, differs) in times.items()
        ]
        path.write_text(json.dumps(rows, indent=1))
