"""Makes it safe to import Numba and to compile, on whichever thread a call comes."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Generic, TypeVar

Result = TypeVar("Result")

_STACK_SIZE = 16 * 2**20
_lock = threading.RLock()


def compile_safely(work: Callable[[], Result]) -> Result:
    """Run `work` while no other such work runs, and on a stack that is large enough.

    Python cannot tell the size of a thread's stack, so only the main thread's is trusted.
    """
    thread = threading.current_thread()
    if isinstance(thread, _Worker):  # whose caller has the lock
        return work()
    _make_forks_wait()
    with _lock:
        if thread is threading.main_thread() or _is_importing():
            return work()
        return _Worker(work).result()


def _is_importing() -> bool:
    """Numba imports a function's module, for which any other thread than this would wait."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


@cache
def _make_forks_wait() -> None:
    """A child forked during another thread's compilation would inherit Numba's lock, held."""
    # Hooks run last first. Logging's must follow ours, for it takes a lock that Numba needs.
    import logging  # noqa: F401

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


class _Worker(threading.Thread, Generic[Result]):
    """A thread with a large stack, for one piece of work."""

    def __init__(self, work: Callable[[], Result]) -> None:
        super().__init__(name="fastnms compiler")
        self._work = work
        self._errors: list[BaseException] = []

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._errors.append(error)

    def result(self) -> Result:
        programs = threading.stack_size(_STACK_SIZE)  # a setting of the whole process
        try:
            self.start()
        except RuntimeError:  # the system allows no more threads, or Python is exiting
            return self._work()
        finally:
            threading.stack_size(programs)
        self.join()
        if self._errors:
            raise self._errors.pop()
        return self._result
