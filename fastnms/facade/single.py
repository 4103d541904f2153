"""The functions on one image's boxes: greedy NMS, Soft-NMS, Matrix NMS and overlaps."""

from typing import Any

from fastnms.cpu import suppress
from fastnms.facade import diagnosis
from fastnms.facade.arrays import (
    NUMPY,
    Array,
    ArrayLike,
    is_ready,
    locate,
    take_boxes,
    take_image,
    working_dtype,
)
from fastnms.facade.options import (
    MATRIX_METHODS,
    SOFT_METHODS,
    BoxFormatName,
    DecayName,
    DeviceName,
    MetricName,
    choose,
    make_rule,
)
from fastnms.rules import BadValues, Rule


def _suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike,
    rule: Rule,
    device: DeviceName,
    name: str,
) -> Any:
    """The indices, and the decayed scores or None. `name` is what the caller calls the labels."""
    place = NUMPY
    if device is not None or not is_ready(boxes, scores, labels, rule):
        place = locate(device, boxes, scores, labels)
        names = "boxes", "scores", name
        boxes, scores, labels = take_image(place, boxes, scores, labels, rule, names)
    try:
        if place is NUMPY:
            return suppress(boxes, scores, labels, rule)
        rows, decayed = place.target.suppress(boxes, scores, labels, rule)
    except BadValues:
        with diagnosis.of_refusal():
            diagnosis.check_image(place.to_numpy(boxes), place.to_numpy(scores), rule)
    return place.give(rows), None if decayed is None else place.give(decayed)


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    labels: ArrayLike | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> Array:
    """Greedy non-maximum suppression, with exactly the result of the plain loop.

    Boxes are visited by descending score, and equal scores by ascending index. A box is kept
    unless a kept box with the same label overlaps it by more than `iou_threshold`.

    Args:
        boxes: `[N, 4]`, or `[N, 5]` if rotated.
        scores: `[N]`.
        iou_threshold: From 0 to 1.
        labels: `[N]` whole numbers. Boxes with different labels never suppress each other.
        score_threshold: Only scores above it take part.
        max_output: Stop after this many boxes.
        box_format: `"xyxy"`, `"xywh"`, `"cxcywh"`, or `"cxcywha"` with an angle in radians.
        pixel_offset: 1 if corners are inclusive pixels, so that a side is `x2 - x1 + 1`.
        metric: `"iou"`, `"ios"` (intersection over the smaller area) or `"diou"`.
        device: `"cpu"`, `"cuda"`, or None to run where the arrays are.

    Returns:
        The int64 indices of the kept boxes, in visiting order.
    """
    rule = make_rule(iou_threshold, score_threshold, max_output, box_format, pixel_offset, metric)
    return _suppress(boxes, scores, labels, rule, device, "labels")[0]


def batched_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    score_threshold: float | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> Array:
    """`nms` with `labels=idxs`, under torchvision's name and order of arguments."""
    if idxs is None:
        raise TypeError("idxs must hold one label per box, got None; nms() needs no labels")
    rule = make_rule(iou_threshold, score_threshold, max_output, box_format, pixel_offset, metric)
    return _suppress(boxes, scores, idxs, rule, device, "idxs")[0]


def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    method: DecayName = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float | None = 0.001,
    labels: ArrayLike | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> tuple[Array, Array]:
    """Soft-NMS (Bodla et al., 2017): lower the scores of overlapping boxes, not drop them.

    Take the box with the highest current score, multiply the score of each other box with its
    label by a decay, and repeat. A box leaves once its score is not above `score_threshold`.

    Args:
        method: `"gaussian"` decays by `exp(-iou**2 / sigma)`; `"linear"` by `1 - iou` where
            `iou > iou_threshold`.
        sigma: The paper's, which is twice TensorFlow's `soft_nms_sigma`.
        scores: `[N]`, finite and not negative. For the other arguments see `nms`.

    Returns:
        The int64 indices in the order taken, and their decayed scores.
    """
    decay = choose("method", method, SOFT_METHODS)
    rule = make_rule(
        iou_threshold, score_threshold, max_output, box_format, pixel_offset, metric, decay, sigma
    )
    return _suppress(boxes, scores, labels, rule, device, "labels")


def matrix_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    method: DecayName = "gaussian",
    sigma: float = 0.5,
    score_threshold: float | None = 0.001,
    labels: ArrayLike | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> tuple[Array, Array]:
    """Matrix NMS (Wang et al., 2020), in linear memory.

    Box j's score is multiplied by the least `f(iou_ij) / f(c_i)` over the better boxes i with
    its label, and by 1 at most. `c_i` is i's largest overlap with a box better than i.

    Args:
        method: `f` is `exp(-x**2 / sigma)` for `"gaussian"`, and `1 - x` for `"linear"`.
        sigma: SOLO's sigma of 2 is 0.5 here.
        scores: `[N]`, finite and not negative. For the other arguments see `nms`.

    Returns:
        The int64 indices of the boxes that stay above `score_threshold`, by decayed score, and
        those scores.
    """
    decay = choose("method", method, MATRIX_METHODS)
    rule = make_rule(
        0.0, score_threshold, max_output, box_format, pixel_offset, metric, decay, sigma
    )
    return _suppress(boxes, scores, labels, rule, device, "labels")


def box_iou(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    *,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> Array:
    """The `[N, M]` overlaps of N boxes with M boxes: the very values that `nms` compares."""
    rule = make_rule(0.0, None, None, box_format, pixel_offset, metric)
    place = locate(device, boxes1, boxes2)
    first, second = (
        take_boxes(place, "boxes1", boxes1, rule),
        take_boxes(place, "boxes2", boxes2, rule),
    )
    dtype = working_dtype(first, second)
    first, second = place.convert(first, dtype), place.convert(second, dtype)
    try:
        found = place.target.pairwise(first, second, rule)
    except BadValues:
        with diagnosis.of_refusal():
            diagnosis.check_boxes("boxes1", place.to_numpy(first), rule)
            diagnosis.check_boxes("boxes2", place.to_numpy(second), rule)
    return place.give(found)
