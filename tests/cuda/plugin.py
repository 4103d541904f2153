"""A pytest plugin that sends the public functions' NumPy arrays through the CUDA target.

So the contract's own tests check that target. With NUMBA_ENABLE_CUDASIM=1 the GPU is simulated,
and tests with many boxes are skipped.
"""

import functools
import inspect
import os

import numpy as np
import pytest

import fastnms
from tests.cuda import kinds

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
MOST_SIMULATED = 520  # the values in an array

if SIMULATED:
    from tests.cuda.machine import libraries, simulator

    simulator.install()

FUNCTIONS = "nms", "batched_nms", "soft_nms", "box_iou", "nms_many", "multiclass_nms"
ARRAYS = {"boxes", "scores", "labels", "idxs", "objectness", "boxes1", "boxes2"}


@functools.cache
def kind_named(name):
    return getattr(libraries if SIMULATED else kinds, name)()


@pytest.fixture(params=kinds.NAMES)
def kind(request):
    with kind_named(request.param).stream():
        yield kind_named(request.param)


def pytest_addoption(parser):
    parser.addoption("--through", choices=kinds.NAMES, help="send arrays through this library")


def pytest_configure(config):
    if name := config.getoption("through"):
        for function in FUNCTIONS:
            setattr(fastnms, function, _through(kind_named(name), getattr(fastnms, function)))


def _fits_a_gpu(value):
    return (
        type(value) is np.ndarray
        and value.dtype.kind in "fiub"
        and value.dtype.isnative
        and value.itemsize <= 8
        and value.ndim > 0
        and value.size < 2**31
    )


def _back(found, get):
    if isinstance(found, tuple | list):
        return getattr(type(found), "_make", type(found))(_back(part, get) for part in found)
    return found if isinstance(found, np.ndarray) else get(found)


def _through(kind, function):
    def put(value):
        size = 4 * len(value) if isinstance(value, list) else getattr(value, "size", 0)
        if SIMULATED and MOST_SIMULATED < size < 2**31:
            pytest.skip("too large to simulate")
        return kind.put(np.ascontiguousarray(value)) if _fits_a_gpu(value) else value

    @functools.wraps(function)
    def call(*arguments, **options):
        given = inspect.signature(function).bind(*arguments, **options).arguments
        moved = {"device": "cuda"} | given
        with kind.stream():
            for name in ARRAYS & given.keys():
                many = function.__name__ == "nms_many" and isinstance(given[name], list | tuple)
                moved[name] = list(map(put, given[name])) if many else put(given[name])
            try:
                return _back(function(**moved), kind.get)
            except ValueError as error:
                if "is not available on CUDA" not in str(error):
                    raise
        return function(**given)

    return call
