"""What only the simulated machine can tell: streams, devices, copies, and that it sees hazards."""

import numpy as np
import pytest
from numba import cuda

import fastnms
from fastnms.cuda import runtime
from fastnms.facade.libraries import Numba
from tests.cuda.check_arrays import BOXES, LABELS, SCORES
from tests.cuda.machine import driver, libraries
from tests.cuda.machine.simulator import Hazard
from tests.cuda.plugin import kind_named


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
    assert driver.current == [0]


def test_an_array_on_another_stream_is_waited_for_first():
    log = logged(fastnms.nms, kind_named("cupy").put(BOXES), kind_named("numba").put(SCORES))
    assert log[0][:3] == ("wait", libraries.DEVICE, libraries.STREAMS["numba"])


def test_arrays_on_two_gpus_are_refused():
    scores = driver.DeviceArray(libraries.to_device(SCORES, 0))
    with pytest.raises(ValueError, match="cuda:0 and cuda:1"):
        fastnms.nms(kind_named("numba").put(BOXES), scores)


def test_host_arrays_stay_on_the_cpu():
    assert logged(fastnms.nms, BOXES.tolist(), SCORES) == []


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
    "kernel", [_race_in_a_block, _race_between_blocks, _split_barrier, _overrun]
)
def test_the_simulator_sees_hazards(kernel):
    queue = runtime.Queue(Numba(None))
    with pytest.raises(Hazard):
        queue.launch(kernel, *queue.scratch((np.int64, 4)))
