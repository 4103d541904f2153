"""Names the value that a target refused. Only failing calls come here, so it is plain NumPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastnms.rules import COORDINATE_LIMIT, BoxFormat, Method, Rule, Selection, formulas


@contextmanager
def of_refusal() -> Iterator[None]:
    """Run the checks that will name a refused value. It always raises."""
    try:
        yield
    except ValueError as error:
        raise error from None
    raise ValueError("the input held a bad value, and changed while it was being read")


def _first(name: str, wrong: Any, values: Any, problem: str, rows: Any = None) -> None:
    """Raise for the first row that has a `wrong` value."""
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        row = place[0] if rows is None else rows[place[0]]
        raise ValueError(f"{name} has {problem} in row {row}: {values[place]}")


def check_weights(name: str, scores: Any, use: str) -> None:
    """Scores that are multiplied, and not just compared, must be finite and not negative."""
    _first(name, np.isnan(scores), scores, "a NaN")
    problem = f"a negative score (a logit?), which {use} cannot take,"
    _first(name, scores < 0, scores, problem)
    _first(name, np.isinf(scores), scores, f"an infinite score, which {use} cannot take,")


def _check_scores(name: str, scores: Any, rule: Rule) -> None:
    if rule.method == Method.GREEDY:
        _first(name, np.isnan(scores), scores, "a NaN")
    else:
        check_weights(name, scores, "decay")


def check_boxes(name: str, boxes: Any, rule: Rule, rows: Any = None) -> None:
    """`boxes` are the candidates, in the working dtype, and `rows` say where each came from."""
    limit = boxes.dtype.type(COORDINATE_LIMIT[boxes.itemsize])
    _first(name, ~np.isfinite(boxes).all(axis=1), boxes, "a NaN or infinite coordinate", rows)
    with np.errstate(all="ignore"):
        if rule.box_format == BoxFormat.CXCYWHA:
            cx, cy, width, height, angle = boxes.T.astype(np.float64)
            cos, sin = np.cos(angle), np.sin(angle)
            reach = (
                (abs(width * cos) + abs(height * sin)) / 2,
                (abs(width * sin) + abs(height * cos)) / 2,
            )
            # A hull is a little wider than its box.
            extents = np.array([abs(cx) + reach[0], abs(cy) + reach[1]]) * 1.00001
            inverted = (width < 0) | (height < 0)
        else:
            corners = formulas.to_corners(tuple(boxes.T), rule.box_format, 0.5)
            extents, inverted = np.abs(corners), formulas.inverted(corners, rule.pixel_offset, 0)
    problem = f"a coordinate beyond {limit:.0e}, which could overflow {boxes.dtype},"
    _first(name, (extents > limit).any(axis=0), boxes, problem, rows)
    if formulas.mostly_inverted(inverted.sum(), len(boxes)):
        read_as = BoxFormat(rule.box_format).name.lower()
        hint = " This is how 'xywh' and 'cxcywh' boxes look when they are read as 'xyxy'."
        raise ValueError(
            f"{name}: {inverted.sum()} of {len(boxes)} boxes have a negative width or height when "
            f"read as box_format={read_as!r}. Is box_format right?"
            + (hint if rule.box_format == BoxFormat.XYXY else "")
        )


def above_threshold(scores: Any, rule: Rule) -> Any:
    with np.errstate(over="ignore"):
        return ~(scores <= scores.dtype.type(rule.score_threshold))


def check_image(boxes: Any, scores: Any, rule: Rule, suffix: str = "") -> None:
    _check_scores("scores" + suffix, scores, rule)
    rows = np.flatnonzero(above_threshold(scores, rule))
    check_boxes("boxes" + suffix, boxes[rows], rule, rows)


def check_head(
    boxes: Any, scores: Any, objectness: Any, rule: Rule, selection: Selection, suffix: str
) -> None:
    """`scores` is `[N, C]`, in the working dtype."""
    _check_scores(
        "scores" + suffix,
        scores,
        rule if objectness is None else rule._replace(method=Method.GREEDY),
    )
    if objectness is not None:
        _first("objectness" + suffix, np.isnan(objectness), objectness, "a NaN")
        _first("objectness" + suffix, objectness < 0, objectness, "a negative value (a logit?)")
        with np.errstate(all="ignore"):
            scores = scores * objectness[:, None]
        _check_scores(f"scores{suffix} * objectness{suffix}", scores, rule)
    if not scores.size:
        return
    chosen = above_threshold(scores, rule)
    if not selection.multi_label:
        chosen &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    rows, classes = np.nonzero(chosen)
    best = np.sort(np.argsort(-scores[rows, classes], kind="stable")[: selection.max_candidates])
    rows, classes = rows[best], classes[best]
    candidates = boxes[rows] if boxes.ndim == 2 else boxes[rows, classes]
    check_boxes("boxes" + suffix, candidates.astype(scores.dtype), rule, rows)
