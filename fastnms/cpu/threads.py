"""How many threads a call may use. The kernels start them: see `boundary/scheduler.py`."""

import math
import operator
import os
from functools import cache

_chosen: int | None = None


def set_num_threads(n: int) -> None:
    """Let each call use up to `n` threads, the caller's included. Results do not depend on it.

    Args:
        n: At least 1. It holds for the whole process.

    Raises:
        TypeError: `n` is not an integer.
        ValueError: `n` is below 1.

    Examples:
        >>> fastnms.set_num_threads(1)
        >>> fastnms.get_num_threads()
        1
    """
    global _chosen
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, got {n!r}")
    if n < 1:
        raise ValueError(f"the number of threads must be at least 1, got {n}")
    _chosen = min(operator.index(n), 2**31)


def get_num_threads() -> int:
    """The most threads that a call may use.

    Until `set_num_threads` is called, this is the number of CPUs that the process may run on,
    lowered to its container's CPU quota, `NUMBA_NUM_THREADS` and `OMP_NUM_THREADS`.

    Examples:
        >>> fastnms.get_num_threads() >= 1
        True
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
    return max(1, int(min(count, cpu_quota())))


def _read(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


@cache
def cpu_quota(root: str = "") -> float:
    """The CPUs' worth of time that Linux's control groups allow this process, or infinity."""
    least = math.inf
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Every group above ours limits it too. A container sees its own group as the top one.
        names = path.split("/")
        for depth in range(len(names)):
            folder = f"{root}/sys/fs/cgroup/{controllers}{'/'.join(names[: depth + 1])}"
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            numbers = " ".join(_read(f"{folder}/{name}") for name in files).split()
            if len(numbers) == 2 and numbers[0].isdecimal():  # else it is "max" or "-1"
                least = min(least, int(numbers[0]) / int(numbers[1]))
    return least
