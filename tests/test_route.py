"""Which way a call takes follows from its arrays alone, and options arrive under their names."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest

import fastnms
from fastnms.cpu import loader, target
from fastnms.facade import tasks
from fastnms.facade.options import make_options
from tests import scenes

CALLS = {
    "nms": lambda b, s, c: fastnms.nms(b, s, labels=c),
    "nms on the CPU": lambda b, s, c: fastnms.nms(b, s, device="cpu"),
    "rotated": lambda b, s, c: fastnms.nms(b[:, [0, 1, 2, 3, 0]] / 1e4, s, box_format="cxcywha"),
    "batched_nms": fastnms.batched_nms,
    "soft_nms": lambda b, s, c: fastnms.soft_nms(b, s),
    "matrix_nms": lambda b, s, c: fastnms.matrix_nms(b, s),
    "nms_groups": lambda b, s, c: fastnms.nms_groups(b, s),
    "merge_boxes": lambda b, s, c: fastnms.merge_boxes(b, s),
    "nms_many": lambda b, s, c: fastnms.nms_many([b, b], [s, s]),
    "multiclass_nms": lambda b, s, c: fastnms.multiclass_nms(b, s[:, None], objectness=s),
    "fusion": lambda b, s, c: fastnms.weighted_boxes_fusion([b, b], [s, s], [c, c], weights=[1, 2]),
    "box_iou": lambda b, s, c: fastnms.box_iou(b, b),
}
BOXES, SCORES, LABELS = scenes.make(20, labels="few")
BOXES = abs(BOXES.min()) + BOXES


@pytest.fixture
def loaded(monkeypatch):
    """The names of the kernels that are loaded from now on, as if none had been before."""
    names, load = [], loader.load
    monkeypatch.setattr(loader, "load", lambda name: names.append(name) or load(name))
    for kernels in target._HEADS, target._PAIRWISE, target._FUSION, *target._METHODS.values():
        kernels.clear()
    return names


@pytest.fixture
def only_quick(monkeypatch, pytestconfig):
    if pytestconfig.getoption("careful"):
        pytest.skip("the quick try is off")
    for task in vars(tasks).values():
        if isinstance(task, tasks.Task):
            monkeypatch.setattr(task, "careful", lambda *_: pytest.fail("it took the careful way"))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["arrays", "tensors"])
def test_plain_input_takes_the_quick_way_at_once(name, dtype, kind, loaded, only_quick, request):
    image = BOXES.astype(dtype), SCORES.astype(dtype), LABELS
    if kind == "tensors":
        image = map(request.getfixturevalue("torch").from_numpy, image)
    CALLS[name](*image)
    assert {name.rpartition("_")[2] for name in loaded} - {"rotated"} == {dtype}


@pytest.mark.parametrize("name", sorted(CALLS.keys() - {"box_iou"}))
@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("f4", "f8"), ("i4", "f4"), (">f8", ">f8")])
def test_no_kernel_of_another_dtype_is_loaded(name, dtypes, loaded):
    CALLS[name](BOXES.astype(dtypes[0]), SCORES.astype(dtypes[1]), LABELS)
    assert loaded and not [name for name in loaded if name.endswith("float32")]


def test_nor_is_one_for_the_first_set_or_model(loaded):
    wide = BOXES.astype(np.float64), SCORES.astype(np.float64)
    fastnms.box_iou(BOXES, wide[0])
    fastnms.weighted_boxes_fusion([BOXES, wide[0]], [SCORES, wide[1]], [LABELS, LABELS])
    assert loaded == ["run_pairwise_float64", "run_fusion_float64"]


def test_each_option_is_passed_in_the_place_of_its_name():
    """mypy cannot tell one flag or cap from another."""
    places, passed = list(inspect.signature(make_options).parameters), []
    for source in Path(tasks.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "make_options":
                names = [getattr(argument, "id", None) for argument in node.args]
                passed += [(name, places[at]) for at, name in enumerate(names) if name in places]
    assert len(passed) > 50 and all(name == place for name, place in passed)
