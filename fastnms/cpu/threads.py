"""Helper threads. Work is offered to them, and the caller does whatever they do not take.

So no call depends on a helper existing: not in a forked child, not at exit, and not when other
callers keep them all busy. Numba's own pools are not safe in those places.
"""

import contextlib
import operator
import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")

_chosen: int | None = None
_offers: SimpleQueue[Callable[[], object]] = SimpleQueue()
_helpers: list[threading.Thread] = []


def _forget_helpers() -> None:
    global _offers
    _offers = SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


def set_num_threads(n: int) -> None:
    """Let each call use up to `n` threads, the caller's included. Results do not depend on it."""
    global _chosen
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, got {n!r}")
    if n < 1:
        raise ValueError(f"the number of threads must be at least 1, got {n}")
    _chosen = operator.index(n)


def get_num_threads() -> int:
    """The most threads that a call may use.

    Until `set_num_threads` is called, this is the number of CPUs that the process may run on,
    lowered to `NUMBA_NUM_THREADS` and `OMP_NUM_THREADS` where those are set.
    """
    if _chosen is not None:
        return _chosen
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP allows "4,2"
        if outermost.isdecimal() and int(outermost) > 0:
            count = min(count, int(outermost))
    return count


def _serve(offers: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        offers.get()()


def offer(task: Callable[[], object], helpers: int) -> None:
    """Ask up to `helpers` threads to run `task`, without waiting for them."""
    with contextlib.suppress(RuntimeError):  # at exit, or past a limit, no thread can start
        while len(_helpers) < helpers:
            thread = threading.Thread(target=_serve, args=(_offers,), name="fastnms", daemon=True)
            thread.start()
            _helpers.append(thread)
    for _ in range(min(helpers, len(_helpers))):
        _offers.put(task)


def map_parts(function: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """`[function(part) for part in parts]`, on several threads."""
    if len(parts) < 2:
        return [function(part) for part in parts]
    waiting = list(enumerate(parts))[::-1]
    finished: SimpleQueue[tuple[int, Any]] = SimpleQueue()

    def drain() -> None:
        while True:
            try:
                number, part = waiting.pop()  # atomic, so each part goes to one thread
            except IndexError:
                return
            try:
                finished.put((number, function(part)))
            except Exception as error:
                finished.put((number, error))

    offer(drain, min(get_num_threads(), len(parts)) - 1)
    drain()
    outcomes = dict(finished.get() for _ in parts)
    for number in range(len(parts)):
        if isinstance(outcomes[number], Exception):
            raise outcomes.pop(number)
    return [outcomes[number] for number in range(len(parts))]
