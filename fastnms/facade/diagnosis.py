"""Names the value that a target refused. Only failing calls come here, so speed matters little."""

import numpy as np

from fastnms.cpu import target as cpu
from fastnms.facade.arrays import check_count, has_coordinates
from fastnms.facade.quantized import dequantized
from fastnms.rules import (
    COORDINATE_LIMIT,
    PROBABILITY_SLACK,
    Array,
    BoxFormat,
    Coding,
    Flaw,
    Head,
    HostArray,
    Method,
    Options,
    checks,
    formulas,
)

_XYXY_HINT = (
    " This is how 'xywh' and 'cxcywh' boxes look when they are read as 'xyxy'. If the corners are "
    "only swapped, sort them: np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)."
)
_SIDES = {BoxFormat.INTERVAL: "length", BoxFormat.XYZXYZ: "width, height or depth"}
_SIGNS = {
    Flaw.IN_DEGREES: (
        "boxes have an angle beyond ±2π. Angles are in radians: convert degrees with np.radians."
    ),
    Flaw.PADDED: (
        "polygons end with corners at (0, 0) or (-1, -1), which look like padding. Pad by "
        "repeating the last corner, as np.pad(..., mode='edge') does. If those are true corners, "
        "start each polygon there."
    ),
    Flaw.TANGLED: (
        "polygons cross themselves. Is the order of their corners right? It must go around the "
        "polygon. For quadrilaterals in reading order, pass boxes[:, [0, 1, 3, 2]]."
    ),
}


def _first(
    name: str, wrong: Array, values: HostArray, problem: str, rows: HostArray | None = None
) -> None:
    """Raise for the first row that has a `wrong` value."""
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        row = index[0] if rows is None else rows[index[0]]
        raise ValueError(f"{name} has {problem} in row {row}: {values[index]}")


def _check_scores(name: str, scores: HostArray, options: Options) -> None:
    _first(name, np.isnan(scores), scores, "a NaN")
    bounds = checks.score_range(options.multiplies_scores, 0, np.finfo(scores.dtype).max, np.inf)
    wrong = ~checks.is_sound_score(scores, *bounds)
    uses = {Method.GREEDY: "mode='weighted'", Method.FUSION: "fusion"}
    why = f"which {uses.get(Method(options.method), 'decay')} cannot take,"
    _first(name, wrong & (scores < 0), scores, f"a negative score (a logit?), {why}")
    _first(name, wrong, scores, f"an infinite score, {why}")


def _check_probabilities(name: str, values: HostArray) -> None:
    _first(name, np.isnan(values), values, "a NaN")
    real = values.dtype.type
    wrong = ~checks.is_probability(values, real(PROBABILITY_SLACK), real(1))
    _first(name, wrong & (values < 0), values, "a negative value (a logit? then pass logits=True)")
    problem = "a value above 1 (quantised? then use fastnms.Quantized; a logit? logits=True)"
    _first(name, wrong, values, problem)


def check_boxes(
    name: str, boxes: HostArray, options: Options, rows: HostArray | None = None
) -> None:
    """`boxes` are the candidates, in the working dtype, and `rows` say where each came from."""
    box_format = BoxFormat(options.box_format)
    if not len(boxes) or not has_coordinates(options):
        return
    numbers = boxes.reshape(len(boxes), -1).T
    _first(name, ~np.isfinite(numbers).all(axis=0), boxes, "a NaN or infinite coordinate", rows)
    if options.shape is None and box_format != BoxFormat.INTERVAL:
        with np.errstate(all="ignore"):
            numbers = np.array(formulas.to_corners(tuple(numbers), box_format, 0.5))
    limit = boxes.dtype.type(COORDINATE_LIMIT[boxes.itemsize])
    problem = f"a coordinate beyond {limit:.0e}, which could overflow {boxes.dtype},"
    _first(name, ~checks.is_within_limit(numbers, limit).all(axis=0), boxes, problem, rows)

    if options.shape is None:
        low, high = np.split(numbers, 2)
        counts = {Flaw.INVERTED: int((high - low + options.pixel_offset < 0).any(axis=0).sum())}
    else:
        counts = cpu.count_flaws(boxes, options)
    for flaw, count in counts.items():
        if formulas.is_most(count, len(boxes)):
            raise ValueError(f"{name}: {count} of {len(boxes)} {_sign_of(flaw, box_format)}")


def _sign_of(flaw: Flaw, box_format: BoxFormat) -> str:
    if flaw != Flaw.INVERTED:
        return _SIGNS[flaw]
    return (
        f"boxes have a negative {_SIDES.get(box_format, 'width or height')} when read as "
        f"box_format={box_format.name.lower()!r}. Is box_format right?"
        + (_XYXY_HINT if box_format == BoxFormat.XYXY else "")
    )


def _above(scores: HostArray, threshold: float | HostArray) -> HostArray:
    with np.errstate(over="ignore"):
        return ~(scores <= np.asarray(threshold, scores.dtype))


def check_image(boxes: HostArray, scores: HostArray, options: Options, suffix: str = "") -> None:
    _check_scores("scores" + suffix, scores, options)
    if has_coordinates(options):
        rows = np.flatnonzero(_above(scores, options.score_threshold))
        check_boxes("boxes" + suffix, boxes[rows], options, rows)


def _decoded(head: Head, values: HostArray, coding: Coding, logits: bool) -> HostArray:
    values = (values if coding == Coding() else dequantized(values, *coding)).astype(head.dtype)
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-values)) if logits else values


def check_head(head: Head, options: Options, suffix: str) -> None:
    """Of one image."""
    scores = _decoded(head, head.scores, head.codings.scores, options.logits)
    if head.objectness is None:
        _check_scores("scores" + suffix, scores, options)
        chosen = _above(scores, options.score_threshold)
    else:
        objectness = _decoded(head, head.objectness, head.codings.objectness, options.logits)
        _check_probabilities("objectness" + suffix, objectness)
        objectness = np.maximum(objectness, 0)[:, None]
        is_read = _above(objectness, options.score_threshold)
        scores = np.where(is_read, scores, 0)
        _check_probabilities("scores" + suffix, scores)
        scores = np.maximum(scores, 0) * objectness
        chosen = _above(scores, options.score_threshold) & is_read
    if not scores.size:
        return
    if head.thresholds is not None:
        chosen &= _above(scores, head.thresholds)
    if not options.multi_label:
        chosen &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    check_count("scores" + suffix, int(chosen.sum()))
    rows, classes = np.nonzero(chosen)
    best = np.sort(np.argsort(-scores[rows, classes], kind="stable")[: options.max_candidates])
    rows, classes = rows[best], classes[best]
    boxes = head.boxes[rows] if head.boxes.ndim == 2 else head.boxes[rows, classes]
    check_boxes("boxes" + suffix, _decoded(head, boxes, head.codings.boxes, False), options, rows)
