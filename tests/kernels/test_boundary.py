"""A call's memory, its failures, and its helper threads."""

import threading
from itertools import pairwise

import numpy as np
import pytest

import fastnms
from fastnms.cpu.boundary import calls, scheduler
from fastnms.cpu.boundary.functions import from_source
from fastnms.cpu.boundary.lifecycle import entry_for
from fastnms.cpu.boundary.outputs import add_integers, outputs_for, start_results
from fastnms.cpu.interpreter import PYTHON, new_handle
from fastnms.cpu.kernels.pipeline import image
from fastnms.cpu.lang import *
from fastnms.cpu.lang import spans
from fastnms.cpu.lang.control import Stop
from fastnms.cpu.toolchain import engine, frontend
from fastnms.facade.options import make_options
from fastnms.rules import Codings
from tests import scenes
from tests.deploy.processes import python
from tests.kernels.support import new_call, python_kernels

OPTIONS = make_options("nms", "xyxy", 0, "iou")
PIECES, ROOM = 200, 1000


def test_reserved_spans_never_overlap_and_need_few_allocations():
    call, before = new_call(), len(spans._heap)
    made = [calls.reserve(call, np.int64, count) for count in [3, 0, *[20_000] * 100, 10**6, 1]]
    ends = sorted((address_of(items), address_of(items) + 8 * len(items)) for items in made)
    assert all(end <= start for (_, end), (start, _) in pairwise(ends))
    assert len(spans._heap) - before <= 8
    calls.end(call)
    assert len(spans._heap) == before


@kernel
def takes_what_it_is_told(wanted, piece, arena):
    items, _ = take(arena, np.uint8, wanted[piece])
    fill(items, 1)
    wanted[piece] = len(items) + 1


@inline
def shares_the_takes(call, images, options, extras):
    wanted = span_at(images[0][0].data, np.int64, PIECES)
    scheduler.start_work(call, 10**6)
    arena = calls.reserve(call, np.uint8, ROOM)
    scheduler.share(call, takes_what_it_is_told, wanted, PIECES, 3, arena)
    start_results(call, 1)
    copy(wanted, add_integers(outputs_for(call, 0, 1), 0, PIECES, False), 0)


@pytest.fixture(scope="module")
def compiled():
    bitcode = frontend.bitcode({"takes": entry_for(shares_the_takes, np.float32, Codings())})
    return engine.load("takes", engine.object_code(bitcode))


@pytest.mark.parametrize("piece", [0, 1, 100, PIECES - 1])
def test_too_little_scratch_memory_is_an_error_on_any_thread(compiled, threads, piece):
    threads(4)
    wanted = np.full(PIECES, 900)
    wanted[piece] = 2 * ROOM
    with pytest.raises(SystemError, match="bug in fastnms"):
        compiled(PYTHON, ((wanted,),), OPTIONS, None)
    ((found,),) = compiled(PYTHON, ((np.full(PIECES, 900),),), OPTIONS, None)
    assert found.tolist() == [901] * PIECES


def test_in_python_it_is_a_traceback():
    function = from_source(entry_for(shares_the_takes, np.float32, Codings()))
    with pytest.raises(IndexError) as raised:
        function(PYTHON, ((np.full(PIECES, 2 * ROOM),),), OPTIONS, None)
    assert "takes_what_it_is_told" in [entry.name for entry in raised.traceback]


def test_a_call_that_runs_out_of_memory_frees_what_it_has(patch):
    polygons = np.random.default_rng(0).random((5, 20, 2))
    allocate, made = spans.allocate, []

    def runs_out(size):
        made.append(size)
        return allocate(size) if len(made) != failing else no_arena()

    patch(calls, "allocate", runs_out)
    with python_kernels():
        before = len(spans._heap)
        for failing in 1, 2, 5:
            made.clear()
            with pytest.raises(MemoryError):
                fastnms.nms(polygons, np.ones(5), box_format="polygon")
            assert len(made) == failing and len(spans._heap) == before


@pytest.mark.parametrize("handler", ["raises", "forks"])
def test_a_signals_handler_can_end_a_call(patch, handler):
    handle, call = new_handle(), new_call()
    calls.begin(call, handle.address)
    scheduler.start_work(call, 10**6)
    call[calls.HELPERS] = 1
    patch(calls, "_POLL_PERIOD", -1)
    for _ in range(2):
        calls.poll(call)
    if handler == "raises":
        patch(calls, "PyErr_CheckSignals", lambda: -1)
    else:
        span_at(calls.python_of(call).pool, np.int64, 1)[0] = 0
    with pytest.raises(Stop):
        calls.poll(call)
    assert calls.end(call) == (0 if handler == "raises" else id(None))


def test_helpers_take_pieces_sleep_and_wake_again(patch, threads):
    threads(3)
    patch(scheduler, "_LINGER", 0)
    workers, meeting = set(), threading.Barrier(3, timeout=60)

    def meets(_, piece, arena):
        workers.add(threading.get_ident())
        meeting.wait()

    def work(call, images, options, extras):
        scheduler.start_work(call, 10**6)
        scheduler.share(call, meets, 0, 3, scheduler.helpers_for(call, 10**6), no_arena())
        start_results(call, 0)

    with python_kernels(helpers=True):
        function = from_source(entry_for(work, np.float32, Codings()))
        for _ in range(3):
            assert function(PYTHON, ((),), OPTIONS, None) == ()
    assert len(workers) == 3


@pytest.mark.parametrize("env", [{"FASTNMS_KERNELS": "python"}, {"NUMBA_DISABLE_JIT": "1"}])
def test_a_debugger_stops_in_a_kernel(env):
    code = """
import io, pdb, fastnms
from fastnms.cpu.kernels.methods import greedy
commands = io.StringIO("break greedy.greedy\\ncontinue\\np group\\nclear 1\\ncontinue\\n")
debugger = pdb.Pdb(stdin=commands, readrc=False)
debugger.use_rawinput = False
near = lambda a, b: abs(a[0] - b[0]) < 2
debugger.run("print(fastnms.nms([[0], [1], [9]], [1, 3, 2], metric=near))")
"""
    printed = python("-c", code, env=env).stdout
    assert "Span([0 1 2])" in printed and "[1 2]" in printed


def test_ctrl_c_gets_through_a_metric_that_runs_as_python():
    code = """
import fastnms
def interrupted(a, b):
    raise KeyboardInterrupt
try:
    fastnms.nms([[0], [1]], [2, 1], metric=interrupted)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python("-c", code, env={"NUMBA_DISABLE_JIT": 1, "FASTNMS_KERNELS": "jit"}).stdout


@pytest.mark.parametrize("count", [1, 2])
def test_many_short_pieces_poll_as_often_as_one_long_one(patch, threads, count):
    """Their groups and images are each too small to poll."""
    polls = []
    patch(calls, "look_for_signals", polls.append)
    patch(scheduler, "WORK_PER_THREAD", 10)
    patch(image, "_BOXES_PER_POLL", 15)
    boxes, scores, _ = scenes.make(200)
    threads(count)
    with python_kernels():
        fastnms.nms(boxes, scores, labels=np.arange(200) % 20)
        assert len(polls) >= 10
        polls.clear()
        fastnms.nms_many(np.split(boxes, 20), np.split(scores, 20))
        assert len(polls) >= 10
