"""What it takes to call kernels from a test. Called from Python, they run as Python."""

import threading
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np

from fastnms.cpu import loader, target
from fastnms.cpu.boundary import calls, scheduler
from fastnms.cpu.boundary.arrays import as_table
from fastnms.cpu.boundary.records import example_of, unpack
from fastnms.cpu.kernels.pipeline.inputs import new_job
from fastnms.cpu.kernels.shapes.blocks import load_group
from fastnms.cpu.kernels.shapes.general import Linked
from fastnms.cpu.lang import Span, replace
from fastnms.cpu.lang.control import run_c_function
from fastnms.facade.options import make_options
from fastnms.rules import Options

_kept = []  # kernels hold addresses, which keep no array alive


def span(values, dtype=None):
    _kept.append(np.array(values, dtype, order="C"))
    return Span.of(_kept[-1])


def arena(size=2**18):
    return span(np.full(size, 0xA5), np.uint8)


def new_call():
    return span(np.zeros(calls.CALL_WORDS), np.int64)


def job_for(boxes, scores=None, iou_threshold=0.5, metric="iou", pixel_offset=0):
    """For greedy NMS on upright boxes, in their dtype."""
    given = make_options("nms", "xyxy", pixel_offset, metric, iou_threshold)
    options = unpack(id(given), example_of(Options, boxes.dtype.type))
    job = new_job(new_call(), as_table(span(boxes), 4), options, Linked())
    job.inverted[0] = 0
    return replace(
        job, "scores", span(np.zeros(len(boxes)) if scores is None else scores, boxes.dtype)
    )


def loaded(job):
    """All of a job's rows as a group, their fields, and an arena."""
    group = span(np.arange(len(job.scores)), np.uint32)
    return group, *load_group(job, group, arena())


_as_python = cache(loader.as_python)


@contextmanager
def python_kernels(helpers=False):
    """Within it, the public functions run as with FASTNMS_KERNELS=python.

    With `helpers`, threads of Python's stand in for the helper threads.
    """

    def start_thread(function, argument):
        def serve():
            with np.errstate(all="ignore"):
                run_c_function(function, argument)

        threading.Thread(target=serve, daemon=True).start()
        return 1

    def forget_entries():
        target._linked.cache_clear()
        for table in target._HEADS, target._PAIRWISE, target._FUSION, *target._METHODS.values():
            table.clear()

    start = start_thread if helpers else scheduler.PyThread_start_new_thread
    with (
        mock.patch.object(loader, "load", loader.as_python if helpers else _as_python),
        mock.patch.object(scheduler, "PyThread_start_new_thread", start),
    ):
        forget_entries()
        try:
            yield
        finally:
            forget_entries()
