"""New NumPy arrays for a call's results, which kernels fill as spans.

The results are a tuple with a tuple of arrays for each image. Only the caller's thread may make
them: after `start_results`, which takes the GIL, and with no `start_work` in between.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary.arrays import DATA, words_of
from fastnms.cpu.boundary.calls import RESULTS, Call, acquire_gil, checked, python_of
from fastnms.cpu.boundary.externals import (
    Py_DecRef,
    PyLong_FromSsize_t,
    PyObject,
    PyTuple_New,
    PyTuple_SetItem,
    call_with,
)
from fastnms.cpu.boundary.records import pack
from fastnms.cpu.lang import *


class Outputs(NamedTuple):
    """One image's arrays. Each position must get one."""

    call: Call
    arrays: PyObject


@inline
def start_results(call: Call, images: int) -> None:
    acquire_gil(call)
    call[RESULTS] = checked(call, PyTuple_New(images))


@inline
def outputs_for(call: Call, image: int, arrays: int) -> Outputs:
    made = checked(call, PyTuple_New(arrays))
    PyTuple_SetItem(call[RESULTS], image, made)
    return Outputs(call, made)


@kernel
def _add(outputs: Outputs, position: int, dtype: PyObject, shape: PyObject) -> int:
    """Return the address of the new array's items."""
    call = outputs.call
    made = call_with(python_of(call).empty, checked(call, shape), dtype)
    Py_DecRef(shape)
    PyTuple_SetItem(outputs.arrays, position, checked(call, made))
    return words_of(call, made)[DATA]


@inline
def add_integers(outputs: Outputs, position: int, count: int, is_unsigned: bool) -> Integers:
    """Of 64 bits."""
    python = python_of(outputs.call)
    dtype = python.uint64 if is_unsigned else python.int64
    return span_at(_add(outputs, position, dtype, PyLong_FromSsize_t(count)), np.int64, count)


@inline
def _real_dtype(outputs: Outputs, like: Like) -> PyObject:
    python = python_of(outputs.call)
    return python.float32 if item_size(like) == 4 else python.float64


@inline
def add_reals(outputs: Outputs, position: int, like: Like, count: int) -> Reals:
    address = _add(outputs, position, _real_dtype(outputs, like), PyLong_FromSsize_t(count))
    return span_at(address, like, count)


@inline
def add_table(outputs: Outputs, position: int, like: Like, shape: tuple[int, int]) -> Reals:
    """Row after row."""
    address = _add(outputs, position, _real_dtype(outputs, like), pack(shape))
    return span_at(address, like, shape[0] * shape[1])
