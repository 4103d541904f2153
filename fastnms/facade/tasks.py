"""What differs between the public functions on their route: two functions for each kind of call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastnms.cpu import target as cpu
from fastnms.facade import diagnosis
from fastnms.facade.arrays import (
    check_count,
    in_working_dtype,
    take_boxes,
    take_column,
    take_labels,
)
from fastnms.facade.backends import Host
from fastnms.facade.heads import run_head
from fastnms.rules import BoxFormat, Found, Image, Images, Options, batch_axes, working_dtype


@dataclass(slots=True)
class Task:
    """Both take the caller's images, the options and the call's extras.

    `quick` offers the arrays to a CPU kernel as they are, and gives None if they do not suit it.
    `careful` checks and converts them for a backend, and runs its target. If that refuses a value,
    it raises the error that names it, or gives None if it finds no such value.
    """

    quick: Callable[[Images, Options, Any], Found]
    careful: Callable[[Host, Images, Options, Any], Found]


def _convert(backend: Host, given: Images, options: Options, unit: str, name: str) -> list[Image]:
    """In errors, `unit` is the word for an image if there may be several, and `name` for labels."""
    images: list[Image] = []
    for number, (boxes, scores, labels) in enumerate(given):
        of = unit and f" of {unit} {number}"
        boxes = take_boxes(backend, "boxes" + of, boxes, options)
        scores = take_column(backend, "scores" + of, scores, boxes.shape[:1])
        if labels is not None:
            labels = take_labels(backend, name + of, labels, boxes.shape[0])
        _, (boxes, scores) = in_working_dtype(backend, options, [boxes], [scores])
        images.append((boxes, scores, labels))
    return images


def _diagnose(backend: Host, images: Sequence[Image], options: Options, unit: str) -> None:
    for number, (boxes, scores, _) in enumerate(images):
        of = unit and f" of {unit} {number}"
        diagnosis.check_image(backend.to_numpy(boxes), backend.to_numpy(scores), options, of)


def _run_images(
    unit: str, labels_name: str, backend: Host, given: Images, options: Options, _: None
) -> Found:
    images = _convert(backend, given, options, unit, labels_name)
    found = backend.target.suppress(images, options) if images else ()
    if found is None:
        _diagnose(backend, images, options, unit)
    return found


def _run_models(backend: Host, given: Images, options: Options, weights: Any) -> Found:
    """Weighted boxes fusion always runs on the CPU."""
    models = _convert(backend, given, options, "model", "labels")
    check_count("boxes", sum(len(model[1]) for model in models))
    # A model that found nothing has no say in the dtypes.
    voters = [model for model in models if len(model[1])] or models
    dtype = working_dtype(*(model[1] for model in voters))
    unsigned = [model[2] for model in voters if model[2].dtype == np.uint64]
    if len(unsigned) < len(voters) and any(
        labels.max(initial=0) >= np.uint64(2**63) for labels in unsigned
    ):
        raise ValueError("labels of 2**63 or more need every model's labels to be uint64")
    dtypes = dtype, dtype, np.dtype(np.uint64 if len(unsigned) == len(voters) else np.int64)
    models = [tuple(map(backend.convert, model, dtypes)) for model in models]

    found = cpu.fuse(models, options, weights)
    if found is None:
        _diagnose(backend, models, options, "model")
    return found


def _run_pair(backend: Host, given: Images, options: Options, _: None) -> Found:
    first = take_boxes(backend, "boxes1", given[0][0], options, batched=True)
    second = take_boxes(backend, "boxes2", given[0][1], options, batched=True)
    dtype, (first, second) = in_working_dtype(backend, options, [first, second], [])
    if options.box_format == BoxFormat.MASK or options.function is not None:
        rows = first.shape[1:], second.shape[1:]
        if rows[0] != rows[1] and first.shape[0] and second.shape[0]:
            raise ValueError(
                f"boxes1 and boxes2 must have rows of one shape, "
                f"got {list(rows[0])} and {list(rows[1])}"
            )
    try:
        if any(batches := (batch_axes(first, options), batch_axes(second, options))):
            np.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(
            f"the leading axes of boxes1 and boxes2 must broadcast, "
            f"got {list(first.shape)} and {list(second.shape)}"
        ) from None

    found = backend.target.pairwise(first, second, options, dtype)
    if found is None:
        for name, array in ("boxes1", first), ("boxes2", second):
            boxes = backend.to_numpy(array)
            for index in np.ndindex(batch_axes(boxes, options)):
                diagnosis.check_boxes(f"{name}{list(index) or ''}", boxes[index], options)
    return found


ONE_IMAGE = Task(cpu.attempt_images, partial(_run_images, "", "labels"))
ONE_IMAGE_WITH_IDXS = Task(cpu.attempt_images, partial(_run_images, "", "idxs"))
MANY_IMAGES = Task(cpu.attempt_images, partial(_run_images, "image", "labels"))
MODELS = Task(cpu.attempt_models, _run_models)  # its extras are the weights
HEAD = Task(cpu.attempt_head, run_head)  # its image is boxes, scores and objectness
PAIR = Task(cpu.attempt_pair, _run_pair)  # its image is two sets of boxes, and None
