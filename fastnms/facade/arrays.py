"""Checks the shapes and dtypes of the caller's arrays."""

import math
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from fastnms.facade.backends import NUMPY, Host
from fastnms.interop.containers import type_name
from fastnms.rules import (
    LAYOUTS,
    MAX_CANDIDATES,
    Array,
    BoxFormat,
    Dtype,
    HostArray,
    Images,
    Options,
    working_dtype,
)

_OBJECT = np.dtype(object)
_WEIGHT_RANGE = 1e30  # past it, a weak model's weighted scores would vanish in float32

_MASK, _POLYGON = BoxFormat.MASK.value, BoxFormat.POLYGON.value
_AXES = [LAYOUTS[box_format].axes for box_format in BoxFormat]


def row_axes(options: Options) -> tuple[int | str, ...]:
    return _AXES[options.box_format]


def check_count(name: str, count: int) -> None:
    if count > MAX_CANDIDATES:
        raise ValueError(f"{name} has {count} candidates; fewer than 2**31 are supported")


def take_boxes(
    backend: Host, name: str, value: object, options: Options, batched: bool = False
) -> Array:
    """`[N, ...]` in the format of the options. If `batched`, more axes may come first."""
    boxes, axes = backend.take(name, value), row_axes(options)
    if boxes.shape[1:] == axes:  # the usual case, in which nothing else can be wrong
        check_count(name, boxes.shape[0])
        return boxes
    if options.function is not None:
        if not boxes.shape:
            raise ValueError(f"{name} must have shape [N, ...], got []")
        axes = boxes.shape[1:]
    elif boxes.shape == (0,):
        boxes = boxes.reshape(0, *(length if isinstance(length, int) else 0 for length in axes))
    if options.box_format == _MASK:
        batched = False  # `[N, 1, H, W]` could not be told from a batch
        if len(boxes.shape) == 4 and boxes.shape[1] == 1:
            boxes = boxes[:, 0]
    leading = len(boxes.shape) - len(axes)
    row = boxes.shape[leading:]
    if (leading < 1 or (leading > 1 and not batched)) or (
        row != axes and any(isinstance(a, int) and a != b for a, b in zip(axes, row, strict=True))
    ):
        expected = ", ".join(map(str, ("N", *axes)))
        also = " or [N, 1, H, W]" if options.box_format == _MASK else ""
        raise ValueError(f"{name} must have shape [{expected}]{also}, got {list(boxes.shape)}")
    count = boxes.shape[leading - 1]
    check_count(name, count)

    if options.box_format == _POLYGON and count and row[0] < 3:
        raise ValueError(f"{name} must have at least 3 corners each, got shape {list(boxes.shape)}")
    if options.box_format == _MASK and boxes.dtype.kind == "f":
        if count:
            raise TypeError(
                f"{name} must be masks of booleans or integers, got dtype {boxes.dtype}: "
                "threshold them first, as in masks > 0.5"
            )
        boxes = boxes.astype(np.dtype(bool))
    return boxes


def has_coordinates(options: Options) -> bool:
    """Masks and the rows for a function have none: they may hold anything, in any dtype."""
    return options.box_format != _MASK and options.function is None


def in_working_dtype(
    backend: Host, options: Options, boxes: list[Array], scores: list[Array]
) -> tuple[Dtype, list[Array]]:
    """That dtype, and all the arrays. Masks have no say in it."""
    dtype = working_dtype(*(scores if options.box_format == _MASK else scores + boxes))
    if has_coordinates(options):
        boxes = [backend.convert(array, dtype) for array in boxes]
    return dtype, boxes + [backend.convert(array, dtype) for array in scores]


def take_column(backend: Host, name: str, value: object, shape: tuple[int, ...]) -> Array:
    """A number for each box, with or without a last axis of length 1."""
    column = backend.take(name, value)
    if column.shape == (*shape, 1):
        return column[..., 0]
    if column.shape != shape:
        raise ValueError(
            f"{name} must have shape {list(shape)}, one per box, got {list(column.shape)}"
        )
    return column


def take_labels(backend: Host, name: str, value: object, count: int) -> Array:
    labels = take_column(backend, name, value, (count,))
    whole = backend.whole_numbers(name, labels)
    # NumPy reads a list that holds any float as float64, in which neighbours from here on merge.
    if (
        labels.dtype.kind == "f"
        and (isinstance(value, Sequence) or getattr(value, "dtype", None) == _OBJECT)
        and abs(labels).max(initial=0) >= 2**53
    ):
        raise ValueError(
            f"{name} must be all integers if any is 2**53 or more, as in row "
            f"{abs(labels).argmax()}: among floats, such labels cannot be told apart"
        )
    return whole


def zipped(boxes: Any, scores: Any, labels: Any, unit: str) -> Images:
    """From sequences that hold an array per `unit`: an image, or a model."""
    given = ("boxes", boxes), ("scores", scores), ("labels", labels)
    for name, sequence in given[:2] if labels is None else given:
        if type(sequence) is not list and (
            isinstance(sequence, str | Mapping | Set) or not hasattr(sequence, "__len__")
        ):
            raise TypeError(
                f"{name} must be a sequence with an array per {unit}, got {type_name(sequence)}"
            )
        if len(sequence) != len(boxes):
            raise ValueError(f"{name} has {len(sequence)} {unit}s, but boxes has {len(boxes)}")
    if labels is None:
        return tuple(zip(boxes, scores, [None] * len(boxes), strict=True))
    images = tuple(zip(boxes, scores, labels, strict=True))
    for image in images:
        if image[2] is None:
            raise TypeError(f"labels must have an array for every {unit}, but one is None")
    return images


def take_weights(given: object, count: int) -> HostArray:
    weights = NUMPY.take("weights", given)
    values = weights.astype(float).tolist()
    if weights.shape != (count,) or not all(0 < weight < math.inf for weight in values):
        raise ValueError(f"weights must be {count} positive numbers, one per model, got {weights}")
    if max(values) / _WEIGHT_RANGE > min(values):
        raise ValueError(
            f"weights must be within a factor of {_WEIGHT_RANGE:.0e} of each other, got {weights}. "
            "To leave a model out, drop its arrays"
        )
    # Only their ratios count. Scaled exactly to just below 1, they cannot overflow a score.
    exponent = math.frexp(max(values))[1]
    return np.array([math.ldexp(weight, -exponent) for weight in values])
