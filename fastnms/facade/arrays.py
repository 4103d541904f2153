"""Reads the caller's arrays: their kind, dtype and shape."""

import sys
from collections.abc import Callable, Mapping, Set
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from fastnms import cpu
from fastnms.facade.options import choose
from fastnms.rules import MAX_CANDIDATES, BoxFormat, Rule

ArrayLike: TypeAlias = Any  # an array, a tensor or nested lists
Array: TypeAlias = Any  # an array or a tensor, of the same kind as the input

FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_ROTATED = BoxFormat.CXCYWHA.value
_NAMES = "boxes", "scores", "labels"


class Host:
    """Where a call runs: here, on NumPy arrays. It is the bridge from and to the caller's kind."""

    target: Any = cpu

    def __init__(self, give: Callable[[Any], Array] = lambda array: array) -> None:
        self.give = give

    def take(self, name: str, value: ArrayLike) -> Any:
        """`value` as a real-valued array, without a copy where there can be none."""
        if type(value) is not ndarray:
            value = _to_numpy(name, value)
        if value.dtype.kind not in "fiub":
            if value.dtype.name != "bfloat16":
                raise TypeError(f"{name} must hold real numbers, got dtype {value.dtype}")
            return value.astype(FLOAT32)
        return value

    def convert(self, array: Any, dtype: np.dtype[Any]) -> Any:
        return array if array.dtype is dtype else np.require(array, dtype, "A")

    def whole_numbers(self, name: str, labels: Any) -> Any:
        """Labels as int32, int64 or uint64."""
        kind, size = labels.dtype.kind, labels.itemsize
        if kind != "f":
            wide = np.dtype(f"{kind}8") if size == 8 else _INT64
            return self.convert(labels, _INT32 if size < 4 or (kind, size) == ("i", 4) else wide)
        with np.errstate(invalid="ignore"):
            whole = labels.astype(_INT64)
            wrong = whole != labels
            if size > 2:
                wrong |= labels >= 2.0**63  # which Arm rounds to a value that compares equal
        if wrong.any():
            row = wrong.argmax()
            raise ValueError(
                f"{name} must hold whole numbers that fit int64, but row {row} is {labels[row]}"
            )
        return whole

    def to_numpy(self, array: Any) -> Any:
        return array


NUMPY = Host()


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _to_numpy(name: str, value: ArrayLike) -> Any:
    if _is_tensor(value):
        if value.dtype is sys.modules["torch"].bfloat16:
            value = value.float()
        return value.numpy(force=True)
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray):
        raise TypeError(f"{name} is a masked array; expected a plain one, without the masked rows")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def locate(device: object, *arrays: ArrayLike) -> Host:
    """Where a call with these arrays runs."""
    if device is not None:
        choose("device", device, {None: None, "cpu": None})
    for array in arrays:
        if _is_tensor(array):
            return Host(sys.modules["torch"].from_numpy)
    return NUMPY


def working_dtype(*arrays: Any) -> np.dtype[Any]:
    """`np.result_type(*arrays, np.float32)`, but at most float64."""
    for array in arrays:
        if array.dtype.itemsize > (4 if array.dtype.kind == "f" else 2):
            return FLOAT64
    return FLOAT32


def box_width(rule: Rule) -> int:
    return 5 if rule.box_format == _ROTATED else 4


def check_count(name: str, count: int) -> None:
    if count > MAX_CANDIDATES:
        raise ValueError(f"{name} has {count} candidates; fewer than 2**31 are supported")


def take_boxes(place: Host, name: str, value: ArrayLike, rule: Rule) -> Any:
    boxes, width = place.take(name, value), box_width(rule)
    if boxes.shape == (0,):
        return boxes.reshape(0, width)
    if len(boxes.shape) != 2 or boxes.shape[1] != width:
        raise ValueError(f"{name} must have shape [N, {width}], got {list(boxes.shape)}")
    check_count(name, boxes.shape[0])
    return boxes


def _take_column(place: Host, name: str, value: ArrayLike, count: int) -> Any:
    column = place.take(name, value)
    if column.shape == (count, 1):
        return column[:, 0]
    if column.shape != (count,):
        raise ValueError(f"{name} must have shape [{count}], one per box, got {list(column.shape)}")
    return column


def is_ready(boxes: ArrayLike, scores: ArrayLike, labels: ArrayLike, rule: Rule) -> bool:
    """Whether `take_image` would return these as they are. Asking takes a fraction of its time."""
    if type(boxes) is not ndarray or type(scores) is not ndarray or scores.ndim != 1:
        return False
    count, dtype = len(scores), scores.dtype
    return (
        (dtype is FLOAT32 or dtype is FLOAT64)
        and boxes.dtype is dtype
        and boxes.shape == (count, 5 if rule.box_format == _ROTATED else 4)
        and count <= MAX_CANDIDATES
        and (
            labels is None
            or (
                type(labels) is ndarray
                and (labels.dtype is _INT64 or labels.dtype is _INT32)
                and labels.shape == (count,)
            )
        )
    )


def take_image(
    place: Host,
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike,
    rule: Rule,
    names: tuple[str, ...] = _NAMES,
) -> tuple[Any, Any, Any]:
    """One image's arrays as the targets take them."""
    boxes = take_boxes(place, names[0], boxes, rule)
    scores = _take_column(place, names[1], scores, boxes.shape[0])
    if labels is not None:
        labels = place.whole_numbers(
            names[2], _take_column(place, names[2], labels, boxes.shape[0])
        )
    dtype = working_dtype(boxes, scores)
    return place.convert(boxes, dtype), place.convert(scores, dtype), labels


def take_images(
    boxes: Any, scores: Any, labels: Any, rule: Rule, device: object, unit: str
) -> tuple[Host, list[tuple[Any, Any, Any]]]:
    """`take_image` for sequences that hold an array per `unit`: an image, or a model."""
    given = {"boxes": boxes, "scores": scores} | ({} if labels is None else {"labels": labels})
    for name, sequence in given.items():
        if isinstance(sequence, str | Mapping | Set) or not hasattr(sequence, "__len__"):
            raise TypeError(
                f"{name} must be a sequence with an array per {unit}, got {type(sequence).__name__}"
            )
        if len(sequence) != len(boxes):
            raise ValueError(f"{name} has {len(sequence)} {unit}s, but boxes has {len(boxes)}")
    images = list(
        zip(boxes, scores, [None] * len(boxes) if labels is None else labels, strict=True)
    )
    if labels is not None and any(image[2] is None for image in images):
        raise TypeError(f"labels must have an array for every {unit}, but one is None")
    if device is None and all([is_ready(*image, rule) for image in images]):
        return NUMPY, images
    place = locate(device, *chain.from_iterable(images))
    return place, [
        take_image(place, *image, rule, tuple(f"{name} of {unit} {number}" for name in _NAMES))
        for number, image in enumerate(images)
    ]
