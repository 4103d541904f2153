"""fastnms inside other people's programs, each in a process of its own."""

import os
import sys

import pytest

from fastnms.cpu.threads import cpu_quota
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
    "memory_map_can_be_closed",
    "small_stack",
    "waits_for_a_signal",
    "reloaded",
    "interrupted",
    "fork_in_a_signal_handler",
    "out_of_memory",
    "a_million_calls",
]


def run_host(name):
    done = python("-m", "tests.deploy.hosts", name, env={"OPENBLAS_NUM_THREADS": 1})
    assert done.stdout == "ok\n", done.stderr


@pytest.mark.parametrize("name", HOSTS)
def test_host(name):
    run_host(name)


@pytest.mark.parametrize("name", ["fork_while_loading", "global_settings"])
def test_host_with_numba(name):
    run_host(name)


@pytest.mark.parametrize(
    ("package", "name"),
    [("torch", "data_loader"), ("torch", "flushed_denormals"), ("gevent", "under_gevent")],
)
def test_host_with_another_package(package, name):
    needs_package(package)
    run_host(name)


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
    code = f"""
import os, fastnms
fastnms.cpu.threads.cpu_quota = lambda: 1000
{setup}
print(fastnms.get_num_threads())
"""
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


@pytest.mark.parametrize(("quota", "expected"), [(0.5, 1), (2.5, 2), (64, 8)])
def test_threads_follow_the_quota(quota, expected):
    setup = "os.sched_getaffinity = lambda _: range(8)\nfastnms.cpu.threads.cpu_quota = lambda: "
    assert default_threads(f"{setup}{quota}") == expected


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, float("inf")),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        (
            "4:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        (
            "4:cpu:/\n3:cpuset:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"},
            float("inf"),
        ),
        ("", {}, float("inf")),
    ],
)
def test_the_quota_is_read_from_either_version_of_control_groups(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text + "\n" for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(str(tmp_path)) == expected
