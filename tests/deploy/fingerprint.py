"""Prints a hash of each function's results on real boxes, to compare two builds bit for bit."""

import hashlib
from pathlib import Path

import numpy as np

import fastnms

with np.load(Path(__file__).parents[2] / "bench" / "data" / "eval_dense.npz") as data:
    image = slice(data["offsets"][1])
    boxes, scores, labels = (data[field][image] for field in ("boxes", "scores", "labels"))

for dtype in np.float32, np.float64:
    boxes, scores = boxes.astype(dtype), scores.astype(dtype)
    for arrays in [
        [fastnms.batched_nms(boxes, scores, labels)],
        fastnms.soft_nms(boxes, scores, labels=labels),
        fastnms.matrix_nms(boxes, scores, labels=labels),
        fastnms.merge_boxes(boxes, scores, labels=labels),
        [fastnms.box_iou(boxes[:500], boxes[:500], metric="diou")],
    ]:
        print(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())
