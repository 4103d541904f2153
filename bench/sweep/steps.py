"""A fine ladder of sizes, on which a badly placed cut-off shows as a step in time."""

from itertools import pairwise

import numpy as np

from bench.sweep.timing import climb, seconds
from bench.workloads import region

_LADDER = np.unique(np.geomspace(16, 131_072, 79).round().astype(int)).tolist()  # 6 per doubling
_STEP = 1.25  # from rung to rung, the time may fall by this much, or outgrow the size by it
_BARS = "▁▂▃▄▅▆▇█"

_WAYS = {"": {"labels": None}, ", labels": {}}
_CAPPED = "nms", "soft_nms"


def _is_step(small, large, before, after):
    return not 1 / _STEP < after / before < _STEP * large / small


def _ladder(title, prepare, fields, longest, **options):
    def calls_for(count):
        # The places stay the same all the way up, so that a rung holds the boxes of the last.
        images = (region(count, place)._replace(**fields) for place in range(2))
        return [prepare(image, **options) for image in images]

    times = climb(calls_for, _LADDER, longest)
    costs = np.array([time / count * 1e9 for count, time in times.items()])
    heights = np.interp(np.log(costs), np.log([costs.min(), costs.max()]), [0, len(_BARS) - 1])
    bars = "".join(_BARS[round(height)] for height in heights)
    yield f"{title:30}{bars} {costs.min():,.0f} to {costs.max():,.0f} ns"
    for small, large in pairwise(times):
        if _is_step(small, large, times[small], times[large]):
            # Most are noise, so time the two again, in turns.
            both = calls_for(small), calls_for(large)
            before, after = np.min([[seconds(calls) for calls in both] for _ in range(3)], axis=0)
            if _is_step(small, large, before, after):
                yield f"  STEP from {small:,} to {large:,} boxes: {after / before:.2f}x the time"


def run(settings):
    marks = "".join(f"{count:<12,}" for count in _LADDER[::12])
    yield f"{'time per box, from':30}{marks}"
    longest = 0.01 * settings.patience
    for name, prepare in settings.functions.items():
        for way, fields in _WAYS.items():
            yield from _ladder(name + way, prepare, fields, longest)
        if name in _CAPPED:
            yield from _ladder(f"{name}, max_output=100", prepare, {}, longest, max_output=100)
