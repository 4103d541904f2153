"""What the facade calls. Each function hands NumPy arrays to a kernel of `entries.py`.

Boxes and scores share the working dtype, and any strides will do. A bad value raises `BadValues`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy import ndarray

from fastnms.cpu import loader
from fastnms.cpu.interpreter import PYTHON
from fastnms.cpu.own_metric import OwnMetric
from fastnms.rules import (
    LAYOUTS,
    MAX_CANDIDATES,
    UPRIGHT,
    BadValues,
    Codings,
    Flaw,
    Head,
    Image,
    Method,
    Options,
    Output,
    Results,
    Selection,
    batch_axes,
)

Array: TypeAlias = ndarray[Any, np.dtype[Any]]
Found = TypeVar("Found")

_FLOAT32, _PLAIN = np.dtype(np.float32), Codings()


class _Entry(dict[np.dtype[Any], Callable[..., Any]]):
    """One function of `entries.py` by working dtype, each loaded on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __missing__(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        return self.setdefault(dtype, loader.load(f"{self.name}_{dtype.name}"))


_HEADS, _PAIRWISE, _MATRIX = _Entry("run_heads"), _Entry("run_pairwise"), _Entry("run_matrix")
_METHODS = {
    Method.GREEDY.value: _Entry("run_greedy"),
    Method.FAST.value: _MATRIX,
    Method.SOFT.value: _Entry("run_soft"),
    Method.MATRIX.value: _MATRIX,
    Method.FUSION.value: _Entry("run_fusion"),
}

# Formats whose rows the kernel can check itself, although they are no upright boxes.
_OTHER_BOXES = {key for key, layout in LAYOUTS.items() if layout.width and layout.shape != UPRIGHT}
_DETECTIONS = Output.DETECTIONS.value


def _accepted(found: Found | None) -> Found:
    if found is None:
        raise BadValues
    return found


def attempt(
    images: tuple[Image, ...], options: Options, extras: object = None
) -> tuple[Results, ...] | None:
    """`suppress` or `fuse` for unchecked input, or None if it needs checking or converting.

    `extras` is what `fuse` gives its kernel. A kernel looks at the arrays in a fraction of
    the time that Python would take.
    """
    scores = images[0][1]
    # `get` loads nothing: which dtype's kernel is worth loading is for the facade to decide.
    kernel = _METHODS[options.method].get(scores.dtype) if type(scores) is ndarray else None
    if kernel is None:
        return None
    if options.shape is UPRIGHT:
        return kernel(PYTHON, images, options, extras)
    if options.box_format in _OTHER_BOXES and options.output != _DETECTIONS:
        return kernel(PYTHON, images, options, _linked(options.shape))
    return None


def suppress(images: Sequence[Image], options: Options) -> list[Results]:
    """Labels are int32, int64, uint64 or whole floats. Neighbours of one dtype share a call."""
    results: list[Results] = []
    for dtype, alike in groupby(images, lambda image: image[1].dtype):
        results += _run(_METHODS[options.method][dtype], tuple(alike), options)
    return results


def _run(kernel: Callable[..., Any], images: tuple[Image, ...], options: Options) -> list[Results]:
    if options.shape is UPRIGHT:
        return _accepted(kernel(PYTHON, images, options, None))
    if options.function is None:
        readable = tuple((_readable(shapes), *others) for shapes, *others in images)
        found = _accepted(kernel(PYTHON, readable, options, _linked(options.shape)))
    else:
        found = []
        for shapes, *others in images:  # each may need the function compiled for other rows
            metric = OwnMetric(options.function, shapes)
            image, shape = (*metric.rows, *others), _linked(options.shape, metric.address)
            found += _accepted(metric.checked(kernel(PYTHON, (image,), options, shape)))
    if options.output != _DETECTIONS:
        return found
    # In place of other shapes than upright boxes, the kernel gives their rows.
    return [
        (_native(image[0][results[0]]), *results[1:])
        for image, results in zip(images, found, strict=True)
    ]


def _readable(shapes: Array) -> Array:
    """Only masks come in the other order of bytes, and zero is zero in either."""
    return shapes if shapes.dtype.isnative else shapes.view(shapes.dtype.newbyteorder())


def _native(shapes: Array) -> Array:
    return shapes.astype(shapes.dtype.newbyteorder("="), copy=False)


@lru_cache(maxsize=32)
def _linked(shape: str, context: int = 0, tally: int = 0) -> tuple[int, ...] | None:
    """What `shapes.general.linked` reads."""
    return None if shape is UPRIGHT else (*loader.load(shape)(), context, tally)


def fuse(models: Sequence[Image], weights: Array | None, options: Options) -> Sequence[Results]:
    """The models share their dtype. Either all their labels are uint64, or none."""
    kernel = _METHODS[options.method][models[0][1].dtype]
    return _accepted(kernel(PYTHON, tuple(models), options, (weights,)))


def attempt_head(
    arrays: tuple[Any, ...], options: Options, selection: Selection
) -> tuple[Results, ...] | None:
    """What `attempt` is to `suppress`, for one image's boxes, scores and objectness in float32."""
    scores, kernel = arrays[1], _HEADS.get(_FLOAT32)
    if not kernel or type(scores) is not ndarray or scores.size > MAX_CANDIDATES:
        return None
    if options.shape is not UPRIGHT or _caps_across_classes(options):
        return None
    images = kernel(PYTHON, (arrays,), options, selection, _PLAIN)
    return images and attempt(images, options)


def _caps_across_classes(options: Options) -> bool:
    return options.class_agnostic and options.max_per_class < MAX_CANDIDATES


def detect(head: Head, options: Options, selection: Selection) -> Sequence[Results]:
    """The head's arrays are 8-bit integers, float16, float32 or of the working dtype."""
    boxes, scores, objectness, thresholds, codings, dtype = head
    heads: tuple[tuple[Array | None, ...], ...] = ((boxes, scores, objectness, thresholds),)
    if scores.ndim == 3:
        weights = [None] * len(scores) if objectness is None else objectness
        heads = tuple((*image, thresholds) for image in zip(boxes, scores, weights, strict=True))
        if not heads:
            return ()
    # Each candidate's box, score, class and row: an image, with two arrays more.
    images = _accepted(_HEADS[dtype](PYTHON, heads, options, selection, codings))
    if thresholds is not None and options.multiplies_scores:
        images = tuple((*image, thresholds[image[2]]) for image in images)
    kernel = _METHODS[options.method][dtype]
    if _caps_across_classes(options):
        classes = scores.shape[-1]
        return [_cap_classes(kernel, image, options, classes) for image in images]
    return _run(kernel, images, options)


def _cap_classes(
    kernel: Callable[..., Any], image: Image, options: Options, classes: int
) -> Results:
    """The first `max_per_class` of each class, and then the first `max_output` of those.

    A result that is over its class's cap still suppresses, so ever more are asked for.
    """
    reachable = np.minimum(np.bincount(image[2], minlength=classes), options.max_per_class).sum()
    wanted = asked = min(options.max_output, int(reachable))
    while True:
        uncapped = options._replace(max_output=asked, max_per_class=MAX_CANDIDATES)
        (found,) = _run(kernel, (image,), uncapped)
        by_class = np.argsort(found[2], kind="stable")
        labels = found[2][by_class]
        rank = np.arange(len(labels)) - np.searchsorted(labels, labels)
        kept = np.sort(by_class[rank < options.max_per_class])[:wanted]
        if len(kept) == wanted or len(labels) < asked:
            return tuple(field[kept] for field in found)
        asked = min(4 * asked, MAX_CANDIDATES)


def attempt_pairwise(first: object, second: object, options: Options) -> Results | None:
    """What `attempt` is to `suppress`."""
    if type(first) is ndarray and options.shape is UPRIGHT:
        kernel = _PAIRWISE.get(first.dtype)
        return kernel(PYTHON, (first, second), options, None) if kernel else None
    return None


def pairwise(first: Array, second: Array, options: Options, dtype: np.dtype[Any]) -> Array:
    """The metric between all pairs, `[..., N, M]`. Batch axes broadcast."""
    kernel, batches = _PAIRWISE[dtype], (batch_axes(first, options), batch_axes(second, options))
    if options.function is not None:
        metric = OwnMetric(options.function, first, second)
        shape = _linked(options.shape, metric.address)
        return _accepted(metric.checked(kernel(PYTHON, (*metric.rows,), options, shape)))[0]
    first, second, shape = _readable(first), _readable(second), _linked(options.shape)
    if not any(batches):
        return _accepted(kernel(PYTHON, (first, second), options, shape))[0]

    batch = np.broadcast_shapes(*batches)
    first = np.broadcast_to(first, batch + first.shape[len(batches[0]) :])
    second = np.broadcast_to(second, batch + second.shape[len(batches[1]) :])
    out = np.empty((*batch, first.shape[len(batch)], second.shape[len(batch)]), dtype)
    for index in np.ndindex(batch):
        out[index] = _accepted(kernel(PYTHON, (first[index], second[index]), options, shape))[0]
    return out


def count_flaws(shapes: Array, options: Options) -> dict[Flaw, int]:
    """How many have each flaw. They are no upright boxes, and their coordinates are in range."""
    tally = np.zeros(len(Flaw), np.int64)
    linking = _linked(options.shape, tally=tally.ctypes.data)
    _PAIRWISE[shapes.dtype](PYTHON, (shapes, shapes[:0]), options, linking)
    return dict(zip(Flaw, tally.tolist(), strict=True))
