import importlib
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastnms
from fastnms.compare.workload import read_workload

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
    """It is optional, except in CI."""
    if os.environ.get("CI") == "true":
        return importlib.import_module("torch")
    return pytest.importorskip("torch")
