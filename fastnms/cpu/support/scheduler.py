"""Helper threads. Work is offered to them, and the caller does whatever they do not take.

So no call depends on a helper existing: not in a forked child, not at exit, and not while
another call has them. They are threads of the operating system that never run Python, so they
need no GIL, and gevent cannot replace them. Numba's own pools are not safe in those places.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastnms.cpu.compiler.externals import (
    Py_DecRef,
    PyLong_AsSsize_t,
    PyObject_CallNoArgs,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    calloc,
    fegetenv,
    fesetenv,
    sched_yield,
    sig_setmask,
    sigdelset,
    sigfillset,
    sigprocmask,
)
from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.pointers import as_c_function, run_c_function
from fastnms.cpu.compiler.spans import (
    Arena,
    Integers,
    address_of,
    allocate,
    exchange,
    fetch,
    fetch_add,
    part,
    release,
    span_at,
    stack,
)
from fastnms.cpu.interpreter import Interpreter
from fastnms.cpu.support.calls import (
    FAILED,
    HELPERS,
    POOL,
    POOL_SLOT,
    RAISED,
    Call,
    fail,
    nanoseconds,
    should_stop,
)

Context = TypeVar("Context")

WORK_PER_THREAD = 3000  # in boxes of greedy NMS; fewer take less time than waking a helper saves

# The pool's entries. Those from `_MODE` hold the caller's floating-point environment.
_TAKEN, _STARTED, _OFFERS, _SEATS, _WORKING, _FUNCTION, _ARGUMENT, _MODE = range(8)
_SELF, _NUMBER, _POOL, _LOCK, _ASLEEP, _HELPER = range(6)  # each helper's entries, after those
_FIRST_HELPER, _MOST_HELPERS = 32, 255
_POOL_SIZE = _FIRST_HELPER + _MOST_HELPERS * _HELPER

_LINGER = 200_000  # in ns: how long a helper stays awake for the next step of a call
_SIGSET_WORDS = 16
_FAULTS = 4, 7, 8, 11  # Linux's SIGILL, SIGBUS, SIGFPE and SIGSEGV, which go to the faulty thread


class _Offer(NamedTuple):
    context: Any
    arena_size: int


@kernel
def enlist(python: Interpreter, call: Call, work: int) -> None:
    """Let a call use helpers, if it has enough work. It needs the GIL."""
    if work < 2 * WORK_PER_THREAD or call[FAILED]:
        return
    threads = PyObject_CallNoArgs(python.get_num_threads)
    if not address_of(threads):
        fail(call, RAISED)
        return
    slot = span_at(python.pool, np.int64, 1)
    if not slot[0]:
        slot[0] = calloc(_POOL_SIZE, 8)  # never freed, since helpers never end
    call[POOL_SLOT], call[POOL] = python.pool, slot[0]
    call[HELPERS] = min(PyLong_AsSsize_t(threads) - 1, _MOST_HELPERS) if slot[0] else 0
    Py_DecRef(threads)


@inline
def helpers_for(call: Call, work: int) -> int:
    return max(0, min(call[HELPERS], work // WORK_PER_THREAD - 1))


@inline
def free_helpers(call: Call, work: int) -> int:
    """`helpers_for`, or 0 while they are busy with an outer step of this call, or with another."""
    helpers = helpers_for(call, work)
    return (
        helpers if helpers and not fetch(span_at(call[POOL], np.int64, _POOL_SIZE), _TAKEN) else 0
    )


def shared(run: Callable[[Context, Arena], None]) -> Callable[[Call, int, Context, Arena], None]:
    """The kernel `share(call, helpers, context, arena)` for a kernel `run(context, arena)`.

    It calls `run` on this thread and on up to so many helpers, each with an arena of that size.
    `run` takes pieces of the work with `draw` until none is left. When `share` returns, no helper
    is in it any more.
    """

    def help_with(offer: _Offer) -> None:
        arena = allocate(offer.arena_size + 1)
        if address_of(arena):
            run(offer.context, arena)
            release(arena)

    def share(call: Call, helpers: int, context: Context, arena: Arena) -> None:
        offer = _Offer(context, len(arena))
        offers, is_open = stack(offer, 1), False
        if helpers > 0:
            offers[0] = offer
            is_open = _open(call, helpers, as_c_function(helping, offers), address_of(offers))
        run(context, arena)
        if is_open:
            _close(call)

    for function in help_with, share:
        function.__qualname__ += run.__name__  # symbols are made from it
    helping = kernel(help_with)
    return inline(share)


@inline
def draw(drawn: Integers) -> int:
    """The number of a piece of work that no other thread gets. The counter starts at 0."""
    return fetch_add(drawn, 0, 1)


@kernel
def rouse(call: Call, helpers: int) -> None:
    """Wake helpers ahead of an offer. That takes tens of microseconds, so begin it early."""
    pool = span_at(call[POOL], np.int64, _POOL_SIZE)
    if helpers > 0 and not exchange(pool, _TAKEN, 1):
        _wake(pool, helpers)
        exchange(pool, _TAKEN, 0)


@kernel
def _open(call: Call, helpers: int, function: int, argument: int) -> bool:
    """Offer a C function to helpers. Return False if the pool is taken."""
    pool = span_at(call[POOL], np.int64, _POOL_SIZE)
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
        helper[_SELF], helper[_NUMBER], helper[_POOL] = address_of(helper), number, address_of(pool)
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
    thread = PyThread_start_new_thread(as_c_function(_serve, helper), address_of(helper))
    sigprocmask(sig_setmask(), address_of(callers), 0)
    return thread != -1


@kernel
def _close(call: Call) -> None:
    pool = span_at(call[POOL], np.int64, _POOL_SIZE)
    exchange(pool, _SEATS, 0)
    while fetch(pool, _WORKING) and call[HELPERS]:
        sched_yield()
        should_stop(call)  # the helpers cannot look for Ctrl-C themselves
    exchange(pool, _TAKEN, 0)


@kernel
def _serve(address: int) -> None:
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
