"""`nms`, `batched_nms`, `soft_nms` and `box_iou` as operators in `torch.ops.fastnms`.

Importing this module imports torch and registers them. Eager calls never come here.
"""

from collections.abc import Callable
from functools import partial
from inspect import signature
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastnms.facade.arrays import row_axes
from fastnms.facade.options import make_options
from fastnms.facade.route import route
from fastnms.facade.tasks import ONE_IMAGE, ONE_IMAGE_WITH_IDXS, PAIR
from fastnms.interop import onnx_graph
from fastnms.interop.tensors import has_float64
from fastnms.interop.tracing import refuse_tracing
from fastnms.rules import FLOAT64, Options, Results, working_dtype

# The type of each argument, in the language of torch's schemas.
_SHAPE = {"box_format": "str", "pixel_offset": "float", "metric": "str", "device": "str?"}
_IMAGE = {"boxes": "Tensor", "scores": "Tensor"}
_LIMITS = {"iou_threshold": "float", "score_threshold": "float?", "max_output": "SymInt?"}
_DECAY = {"method": "str", "sigma": "float"}
_ARGUMENTS = {
    "nms": {**_IMAGE, "labels": "Tensor?", **_LIMITS, **_SHAPE},
    "batched_nms": {**_IMAGE, "idxs": "Tensor", **_LIMITS, **_SHAPE},
    "soft_nms": {**_IMAGE, "labels": "Tensor?", **_DECAY, **_LIMITS, **_SHAPE},
    "box_iou": {"boxes1": "Tensor", "boxes2": "Tensor", **_SHAPE},
}


def _if_known(function: Callable[..., object], **keywords: object) -> dict[str, Any]:
    """Those that this torch's function takes."""
    return {key: value for key, value in keywords.items() if key in signature(function).parameters}


def record(function: Callable[..., Any], *given: Any) -> Any:
    """Put a call into the graph as its operator, if the operator can take those arguments.

    They come in the operator's order, since older versions of torch cannot trace `locals()`.
    """
    name, values = function.__name__, {}
    arguments = dict(zip(_ARGUMENTS[name], given, strict=True))
    for key, kind in _ARGUMENTS[name].items():
        value = arguments[key]
        if value is not None or not kind.endswith("?"):
            value = _as_type(value, kind.rstrip("?"))
            if value is None:
                return run_outside(function, **arguments)
        values[key] = value
    if name == "box_iou" and values["box_format"] == "mask":
        for key in "boxes1", "boxes2":  # the operator would take the axis of 1 for N
            values[key] = values[key].squeeze(1) if values[key].ndim == 4 else values[key]
            if values[key].ndim > 3:
                return run_outside(function, **arguments)
    if torch.onnx.is_in_onnx_export():
        return onnx_graph.record(values, _options_for_onnx(name, values))
    return getattr(torch.ops.fastnms, name)(*values.values())


@torch.compiler.disable(
    **_if_known(torch.compiler.disable, reason="this call of fastnms has no operator")
)
def run_outside(function: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """A graph break under `torch.compile`, and an error where a graph cannot break.

    `given` are in the order of the function's parameters, those that take only keywords included.
    """
    refuse_tracing()
    return function(**dict(zip(signature(function).parameters, given, strict=False)), **named)


def _options_for_onnx(name: str, arguments: dict[str, Any]) -> Options:
    """Raise unless the call can be exported."""
    onnx_graph.check(name, arguments)
    thresholds = arguments["iou_threshold"], arguments["score_threshold"]
    cap = arguments["max_output"] if isinstance(arguments["max_output"], int) else None
    return make_options("nms", arguments["box_format"], 0, "iou", *thresholds, cap)


def _as_type(value: Any, kind: str) -> object:
    """None if it has another type."""
    if kind == "Tensor":  # results have no gradient
        return value.detach() if isinstance(value, Tensor) and not value.is_quantized else None
    if kind == "str":
        return value if isinstance(value, str) else None
    if isinstance(value, bool):
        return None
    if kind == "float":
        return float(value) if isinstance(value, Real) else None
    if isinstance(value, (int, torch.SymInt)):
        return value
    return int(value) if isinstance(value, Integral) else None


def _register(
    name: str, function: Callable[..., Results], returns: str, describe: Callable[..., Any]
) -> None:
    """`describe` gives empty results of the right shape, dtype and device."""
    types = _ARGUMENTS[name]

    def run(*values: Any) -> Any:
        found = function(**dict(zip(types, values, strict=True)))
        return _fresh(found[0]) if returns == "Tensor" else tuple(map(_fresh, found))

    def fake(*values: Any) -> Any:
        arguments = dict(zip(types, values, strict=True))
        if torch.onnx.is_in_onnx_export():  # whose second attempt hides that from `record`
            _options_for_onnx(name, arguments)
        return describe(**arguments)

    schema = f"({', '.join(f'{kind} {key}' for key, kind in types.items())}) -> {returns}"
    # Each waits for its kernels, to hear of bad values.
    tags = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []
    options = _if_known(torch.library.custom_op, tags=tags)
    operator = torch.library.custom_op(
        f"fastnms::{name}", run, mutates_args=(), schema=schema, **options
    )
    operator.register_fake(fake)


def _fresh(result: Tensor) -> Tensor:
    """Compiled code takes a result to be laid out as a new tensor is, and aligned to 16 bytes."""
    if result.is_contiguous() and not result.storage_offset() and not result.data_ptr() % 16:
        return result
    return result.clone(memory_format=torch.contiguous_format)


def _device(*values: object) -> torch.device:
    devices = [value.device for value in values if isinstance(value, Tensor)]
    return next((device for device in devices if device.type != "cpu"), devices[0])


def _working_dtype(box_format: str, boxes: list[Tensor], scores: list[Tensor]) -> torch.dtype:
    arrays = [
        np.empty(0, f"{'f' if tensor.is_floating_point() else 'i'}{max(tensor.itemsize, 2)}")
        for tensor in (scores if box_format == "mask" else scores + boxes)
    ]
    is_wide = working_dtype(*arrays) is FLOAT64 and has_float64(_device(*boxes, *scores))
    return torch.float64 if is_wide else torch.float32


def _indices(**arguments: Any) -> Tensor:
    count = torch.library.get_ctx().new_dynamic_size()
    return torch.empty(count, dtype=torch.int64, device=_device(*arguments.values()))


def _indices_and_scores(**arguments: Any) -> tuple[Tensor, Tensor]:
    kept = _indices(**arguments)
    dtype = _working_dtype(arguments["box_format"], [arguments["boxes"]], [arguments["scores"]])
    return kept, torch.empty_like(kept, dtype=dtype)


def _overlaps(boxes1: Tensor, boxes2: Tensor, box_format: Any, **_: Any) -> Tensor:
    row = len(row_axes(make_options("box_iou", box_format, 0, "iou")))
    # A tensor with too few axes is an empty list of boxes, or else the operator will refuse it.
    first, second = (boxes.shape[:-row] or (0,) for boxes in (boxes1, boxes2))
    shape = *torch.broadcast_shapes(first[:-1], second[:-1]), first[-1], second[-1]
    dtype = _working_dtype(box_format, [boxes1, boxes2], [])
    return torch.empty(shape, dtype=dtype, device=_device(boxes1, boxes2))


def _suppress(function: str, boxes: Tensor, scores: Tensor, device: Any, **named: Any) -> Results:
    task, key = (ONE_IMAGE_WITH_IDXS, "idxs") if "idxs" in named else (ONE_IMAGE, "labels")
    image = boxes, scores, named.pop(key)
    return route(task, (image,), make_options(function, **named), device)[0]


def _box_iou(boxes1: Tensor, boxes2: Tensor, device: Any, **named: Any) -> Results:
    """Unlike the function, it takes masks with batch axes: programs saved by 0.2.0 hold those."""
    options = make_options("box_iou", **named)
    if named["box_format"] != "mask" or max(boxes1.ndim, boxes2.ndim) <= 3:
        return route(PAIR, ((boxes1, boxes2, None),), options, device)[0]
    out = _overlaps(boxes1, boxes2, "mask")
    first, second = (masks.expand(*out.shape[:-2], *masks.shape[-3:]) for masks in (boxes1, boxes2))
    for index in np.ndindex(out.shape[:-2]):
        out[index] = route(PAIR, ((first[index], second[index], None),), options, device)[0][0]
    return (out,)


_register("nms", partial(_suppress, "nms"), "Tensor", _indices)
_register("batched_nms", partial(_suppress, "nms"), "Tensor", _indices)
_register("soft_nms", partial(_suppress, "soft_nms"), "(Tensor, Tensor)", _indices_and_scores)
_register("box_iou", _box_iou, "Tensor", _overlaps)
