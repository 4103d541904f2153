"""Boxes for the caller: kept rows as corners, and groups of rows merged into one box."""

from typing import Any

from fastnms.cpu.compiler.jit import inline
from fastnms.cpu.compiler.spans import same_type
from fastnms.cpu.kernels.blocks import to_corners
from fastnms.rules.formulas import Box


@inline
def _corners_of(boxes: Any, row: int, box_format: int) -> Box:
    values = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
    return to_corners(values, box_format, same_type(0.5, boxes))


def gather_corners(boxes: Any, rows: Any, box_format: int, out: Any) -> None:
    for i in range(len(rows)):
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = _corners_of(boxes, rows[i], box_format)


def enclose(boxes: Any, box_format: int, leaders: Any, places: Any, out: Any) -> None:
    """Grow each leader's box, `out[places[leader]]`, until it holds its group."""
    for row in range(len(leaders)):
        if leaders[row] >= 0:
            x1, y1, x2, y2 = _corners_of(boxes, row, box_format)
            box = out[places[leaders[row]]]
            box[0], box[1] = min(box[0], x1), min(box[1], y1)
            box[2], box[3] = max(box[2], x2), max(box[3], y2)


def average(
    boxes: Any, box_format: int, scores: Any, leaders: Any, places: Any, sums: Any, out: Any
) -> None:
    """Move each leader's box, `out[places[leader]]`, to its group's score-weighted mean.

    `sums`, `[K, 6]`, starts at zero. It gets the weighted distances from the leader, which lose
    nothing far from the origin, then the group's total score and its size.
    """
    for row in range(len(leaders)):
        if leaders[row] >= 0:
            corners, place = _corners_of(boxes, row, box_format), places[leaders[row]]
            for side in range(4):
                sums[place, side] += (1.0 * corners[side] - out[place, side]) * scores[row]
            sums[place, 4] += scores[row]
            sums[place, 5] += 1
    for place in range(len(out)):
        if sums[place, 4] > 0:
            for side in range(4):
                out[place, side] += sums[place, side] / sums[place, 4]
