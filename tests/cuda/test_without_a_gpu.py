"""Runs the `check_*` files, each group in a process that is set up as it needs."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fastnms
from fastnms.cuda import availability
from tests.deploy.processes import needs_package

ROOT = Path(__file__).parents[2]
PLUGIN = "-p", "tests.cuda.plugin"
THROUGH = *PLUGIN, "--through", "numba"

SIMULATED = {
    "arrays": (*PLUGIN, "tests/cuda/check_arrays.py", "tests/cuda/check_simulated.py"),
    "properties": (*THROUGH, "tests/cuda/check_properties.py"),
    "tables": ("-p", "tests.cuda.check_tables", *PLUGIN, "tests/cuda/check_tables.py"),
    "contract": (
        *(*THROUGH, "tests/contract/test_cases.py", "tests/contract/test_input.py"),
        "tests/contract/test_batches.py::test_max_candidates_among_any_scores",
        "tests/contract/test_batches.py::test_each_image_keeps_its_own_dtype",
        "tests/contract/test_batches.py::test_empty_batches",
        "tests/contract/test_heads.py::test_with_objectness_values_must_be_probabilities",
        "tests/contract/test_heads.py::test_dequantized_probabilities_may_miss_their_range_a_little",
        "tests/contract/test_heads.py::test_the_scores_of_a_box_that_is_ruled_out_may_be_anything",
        "tests/contract/test_heads.py::test_a_box_takes_its_best_class_before_classes_are_filtered",
        "tests/contract/test_heads.py::test_bad_choices_of_class",
        "tests/contract/test_heads.py::test_one_box_may_stand_for_all_classes",
        "tests/contract/test_decay.py::test_extreme_sigma",
        *("-k", "not (matrix or groups or merge or fusion)"),
    ),
}


@pytest.fixture
def numba_cuda():
    needs_package("numba_cuda")


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "PYTEST_ADDOPTS": ""} | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("group", SIMULATED)
def test_on_the_simulator(numba_cuda, group):
    python("-m", "pytest", "-q", *SIMULATED[group], NUMBA_ENABLE_CUDASIM="1")


def test_compiled_kernels(numba_cuda):
    python("-m", "pytest", "-q", "tests/cuda/check_compiled.py")


ASK = """
import sys, numpy, fastnms
assert not {"numba", "numba_cuda", "cuda.bindings", "torch", "cupy"} & sys.modules.keys()
%s
print(fastnms.cuda.availability.status())
try:
    fastnms.nms([[0, 0, 1, 1]], [0.5], device="cuda")
except RuntimeError as error:
    print(error)
"""


def assert_says_what_to_install(setup, reason):
    status, message = python("-c", ASK % setup, CUDA_VISIBLE_DEVICES="").splitlines()
    assert status.startswith("not available") and reason in status
    assert reason in message and ".[cu13]" in message and 'device="cpu"' in message


@pytest.mark.parametrize("module", ["numba", "numba_cuda"])
def test_without_the_extra(module):
    assert_says_what_to_install(f"sys.modules[{module!r}] = None", "is not installed")


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("", "no GPU"),
        (
            "import numba_cuda; numba_cuda.__version__ = '0.30.0'; del numpy.row_stack",
            "NumPy below",
        ),
        ("sys.modules['numba.cuda'] = None", "fails with"),
    ],
)
def test_with_the_extra_but_no_way_to_run(numba_cuda, setup, reason):
    assert_says_what_to_install(setup, reason)


BOXES, SCORES = np.ones((2, 4)), np.ones(2)


@pytest.mark.parametrize(
    ("call", "feature"),
    [
        (lambda **on: fastnms.matrix_nms(BOXES, SCORES, **on), "Matrix NMS"),
        (lambda **on: fastnms.nms_many([BOXES], [SCORES], method="matrix", **on), "Matrix NMS"),
        (lambda **on: fastnms.multiclass_nms(BOXES, BOXES, method="matrix", **on), "Matrix NMS"),
        (lambda **on: fastnms.nms([[1] * 5], [1], box_format="cxcywha", **on), "rotated"),
        (lambda **on: fastnms.box_iou([[1] * 5], [], box_format="cxcywha", **on), "rotated"),
        (lambda **on: fastnms.nms_many([BOXES], [SCORES], method="fast", **on), "Fast NMS"),
        (lambda **on: fastnms.multiclass_nms(BOXES, BOXES, method="fast", **on), "Fast NMS"),
        *[
            (partial(fastnms.nms, [], [], box_format=name), f"box_format='{name}'")
            for name in ("interval", "xyzxyz", "polygon", "mask")
        ],
        (partial(fastnms.soft_nms, [], [], box_format="cxcywha", metric="probiou"), "probiou"),
        (partial(fastnms.box_iou, BOXES, BOXES, metric=max), "a function as metric"),
        (lambda **on: fastnms.nms_groups(BOXES, SCORES, **on), "nms_groups"),
        (lambda **on: fastnms.merge_boxes(BOXES, SCORES, **on), "merge_boxes"),
    ],
)
def test_what_cuda_lacks_is_named(call, feature):
    with pytest.raises(ValueError, match=f'{feature}.*device="cpu"'):
        call(device="cuda")


class OnAGpu:
    """An array of a library that we do not know."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__

    def __array__(self):
        return self.array


@pytest.mark.parametrize("device", [None, "cpu"])
def test_without_the_extra_another_librarys_array_copies_itself(device, monkeypatch):
    monkeypatch.setattr(availability, "lack", lambda: "numba-cuda is not installed")
    boxes, scores = OnAGpu(BOXES.cumsum(axis=1)), OnAGpu(SCORES)
    assert fastnms.nms(boxes, scores, device=device).tolist() == [0]
    monkeypatch.delattr(OnAGpu, "__array__")
    with pytest.raises(TypeError, match=r"^boxes is on a GPU.*OnAGpu.*is not installed"):
        fastnms.nms(boxes, scores, device=device)
