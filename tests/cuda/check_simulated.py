"""What only the simulated machine can tell: streams, devices, copies, and that it sees hazards."""

import gc
import weakref

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal, assert_equal

import fastnms
from fastnms.cuda import availability, sizes
from fastnms.cuda.kernels import soft
from fastnms.cuda.launcher import kernel
from fastnms.cuda.pipeline import LONGS
from fastnms.cuda.queue import Queue
from fastnms.facade import route
from fastnms.interop.numba_arrays import Numba
from tests import oracle, scenes
from tests.cuda.check_arrays import BOXES, LABELS, SCORES
from tests.cuda.machine import driver, libraries
from tests.cuda.machine.simulator import Hazard
from tests.cuda.plugin import kind_named
from tests.test_torch import FUNCTIONS


def logged(function, *arguments, **options):
    driver.log.clear()
    function(*arguments, **options)
    return list(driver.log)


@pytest.mark.parametrize("name", libraries.STREAMS)
@pytest.mark.parametrize("function", [fastnms.nms, fastnms.soft_nms])
def test_work_stays_on_the_callers_gpu_and_stream_and_waits_once(name, function):
    boxes, scores, labels = map(kind_named(name).put, (BOXES, SCORES, LABELS.astype(np.float32)))
    log = [
        entry for entry in logged(function, boxes, scores, labels=labels) if entry[0] != "allocate"
    ]
    assert {entry[1:3] for entry in log} == {(libraries.DEVICE, libraries.STREAMS[name])}
    others = [(what, size) for what, _, _, size in log if what != "launch"]
    assert others == [("copy out", 32), ("wait", 0)]
    assert (driver.current, driver.retained) == ([0], [0, 0])


def test_an_array_on_another_stream_is_waited_for_first():
    log = logged(fastnms.nms, kind_named("cupy").put(BOXES), kind_named("numba").put(SCORES))
    assert log[0][:3] == ("wait", libraries.DEVICE, libraries.STREAMS["numba"])


def test_arrays_on_two_gpus_are_refused():
    scores = driver.DeviceArray(libraries.to_device(SCORES, 0))
    with pytest.raises(ValueError, match="cuda:0 and cuda:1"):
        fastnms.nms(kind_named("numba").put(BOXES), scores)


def test_host_arrays_stay_on_the_cpu():
    assert logged(fastnms.nms, BOXES.tolist(), SCORES) == []


def test_tensors_of_rocm_are_computed_on_the_cpu_and_go_back(monkeypatch):
    kind = kind_named("torch")
    boxes, scores = kind.put(BOXES), kind.put(SCORES)
    monkeypatch.setattr("torch.version.hip", "6.0")
    driver.log.clear()
    assert kind.get(fastnms.nms(boxes, scores)).tolist() == oracle.nms(BOXES, SCORES).tolist()
    assert {entry[0] for entry in driver.log} == {"allocate"}


def test_a_quantized_tensor_needs_no_wrapping():
    kind, torch = kind_named("torch"), pytest.importorskip("torch")
    boxes = kind.put(BOXES)
    scores = torch.quantize_per_tensor(torch.tensor(SCORES), 0.01, 7, torch.quint8)
    expected = oracle.nms(BOXES, scores.dequantize().numpy()).tolist()
    scores = scores.as_subclass(type(boxes))
    assert kind.get(fastnms.nms(boxes, scores)).tolist() == expected
    assert kind.get(fastnms.multiclass_nms(boxes, scores[:, None]).indices).tolist() == expected


def test_what_cuda_lacks_is_refused_before_an_array_is_copied():
    kind = kind_named("torch")
    boxes, scores = kind.put(BOXES).to(pytest.importorskip("torch").bfloat16), kind.put(SCORES)
    driver.log.clear()
    with pytest.raises(ValueError, match="'mask' is not available on CUDA"):
        fastnms.nms(boxes, scores, box_format="mask", device="cuda")
    assert driver.log == []


@pytest.fixture
def notices(caplog):
    route._log_once.cache_clear()
    return lambda: [record.message for record in caplog.records if record.name == "fastnms"]


def launches():
    return [entry for entry in driver.log if entry[0] == "launch"]


@pytest.mark.parametrize("lack", ["lack", "_lack_on"])
def test_without_kernels_every_call_runs_on_the_cpu_and_says_so_once(
    kind, lack, monkeypatch, notices
):
    monkeypatch.setattr(availability, lack, lambda *_: "of some reason")
    given = [kind.put(array) for array in (BOXES, SCORES, LABELS)]
    stays_on_host = lack == "lack" and type(given[0]) is driver.DeviceArray
    driver.log.clear()
    for name, call in FUNCTIONS.items():
        if name != "nms_many, stacked":  # the stand-ins cannot be iterated
            found = call(*given)
            found = found if stays_on_host else tuple(map(kind.get, found))
            assert_equal(found, call(BOXES, SCORES, LABELS))
    (notice,) = [text for text in notices() if "of some reason" in text]
    assert "on the CPU" in notice and not launches()
    with pytest.raises(RuntimeError, match=r'of some reason.*cu13.*device="cpu"'):
        fastnms.nms(*given[:2], device="cuda")


def test_the_cpu_needs_no_notice_when_it_is_asked_for(kind, notices):
    fastnms.matrix_nms(kind.put(BOXES), kind.put(SCORES), device="cpu")
    assert not notices()


class PyCudaArray:
    """It has the interface, and no `__array__`."""

    def __init__(self, array, context):
        self.inner = driver.DeviceArray(libraries.to_device(array, 0))
        self.__cuda_array_interface__ = self.inner.__cuda_array_interface__
        driver.contexts[self.inner.memory.ctypes.data] = context
        weakref.finalize(self, driver.contexts.pop, self.inner.memory.ctypes.data, None)


@pytest.mark.parametrize("count", [0, 14])
def test_a_foreign_context_is_read_in_that_context_and_computed_on_the_cpu(
    count, monkeypatch, notices
):
    monkeypatch.setattr(driver, "current", [driver.FOREIGN])
    boxes, scores = (PyCudaArray(array[:count], driver.FOREIGN) for array in (BOXES, SCORES))
    driver.log.clear()
    assert_array_equal(fastnms.nms(boxes, scores), oracle.nms(BOXES[:count], SCORES[:count]))
    assert {entry[:2] for entry in driver.log} <= {
        ("copy out", driver.FOREIGN),
        ("wait", driver.FOREIGN),
    }
    assert "PyCUDA" in notices()[0] and driver.current == [driver.FOREIGN]
    with pytest.raises(ValueError, match=r'another context.*device="cpu"'):
        fastnms.nms(boxes, scores, device="cuda")


def test_another_library_in_the_primary_context_runs_on_the_gpu():
    driver.log.clear()
    kept = fastnms.nms(PyCudaArray(BOXES, 0), PyCudaArray(SCORES, 0))
    assert kept.memory.tolist() == oracle.nms(BOXES, SCORES).tolist() and launches()


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize(
    ("options", "on_gpu"),
    [
        ({}, False),
        ({"labels": np.arange(14) // 11}, False),
        ({"labels": np.arange(14) // 10}, True),
        ({"max_output": 7}, True),
        ({"max_output": 8}, False),
        ({"score_threshold": float(np.sort(SCORES)[3])}, True),
    ],
)
def test_soft_nms_of_a_large_class_goes_to_the_cpu(
    kind, device, options, on_gpu, monkeypatch, decays, notices
):
    monkeypatch.setattr(sizes, "SOFT_STEPS", 10 * 10)
    options = {"score_threshold": None} | options
    moved = {key: kind.put(value) if key == "labels" else value for key, value in options.items()}
    rows, _ = fastnms.soft_nms(kind.put(BOXES), kind.put(SCORES), device=device, **moved)
    assert_array_equal(kind.get(rows), oracle.soft_nms(BOXES, SCORES, **options)[0])
    assert bool(decays) == on_gpu and len(notices()) == (not on_gpu)


def test_a_large_class_of_a_head_goes_to_the_cpu(kind, monkeypatch, decays):
    monkeypatch.setattr(sizes, "SOFT_STEPS", 10 * 10)
    scores, options = np.stack([SCORES, SCORES**2], axis=1)[None], {"method": "linear"}
    (found,) = fastnms.multiclass_nms(kind.put(BOXES[None]), kind.put(scores), **options)
    assert_equal(tuple(map(kind.get, found)), fastnms.multiclass_nms(BOXES, scores[0], **options))
    assert not decays


@pytest.fixture
def decays(monkeypatch):
    """Each pair of a box and a pick that Soft-NMS visits."""
    pairs, decay_box = [], soft._decay_box

    def noted(table, slot, taken, *rest):
        pairs.append((slot, taken))
        decay_box(table, slot, taken, *rest)

    monkeypatch.setattr(soft, "_decay_box", noted)
    return pairs


def test_soft_nms_spends_no_work_on_zero_padding(decays):
    boxes, scores = np.pad(BOXES[:3], [(20, 20), (0, 0)]), np.pad(SCORES[:3], 20)
    options = {"pixel_offset": 1, "score_threshold": None}
    rows, _ = fastnms.soft_nms(boxes, scores, device="cuda", **options)
    assert rows.tolist() == oracle.soft_nms(boxes, scores, **options)[0].tolist()
    assert len(decays) == 3


@pytest.mark.parametrize(("per_class", "cap", "picks"), [(2, 3, 3), (2, 9, 4), (1, None, 2)])
def test_soft_nms_across_classes_stops_once_the_caps_are_reached(decays, per_class, cap, picks):
    boxes, scores = scenes.make(14, "disjoint")[0], np.stack([SCORES] * 2, axis=1)
    options = {"class_agnostic": True, "max_per_class": per_class, "max_output": cap}
    found = fastnms.multiclass_nms(
        boxes, scores, method="gaussian", sigma=1e9, device="cuda", **options
    )
    assert len(found.indices) == len({taken for _, taken in decays}) == picks


@pytest.mark.parametrize("labels", ["none", "few"])
@pytest.mark.parametrize("count", [0, 1, sizes.TILE, sizes.TILE + 1])
def test_greedy_nms_of_one_tile_is_one_launch(count, labels):
    boxes, scores, labels = scenes.make(count, labels=labels, dtype=np.float64)
    driver.log.clear()
    kept = fastnms.nms(boxes, scores, labels=labels, device="cuda")
    assert kept.tolist() == oracle.nms(boxes, scores, labels=labels).tolist()
    assert (len(launches()) == 1) == (count <= sizes.TILE)


@pytest.mark.parametrize("later", [0.0, 0.9, np.nan])
@pytest.mark.parametrize("rows", [slice(0, 3), slice(3, None), slice(None)], ids=str)
def test_scores_that_change_between_counting_and_listing(monkeypatch, later, rows):
    """The result may be anything, but must be made of the input's rows and classes."""
    boxes = scenes.make(12, "disjoint")[0]
    given = np.float32([[[0.9, 0, 0.8]] * 12] * 2)
    boxes, scores = map(kind_named("numba").put, (np.stack([boxes] * 2), given))
    read = Queue.read

    def read_and_change(*arguments):
        scores.memory[:, rows] = later
        return read(*arguments)

    monkeypatch.setattr(Queue, "read", read_and_change)
    if np.isnan(later):
        with pytest.raises(ValueError, match="NaN"):
            fastnms.multiclass_nms(boxes, scores, score_threshold=0.5)
        return
    for image, found in enumerate(fastnms.multiclass_nms(boxes, scores, score_threshold=0.5)):
        _, values, classes, indices = map(kind_named("numba").get, found)
        assert values.tolist() == scores.memory[image, indices, classes].tolist()


@pytest.mark.parametrize("name", libraries.STREAMS)
def test_nothing_refers_to_the_input_after_a_call(name):
    boxes, scores = map(kind_named(name).put, (BOXES, SCORES))
    gc.disable()
    try:
        fastnms.nms(boxes, scores)
        boxes = weakref.ref(boxes)
        assert boxes() is None
    finally:
        gc.enable()


def _race_in_a_block(cells):
    cells[cuda.blockIdx.x] = cuda.threadIdx.x


def _race_between_blocks(cells):
    if cuda.threadIdx.x == 0:
        cells[0] += 1


def _split_barrier(cells):
    if cuda.threadIdx.x:
        cuda.syncthreads()


def _overrun(cells):
    cells[4] = 0


@pytest.mark.parametrize(
    "function", [_race_in_a_block, _race_between_blocks, _split_barrier, _overrun]
)
def test_the_simulator_sees_hazards(function):
    queue = Queue([Numba()])
    with pytest.raises(Hazard):
        queue.launch(kernel()(function), *queue.scratch((LONGS, 4)))
