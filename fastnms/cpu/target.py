"""What the facade calls. Each function hands NumPy arrays to a kernel of `entries.py`.

Each gives None if an array or a value is refused. Those named `attempt_*` take a call's arrays as
they came, of which only the very first is known to be a NumPy array: a kernel looks at them in a
fraction of the time that Python would take. They load no kernel of another dtype than the call's.
The others take boxes and scores in the working dtype, with any strides.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TypeAlias

import numpy as np
from numpy import ndarray

from fastnms.cpu import loader
from fastnms.cpu.interpreter import PYTHON
from fastnms.cpu.own_metric import OwnMetric
from fastnms.rules import (
    FLOAT32,
    FLOAT64,
    LAYOUTS,
    MAX_CANDIDATES,
    Dtype,
    Flaw,
    Found,
    Head,
    HostArray,
    Image,
    Images,
    Method,
    Options,
    Output,
    Results,
    batch_axes,
    working_dtype,
)

# `(PYTHON, images, options, extras)`, which gives a tuple of arrays for each image.
_Compiled: TypeAlias = Callable[[object, Images, Options, object], Images | None]


class _ByDtype(dict[Dtype, _Compiled]):
    """One function of `entries.py` by working dtype, each loaded on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __missing__(self, dtype: Dtype) -> _Compiled:
        if dtype not in _WORKING_DTYPES:
            return _refuse
        return self.setdefault(dtype, loader.load(f"{self.name}_{dtype.name}"))


def _refuse(*_: object) -> None:
    """In place of a kernel, for a dtype that needs converting."""


_WORKING_DTYPES = {FLOAT32, FLOAT64}
_HEADS, _PAIRWISE = _ByDtype("run_heads"), _ByDtype("run_pairwise")
_FUSION, _MATRIX = _ByDtype("run_fusion"), _ByDtype("run_matrix")
_METHODS = {
    Method.GREEDY.value: _ByDtype("run_greedy"),
    Method.FAST.value: _MATRIX,
    Method.SOFT.value: _ByDtype("run_soft"),
    Method.MATRIX.value: _MATRIX,
}

# Formats whose rows the kernel can check itself, although they are no upright boxes.
_OTHER_BOXES = {key for key, layout in LAYOUTS.items() if layout.width and layout.shape}
_DETECTIONS = Output.DETECTIONS.value


def attempt_images(images: Images, options: Options, _: None) -> Found:
    boxes, scores, _ = images[0]
    dtype = boxes.dtype
    # Dtypes that are equal are nearly always the same object, which is quicker to see.
    if type(scores) is not ndarray or (scores.dtype is not dtype and scores.dtype != dtype):
        return None
    if options.shape is None:
        return _METHODS[options.method][dtype](PYTHON, images, options, None)
    if options.box_format in _OTHER_BOXES and options.output != _DETECTIONS:
        return _METHODS[options.method][dtype](PYTHON, images, options, _linked(options.shape))
    return None


def suppress(images: Sequence[Image], options: Options) -> Found:
    """Labels are int32, int64, uint64 or whole floats. Neighbours of one dtype share a call."""
    results: list[Results] = []
    for dtype, alike in groupby(images, lambda image: image[1].dtype):
        if (found := _run(_METHODS[options.method][dtype], tuple(alike), options)) is None:
            return None
        results += found
    return results


def _run(kernel: _Compiled, images: Images, options: Options) -> Found:
    if options.shape is None:
        return kernel(PYTHON, images, options, None)
    if options.function is None:
        readable = tuple((_readable(shapes), *others) for shapes, *others in images)
        found = kernel(PYTHON, readable, options, _linked(options.shape))
    else:
        found = ()
        for shapes, *others in images:  # each may need the function compiled for other rows
            metric = OwnMetric(options.function, shapes)
            image, linking = (*metric.rows, *others), _linked(options.shape, metric.address)
            if (one := metric.checked(kernel(PYTHON, (image,), options, linking))) is None:
                return None
            found += one
    if found is None or options.output != _DETECTIONS:
        return found
    # In place of other shapes than upright boxes, the kernel gives their rows.
    return [
        (_native(image[0][results[0]]), *results[1:])
        for image, results in zip(images, found, strict=True)
    ]


def _readable(shapes: HostArray) -> HostArray:
    """Only masks come in the other order of bytes, and zero is zero in either."""
    return shapes if shapes.dtype.isnative else shapes.view(shapes.dtype.newbyteorder())


def _native(shapes: HostArray) -> HostArray:
    return shapes.astype(shapes.dtype.newbyteorder("="), copy=False)


@lru_cache(maxsize=32)
def _linked(shape: str | None, context: int = 0, tally: int = 0) -> tuple[int, ...] | None:
    """The fields of `Linked`, in `kernels/shapes/general.py`."""
    return None if shape is None else (*loader.load(shape)(), context, tally)


def attempt_models(models: Images, options: Options, weights: HostArray | None) -> Found:
    dtype = models[0][0].dtype
    for boxes, scores, _ in models:
        if type(boxes) is not ndarray or type(scores) is not ndarray:
            return None
        if not (boxes.dtype is scores.dtype is dtype or boxes.dtype == scores.dtype == dtype):
            return None
    return _FUSION[dtype](PYTHON, (*models, (weights,)), options, None)


def fuse(models: Sequence[Image], options: Options, weights: HostArray | None) -> Found:
    """The models share their dtype. Either all their labels are uint64, or none."""
    return _FUSION[models[0][1].dtype](PYTHON, (*models, (weights,)), options, None)


def attempt_head(heads: Images, options: Options, by_class: object) -> Found:
    """For one image's boxes, scores and objectness, if no option goes `by_class`."""
    boxes, scores, objectness = heads[0]
    if type(scores) is not ndarray or scores.size > MAX_CANDIDATES:
        return None
    if by_class or options.shape or _caps_across_classes(options):
        return None
    if objectness is None:
        dtype = working_dtype(boxes, scores)
    elif type(objectness) is ndarray:
        dtype = working_dtype(boxes, scores, objectness)
    else:
        return None
    images = _HEADS[dtype](PYTHON, heads, options, None)
    return images and _METHODS[options.method][dtype](PYTHON, images, options, None)


def _caps_across_classes(options: Options) -> bool:
    return options.class_agnostic and options.max_per_class < MAX_CANDIDATES


def detect(head: Head, options: Options) -> Found:
    """The head's arrays are 8-bit integers, float16, float32 or of the working dtype."""
    boxes, scores, objectness, thresholds, codings, dtype = head
    heads: Images = ((boxes, scores, objectness, thresholds),)
    if scores.ndim == 3:
        weights = [None] * len(scores) if objectness is None else objectness
        heads = tuple((*image, thresholds) for image in zip(boxes, scores, weights, strict=True))
        if not heads:
            return ()
    # Each candidate's box, score, class and row: an image, with two arrays more.
    if (images := _HEADS[dtype](PYTHON, heads, options, codings)) is None:
        return None
    if thresholds is not None and options.multiplies_scores:
        images = tuple((*image, thresholds[image[2]]) for image in images)
    kernel = _METHODS[options.method][dtype]
    if not _caps_across_classes(options):
        return _run(kernel, images, options)
    found = [_cap_classes(kernel, image, options, scores.shape[-1]) for image in images]
    return found if all(found) else None


def _cap_classes(kernel: _Compiled, image: Image, options: Options, classes: int) -> Results:
    """The first `max_per_class` of each class, then the first `max_output`. No arrays if refused.

    A result that is over its class's cap still suppresses, so ever more are asked for.
    """
    reachable = np.minimum(np.bincount(image[2], minlength=classes), options.max_per_class).sum()
    wanted = asked = min(options.max_output, int(reachable))
    uncapped = options._replace(max_per_class=MAX_CANDIDATES)
    while found := _run(kernel, (image,), uncapped._replace(max_output=asked)):
        by_class = np.argsort(found[0][2], kind="stable")
        labels = found[0][2][by_class]
        rank = np.arange(len(labels)) - np.searchsorted(labels, labels)
        kept = np.sort(by_class[rank < options.max_per_class])[:wanted]
        if len(kept) == wanted or len(labels) < asked:
            return tuple(field[kept] for field in found[0])
        asked = min(4 * asked, MAX_CANDIDATES)
    return ()


def attempt_pair(sets: Images, options: Options, _: None) -> Found:
    first, second, _ = sets[0]
    dtype = first.dtype
    if type(second) is not ndarray or (second.dtype is not dtype and second.dtype != dtype):
        return None
    return None if options.shape else _PAIRWISE[dtype](PYTHON, sets, options, None)


def pairwise(first: HostArray, second: HostArray, options: Options, dtype: Dtype) -> Found:
    """The metric between all pairs, as one result of `[..., N, M]`. Batch axes broadcast."""
    kernel, batches = _PAIRWISE[dtype], (batch_axes(first, options), batch_axes(second, options))
    if options.function is not None:
        metric = OwnMetric(options.function, first, second)
        linking = _linked(options.shape, metric.address)
        return metric.checked(kernel(PYTHON, (tuple(metric.rows),), options, linking))
    first, second, linking = _readable(first), _readable(second), _linked(options.shape)
    if not any(batches):
        return kernel(PYTHON, ((first, second),), options, linking)

    batch = np.broadcast_shapes(*batches)
    first = np.broadcast_to(first, batch + first.shape[len(batches[0]) :])
    second = np.broadcast_to(second, batch + second.shape[len(batches[1]) :])
    out = np.empty((*batch, first.shape[len(batch)], second.shape[len(batch)]), dtype)
    for index in np.ndindex(batch):
        if (found := kernel(PYTHON, ((first[index], second[index]),), options, linking)) is None:
            return None
        out[index] = found[0][0]
    return [(out,)]


def count_flaws(shapes: HostArray, options: Options) -> dict[Flaw, int]:
    """How many have each flaw. They are no upright boxes, and their coordinates are in range."""
    tally = np.zeros(len(Flaw), np.int64)
    linking = _linked(options.shape, tally=tally.ctypes.data)
    _PAIRWISE[shapes.dtype](PYTHON, ((shapes, shapes[:0]),), options, linking)
    return dict(zip(Flaw, tally.tolist(), strict=True))
