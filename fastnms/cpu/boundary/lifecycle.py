"""The life of every call: read the arguments, run a kernel, free its memory, and give its results.

An *entry* is a kernel with the signature of a C function for Python, `(self, arguments)`.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastnms.cpu.boundary.arrays import Arrays, read_images
from fastnms.cpu.boundary.calls import CALL_WORDS, Call, begin, end, guarded, python_of
from fastnms.cpu.boundary.externals import PyLong_AsSsize_t, PyObject, PyTuple_GetItem
from fastnms.cpu.boundary.records import Record, example_of, pack, unpack
from fastnms.cpu.lang import *
from fastnms.rules import Options

Entry: TypeAlias = Callable[[PyObject, PyObject], PyObject]


def entry_for(
    work: Callable[[Call, Span[Arrays], Options, Record], None],
    real: type[np.floating],
    default_extras: Record,
) -> Entry:
    """Python calls it with `(PYTHON, images, options, extras or None)`, and at least one image.

    `work` gets the options rounded to the working dtype `real`. It checks the arrays, lets go of
    the GIL by `start_work`, computes, and then makes its results. It may also make them first,
    and fill them as it computes. Wherever it stops, `end` puts everything right.
    """
    example = example_of(Options, real)._replace(inverse_sigma=0.0)  # which float32 may not hold

    @kernel
    def read_and_work(call: Call, arguments: PyObject) -> None:
        images = read_images(call, PyTuple_GetItem(arguments, 1))
        options = unpack(PyTuple_GetItem(arguments, 2), example)
        extras, given = default_extras, PyTuple_GetItem(arguments, 3)
        if given != python_of(call).none:
            extras = unpack(given, default_extras)
        work(call, images, options, extras)

    @kernel
    def entry(_: PyObject, arguments: PyObject) -> PyObject:
        call, handle = stack(np.int64, CALL_WORDS), PyTuple_GetItem(arguments, 0)
        begin(call, PyLong_AsSsize_t(PyTuple_GetItem(handle, 0)))
        guarded(call, read_and_work, (call, arguments))
        return end(call)

    return entry


def entry_giving(numbers: Callable[[], tuple[int, ...]]) -> Entry:
    """One that takes nothing, and gives the integers of a kernel."""
    return kernel(lambda _, arguments: pack(numbers()))
