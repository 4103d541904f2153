"""Calls the pipeline of kernels, with helper threads where they pay."""

from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy import empty

from fastnms.cpu import limits, threads
from fastnms.cpu.loader import Variants
from fastnms.rules import BadValues, BoxFormat, Method, Rule

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

BOXES_PER_THREAD = 3000  # fewer take less time than waking a helper saves
_FEWEST_TO_SHARE = 2 * BOXES_PER_THREAD // 4  # under the slowest methods

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_NO_INT32, _NO_INT64, _NO_TEAM = empty(0, _INT32), empty(0, _INT64), empty(0, np.uint8)
_ROTATED, _GREEDY = BoxFormat.CXCYWHA.value, Method.GREEDY.value


def _by_method(shape: str) -> list[Variants]:
    greedy, soft, matrix = (Variants(f"{name}_{shape}") for name in ("greedy", "soft", "matrix"))
    return [greedy, soft, soft, matrix, matrix]


_UPRIGHT_KERNELS, _ROTATED_KERNELS = _by_method("upright"), _by_method("rotated")
_UPRIGHT_PAIRWISE, _ROTATED_PAIRWISE = Variants("pairwise_upright"), Variants("pairwise_rotated")
_DESCRIBE, _CORNERS = Variants("describe"), Variants("corners")


def failure(code: int) -> Exception:
    return MemoryError("no memory for NMS to work in") if code == limits.NO_MEMORY else BadValues()


def _describe_rotated(boxes: Array) -> tuple[Array, Array]:
    hulls, frames = empty((len(boxes), 4), boxes.dtype), empty((len(boxes), 6))
    _DESCRIBE[boxes.dtype](boxes, frames, hulls)
    return hulls, frames


def suppress(
    boxes: Array,
    scores: Array,
    labels: Array | None,
    rule: Rule,
    offsets: Array = _NO_INT64,
    leaders: Array = _NO_INT64,
    kernels: Variants | None = None,
    alone: bool = False,
) -> tuple[Array, Array | None]:
    """The rows that are kept, best first, and their decayed scores if the method has them.

    Args:
        offsets: The bounds of several images, which are overwritten with those of the results.
        leaders: Where to note which row suppressed each row.
        kernels: A method to use in place of the rule's.
        alone: Use no helper, as in one part of a batch that is already spread over threads.
    """
    count, dtype, method = len(scores), scores.dtype, rule.method
    if rule.box_format == _ROTATED:
        kernel = _ROTATED_KERNELS[method][dtype]
        boxes, frames = _describe_rotated(boxes)
    else:
        kernel = (_UPRIGHT_KERNELS[method] if kernels is None else kernels)[dtype]
        frames = None
    if labels is None:
        narrow, wide, alone = _NO_INT32, _NO_INT64, True
    elif labels.itemsize == 4:
        narrow, wide = labels, _NO_INT64
    else:
        narrow, wide = _NO_INT32, labels
    out = empty(count, _INT64)
    final = scores if method == _GREEDY else empty(count, dtype)

    team = _NO_TEAM
    if count >= _FEWEST_TO_SHARE and not alone and (helpers := _helpers_for(count, rule)):
        team = empty(limits.plan_bytes(count), np.uint8)
        team[: limits.BOARD_BYTES] = 0
        job = boxes, frames, scores, narrow, wide, rule, out, final, leaders
        threads.offer(partial(kernel, *job, _NO_INT64, team, True), helpers)
    kept = kernel(boxes, frames, scores, narrow, wide, rule, out, final, leaders, offsets, team, False)
    if kept < 0:
        raise failure(kept)
    # A view would hold on to all of `out`.
    rows = out[:kept] if count < 1024 else out[:kept].copy()
    return rows, None if method == _GREEDY else final[rows]


def work_in(count: int, rule: Rule) -> int:
    """The time that `count` boxes take, in boxes of greedy NMS."""
    count = min(count, 2 * limits.first_shortlist(rule.max_output))
    return count if rule.method == _GREEDY else 4 * count


def _helpers_for(count: int, rule: Rule) -> int:
    if 2 * limits.first_shortlist(rule.max_output) < count:
        return 0  # a short list will probably do
    wanted = work_in(count, rule) // BOXES_PER_THREAD
    return min(wanted, threads.get_num_threads()) - 1 if wanted > 1 else 0


def leaders(boxes: Array, scores: Array, labels: Array | None, rule: Rule) -> Array:
    """For each row, the kept row that suppressed it: itself if kept, -1 if filtered."""
    found = np.full(len(scores), -1, _INT64)
    suppress(boxes, scores, labels, rule, leaders=found)
    return found


def corners(boxes: Array, rows: Array, rule: Rule) -> Array:
    """Rows of `boxes` as results give them: xyxy, or unchanged if rotated."""
    if rule.box_format == _ROTATED:
        return boxes[rows]
    out = empty((len(rows), 4), boxes.dtype)
    _CORNERS[boxes.dtype](boxes, rows, rule.box_format, out)
    return out


def labels_of(labels: Array | None, rows: Array) -> Array:
    if labels is None:
        return np.zeros(len(rows), _INT64)
    return labels[rows].astype(_INT64) if labels.itemsize == 4 else labels[rows]


def pairwise(first: Array, second: Array, rule: Rule) -> Array:
    """The metric between all pairs, `[N, M]`."""
    if len(second) < 8 and len(second) < len(first):  # vectors run along the second
        return np.ascontiguousarray(pairwise(second, first, rule).T)
    out = empty((len(first), len(second)), first.dtype)
    boxes = np.concatenate((first, second))
    if rule.box_format == _ROTATED:
        code = _ROTATED_PAIRWISE[out.dtype](*_describe_rotated(boxes), rule, out)
    else:
        code = _UPRIGHT_PAIRWISE[out.dtype](boxes, None, rule, out)
    if code < 0:
        raise failure(code)
    return out
