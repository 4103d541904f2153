"""The kernels that Python calls, and their argument types.

Compiled, they check neither dtype nor layout: `fastnms.cpu` alone may call them. `ENTRIES` is the
one list that the JIT, `warmup` and `export` all work from.
"""

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.core.types import boolean, float32, float64, int16, int32, int64, none, uint8

from fastnms.cpu.compiler.spans import span, stack
from fastnms.cpu.kernels import (
    fusion,
    greedy,
    heads,
    matrix,
    merging,
    pairwise,
    pipeline,
    rotated,
    soft,
)
from fastnms.cpu.kernels.blocks import Job
from fastnms.cpu.kernels.candidates import Labels
from fastnms.rules import Rule, Selection


class Entry(NamedTuple):
    function: Callable[..., Any]
    signature: Any


def _suppress_with(work: Callable[..., None]) -> Callable[..., int]:
    def suppress(
        boxes: Any,
        frames: Any,
        scores: Any,
        labels32: Any,
        labels64: Any,
        rule: Rule,
        out: Any,
        final_scores: Any,
        leaders: Any,
        offsets: Any,
        team: Any,
        helping: bool,
    ) -> int:
        """See `pipeline.run`. Empty `offsets` stand for one image."""
        whole = stack(np.int64, 2)
        whole[0], whole[1] = 0, len(scores)
        bounds = span(offsets) if len(offsets) else whole
        job = Job(boxes, frames, scores, final_scores, span(leaders), rule)
        return pipeline.run(
            job, Labels(labels32, labels64), bounds, span(out), span(team), helping, work
        )

    return suppress


def _candidates_with(widen: Callable[..., Any]) -> Callable[..., int]:
    def candidates(scores: Any, objectness: Any, rule: Rule, selection: Selection, out: Any) -> int:
        return heads.find_candidates(scores, objectness, rule, selection, out, widen)

    return candidates


def _rule_type(real: Any) -> Any:
    """Passing a rule rounds its thresholds to the working dtype."""
    return types.NamedTuple([int64, real, int64, int64, real, float64, real, int64, int64], Rule)


def _variants(real: Any) -> Iterator[tuple[str, Callable[..., Any], Any]]:
    """Inputs may have any strides, as in `real[:]`. Outputs are contiguous: `real[::1]`."""
    boxes, rule, indices = real[:, :], _rule_type(real), int64[::1]
    labels, results = (int32[:], int64[:]), (indices, real[:], indices)
    for shape, frames in (("upright", none), ("rotated", float64[:, ::1])):
        suppress = int64(
            boxes, frames, real[:], *labels, rule, *results, indices, uint8[::1], boolean
        )
        yield f"greedy_{shape}", _suppress_with(greedy.work), suppress
        yield f"soft_{shape}", _suppress_with(soft.work), suppress
        yield f"matrix_{shape}", _suppress_with(matrix.work), suppress
        yield f"pairwise_{shape}", pairwise.pairwise, int64(boxes, frames, rule, real[:, ::1])
        if frames is none:
            yield "fusion_upright", _suppress_with(fusion.work), suppress
    yield "describe", rotated.describe, none(boxes, float64[:, ::1], real[:, ::1])

    out = real[:, ::1]
    yield "corners", merging.gather_corners, none(boxes, indices, int64, out)
    yield "enclose", merging.enclose, none(boxes, int64, indices, indices, out)
    average = none(boxes, int64, real[:], indices, indices, float64[:, ::1], out)
    yield "average", merging.average, average

    selection = types.NamedTuple([boolean, boolean, int64], Selection)
    found = types.Tuple([int64[:, ::1], real[::1], indices])
    storage = [("candidates", real, heads.as_stored), ("half_candidates", int16, heads.from_half)]
    for name, stored, widen in storage[: 2 if real is float32 else 1]:
        yield (
            name,
            _candidates_with(widen),
            int64(stored[:, :, :], stored[:, :], rule, selection, found),
        )


def _named(function: Any, name: str) -> Callable[..., Any]:
    """Symbols are made from the name, so each variant needs its own."""
    copy = FunctionType(function.__code__, function.__globals__, name, None, function.__closure__)
    copy.__qualname__ = name
    return copy


ENTRIES = {
    f"{name}_{real}": Entry(_named(function, f"{name}_{real}"), signature)
    for real in (float32, float64)
    for name, function, signature in _variants(real)
}
