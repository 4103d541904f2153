"""Turns keyword arguments into checked `Options`."""

import math
import numbers
from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from fastnms.facade.types import BoxFormatName, MetricChoice
from fastnms.interop.tensors import item_of
from fastnms.rules import LAYOUTS, MAX_CANDIDATES, BoxFormat, Method, Options, Output
from fastnms.rules.decays import DECAYS
from fastnms.rules.metrics import AS_MEASURED, MEASURED_BY_A_SHAPE, METRICS, OWN_SHAPE

Given = ParamSpec("Given")
Choice = TypeVar("Choice")


class _Variant(NamedTuple):
    method: Method
    output: Output
    decay: str = "gaussian"


def _decaying(method: Method, output: Output) -> dict[str, _Variant]:
    return {decay: _Variant(method, output, decay) for decay in DECAYS}


_ANY_METHOD = {
    "greedy": _Variant(Method.GREEDY, Output.DETECTIONS),
    "fast": _Variant(Method.FAST, Output.DETECTIONS),
    **_decaying(Method.SOFT, Output.DETECTIONS),
    "matrix": _Variant(Method.MATRIX, Output.DETECTIONS),
}
# By public function, and then by its `method` or `mode`, if it has one.
_VARIANTS: dict[str, Mapping[Any, _Variant]] = {
    "nms": {None: _Variant(Method.GREEDY, Output.INDICES)},
    "box_iou": {None: _Variant(Method.GREEDY, Output.INDICES)},
    "soft_nms": _decaying(Method.SOFT, Output.INDICES_AND_SCORES),
    "matrix_nms": _decaying(Method.MATRIX, Output.INDICES_AND_SCORES),
    "nms_many": _ANY_METHOD,
    "multiclass_nms": _ANY_METHOD,
    "nms_groups": {None: _Variant(Method.GREEDY, Output.LEADERS)},
    "merge_boxes": {
        "weighted": _Variant(Method.GREEDY, Output.MEANS),
        "union": _Variant(Method.GREEDY, Output.UNIONS),
    },
    "weighted_boxes_fusion": {None: _Variant(Method.FUSION, Output.MEANS)},
}

_FOUR_NUMBERS = BoxFormat.XYXY, BoxFormat.XYWH, BoxFormat.CXCYWH
_ONLY_FORMATS = {  # the other functions take every shape
    "multiclass_nms": (*_FOUR_NUMBERS, BoxFormat.CXCYWHA),
    "merge_boxes": _FOUR_NUMBERS,
    "weighted_boxes_fusion": _FOUR_NUMBERS,
}
_FLAGS = {False: False, True: True}
_BOX_FORMATS = {member.name.lower(): member for member in BoxFormat}


def choose(name: str, value: object, choices: Mapping[Any, Choice]) -> Choice:
    try:
        return choices[value]
    except (KeyError, TypeError):
        expected = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {expected}, got {value!r}") from None


def number(name: str, value: object) -> float:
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
    return item_of(value) if getattr(value, "shape", None) == () else value


def _shape_and_metric(
    function: str, box_format: BoxFormat, metric: MetricChoice
) -> tuple[str | None, int]:
    """Those fields of `Options`."""
    format_name, formats = box_format.name.lower(), _ONLY_FORMATS.get(function)
    if formats and box_format not in formats:
        raise ValueError(f"{function} does not take box_format={format_name!r}")
    if callable(metric):
        if formats:
            raise ValueError(f"{function} does not take a function as metric")
        if box_format != BoxFormat.XYXY:
            raise ValueError(f"a function as metric takes no box_format, got {format_name!r}")
        return OWN_SHAPE, AS_MEASURED
    choose("metric", metric, METRICS | MEASURED_BY_A_SHAPE)
    if metric in MEASURED_BY_A_SHAPE:
        if box_format == MEASURED_BY_A_SHAPE[metric]:
            return str(metric), AS_MEASURED
    elif box_format in _FOUR_NUMBERS or not METRICS[metric].reads_corners:
        return LAYOUTS[box_format].shape, list(METRICS).index(metric)
    raise ValueError(f"metric={metric!r} is not defined for box_format={format_name!r}")


def _remembered(check: Callable[Given, Options]) -> Callable[Given, Options]:
    """Checking costs more than a small NMS.

    `check` must raise `TypeError` for any mutable value, so that none is ever remembered.
    """
    cached: Callable[..., Options] = lru_cache(maxsize=256, typed=True)(check)
    uncached: Callable[..., Options] = check

    @wraps(check)
    def make(*given: Given.args, **named: Given.kwargs) -> Options:
        try:
            return cached(*given, **named) if named else cached(*given)
        except TypeError:  # as for arrays of rank 0, which may change, and are read anew each time
            pass
        return uncached(*map(_plain, given), **{key: _plain(one) for key, one in named.items()})

    return make


@_remembered
def make_options(
    function: str,
    box_format: BoxFormatName,
    pixel_offset: int,
    metric: MetricChoice,
    iou_threshold: float = 0.0,
    score_threshold: float | None = None,
    max_output: int | None = None,
    method: str | None = None,
    sigma: float = 1.0,
    max_per_class: int | None = None,
    class_agnostic: bool = False,
    multi_label: bool = True,
    logits: bool = False,
    max_candidates: int | None = None,
) -> Options:
    """The options of the public function of that name. The types are what callers should pass.

    The public functions go by position: keywords would add a tenth to the time of a small call.
    """
    name = "mode" if function == "merge_boxes" else "method"
    algorithm, output, decay = choose(name, method, _VARIANTS[function])
    threshold, spread = number("iou_threshold", iou_threshold), number("sigma", sigma)
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {iou_threshold}")
    if spread <= 0:
        raise ValueError(f"sigma must be above 0, got {sigma}")
    if algorithm == Method.MATRIX or (algorithm == Method.SOFT and not DECAYS[decay].has_threshold):
        threshold = 0.0

    layout = choose("box_format", box_format, _BOX_FORMATS)
    offset = choose("pixel_offset", number("pixel_offset", pixel_offset), {0: 0.0, 1: 1.0})
    shape, formula = _shape_and_metric(function, layout, metric)
    if offset and (layout != BoxFormat.XYXY or shape is not None):
        given = "a function as metric" if callable(metric) else repr(box_format)
        raise ValueError(f"pixel_offset=1 needs box_format='xyxy', got {given}")

    most, most_per_class = _cap("max_output", max_output), _cap("max_per_class", max_per_class)
    floor = math.nan if score_threshold is None else number("score_threshold", score_threshold)
    return Options(
        method=algorithm.value,
        output=output.value,
        box_format=layout.value,
        metric=formula,
        decay=list(DECAYS).index(decay),
        pixel_offset=offset,
        iou_threshold=threshold,
        score_threshold=floor,
        inverse_sigma=1 / max(spread, 1e-300),
        max_output=most,
        max_per_class=most_per_class if most_per_class < most else MAX_CANDIDATES,
        class_agnostic=choose("class_agnostic", class_agnostic, _FLAGS),
        multiplies_scores=algorithm in (Method.SOFT, Method.MATRIX) or output == Output.MEANS,
        multi_label=choose("multi_label", multi_label, _FLAGS),
        logits=choose("logits", logits, _FLAGS),
        max_candidates=_cap("max_candidates", max_candidates),
        shape=shape,
        function=metric if callable(metric) else None,
    )
