"""The built-in variants, and the settings at which any variant is tried."""

import inspect
import json
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

import fastnms
from fastnms.compare.images import Ints
from fastnms.facade.types import Floats

Function: TypeAlias = Callable[..., object]
Variant: TypeAlias = str | Function | tuple[str, Function]

LOWEST_DECAYED_SCORE = 0.001


@dataclass(frozen=True)
class BuiltIn:
    """A public function of fastnms, the parameter that is swept, and those that are not."""

    function: Function
    swept: str
    fixed: Mapping[str, str | float]

    def __call__(self, boxes: Floats, scores: Floats, labels: Ints, **setting: float) -> object:
        if self.function is fastnms.nms_many:
            batch: Callable[..., list[fastnms.Detections]] = fastnms.nms_many
            return batch([boxes], [scores], labels=[labels], **setting, **self.fixed)[0]
        return self.function(boxes, scores, labels=labels, **setting, **self.fixed)


_DECAYS = {"score_threshold": LOWEST_DECAYED_SCORE}
VARIANTS = {
    "greedy": BuiltIn(fastnms.nms, "iou_threshold", {}),
    "diou": BuiltIn(fastnms.nms, "iou_threshold", {"metric": "diou"}),
    "ios": BuiltIn(fastnms.nms, "iou_threshold", {"metric": "ios"}),
    "linear": BuiltIn(fastnms.soft_nms, "iou_threshold", {"method": "linear", **_DECAYS}),
    "gaussian": BuiltIn(fastnms.soft_nms, "sigma", _DECAYS),
    "matrix": BuiltIn(fastnms.matrix_nms, "sigma", _DECAYS),
    "merged": BuiltIn(fastnms.merge_boxes, "iou_threshold", {}),
    "fast": BuiltIn(fastnms.nms_many, "iou_threshold", {"method": "fast"}),
}


class Trial(NamedTuple):
    """A variant at one setting, which holds `iou_threshold`, `sigma`, both or neither."""

    name: str
    function: Function
    setting: dict[str, float]

    @property
    def is_greedy(self) -> bool:
        return self.function is VARIANTS["greedy"]

    def source(self, class_agnostic: bool, score: float | None = None) -> str:
        """Python for this trial on one image, keeping only the scores above `score` if given."""
        afterwards = "" if score is None else f"\n# then keep the scores above {score}"
        keywords: dict[str, str | float] = dict(self.setting)
        if not isinstance(self.function, BuiltIn):
            labels = "0 * labels" if class_agnostic else "labels"
            return _call(self.name, ["boxes", "scores", labels], keywords) + afterwards

        function, fixed = self.function.function, self.function.fixed
        keywords |= fixed
        # A `score_threshold` would take the weak boxes out of the means that merging makes.
        if score is not None and function is not fastnms.merge_boxes:
            floor = float(fixed.get("score_threshold", score))
            keywords["score_threshold"], afterwards = max(score, floor), ""
        arrays, ending = ["boxes", "scores", "labels=labels"], ""
        if function is fastnms.nms_many:
            arrays, ending = ["[boxes]", "[scores]", "labels=[labels]"], "[0]"
        name = f"fastnms.{function.__name__}"
        return _call(name, arrays[:2] if class_agnostic else arrays, keywords) + ending + afterwards


def _call(name: str, arrays: list[str], keywords: Mapping[str, str | float]) -> str:
    """Python for a call, on two lines if it is long."""
    start, options = ", ".join(arrays), [f"{k}={json.dumps(v)}" for k, v in keywords.items()]
    call = f"{name}({', '.join([start, *options])})"
    return call if len(call) <= 90 else f"{name}({start},\n    {', '.join(options)})"


def _import(name: str) -> Function:
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise ValueError(f"cannot import the variant {name}: {error}") from error
    if not callable(function):
        raise ValueError(f"the variant {name} is not a function")
    return function


def _named(variant: Variant) -> tuple[str, Function]:
    if callable(variant):
        function = variant.func if isinstance(variant, partial) else variant
        return getattr(function, "__name__", type(function).__name__), variant
    if isinstance(variant, tuple):
        return variant
    if isinstance(variant, str) and ":" in variant:
        return variant.replace(":", "."), _import(variant)
    if variant not in list(VARIANTS):
        names = ", ".join(map(repr, VARIANTS))
        raise ValueError(f"a variant must be one of {names} or module:function, got {variant!r}")
    return variant, VARIANTS[variant]


def _free_parameters(function: Function) -> set[str]:
    if isinstance(function, BuiltIn):
        return {function.swept}
    bound = function.keywords if isinstance(function, partial) else {}
    return inspect.signature(function).parameters.keys() - bound


def values_to_try(name: str, given: float | Sequence[float]) -> list[float]:
    """The distinct values of `iou` or `sigma`, checked before anything runs."""
    values = list(dict.fromkeys(np.ravel(given).tolist()))
    if not values:
        raise ValueError(f"{name} must have at least one value")
    for value in values:
        if type(value) not in (int, float):
            raise TypeError(f"{name} must hold numbers, got {value!r}")
        if name == "iou" and not 0 <= value <= 1:
            raise ValueError(f"iou_threshold must be from 0 to 1, got {value}")
        if name == "sigma" and not value > 0:
            raise ValueError(f"sigma must be above 0, got {value}")
    return values


def trials(variants: Iterable[Variant], ious: list[float], sigmas: list[float]) -> Iterator[Trial]:
    """Each variant at every value of the parameters `iou_threshold` and `sigma` that it has."""
    for name, function in map(_named, variants):
        free = _free_parameters(function)
        swept = {k: v for k, v in (("iou_threshold", ious), ("sigma", sigmas)) if k in free}
        for values in product(*swept.values()):
            yield Trial(name, function, dict(zip(swept, values, strict=True)))
