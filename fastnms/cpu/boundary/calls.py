"""What all threads of one call share: its memory, and whether it has failed or been interrupted.

A kernel that cannot go on calls `refuse` or `poll`, which leave it as an exception would.
"""

from collections.abc import Callable
from typing import NoReturn, TypeAlias, TypeVar

import numpy as np

from fastnms.cpu.boundary.externals import (
    Py_DecRef,
    Py_IncRef,
    Py_IsInitialized,
    PyErr_CheckSignals,
    PyErr_NoMemory,
    PyEval_RestoreThread,
    PyEval_SaveThread,
    PyObject,
    PyObject_CallNoArgs,
    PyThread_get_thread_ident,
    nanoseconds,
)
from fastnms.cpu.boundary.records import example_of
from fastnms.cpu.interpreter import Interpreter
from fastnms.cpu.lang import *
from fastnms.cpu.lang.control import attempt, stop
from fastnms.cpu.lang.spans import Item, allocate, release

Call: TypeAlias = Integers
Result = TypeVar("Result")

# Its words. The first three say why it has failed, if the fourth says that it has.
_RAISED, _NO_MEMORY, _REFUSED, _FAILED, _PYTHON, _CALLER, _THREAD_STATE, _NEXT_POLL = range(8)
_CHUNK, _RESERVED, RESULTS, POOL, HELPERS, CALL_WORDS = range(8, 14)

_OLDER, _ROOM, _USED, _CHUNK_WORDS = range(4)  # what a chunk of the call's memory starts with
_FIRST_CHUNK = 2**18  # in bytes; enough for all of a small call
_POLL_PERIOD = 200_000_000  # in ns. Getting the GIL can take 5 ms if other threads are busy

_INTERPRETER = example_of(Interpreter)


@inline
def begin(call: Call, interpreter: int) -> None:
    """`interpreter` is the address of one."""
    fill(call, 0)
    call[_PYTHON], call[_CALLER] = interpreter, PyThread_get_thread_ident()


@inline
def end(call: Call) -> PyObject:
    """Free all that the call holds, and give its results. They are None if it refused its input."""
    acquire_gil(call)
    while call[_CHUNK]:
        chunk = call[_CHUNK]
        call[_CHUNK] = span_at(chunk, np.int64, _CHUNK_WORDS)[_OLDER]
        release(chunk)
    if not call[_FAILED]:
        return call[RESULTS]
    Py_DecRef(call[RESULTS])
    if call[_RAISED]:
        return 0
    if call[_NO_MEMORY]:
        return PyErr_NoMemory()
    if call[_REFUSED]:
        Py_IncRef(python_of(call).none)
        return python_of(call).none
    return PyObject_CallNoArgs(python_of(call).raise_overrun)


@inline
def python_of(call: Call) -> Interpreter:
    return span_at(call[_PYTHON], _INTERPRETER, 1)[0]


@inline
def release_gil(call: Call) -> None:
    call[_THREAD_STATE] = PyEval_SaveThread()


@inline
def acquire_gil(call: Call) -> None:
    """Unless the caller's thread holds it."""
    if call[_THREAD_STATE]:
        PyEval_RestoreThread(call[_THREAD_STATE])
        call[_THREAD_STATE] = 0


# Failing.


@kernel
def _note_failure(call: Call, why: int) -> None:
    exchange(call, why, 1)
    exchange(call, _FAILED, 1)


@inline
def _fail(call: Call, why: int) -> NoReturn:
    _note_failure(call, why)
    stop()


@inline
def refuse(call: Call) -> NoReturn:
    """For an array or a value that the kernels cannot take. The facade then finds which."""
    _fail(call, _REFUSED)


@inline
def checked(call: Call, made: PyObject) -> PyObject:
    """The result of a function of Python's, unless that has raised."""
    if not made:
        _fail(call, _RAISED)
    return made


@inline
def guarded(call: Call, function: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
    """Call a kernel, and go on even if it stops. Its result then means nothing."""
    has_finished, result = attempt(function, arguments)
    if not has_finished:
        _note_failure(call, _FAILED)
    return result


@inline
def stop_if_failed(call: Call) -> None:
    """As it may have on another thread."""
    if fetch(call, _FAILED):
        stop()


@kernel
def look_for_signals(call: Call) -> None:
    """Let Python handle Ctrl-C and the like, if this is the caller's thread and it is time."""
    if PyThread_get_thread_ident() != call[_CALLER] or fetch(call, _FAILED):
        return
    now = nanoseconds()
    if 0 <= call[_NEXT_POLL] - now <= _POLL_PERIOD:  # the clock can also be set back
        return
    # While Python shuts down, a thread that asks for the GIL is ended on the spot.
    if call[_NEXT_POLL] and call[_THREAD_STATE] and Py_IsInitialized():
        acquire_gil(call)
        if PyErr_CheckSignals():
            _note_failure(call, _RAISED)
        if call[HELPERS] and span_at(python_of(call).pool, np.int64, 1)[0] != call[POOL]:
            # A signal's handler has forked: this child lacks the helpers and their work.
            call[HELPERS] = 0
            _note_failure(call, _REFUSED)
        release_gil(call)
    call[_NEXT_POLL] = now + _POLL_PERIOD


@inline
def poll(call: Call) -> None:
    """Stop if the call has failed or been interrupted. Every long loop does this now and then."""
    look_for_signals(call)
    stop_if_failed(call)


@inline
def poll_every(call: Call, period: int, step: int) -> None:
    """For a loop whose steps are too quick to read the clock. `period` is a power of two."""
    if not (step + 1) & (period - 1):
        poll(call)


# Memory.


@inline
def reserve(call: Call, like: Like, count: int) -> Span[Item]:
    """Uninitialised items that last until the call ends. Any thread may ask."""
    return take(_reserve_bytes(call, bytes_for(like, count)), like, count)[0]


@kernel
def _reserve_bytes(call: Call, size: int) -> Arena:
    """From the newest chunk, or else from a new one that is larger than all before it."""
    if fetch(call, _CHUNK):
        chunk = span_at(fetch(call, _CHUNK), np.int64, _CHUNK_WORDS)
        used = fetch_add(chunk, _USED, size)
        if used + size <= chunk[_ROOM]:
            return span_at(address_of(chunk) + used, np.uint8, size)

    header = _CHUNK_WORDS * item_size(call)
    memory = _allocate(call, header + size + max(fetch(call, _RESERVED), _FIRST_CHUNK))
    fetch_add(call, _RESERVED, len(memory))
    chunk = span_at(address_of(memory), np.int64, _CHUNK_WORDS)
    chunk[_ROOM], chunk[_USED] = len(memory), header + size
    chunk[_OLDER] = exchange(call, _CHUNK, address_of(chunk))
    return part(memory, header, header + size)


@inline
def _allocate(call: Call, size: int) -> Arena:
    arena = allocate(size)
    if not address_of(arena):
        _fail(call, _NO_MEMORY)
    return arena


@inline
def with_scratch(
    call: Call, size: int, function: Callable[..., Result], arguments: tuple[object, ...]
) -> Result:
    """`function(*arguments, arena)`, with an arena that is freed again however that ends."""
    arena = _allocate(call, size)
    result = guarded(call, function, (*arguments, arena))
    release(address_of(arena))
    stop_if_failed(call)
    return result
