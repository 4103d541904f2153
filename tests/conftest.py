import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastnms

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

    def load(name):
        with np.load(DATA / f"{name}.npz") as data:
            fields = [
                np.split(data[key], data["offsets"][1:-1]) for key in ("boxes", "scores", "labels")
            ]
        return list(zip(*fields, strict=True))

    return load


@pytest.fixture(scope="session")
def head():
    """YOLOX-Nano's raw output: float16 [2, 8400, 85]."""
    with np.load(DATA / "head.npz") as data:
        return data["head"]
