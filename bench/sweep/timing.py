"""Quick timing that a quadratic case cannot hold up."""

import math
from time import perf_counter
from typing import NamedTuple

SIZES = 0, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 3_000_000


class Settings(NamedTuple):
    functions: dict  # the chosen ones of `FUNCTIONS`
    seed: int
    patience: float  # a factor on how long each part lets one call take


def seconds(calls, rounds=3):
    """Per call, in the best round. Quick calls get more rounds, and slow ones fewer."""
    times = []
    while sum(times) < 0.002 or (len(times) < rounds and sum(times) < 0.03 * rounds):
        start = perf_counter()
        for call in calls:
            call()
        times.append(perf_counter() - start)
    return min(times) / len(calls)


def growth(times):
    """The power of the size that the last two times follow: 1 is linear, 2 is quadratic."""
    if len(times) < 2:
        return 1.0
    (small, before), (large, after) = list(times.items())[-2:]
    return math.log(after / before) / math.log(large / small) if small else 1.0


def climb(calls_for, sizes, longest, rounds=3):
    """The time by size, up to where the trend says that a call would take `longest` seconds."""
    calls_for(10)[0]()  # loads the kernels
    times = {}
    for count in sizes:
        if last := max(times, default=0):
            power = min(max(growth(times), 1), 2)
            if times[last] * (count / last) ** power > longest:
                break
        times[count] = seconds(calls_for(count), rounds)
    return times


def duration(seconds):
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.1f} {unit}"


def beside(ratio, limit):
    return f"{ratio:8.2f}x  at most {limit:g}x" + ": MISSED" * (ratio > limit)
