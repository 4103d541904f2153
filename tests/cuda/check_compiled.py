"""Compiles every kernel as a call would, and reads its PTX. It needs a process of its own."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
import pytest
from numba.cuda import dispatcher
from numba.cuda.cudadrv.driver import _Linker

import fastnms
from fastnms.cuda import availability, launcher
from fastnms.cuda.queue import Queue
from tests import scenes
from tests.cuda.machine import compiler, driver, libraries

ARCHITECTURES = (7, 5), (8, 7), (9, 0)
LOAD = launcher._load  # before the stand-in replaces it
LACK_ON = availability._lack_on.__wrapped__

# Each kernel's barriers as its source has them, with those of the functions that it calls: the
# plain ones, and those that count votes. One more is a copy, at which some threads could wait
# while the others wait at the original.
SORT, SUM, VOTE = np.array([3, 0]), np.array([2, 0]), np.array([0, 1])
PLAIN, NONE = np.array([1, 0]), np.array([0, 0])
REPORT = 2 * SUM + VOTE
BARRIERS = {
    "dequantize": NONE,
    "sigmoid": NONE,
    "collect": NONE,
    "count_hits": SUM + VOTE,
    "list_hits": SUM,
    "sort_tiles": SORT,
    "merge_runs": NONE,
    "compare": NONE,
    "resolve": 2 * PLAIN + 2 * VOTE,
    "decay": 2 * PLAIN + VOTE,
    "cap": NONE,
    "emit": SUM + REPORT,
    "greedy_nms": 2 * SORT + VOTE + PLAIN + SUM + REPORT,
    "pairwise": 2 * REPORT,
}


def launches_of(work):
    compiler.launches.clear()
    work()
    return list(compiler.launches)


@pytest.fixture(scope="module", autouse=True)
def machine():
    compiler.install(ARCHITECTURES[0])
    # No kernel runs, so every count reads as 1.
    Queue.read = lambda _, pointer, count: np.resize([1, 1, 0, 0], count)


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def compiled(request):
    """The working dtype, and the launches of calls that use every kernel."""
    boxes, scores, labels = scenes.make(2000, labels="few", dtype=request.param)

    def work():
        fastnms.nms(boxes, scores, labels=labels, device="cuda")
        fastnms.nms(boxes[:9], scores[:9], labels=labels[:9], device="cuda")
        fastnms.soft_nms(boxes, scores, labels=labels, device="cuda")
        logits = fastnms.Quantized(labels[:, None].astype(np.int8), 0.1)
        fastnms.multiclass_nms(boxes, logits, logits=True, max_candidates=1, device="cuda")
        fastnms.box_iou(boxes[:9], boxes, device="cuda")

    return request.param, launches_of(work)


def kernels_in(launches):
    return {launch.library.name: launch for launch in launches}


def barriers_in(ptx):
    found = re.findall(r"\b(?:bar|barrier)(?:\.cta)?\.(\w+)", ptx)
    return [len(found) - found.count("red"), found.count("red")]


def fusable_products(ptx):
    """Those that are fused with a sum, or that the assembler could fuse. Halving is exact."""
    half = r"0f[3B]F000000|0d[3B]FE0000000000000"
    sums = " ".join(re.findall(r"\b(?:add|sub)\.f\d\d\s+%\w+,(.*;)", ptx))
    products = re.findall(r"\b(fma\.\w+|mad\.\w+|mul)\.f\d\d\s+(%\w+),(.*;)", ptx)
    return [
        result
        for operation, result, factors in products
        if not re.search(half, factors) and (operation != "mul" or re.search(f"{result}[,;]", sums))
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=str)
def test_every_kernel_assembles_and_keeps_its_barriers_and_arithmetic(compiled, architecture):
    dtype, launches = compiled
    kernels = kernels_in(launches)
    assert kernels.keys() == BARRIERS.keys()
    for name, launch in kernels.items():
        ptx = launch.library.get_asm_str(cc=architecture)
        assert ".target sm_{}{}".format(*architecture) in ptx
        assert f".maxntid {launch.shape.block[0]}" in ptx
        assert not re.search(r"^\s*call\b", ptx, re.MULTILINE), name  # no barrier hides in one
        assert barriers_in(ptx) == BARRIERS[name].tolist(), name
        assert "ld.global.nc" not in ptx, name  # which could miss what the block has written
        assert dtype is np.float64 or ".f64" not in ptx, name
        if name not in ("decay", "sigmoid"):  # whose `exp` is made of fused steps
            assert not fusable_products(ptx), name
            assert ".f32.f64" not in ptx, name  # nothing is narrowed
            assert not re.search(r"\.(approx|ftz|full)\.\S*f(32|64)", ptx), name
        linker = _Linker(cc=architecture)
        linker.add_ptx(ptx.encode())
        assert linker.complete().code


def test_the_check_for_fusion_sees_it():
    from numba import cuda

    def axpy(a, x, y):
        return a * x + y

    ptx, _ = cuda.compile_ptx(axpy, "float32(float32, float32, float32)", device=True, cc=(7, 5))
    assert fusable_products(ptx)


def test_arguments_are_packed_as_each_kernel_declares_them(compiled):
    for launch in compiled[1]:
        entry = launch.library.get_asm_str().split(".entry")[1].split(")")[0]
        declared = [int(bits) // 8 for bits in re.findall(r"\.param [^,]*?\.[a-z](\d+)", entry)]
        passed = [np.array(argument).tobytes() for argument in launch.arguments]
        assert list(map(len, passed)) == declared
        slots = ctypes.cast(launch.packed.ptr, ctypes.POINTER(ctypes.c_void_p))
        assert [ctypes.string_at(slots[i], size) for i, size in enumerate(declared)] == passed


def test_launches_go_to_the_callers_stream():
    boxes = driver.DeviceArray(libraries.to_device(np.ones((3, 4), np.float32), 0), stream=4096)
    (launch,) = launches_of(lambda: fastnms.box_iou(boxes, boxes))
    assert int(launch.stream.handle) == 4096


@pytest.mark.parametrize("dtype", ["f2", "?", "i1", "u2", "i4", "u8"])
def test_any_dtype_is_read_in_place(dtype):
    boxes, column = (
        driver.DeviceArray(libraries.to_device(np.ones(shape, dtype), 0))
        for shape in [(3, 4), (3, 1)]
    )

    def work():
        fastnms.soft_nms(boxes, column, labels=column)
        if dtype in ("f2", "i4"):
            fastnms.nms(boxes, column, labels=column)
            fastnms.multiclass_nms(boxes, column, objectness=column)
            fastnms.box_iou(boxes, boxes)

    for launch in kernels_in(launches_of(work)).values():
        library = launch.library
        assert np.dtype(dtype).itemsize > 2 or ".f64" not in library.get_asm_str()
        assert library.get_cubin().code


def test_memory_is_linear_and_small_calls_take_one_launch():
    boxes, scores, _ = scenes.make(400_000)
    driver.log.clear()
    fastnms.nms(boxes, scores, device="cuda")
    assert sum(size for what, *_, size in driver.log if what == "allocate") < 70e6
    (launch,) = launches_of(lambda: fastnms.nms(boxes[:1024], scores[:1024], device="cuda"))
    assert (launch.shape.grid[0], launch.shape.block[0]) == (1, 1024)


def test_the_code_that_runs_is_not_the_copy_that_numba_unloads(compiled, monkeypatch):
    """`numba.cuda.close()` unloads the object code that a library holds."""

    def from_cubin(code):
        return SimpleNamespace(get_kernel=lambda name: (code, name))

    monkeypatch.setattr(launcher.core, "ObjectCode", SimpleNamespace(from_cubin=from_cubin))
    library = compiled[1][0].library
    assert LOAD(library, "name") == (bytes(library.get_cubin().code), "name")


def test_a_card_is_available_only_if_a_kernel_compiles_and_links_for_it(monkeypatch):
    monkeypatch.setattr(launcher, "_load", lambda library, name: library.get_cubin())
    assert LACK_ON(0) is None
    monkeypatch.setattr(dispatcher.get_current_device(), "compute_capability", (3, 5))
    assert "3.5 is not supported" in LACK_ON(0)
