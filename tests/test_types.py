"""A user's program checks under mypy and pyright, and the overloads have every keyword."""

import inspect
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import typing
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

import fastnms
from fastnms.facade import types
from tests.deploy.processes import needs_package

# A line with `type: ignore` must fail: both checkers are told to report one that is not needed.
CALLS = """
def use(b: Given, s: Given, c: Given) -> None:
    assert_type(fastnms.nms(b, s, 0.5, labels=c, max_output=3, box_format="xywh"), Indices)
    assert_type(fastnms.nms(fastnms.Quantized(b, 0.1)[:, :4], s), Indices)
    assert_type(fastnms.nms(b, [0.5], metric=overlap), Indices)
    assert_type(fastnms.batched_nms(b, s, c, iou_threshold=0.5), Indices)
    assert_type(fastnms.soft_nms(b, s, sigma=0.3), tuple[Indices, Floats])
    assert_type(fastnms.matrix_nms(b, s, method="linear"), tuple[Indices, Floats])
    assert_type(fastnms.box_iou(b, b, "cxcywh"), Floats)
    assert_type(fastnms.nms_groups(b, s, score_threshold=None), Indices)
    assert_type(fastnms.merge_boxes(b, s, mode="union"), fastnms.Detections[Floats, Indices])
    assert_type(fastnms.nms_many([b], [s], labels=[c])[0].labels, Indices)
    assert_type(fastnms.nms_many(b, s)[0].scores, Floats)
    assert_type(fastnms.weighted_boxes_fusion([b], [s], [c]), tuple[Floats, Floats, Indices])
    assert_type(fastnms.weighted_boxes_fusion(b, s, c, weights=[2, 1])[0], Floats)

    found = fastnms.multiclass_nms(b, s, classes={0, 2}, score_threshold=[0.1, 0.2, 0.3])
    assert_type(found.boxes, Floats)
    assert_type(found.indices, Indices)
    assert_type(fastnms.multiclass_nms(fastnms.Quantized(b, 0.1), s, logits=True).scores, Floats)
    boxes, scores, labels, indices = found
    one: fastnms.Detections = found
    batch: list[fastnms.Detections] = fastnms.multiclass_nms(b, s)
    for image in fastnms.multiclass_nms(b, s):
        print(image.boxes, found[0].boxes, len(found), one, batch, boxes, scores, labels, indices)

    fastnms.nms(b, s, threshold=0.5)  # type: ignore
    fastnms.nms(b, s, sigma=0.5)  # type: ignore
    fastnms.nms(b, s, box_format="yxyx")  # type: ignore
    fastnms.nms(b, s, max_output=0.5)  # type: ignore
    fastnms.nms(b, 0.5)  # type: ignore
    fastnms.batched_nms(b, s)  # type: ignore
    fastnms.soft_nms(b, s, 0.5)  # type: ignore
    fastnms.multiclass_nms(b, s, labels=c)  # type: ignore
    fastnms.merge_boxes(b, s).box  # type: ignore
"""
START = """
from typing import Any, TypeAlias
from typing_extensions import assert_type
import numpy as np
import numpy.typing as npt
import fastnms

def overlap(first: npt.NDArray[np.float32], second: npt.NDArray[np.float32]) -> float:
    return float(first @ second)
"""
ARRAYS = """
Given: TypeAlias = npt.NDArray[np.float32]
Indices: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.floating[Any]]]
assert_type(fastnms.nms([[0, 0, 1, 1]], [0.5]), Indices)
assert_type(fastnms.get_num_threads(), int)
"""
TENSORS = """
from torch import Tensor as Given, Tensor as Indices, Tensor as Floats
"""


@pytest.fixture(params=[False, True], ids=["without torch", "with torch"])
def python(request, tmp_path):
    """A Python that has only what a user has installed. The programs are in `tmp_path`."""
    packages, programs = ["fastnms", "numpy"], {"arrays": ARRAYS}
    if request.param:
        request.getfixturevalue("torch")
        packages, programs = [*packages, "torch"], {**programs, "tensors": TENSORS}
    for name, aliases in programs.items():
        (tmp_path / f"{name}.py").write_text(START + aliases + CALLS)

    root = tmp_path / ".venv"
    venv.create(root, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("nt" if os.name == "nt" else "posix_prefix", {"base": root})
    for name in packages:
        Path(paths["purelib"], name).symlink_to(Path(find_spec(name).origin).parent)
    return shutil.which("python", path=paths["scripts"])


def assert_checks(folder, checker, *arguments):
    needs_package(checker)
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment["PYRIGHT_PYTHON_IGNORE_WARNINGS"] = "1"  # or it asks the network for a newer one
    command = [sys.executable, "-m", checker, *arguments, *folder.glob("*.py")]
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_mypy(python, tmp_path):
    assert_checks(tmp_path, "mypy", "--strict", "--python-executable", python)


@pytest.mark.skipif(not shutil.which("node"), reason="pyright needs Node.js")
def test_pyright(python, tmp_path):
    settings = {"reportUnnecessaryTypeIgnoreComment": "error", "reportMissingModuleSource": "none"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    assert_checks(tmp_path, "pyright", "--pythonpath", python)


KEYWORDS = {
    "nms": types.NmsKeywords,
    "batched_nms": types.BatchedKeywords,
    "soft_nms": types.SoftKeywords,
    "matrix_nms": types.MatrixKeywords,
    "box_iou": types.OverlapKeywords,
    "nms_many": types.ManyKeywords,
    "multiclass_nms": types.HeadKeywords,
    "nms_groups": types.GroupKeywords,
    "merge_boxes": types.MergeKeywords,
    "weighted_boxes_fusion": types.FusionKeywords,
}


def test_every_function_on_boxes_has_its_keywords():
    public = (getattr(fastnms, name) for name in fastnms.__all__)
    on_boxes = [f for f in public if inspect.isfunction(f) and ".facade." in f.__module__]
    assert {function.__name__ for function in on_boxes} == KEYWORDS.keys()


@pytest.mark.parametrize("name", KEYWORDS)
def test_the_keywords_are_those_of_the_function(name):
    function = getattr(fastnms, name)
    hints = typing.get_type_hints(function)
    assert typing.get_type_hints(KEYWORDS[name]) == {k: hints[k] for k in function.__kwdefaults__}
    assert not KEYWORDS[name].__required_keys__


@pytest.mark.skipif(sys.version_info < (3, 11), reason="typing cannot list overloads")
@pytest.mark.parametrize("name", KEYWORDS)
def test_the_overloads_have_the_arguments_of_the_function(name):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.default is p.empty) for p in parameters if p.kind < p.VAR_POSITIONAL]

    function = getattr(fastnms, name)
    overloads = typing.get_overloads(function)
    assert len(overloads) == 2
    for overload in overloads:
        assert positional(overload) == positional(function)
        assert overload.__annotations__["_"] == f"Unpack[{KEYWORDS[name].__name__}]"
