"""Boxes that nothing was tuned to, and the kinds of array that they may come in."""

from functools import cache
from importlib.util import find_spec

import numpy as np

import fastnms
from bench.workloads import how_many
from fastnms.compare.images import Candidates
from tests import scenes


@cache
def fresh(seed, count, **scene):
    """A few images of `count` boxes. For `scene`, see `scenes.make`."""
    seeds = [(seed, number) for number in range(how_many(count))]
    return [Candidates(*scenes.make(count, **scene, seed=seed)) for seed in seeds]


def _floats_as(dtype):
    return lambda array: array.astype(dtype) if array.dtype.kind == "f" else array


def _whole_boxes(array):
    """Scores stay fractions."""
    is_boxes = array.ndim >= 2 and array.max(initial=0) > 1
    return array.astype(np.int32) if is_boxes else array


def _column_slice(array):
    """As in `dets[:, :4]` and `dets[:, 4]`."""
    if array.ndim == 1:
        return np.pad(array[:, None], [(0, 0), (0, 5)])[:, 0]
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 2)])[..., :-2]


def _quantized(array):
    """Only scores: 8 bits would make all boxes alike."""
    if array.dtype.kind != "f" or abs(array).max(initial=0) > 1:
        return array
    return fastnms.Quantized(np.ceil(array * 255).astype(np.uint8), 1 / 255)


def _tensor(array):
    import torch

    return torch.from_numpy(array)


KINDS = {
    "float64": _floats_as(np.float64),
    "float16": _floats_as(np.float16),
    "integers": _whole_boxes,
    "column slices": _column_slice,
    "Fortran order": np.asfortranarray,
    "quantized": _quantized,
    "lists": np.ndarray.tolist,
} | ({"torch": _tensor} if find_spec("torch") else {})
