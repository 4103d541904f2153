"""onnxruntime's NonMaxSuppression as a function."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper


def session():
    """A function from `[B, N, 4]` boxes and `[B, C, N]` scores to rows of (image, class, box)."""
    names = ["boxes", "scores", "cap", "iou_threshold", "score_threshold"]
    inputs = [
        helper.make_tensor_value_info(
            name, TensorProto.INT64 if name == "cap" else TensorProto.FLOAT, None
        )
        for name in names
    ]
    output = helper.make_tensor_value_info("kept", TensorProto.INT64, None)
    graph = helper.make_graph(
        [helper.make_node("NonMaxSuppression", names, ["kept"])], "nms", inputs, [output]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7)
    runtime = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )

    def run(boxes, scores, iou_threshold, score_threshold=-np.inf, cap=2**30):
        values = (
            boxes,
            scores,
            np.int64([cap]),
            np.float32([iou_threshold]),
            np.float32([score_threshold]),
        )
        return runtime.run(None, dict(zip(names, values, strict=True)))[0]

    return run


def rows_of(batch):
    """A list of `Detections` as ONNX's rows: by image, then class, then descending score."""
    rows = [
        (image, label, index)
        for image, found in enumerate(batch)
        for label, index in zip(found.labels, found.indices, strict=True)
    ]
    return np.array(sorted(rows, key=lambda row: row[:2]))
