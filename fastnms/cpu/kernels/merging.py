"""Boxes for the caller: kept rows as corners, and groups of rows merged into one box."""

from typing import Any

import numpy as np

from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.spans import Span, part, same_type, span
from fastnms.cpu.kernels.blocks import to_corners
from fastnms.cpu.limits import BAD_VALUES
from fastnms.rules.formulas import Box


@inline
def _corners_of(boxes: Any, row: int, box_format: int) -> Box:
    at = np.uint64(row)  # which spares the test for a negative index
    values = boxes[at, 0], boxes[at, 1], boxes[at, 2], boxes[at, 3]
    return to_corners(values, box_format, same_type(0.5, boxes))


def gather_corners(boxes: Any, rows: Any, box_format: int, out: Any) -> None:
    for i in range(len(rows)):
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = _corners_of(boxes, rows[i], box_format)


_gather_corners = inline(gather_corners)


def merge(
    boxes: Any, scores: Any, groups: Any, box_format: int, union: bool, sums: Any, out: Any
) -> int:
    """Write the box of each group. Return 0, or BAD_VALUES if a score cannot be a weight.

    `groups` is the leading rows, each row's leader, and room for a number per row. `sums`,
    `[K, 6]`, starts at zero, and gets what `_add` describes.
    """
    rows, leaders, places = span(groups[0]), span(groups[1]), span(groups[2])
    for place in range(len(rows)):
        places[rows[place]] = place
    _gather_corners(boxes, rows, box_format, out)
    for row in range(len(leaders)):
        score, leader = scores[row], leaders[row]
        if not (union or 0 <= score < np.inf):
            return BAD_VALUES
        if leader >= 0:
            corners, place = _corners_of(boxes, row, box_format), places[leader]
            box = part(span(out), 4 * place, 4 * place + 4)
            if union:
                _enclose(box, corners)
            else:
                weight = np.float64(score) / scores[np.uint64(leader)] if score > 0 else 0.0
                _add(part(span(sums), 6 * place, 6 * place + 6), box, corners, weight)
    for place in range(0 if union else len(out)):
        share = 1 / max(sums[place, 4], 1)  # the leader alone weighs 1, unless all weigh nothing
        for side in range(4):
            out[place, side] += sums[place, side] * share
    return 0


@inline
def _enclose(box: Span, corners: Box) -> None:
    box[0], box[1] = min(box[0], corners[0]), min(box[1], corners[1])
    box[2], box[3] = max(box[2], corners[2]), max(box[3], corners[3])


@inline
def _add(sums: Span, leader: Span, corners: Box, weight: float) -> None:
    """Sum the four weighted distances from the leader's sides, the weights, and the boxes.

    Distances lose nothing far from the origin, and weights of at most 1 cannot overflow.
    """
    for side in range(4):
        sums[side] += (np.float64(corners[side]) - leader[side]) * weight
    sums[4] += weight
    sums[5] += 1
