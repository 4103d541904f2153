"""Turns keyword arguments into a checked `Rule`."""

import math
import numbers
from collections.abc import Callable, Mapping
from functools import lru_cache
from inspect import unwrap
from typing import Any, Literal, TypeAlias, TypeVar

from fastnms.rules import MAX_CANDIDATES, BoxFormat, Method, Metric, Rule, Selection

BoxFormatName: TypeAlias = Literal["xyxy", "xywh", "cxcywh", "cxcywha"]
MetricName: TypeAlias = Literal["iou", "ios", "diou"]
DecayName: TypeAlias = Literal["gaussian", "linear"]
MethodName: TypeAlias = Literal["greedy", "linear", "gaussian", "matrix"]
DeviceName: TypeAlias = Literal["cpu", "cuda"] | None

Choice = TypeVar("Choice")
Checked = TypeVar("Checked")

GREEDY = Method.GREEDY.value
SOFT_METHODS = {"gaussian": Method.GAUSSIAN.value, "linear": Method.LINEAR.value}
MATRIX_METHODS = {"gaussian": Method.MATRIX_GAUSSIAN.value, "linear": Method.MATRIX_LINEAR.value}
METHODS = {"greedy": GREEDY, **SOFT_METHODS, "matrix": Method.MATRIX_GAUSSIAN.value}

_FLAGS = {False: False, True: True}
_BOX_FORMATS = {member.name.lower(): member.value for member in BoxFormat}
_METRICS = {member.name.lower(): member.value for member in Metric}


def choose(name: str, value: object, choices: Mapping[Any, Choice]) -> Choice:
    try:
        return choices[value]
    except (KeyError, TypeError):
        expected = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {expected}, got {value!r}") from None


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if value != value:
        raise ValueError(f"{name} must be a number, got NaN")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None


def _cap(name: str, value: object) -> int:
    if value is None:
        return MAX_CANDIDATES
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer or None, got {value!r}")
    if int(value) < 0:
        raise ValueError(f"{name} must not be negative, got {value}")
    return min(int(value), MAX_CANDIDATES)


def _plain(value: Any) -> Any:
    """An array or tensor of rank 0 as the number that it holds."""
    return value.item() if getattr(value, "shape", None) == () else value


@lru_cache(maxsize=256, typed=True)
def _rule(
    iou_threshold: object,
    score_threshold: object,
    max_output: object,
    box_format: object,
    pixel_offset: object,
    metric: object,
    method: int = GREEDY,
    sigma: object = 1.0,
    max_per_class: object = None,
) -> Rule:
    """Raises `TypeError` for any mutable value, so that none is ever remembered."""
    threshold, spread = _number("iou_threshold", iou_threshold), _number("sigma", sigma)
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {iou_threshold}")
    if spread <= 0:
        raise ValueError(f"sigma must be above 0, got {sigma}")
    rule = Rule(
        box_format=choose("box_format", box_format, _BOX_FORMATS),
        pixel_offset=choose(
            "pixel_offset", _number("pixel_offset", pixel_offset), {0: 0.0, 1: 1.0}
        ),
        metric=choose("metric", metric, _METRICS),
        method=method,
        iou_threshold=threshold if method in (GREEDY, Method.LINEAR) else 0.0,
        sigma=max(spread, 1e-300),  # so that its inverse is finite
        score_threshold=math.nan
        if score_threshold is None
        else _number("score_threshold", score_threshold),
        max_output=_cap("max_output", max_output),
        max_per_class=_cap("max_per_class", max_per_class),
    )
    if rule.pixel_offset and rule.box_format != BoxFormat.XYXY:
        raise ValueError(f"pixel_offset=1 needs box_format='xyxy', got {box_format!r}")
    if rule.metric == Metric.DIOU and rule.box_format == BoxFormat.CXCYWHA:
        raise ValueError("metric='diou' is not defined for box_format='cxcywha'")
    return rule


@lru_cache(maxsize=64, typed=True)
def _selection(multi_label: object, class_agnostic: object, max_candidates: object) -> Selection:
    return Selection(
        choose("multi_label", multi_label, _FLAGS),
        choose("class_agnostic", class_agnostic, _FLAGS),
        _cap("max_candidates", max_candidates),
    )


def _remembering(check: Callable[..., Checked]) -> Callable[..., Checked]:
    """Checking options costs more than a small NMS, so the result is remembered.

    Only arrays of rank 0, which may change, are read anew each time.
    """

    def make(*options: Any) -> Checked:
        try:
            return check(*options)
        except TypeError:
            pass
        return unwrap(check)(*map(_plain, options))

    return make


make_rule, make_selection = _remembering(_rule), _remembering(_selection)
