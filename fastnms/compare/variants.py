"""The built-in variants, and the settings at which any variant is tried."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import fastnms
from fastnms.facade.options import choose

Function: TypeAlias = Callable[..., Any]
Variant: TypeAlias = str | Function | tuple[str, Function]


def _by_iou(function: Function, **fixed: str) -> Function:
    return lambda boxes, scores, labels, iou_threshold: function(
        boxes, scores, labels=labels, iou_threshold=iou_threshold, **fixed
    )


def _by_sigma(function: Function) -> Function:
    return lambda boxes, scores, labels, sigma: function(boxes, scores, labels=labels, sigma=sigma)


VARIANTS = {
    "greedy": _by_iou(fastnms.nms),
    "diou": _by_iou(fastnms.nms, metric="diou"),
    "ios": _by_iou(fastnms.nms, metric="ios"),
    "linear": _by_iou(fastnms.soft_nms, method="linear"),
    "gaussian": _by_sigma(fastnms.soft_nms),
    "matrix": _by_sigma(fastnms.matrix_nms),
    "merged": _by_iou(fastnms.merge_boxes),
}


class Trial(NamedTuple):
    """A variant at one setting. A value that the variant does not take is None."""

    name: str
    iou: float | None
    sigma: float | None
    call: Function  # takes boxes, scores and labels


def _named(variant: Variant) -> tuple[str, Function]:
    if isinstance(variant, tuple):
        return variant
    if callable(variant):
        function = variant.func if isinstance(variant, partial) else variant
        return getattr(function, "__name__", type(function).__name__), variant
    return variant, choose("a variant", variant, VARIANTS)


def trials(variants: Iterable[Variant], ious: list[float], sigmas: list[float]) -> Iterator[Trial]:
    """Each variant at every value of the parameters `iou_threshold` and `sigma` that it has."""
    for name, function in map(_named, variants):
        bound = function.keywords if isinstance(function, partial) else {}
        free = inspect.signature(function).parameters.keys() - bound
        swept = {k: v for k, v in (("iou_threshold", ious), ("sigma", sigmas)) if k in free}
        for values in product(*swept.values()):
            setting = dict(zip(swept, values, strict=True))
            call = partial(function, **setting)
            yield Trial(name, setting.get("iou_threshold"), setting.get("sigma"), call)
