"""The `Request` of each function but `multiclass_nms`, which has `heads.py`."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from fastnms.cpu import target as cpu
from fastnms.cuda.libraries import type_name
from fastnms.facade import diagnosis
from fastnms.facade.arrays import (
    check_count,
    in_working_dtype,
    take_boxes,
    take_image,
    working_dtype,
)
from fastnms.facade.driver import drive
from fastnms.facade.host import Host
from fastnms.rules import Array, BoxFormat, Image, Options, Results, batch_axes

_WEIGHT_RANGE = 1e30  # past it, a weak model's weighted scores would vanish in float32


def suppress(
    images: tuple[Image, ...],
    options: Options,
    device: object,
    unit: str = "",
    labels: str = "labels",
) -> Sequence[Results]:
    """Run a method on each image. The last two arguments are words for errors."""
    found = None
    if images and device is None:
        found = cpu.attempt(images, options) or on_tensors(images, options)
    return found or drive(Images(images, options, unit, labels), device)


def on_tensors(
    images: tuple[Image, ...], options: Options, extras: object = None
) -> list[Results] | None:
    """`cpu.attempt` for plain CPU tensors, in a third of the driver's time."""
    torch, first = sys.modules.get("torch"), images[0][0]
    if torch is None or type(first) is not torch.Tensor or not first.is_cpu:
        return None
    arrays, results = [], []  # plain loops, since a comprehension costs a twentieth of the call
    try:
        for boxes, scores, labels in images:
            arrays.append(
                (boxes.numpy(), scores.numpy(), None if labels is None else labels.numpy())
            )
    except (AttributeError, RuntimeError, TypeError):  # one is no tensor, or NumPy cannot share it
        return None
    for found in cpu.attempt(tuple(arrays), options, extras) or ():
        results.append(tuple(map(torch.from_numpy, found)))
    return results


def overlaps(first: object, second: object, options: Options, device: object) -> Array:
    found = cpu.attempt_pairwise(first, second, options) if device is None else None
    return (found or drive(Pair(first, second, options), device)[0])[0]


def zipped(boxes: Any, scores: Any, labels: Any, unit: str) -> tuple[Image, ...]:
    """From sequences that hold an array per `unit`: an image, or a model."""
    given = {"boxes": boxes, "scores": scores} | ({} if labels is None else {"labels": labels})
    for name, sequence in given.items():
        if type(sequence) is not list and (
            isinstance(sequence, str | Mapping | Set) or not hasattr(sequence, "__len__")
        ):
            raise TypeError(
                f"{name} must be a sequence with an array per {unit}, got {type_name(sequence)}"
            )
        if len(sequence) != len(boxes):
            raise ValueError(f"{name} has {len(sequence)} {unit}s, but boxes has {len(boxes)}")
    images = tuple(
        zip(boxes, scores, [None] * len(boxes) if labels is None else labels, strict=True)
    )
    for image in images if labels is not None else ():
        if image[2] is None:
            raise TypeError(f"labels must have an array for every {unit}, but one is None")
    return images


@dataclass(slots=True)
class Images:
    given: Sequence[Image]
    options: Options
    unit: str  # what to call an image in an error, if there may be several
    labels: str = "labels"  # what the function calls them
    images: Sequence[Image] = ()  # converted

    def arrays(self) -> Iterable[object]:
        return chain.from_iterable(self.given)

    def convert(self, backend: Host) -> None:
        self.images = [
            take_image(
                backend, image, self.options, ("boxes" + of, "scores" + of, self.labels + of)
            )
            for image, of in self._named(self.given)
        ]

    def run(self, backend: Host) -> Sequence[Results]:
        return backend.target.suppress(self.images, self.options) if self.images else ()

    def diagnose(self, backend: Host) -> None:
        for (boxes, scores, _), of in self._named(self.images):
            diagnosis.check_image(
                backend.to_numpy(boxes), backend.to_numpy(scores), self.options, of
            )

    def _named(self, images: Sequence[Image]) -> list[tuple[Image, str]]:
        unit = self.unit
        return [(image, unit and f" of {unit} {n}") for n, image in enumerate(images)]


@dataclass(slots=True)
class Models(Images):
    """Of weighted boxes fusion, which always runs on the CPU."""

    weights: Array = None

    def convert(self, backend: Host) -> None:
        Images.convert(self, backend)
        check_count("boxes", sum(len(model[1]) for model in self.images))
        # A model that found nothing has no say in the dtypes.
        found = [model for model in self.images if len(model[1])] or self.images
        dtype = working_dtype(*(model[1] for model in found))
        unsigned = [model[2] for model in found if model[2].dtype == np.uint64]
        if len(unsigned) < len(found) and any(
            labels.max(initial=0) >= np.uint64(2**63) for labels in unsigned
        ):
            raise ValueError("labels of 2**63 or more need every model's labels to be uint64")
        dtypes = dtype, dtype, np.dtype(np.uint64 if len(unsigned) == len(found) else np.int64)
        self.images = [tuple(map(backend.convert, model, dtypes)) for model in self.images]

    def run(self, backend: Host) -> Sequence[Results]:
        return cpu.fuse(self.images, self.weights, self.options)


def take_weights(backend: Host, given: object, count: int) -> Array:
    weights = backend.take("weights", given)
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


@dataclass(slots=True)
class Pair:
    """Of `box_iou`."""

    first: Array
    second: Array
    options: Options
    dtype: np.dtype[Any] = field(init=False)

    def arrays(self) -> Iterable[object]:
        return self.first, self.second

    def convert(self, backend: Host) -> None:
        options = self.options
        first = take_boxes(backend, "boxes1", self.first, options, batched=True)
        second = take_boxes(backend, "boxes2", self.second, options, batched=True)
        self.dtype, (self.first, self.second) = in_working_dtype(
            backend, options, [first, second], []
        )
        if options.box_format == BoxFormat.MASK or options.function is not None:
            rows = first.shape[1:], second.shape[1:]
            if rows[0] != rows[1] and first.shape[0] and second.shape[0]:
                raise ValueError(
                    f"boxes1 and boxes2 must have rows of one shape, "
                    f"got {list(rows[0])} and {list(rows[1])}"
                )
        try:
            if any(batches := self._batch_axes()):
                np.broadcast_shapes(*batches)
        except ValueError:
            raise ValueError(
                f"the leading axes of boxes1 and boxes2 must broadcast, "
                f"got {list(first.shape)} and {list(second.shape)}"
            ) from None

    def run(self, backend: Host) -> Sequence[Results]:
        return [(backend.target.pairwise(self.first, self.second, self.options, self.dtype),)]

    def diagnose(self, backend: Host) -> None:
        for name, array, batch in zip(
            ("boxes1", "boxes2"), self.arrays(), self._batch_axes(), strict=True
        ):
            boxes = backend.to_numpy(array)
            for index in np.ndindex(batch):
                diagnosis.check_boxes(f"{name}{list(index) or ''}", boxes[index], self.options)

    def _batch_axes(self) -> list[tuple[int, ...]]:
        return [batch_axes(array, self.options) for array in (self.first, self.second)]
