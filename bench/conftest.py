"""Times contenders side by side, and prints each race with its ratios and targets."""

import time
from pathlib import Path

import numpy as np
import pytest

from bench import report, results

_SECONDS_EACH = 0.25
_results = []


def pytest_addoption(parser):
    parser.addoption(
        "--workloads", type=Path, metavar="DIR", help="a folder of further .npz workloads"
    )
    parser.addoption("--figures", type=Path, metavar="FILE", help="also write the times as JSON")


def _same_rows(found, expected):
    return np.array_equal(np.sort(found), np.sort(expected))


@pytest.fixture
def race(benchmark):
    """`race(table, row, contender, calls)` times the calls, and records their mean.

    With `expected`, a contender is flagged unless each call's result `agree`s with it. Its
    `targets` are held against the other contenders of the row.
    """

    def run(table, row, contender, calls, *, targets=(), expected=None, agree=None):
        def once():
            for call in calls:
                call()

        start = time.perf_counter()
        found = [call() for call in calls]
        seconds = time.perf_counter() - start
        differs = expected is not None and not all(map(agree or _same_rows, found, expected))
        # The first run may have loaded something.
        if contender.startswith(results.OURS) or seconds < 0.1:
            time.sleep(0.05)  # a runtime's threads spin for a while after its last call
            start = time.perf_counter()
            once()
            seconds = time.perf_counter() - start
        benchmark.group = f"{table}: {row}"
        benchmark.pedantic(
            once, rounds=int(np.clip(_SECONDS_EACH / seconds, 1 if seconds > 0.5 else 5, 2000))
        )
        mean = benchmark.stats["median"] / len(calls)
        _results.append(results.Result(table, row, contender, mean, differs, list(targets)))

    return run


def pytest_terminal_summary(terminalreporter, config):
    for table, rows in results.by_table(_results).items():
        terminalreporter.section(f"{table}: microseconds per call")
        for line in (*report.times(rows), *report.summary(rows)):
            terminalreporter.write_line(line, red="MISSED" in line)
    if path := config.getoption("figures"):
        results.write(path, _results)
