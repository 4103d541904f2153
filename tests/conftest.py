import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastnms
from fastnms.compare.workload import read_workload
from fastnms.facade import tasks

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("FASTNMS_EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DATA = Path(__file__).parents[1] / "bench" / "data"


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="a skip fails, unless the test is marked `hardware`"
    )
    parser.addoption(
        "--careful", action="store_true", help="every call skips the quick try of its route"
    )


def pytest_configure(config):
    if config.getoption("careful"):
        for task in vars(tasks).values():
            if isinstance(task, tasks.Task):
                task.quick = lambda *_: None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector)


def _refuse_skip(report, node):
    is_refused = node.config.getoption("no_skips") and not node.get_closest_marker("hardware")
    if report.skipped and is_refused:
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[2]}"
    return report


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = fastnms.get_num_threads()
    yield fastnms.set_num_threads
    fastnms.set_num_threads(before)


@pytest.fixture(scope="session")
def workload():
    """Real detector output by name, as a list of (boxes, scores, labels)."""
    return lambda name: read_workload(DATA / f"{name}.npz")


@pytest.fixture(scope="session")
def head():
    """YOLOX-Nano's raw output: float16 [2, 8400, 85]."""
    with np.load(DATA / "head.npz") as data:
        return data["head"]


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")
