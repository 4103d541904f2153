"""The functions that return `Detections` for a detector's raw output, or for many images."""

from collections.abc import Sequence
from typing import Any

from fastnms.facade import diagnosis
from fastnms.facade.arrays import (
    FLOAT16,
    FLOAT32,
    NUMPY,
    ArrayLike,
    Host,
    box_width,
    check_count,
    locate,
    take_images,
    working_dtype,
)
from fastnms.facade.options import (
    METHODS,
    BoxFormatName,
    DeviceName,
    MethodName,
    MetricName,
    choose,
    make_rule,
    make_selection,
)
from fastnms.rules import BadValues, Detections, Rule


def _give(place: Host, results: list[Detections]) -> list[Detections]:
    return results if place is NUMPY else [Detections(*map(place.give, found)) for found in results]


def nms_many(
    boxes: Sequence[ArrayLike],
    scores: Sequence[ArrayLike],
    iou_threshold: float = 0.5,
    *,
    labels: Sequence[ArrayLike] | None = None,
    method: MethodName = "greedy",
    sigma: float = 0.5,
    score_threshold: float | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> list[Detections]:
    """NMS on each of many images, spread over threads.

    Args:
        boxes, scores, labels: One array per image, of any lengths.
        method: `"greedy"`, Soft-NMS with `"linear"` or `"gaussian"` decay, or Gaussian
            `"matrix"` NMS. For the other arguments, which hold per image, see `nms` and `soft_nms`.

    Returns:
        One `Detections` per image. Without `labels`, its labels are zeros.
    """
    chosen = choose("method", method, METHODS)
    rule = make_rule(
        iou_threshold, score_threshold, max_output, box_format, pixel_offset, metric, chosen, sigma
    )
    place, images = take_images(boxes, scores, labels, rule, device, "image")
    try:
        results = place.target.detect_many(images, rule) if images else []
    except BadValues:
        with diagnosis.of_refusal():
            for number, image in enumerate(images):
                on_host = place.to_numpy(image[0]), place.to_numpy(image[1])
                diagnosis.check_image(*on_host, rule, f" of image {number}")
    return _give(place, results)


def multiclass_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    objectness: ArrayLike | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
    max_candidates: int | None = None,
    max_per_class: int | None = None,
    method: MethodName = "greedy",
    sigma: float = 0.5,
    score_threshold: float | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricName = "iou",
    device: DeviceName = None,
) -> Detections | list[Detections]:
    """From a detector's boxes and class scores to its detections, in one call.

    A candidate is a (box, class) pair whose score is above `score_threshold`. Ties go to the
    lower box, then to the lower class. Slices and transposes are read in place.

    Args:
        boxes: `[N, 4]`, or `[N, C, 4]` for a box per class; with a leading axis for a batch.
        scores: `[N, C]`, or `[B, N, C]`.
        objectness: `[N]` or `[B, N]` probabilities that multiply the class scores.
        multi_label: If false, only each box's best class is a candidate.
        class_agnostic: If true, candidates of different classes suppress each other too.
        max_candidates: Only this many of the best candidates enter.
        max_per_class: At most this many detections of a class leave. For the other arguments,
            which hold per image, see `nms_many`.

    Returns:
        One `Detections`, whose `indices` are rows of `boxes`; for a batch, a list of them.
    """
    chosen = choose("method", method, METHODS)
    rule = make_rule(
        iou_threshold,
        score_threshold,
        max_output,
        box_format,
        pixel_offset,
        metric,
        chosen,
        sigma,
        max_per_class,
    )
    selection = make_selection(multi_label, class_agnostic, max_candidates)
    place = locate(device, boxes, scores, objectness)
    boxes, scores, objectness, batched = _take_head(place, boxes, scores, objectness, rule)
    unfiltered = score_threshold is None and selection.multi_label
    check_count("scores", scores.shape[1] * (scores.shape[2] if unfiltered else 1))

    # float16 scores are widened as they are read, rather than copied.
    weights = scores if objectness is None else objectness
    dtype = working_dtype(boxes, scores, weights)
    stored = FLOAT16 if dtype is FLOAT32 and scores.dtype == weights.dtype == FLOAT16 else dtype
    scores = place.convert(scores, stored)
    objectness = None if objectness is None else place.convert(objectness, stored)
    try:
        results = place.target.detect_classes(boxes, scores, objectness, rule, selection)
    except BadValues:
        with diagnosis.of_refusal():
            for image in range(scores.shape[0]):
                diagnosis.check_head(
                    place.to_numpy(boxes[image]),
                    place.to_numpy(scores[image]).astype(dtype),
                    None if objectness is None else place.to_numpy(objectness[image]),
                    rule,
                    selection,
                    f" of image {image}" if batched else "",
                )
    return _give(place, results) if batched else _give(place, results)[0]


def _take_head(
    place: Host, boxes: ArrayLike, scores: ArrayLike, objectness: ArrayLike, rule: Rule
) -> tuple[Any, Any, Any, bool]:
    """The three arrays with a batch axis, and whether they came with one."""
    boxes, scores, width = place.take("boxes", boxes), place.take("scores", scores), box_width(rule)
    if boxes.shape == (0,):
        boxes = boxes.reshape(0, width)
    if scores.shape == (0,):
        scores = scores.reshape(0, 0)
    shape = scores.shape
    if len(shape) not in (2, 3):
        raise ValueError(f"scores must have shape [N, C] or [B, N, C], got {list(shape)}")
    if boxes.shape not in ((*shape[:-1], width), (*shape, width)):
        raise ValueError(_shape_mismatch(boxes.shape, shape, width))
    if objectness is not None:
        objectness = place.take("objectness", objectness)
        if objectness.shape == (*shape[:-1], 1):
            objectness = objectness[..., 0]
        if objectness.shape != shape[:-1]:
            raise ValueError(
                f"objectness must have shape {list(shape[:-1])}, one per box, "
                f"got {list(objectness.shape)}"
            )
    if len(shape) == 3:
        return boxes, scores, objectness, True
    return boxes[None], scores[None], None if objectness is None else objectness[None], False


def _shape_mismatch(boxes: tuple[int, ...], scores: tuple[int, ...], width: int) -> str:
    message = (
        f"with scores of shape {list(scores)}, boxes must have shape {[*scores[:-1], width]} "
        f"or {[*scores, width]}, got {list(boxes)}"
    )
    *batch, first, second = scores
    turned = {
        (*batch, second, width): "scores look like [C, N]",
        (*batch, second, first, width): "scores look like [C, N]",
        (*batch, width, first): f"boxes look like [{width}, N]",
        (*batch, width, second): f"scores look like [C, N] and boxes like [{width}, N]",
    }
    if boxes in turned:
        message += (
            f". The {turned[boxes]}: pass the transpose, .swapaxes(-1, -2), which copies nothing"
        )
    return message
