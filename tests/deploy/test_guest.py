"""fastnms inside other people's programs, each in a process of its own."""

import os
import sys

import pytest

from tests.deploy.processes import needs_package, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")

HOSTS = [
    "eight_threads",
    "fork_after_threads",
    "fork_during_calls",
    "process_pools",
    "first_call_at_exit",
    "at_exit_after_threads",
    "exit_during_calls",
    "released_gil",
    "a_million_calls",
]


def run_host(name):
    done = python("-m", "tests.deploy.hosts", name)
    assert done.stdout == "ok\n", done.stderr


@pytest.mark.parametrize("name", HOSTS)
def test_host(name):
    run_host(name)


@pytest.mark.parametrize("name", ["fork_while_loading", "global_settings"])
def test_host_with_numba(name):
    run_host(name)


def test_data_loader():
    needs_package("torch")
    run_host("data_loader")


@pytest.mark.parametrize("module", ["fastnms", "fastnms.tools.cli"])
def test_importing_loads_no_other_package_and_starts_no_thread(module):
    code = f"""
import sys, threading, numpy
before = set(sys.modules)
import {module}
print(*{{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)
print(threading.active_count())
"""
    assert python("-c", code).stdout.split() == ["fastnms", "1"]


def default_threads(setup="", **variables):
    unset = {"NUMBA_NUM_THREADS": None, "OMP_NUM_THREADS": None}
    code = f"import os\n{setup}\nimport fastnms\nprint(fastnms.get_num_threads())"
    return int(python("-c", code, env=unset | variables).stdout)


def test_threads_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    assert default_threads() == len(allowed)
    assert default_threads(f"os.sched_setaffinity(0, [{min(allowed)}])") == 1


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 8),
        ({"NUMBA_NUM_THREADS": 3}, 3),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"NUMBA_NUM_THREADS": 5, "OMP_NUM_THREADS": 2}, 2),
        ({"NUMBA_NUM_THREADS": 64}, 8),
        ({"NUMBA_NUM_THREADS": "many", "OMP_NUM_THREADS": 0}, 8),
    ],
)
def test_threads_follow_the_environment(variables, expected):
    assert default_threads("os.sched_getaffinity = lambda _: range(8)", **variables) == expected
