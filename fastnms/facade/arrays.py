"""Checks the shapes and dtypes of the caller's arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnms.facade.host import Host
from fastnms.rules import LAYOUTS, MAX_CANDIDATES, Array, BoxFormat, Image, Options

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_OBJECT = np.dtype(object)

_MASK, _POLYGON = BoxFormat.MASK.value, BoxFormat.POLYGON.value
_AXES = [LAYOUTS[box_format].axes for box_format in BoxFormat]


def working_dtype(*arrays: Array) -> np.dtype[Any]:
    """`np.result_type(*arrays, np.float32)`, but at most float64."""
    for array in arrays:
        dtype = array.dtype
        if dtype is not FLOAT32 and dtype.itemsize > (4 if dtype.kind == "f" else 2):
            return FLOAT64
    return FLOAT32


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
) -> tuple[np.dtype[Any], list[Array]]:
    """That dtype, and all the arrays. Masks have no say in it."""
    dtype = working_dtype(*scores, *boxes * (options.box_format != _MASK))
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


def take_image(backend: Host, image: Image, options: Options, names: tuple[str, ...]) -> Image:
    """One image's arrays as the targets take them."""
    boxes = take_boxes(backend, names[0], image[0], options)
    scores = take_column(backend, names[1], image[1], boxes.shape[:1])
    labels = None if image[2] is None else take_labels(backend, names[2], image[2], boxes.shape[0])
    return (*in_working_dtype(backend, options, [boxes], [scores])[1], labels)
