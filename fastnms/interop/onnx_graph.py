"""Greedy NMS as standard ONNX nodes around one `NonMaxSuppression`, for both of torch's exporters.

The nodes around it settle what ONNX leaves open or does otherwise: the order of equal scores,
inverted boxes, and a result that is sorted across classes.
"""

from typing import Any

import torch
from torch import Tensor

from fastnms.rules import MAX_CANDIDATES, Options
from fastnms.rules.formulas import to_corners

_MEANS_THE_SAME: dict[str, tuple[object, ...]] = {
    "box_format": ("xyxy", "xywh", "cxcywh"),
    "pixel_offset": (0,),
    "metric": ("iou",),
}


def record(arguments: dict[str, Any], options: Options) -> Tensor:
    """`arguments` are those of an operator, and have passed `check`."""
    labels = arguments.get("labels", arguments.get("idxs"))

    # This becomes TopK, which puts the lower index first among equals.
    scores, order = arguments["scores"].float().reshape(-1).sort(descending=True)
    boxes = arguments["boxes"].float().index_select(0, order)
    convert: Any = to_corners  # a formula suits tensors as it does numbers
    x1, y1, x2, y2 = convert(boxes.unbind(1), options.box_format, 0.5)
    # ONNX would turn an inverted box round. Without area it overlaps nothing.
    boxes = torch.stack([x1, y1, x2.maximum(x1), y2.maximum(y1)], 1)

    # In place of its score a box has its rank, from N down to 1, or 0 where it takes no part.
    ranks = (scores.shape[0] - torch.arange(scores.shape[0], device=order.device)).float()
    if arguments["score_threshold"] is not None:
        ranks = ranks * (scores > options.score_threshold).float()
    by_class = ranks[None]
    if labels is not None:
        labels = labels.long().reshape(-1).index_select(0, order)
        by_class = by_class * (labels.unique()[:, None] == labels[None]).float()

    cap = torch.full([1], MAX_CANDIDATES, dtype=torch.int64)
    thresholds = (torch.full([1], x, dtype=torch.float32) for x in (options.iou_threshold, 0.5))
    inputs = boxes[None], by_class[None], cap, *thresholds
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        rows = _ScriptNode.apply(options.iou_threshold, *inputs)
    else:
        rows = _exported_node(inputs)
    places = rows[:, 2]
    is_kept = torch.zeros_like(order).scatter(0, places, places + 1)
    if arguments["max_output"] is not None:  # before 2.10, torch cannot slice what is kept
        is_kept = is_kept * ((is_kept > 0).long().cumsum(0) <= arguments["max_output"]).long()
    return order.index_select(0, is_kept.nonzero()[:, 0])


def check(name: str, arguments: dict[str, Any]) -> None:
    """Raise unless ONNX has a node that means the same."""

    def refuse(what: str) -> RuntimeError:
        return RuntimeError(
            f"{what} cannot be exported: ONNX's NonMaxSuppression is greedy NMS by IoU on upright "
            "float32 boxes, and tracing fastnms gives no other node"
        )

    if name not in ("nms", "batched_nms"):
        raise refuse(name)
    for key, allowed in _MEANS_THE_SAME.items():
        if arguments[key] not in allowed:
            raise refuse(f"{key}={arguments[key]!r}")
    for key in "boxes", "scores":
        if arguments[key].dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise refuse(f"{key} of dtype {arguments[key].dtype}")


def _exported_node(inputs: tuple[Tensor, ...]) -> Tensor:
    """For `dynamo=True`, which must be told the number of rows.

    It gets a number that it cannot know. That is not the true one, so nothing may read it.
    """
    unknown: Any = torch.onnx.ops.symbolic("Size", inputs[:1], dtype=torch.int64, shape=[]).item()
    torch._check(unknown >= 0)
    return torch.onnx.ops.symbolic(
        "NonMaxSuppression", inputs, dtype=torch.int64, shape=[unknown, 3]
    )


class _ScriptNode(torch.autograd.Function):
    """For `dynamo=False`, which runs the model on its example."""

    @staticmethod
    def forward(
        context: object, threshold: float, boxes: Tensor, ranks: Tensor, *limits: Tensor
    ) -> Tensor:
        rows = ranks.nonzero()
        _, labels, places = rows.unbind(1)
        found = boxes[0, places], ranks[0, labels, places], labels
        return rows[
            torch.ops.fastnms.batched_nms(*found, threshold, None, None, "xyxy", 0, "iou", None)
        ]

    @staticmethod
    def symbolic(graph: Any, _: float, *inputs: object) -> object:
        return graph.op("NonMaxSuppression", *inputs)
