"""Helper threads. Work is offered to them, and the caller does whatever they do not take.

So no call depends on a helper existing: not in a forked child, not at exit, and not while
another call has them. They are threads of the operating system that never run Python, so they
need no GIL, and gevent cannot replace them. Numba's own pools are not safe in those places.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastnms.cpu.boundary.calls import (
    HELPERS,
    POOL,
    Call,
    checked,
    guarded,
    look_for_signals,
    poll,
    python_of,
    release_gil,
    reserve,
    stop_if_failed,
)
from fastnms.cpu.boundary.externals import (
    Py_DecRef,
    PyLong_AsSsize_t,
    PyObject_CallNoArgs,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    fegetenv,
    fesetenv,
    nanoseconds,
    sched_yield,
    sig_setmask,
    sigdelset,
    sigfillset,
    sigprocmask,
)
from fastnms.cpu.lang import *
from fastnms.cpu.lang.control import as_c_function, run_c_function
from fastnms.cpu.lang.spans import allocate, release

Context = TypeVar("Context")

WORK_PER_THREAD = 3000  # in boxes of greedy NMS; fewer take less time than waking a helper saves

# The pool's words. Those from `_MODE` hold the caller's floating-point environment.
_TAKEN, _STARTED, _OFFERS, _SEATS, _WORKING, _FUNCTION, _ARGUMENT, _MODE = range(8)
_NUMBER, _POOL, _LOCK, _ASLEEP, _HELPER = range(5)  # each helper's words, after those
_FIRST_HELPER, _MOST_HELPERS = 32, 255
_POOL_SIZE = _FIRST_HELPER + _MOST_HELPERS * _HELPER

_LINGER = 200_000  # in ns: how long a helper stays awake for the next step of a call
_SIGSET_WORDS = 16
_FAULTS = 4, 7, 8, 11  # Linux's SIGILL, SIGBUS, SIGFPE and SIGSEGV, which go to the faulty thread


class _Offer(NamedTuple):
    call: Call
    run: Callable[[Any, int, Arena], None]
    context: object
    pieces: int
    drawn: Integers  # one counter: how many pieces have been taken
    arena_size: int


@inline
def start_work(call: Call, work: int) -> None:
    """Let go of the GIL. With enough work, in boxes of greedy NMS, the call may use helpers."""
    if work >= 2 * WORK_PER_THREAD:
        _enlist(call)
    release_gil(call)


@kernel
def _enlist(call: Call) -> None:
    python = python_of(call)
    threads = checked(call, PyObject_CallNoArgs(python.get_num_threads))
    helpers = min(PyLong_AsSsize_t(threads) - 1, _MOST_HELPERS)
    Py_DecRef(threads)
    slot = span_at(python.pool, np.int64, 1)
    if not slot[0]:
        memory = allocate(_POOL_SIZE * item_size(slot))  # never freed, since helpers never end
        fill(span_at(address_of(memory), np.uint8, len(memory)), 0)
        slot[0] = address_of(memory)
    call[POOL], call[HELPERS] = slot[0], helpers if slot[0] else 0


@inline
def _pool_of(call: Call) -> Integers:
    return span_at(call[POOL], np.int64, _POOL_SIZE)


@inline
def helpers_for(call: Call, work: int) -> int:
    return max(0, min(call[HELPERS], work // WORK_PER_THREAD - 1))


@inline
def free_helpers(call: Call, work: int) -> int:
    """`helpers_for`, or 0 while they are busy with an outer step of this call, or with another."""
    helpers = helpers_for(call, work)
    return helpers if helpers and not fetch(_pool_of(call), _TAKEN) else 0


@inline
def pieces_for(count: int, at_once: int) -> int:
    return (count + at_once - 1) // at_once


@inline
def share(
    call: Call,
    run: Callable[[Context, int, Arena], None],
    context: Context,
    pieces: int,
    helpers: int,
    arena: Arena,
) -> None:
    """Call the kernel `run(context, piece, arena)` for each piece of some work, in any order.

    Up to so many helpers take part, each with its own arena of that size. It polls between
    pieces. When it returns or stops, none of them is in it any more.
    """
    seats = min(helpers, pieces - 1)
    if seats <= 0:
        for piece in range(pieces):
            if piece:
                poll(call)
            run(context, piece, arena)
        return

    drawn: Integers = reserve(call, np.int64, 1)  # on a cache line of its own
    offer = _Offer(call, run, context, pieces, drawn, len(arena))
    offers = stack(offer, 1)
    offers[0], drawn[0] = offer, 0
    is_open = _open(call, seats, as_c_function(_help_with, offers), address_of(offers))
    guarded(call, _work_on, (offers, arena))
    if is_open:
        _close(call)
    stop_if_failed(call)


@kernel
def _help_with(offers: Span[_Offer]) -> int:
    arena = allocate(offers[0].arena_size + 1)  # for a size of 0, C may give the address 0
    if address_of(arena):
        guarded(offers[0].call, _work_on, (offers, arena))
        release(address_of(arena))
    return 0


@kernel
def _work_on(offers: Span[_Offer], arena: Arena) -> None:
    call, run, context, pieces, drawn, _ = offers[0]
    piece = fetch_add(drawn, 0, 1)
    while piece < pieces:
        poll(call)
        run(context, piece, arena)
        piece = fetch_add(drawn, 0, 1)


@kernel
def rouse(call: Call, helpers: int) -> None:
    """Wake helpers ahead of an offer. That takes tens of microseconds, so begin it early."""
    pool = _pool_of(call)
    if helpers > 0 and not exchange(pool, _TAKEN, 1):
        _wake(pool, helpers)
        exchange(pool, _TAKEN, 0)


@kernel
def _open(call: Call, helpers: int, function: int, argument: int) -> bool:
    """Offer a C function to helpers. Return False if the pool is taken."""
    pool = _pool_of(call)
    if exchange(pool, _TAKEN, 1):
        return False
    pool[_FUNCTION], pool[_ARGUMENT] = function, argument
    fegetenv(address_of(part(pool, _MODE, _FIRST_HELPER)))
    exchange(pool, _SEATS, helpers)
    _wake(pool, helpers)
    return True


@kernel
def _wake(pool: Integers, helpers: int) -> None:
    fetch_add(pool, _OFFERS, 1)
    for number in range(helpers):
        start = _FIRST_HELPER + number * _HELPER
        helper = part(pool, start, start + _HELPER)
        if number < pool[_STARTED]:
            if exchange(helper, _ASLEEP, 0):
                PyThread_release_lock(helper[_LOCK])
            continue
        helper[_NUMBER], helper[_POOL] = number, address_of(pool)
        if not helper[_LOCK]:
            helper[_LOCK] = PyThread_allocate_lock()
        if not helper[_LOCK] or not _start(helper):
            return  # the system allows no more
        pool[_STARTED] += 1


@kernel
def _start(helper: Integers) -> bool:
    """With signals blocked, so that they go to the program's own threads. It inherits the mask."""
    blocked, callers = stack(np.int64, _SIGSET_WORDS), stack(np.int64, _SIGSET_WORDS)
    sigfillset(address_of(blocked))
    for fault in _FAULTS:
        sigdelset(address_of(blocked), fault)
    sigprocmask(sig_setmask(), address_of(blocked), address_of(callers))
    thread = PyThread_start_new_thread(as_c_function(_serve, 0), address_of(helper))
    sigprocmask(sig_setmask(), address_of(callers), 0)
    return thread != -1


@kernel
def _close(call: Call) -> None:
    pool = _pool_of(call)
    exchange(pool, _SEATS, 0)
    while fetch(pool, _WORKING) and call[HELPERS]:
        sched_yield()
        look_for_signals(call)  # the helpers cannot look for Ctrl-C themselves
    exchange(pool, _TAKEN, 0)


@kernel
def _serve(address: int) -> int:
    """A helper's life."""
    helper = span_at(address, np.int64, _HELPER)
    pool, seen = span_at(helper[_POOL], np.int64, _POOL_SIZE), 0
    PyThread_acquire_lock(helper[_LOCK], 1)  # from now on, acquiring it means sleeping
    while seen >= 0:
        _await_offer(pool, helper, seen)
        seen = fetch(pool, _OFFERS)
        fetch_add(pool, _WORKING, 1)  # first, so that `_close` cannot miss this thread
        if helper[_NUMBER] < fetch(pool, _SEATS):
            # Round as the caller does, and flush tiny numbers to zero only if it does.
            fesetenv(address_of(part(pool, _MODE, _FIRST_HELPER)))
            run_c_function(pool[_FUNCTION], pool[_ARGUMENT])
        fetch_add(pool, _WORKING, -1)
    return 0


@inline
def _await_offer(pool: Integers, helper: Integers, seen: int) -> None:
    start = nanoseconds()
    while fetch(pool, _OFFERS) == seen:
        if 0 <= nanoseconds() - start < _LINGER:
            sched_yield()
            continue
        exchange(helper, _ASLEEP, 1)
        # Whoever clears the flag either releases the lock or, being this thread, stays awake.
        if fetch(pool, _OFFERS) == seen or not exchange(helper, _ASLEEP, 0):
            PyThread_acquire_lock(helper[_LOCK], 1)
        return
