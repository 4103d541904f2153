"""The careful way of `multiclass_nms`, whose one image is a detector's raw output."""

import math
from collections.abc import Set

import numpy as np
from numpy import ndarray

from fastnms.facade import diagnosis
from fastnms.facade.arrays import check_count, row_axes, take_column
from fastnms.facade.backends import NUMPY, Host
from fastnms.facade.quantized import as_quantized
from fastnms.rules import (
    Array,
    Coding,
    Codings,
    Dtype,
    Found,
    Head,
    HostArray,
    Images,
    Options,
    Results,
    working_dtype,
)

_PLAIN = Coding()
_READ_IN_PLACE = {np.dtype(code) for code in ("i1", "u1", "f2", "f4")}


class Batch(list[Results]):
    """The results of a head that has a batch axis, however short."""


def run_head(
    backend: Host, given: Images, options: Options, by_class: tuple[object, object] | None
) -> Found:
    """`by_class` has the caller's thresholds and classes, of which one may be None."""
    boxes, scores, objectness = given[0]
    boxes, box_coding = _take(backend, "boxes", boxes)
    scores, score_coding = _take(backend, "scores", scores)
    boxes, scores = _fitted(boxes, scores, row_axes(options)[0])
    coding, dtype = _PLAIN, working_dtype(boxes, scores)
    if objectness is not None:
        objectness, coding = _take(backend, "objectness", objectness)
        objectness = take_column(backend, "objectness", objectness, scores.shape[:-1])
        dtype = working_dtype(boxes, scores, objectness)
        objectness = _readable(backend, objectness, dtype)

    thresholds, (rows, classes) = None, scores.shape[-2:]
    if by_class is not None:
        thresholds, options = _by_class(*by_class, options, classes, dtype)
    unfiltered = math.isnan(options.score_threshold) and options.multi_label
    check_count("scores", rows * (classes if unfiltered and thresholds is None else 1))
    boxes, scores = _readable(backend, boxes, dtype), _readable(backend, scores, dtype)
    codings = Codings(box_coding, score_coding, coding)
    head = Head(boxes, scores, objectness, thresholds, codings, dtype)

    found, batch = backend.target.detect(head, options), scores.shape[:-2]
    if found is not None:
        return Batch(found) if batch else found
    arrays = [None if array is None else backend.to_numpy(array) for array in head[:3]]
    for index in np.ndindex(batch):
        boxes, scores, objectness = (None if a is None else a[index] for a in arrays)
        image = head._replace(boxes=boxes, scores=scores, objectness=objectness)
        diagnosis.check_head(image, options, f" of image {index[0]}" if batch else "")
    return None


def _by_class(
    given: object, classes: object, options: Options, count: int, dtype: Dtype
) -> tuple[HostArray, Options]:
    """Each class's threshold, infinite if it is left out, and options that have the least."""
    values = options.score_threshold
    if given is not None:
        values = NUMPY.take("score_threshold", given)
        if values.shape != (count,):
            raise ValueError(
                f"score_threshold must be a number or have shape [{count}], one per class, "
                f"got {list(values.shape)}"
            )
        if np.isnan(values).any():
            raise ValueError(f"score_threshold has a NaN for class {np.isnan(values).argmax()}")
    with np.errstate(over="ignore"):
        thresholds = np.full(count, values, dtype)
    if classes is not None:
        kept = _take_classes(classes, count)
        thresholds, all_thresholds = np.full(count, np.inf, dtype), thresholds
        thresholds[kept] = all_thresholds[kept]
    if given is not None and count:
        options = options._replace(score_threshold=float(thresholds.min()))
    return thresholds, options


def _take(backend: Host, name: str, value: object) -> tuple[Array, Coding]:
    """Quantised values stay as they are if they have 8 bits."""
    quantized = None if type(value) is ndarray else as_quantized(name, value)
    if quantized is not None:
        values = backend.take(name, quantized.values)
        if values.dtype.itemsize == 1:
            return values, Coding(float(np.float32(quantized.scale)), float(quantized.zero_point))
    return backend.take(name, value), _PLAIN


def _readable(backend: Host, array: Array, dtype: Dtype) -> Array:
    return array if array.dtype in _READ_IN_PLACE else backend.convert(array, dtype)


def _take_classes(given: object, count: int) -> HostArray:
    classes = NUMPY.take("classes", sorted(given) if isinstance(given, Set) else given)
    if classes.ndim > 1 or classes.dtype.kind == "b":
        raise ValueError(f"classes must be a list of class numbers, got {given!r}")
    classes = NUMPY.whole_numbers("classes", classes.reshape(-1))
    for label in classes.tolist():
        if not 0 <= label < count:
            raise ValueError(f"classes has {label}, but scores has only classes 0 to {count - 1}")
    return classes


def _fitted(boxes: Array, scores: Array, width: int | str) -> tuple[Array, Array]:
    """Raise unless their shapes fit each other."""
    if boxes.shape == (0,):
        boxes = boxes.reshape(0, width)
    if scores.shape == (0,):
        scores = scores.reshape(0, 0)
    shape = scores.shape
    if len(shape) not in (2, 3):
        raise ValueError(f"scores must have shape [N, C] or [B, N, C], got {list(shape)}")
    if boxes.shape in ((*shape[:-1], width), (*shape, width)):
        return boxes, scores
    if boxes.shape == (*shape[:-1], 1, width):  # as TensorFlow shares a box among the classes
        return boxes[..., 0, :], scores

    message = (
        f"with scores of shape {list(shape)}, boxes must have shape {[*shape[:-1], width]}, "
        f"{[*shape[:-1], 1, width]} or {[*shape, width]}, got {list(boxes.shape)}"
    )
    *batch, first, second = shape
    turned = {
        (*batch, second, width): "scores look like [C, N]",
        (*batch, second, first, width): "scores look like [C, N]",
        (*batch, width, first): f"boxes look like [{width}, N]",
        (*batch, width, second): f"scores look like [C, N] and boxes like [{width}, N]",
    }
    if boxes.shape in turned:
        advice = "pass the transpose, .swapaxes(-1, -2), which copies nothing"
        message += f". The {turned[boxes.shape]}: {advice}"
    raise ValueError(message)
