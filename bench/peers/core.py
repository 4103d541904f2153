"""Every route to greedy NMS and Soft-NMS through another library.

A *route* takes one image and returns a function to time, which gives the kept rows. Converting
dtypes and box formats happens before that, and is not timed. Handling classes is.
"""

from functools import cache, partial
from importlib.util import find_spec

import numpy as np

from bench.results import LOOP
from fastnms.compare import loops

SCORE_THRESHOLD, SIGMA = 0.001, 0.5  # of Soft-NMS


# Each library's NMS for one class: (boxes, scores) -> rows.


def _torchvision(threshold):
    import torch
    import torchvision

    def run(boxes, scores):
        return torchvision.ops.nms(
            torch.from_numpy(boxes), torch.from_numpy(scores), threshold
        ).numpy()

    return run


def _opencv(threshold):
    import cv2

    return lambda boxes, scores: np.asarray(cv2.dnn.NMSBoxes(boxes, scores, 0, threshold), np.int64)


def _opencv_gaussian():
    import cv2

    def run(boxes, scores):
        return np.asarray(
            cv2.dnn.softNMSBoxes(boxes, scores, SCORE_THRESHOLD, 0, sigma=SIGMA)[1], np.int64
        )

    return run


def _powerboxes(name, threshold):
    import powerboxes

    return partial(getattr(powerboxes, name), iou_threshold=threshold, score_threshold=0.0)


def _lsnms(threshold):
    import lsnms

    return partial(lsnms.nms, iou_threshold=threshold)


# The two runtimes take [B, N, 4] and [B, C, N], and give rows of (image, class, box).


@cache
def _openvino_graph(threshold, score_threshold=0.0, sigma=0.0):
    import openvino
    import openvino.opset9 as ops

    inputs = [ops.parameter([-1, -1, 4], np.float32), ops.parameter([-1, -1, -1], np.float32)]
    values = (
        np.int64(2**30),
        np.float32(threshold),
        np.float32(score_threshold),
        np.float32(sigma / 2),
    )
    node = ops.non_max_suppression(*inputs, *map(ops.constant, values), sort_result_descending=True)
    model = openvino.Model([node.output(0)], inputs)
    request = openvino.compile_model(
        model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    ).create_infer_request()
    return lambda boxes, scores: request.infer(
        [boxes, scores], share_inputs=True, share_outputs=True
    )[0]


@cache
def _onnxruntime_graph(threshold):
    from tests.onnx_nms import session

    return partial(session(), iou_threshold=threshold, score_threshold=0.0)


def _one_class(graph):
    return lambda boxes, scores: graph(boxes[None], scores[None, None])[:, 2]


# Ways to handle classes.


def _classes(labels):
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _per_class(run, boxes, scores, labels):
    return np.concatenate([rows[run(boxes[rows], scores[rows])] for rows in _classes(labels)])


def _shifted(run, step, boxes, scores, labels):
    return run(boxes + labels.astype(boxes.dtype)[:, None] * step, scores)


def _padded(graph, boxes, scores, labels):
    """Each class is one image of a batch, which a runtime may spread over threads."""
    order = np.argsort(labels.astype(np.int16), kind="stable")
    sizes = np.bincount(labels)
    sizes = sizes[sizes > 0]
    real = np.arange(sizes.max()) < sizes[:, None]
    all_boxes, all_scores = (
        np.zeros((*real.shape, 4), np.float32),
        np.full(real.shape, -1, np.float32),
    )
    all_boxes.view("V16")[..., 0][real], all_scores[real] = (
        boxes.view("V16")[order, 0],
        scores[order],
    )
    found = graph(all_boxes, all_scores[:, None])
    return order[(sizes.cumsum() - sizes)[found[:, 0]] + found[:, 2]]


def _as_given(boxes, scores):
    return boxes, scores


def _xywh(dtype):
    return lambda boxes, scores: (
        np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(dtype),
        scores,
    )


def _routes(name, run, convert=_as_given, graph=None):
    def route(way, boxes, scores, labels):
        reach = np.ptp(boxes) + 1
        boxes, scores = convert(boxes, scores)
        if way == "per class":
            return partial(_per_class, run, boxes, scores, labels)
        if way == "padded":
            return partial(_padded, graph, boxes, scores, labels)
        if way == "shifted":
            step = np.array([reach, reach, 0, 0] if name == "OpenCV" else reach).astype(boxes.dtype)
            return partial(_shifted, run, step, boxes, scores, labels)
        return partial(run, boxes, scores)

    ways = ["", "per class", "shifted"] + ["padded"] * (graph is not None)
    return {(name, way): partial(route, way) for way in ways}


def _loop_routes(loop):
    """The loops go through the classes themselves."""
    return {(LOOP, way): partial(partial, loop) for way in ("", "per class")}


@cache
def greedy_routes(threshold):
    """By library and way of handling classes; "" is for images with one class."""
    routes = _loop_routes(partial(loops.greedy, iou_threshold=threshold))
    if find_spec("torchvision"):
        routes |= _routes("torchvision", _torchvision(threshold))
    if find_spec("openvino"):
        graph = _openvino_graph(threshold)
        routes |= _routes("OpenVINO", _one_class(graph), graph=graph)
    if find_spec("onnxruntime") and find_spec("onnx"):
        graph = _onnxruntime_graph(threshold)
        routes |= _routes("onnxruntime", _one_class(graph), graph=graph)
    if find_spec("cv2"):
        routes |= _routes("OpenCV", _opencv(threshold), _xywh(np.float64))
    if find_spec("powerboxes"):
        for name, function in (("powerboxes", "nms"), ("powerboxes R-tree", "rtree_nms")):
            routes |= _routes(
                name, _powerboxes(function, threshold), lambda b, s: (b, s.astype(float))
            )
    if find_spec("lsnms"):
        routes |= _routes("lsnms", _lsnms(threshold))
    return routes


@cache
def gaussian_routes():
    routes = _loop_routes(lambda *image: loops.gaussian(*image, SIGMA, SCORE_THRESHOLD)[0])
    if find_spec("openvino"):
        graph = _openvino_graph(1.0, SCORE_THRESHOLD, SIGMA)
        routes |= _routes("OpenVINO", _one_class(graph), graph=graph)
    if find_spec("cv2"):
        routes |= _routes("OpenCV", _opencv_gaussian(), _xywh(np.int32))  # it takes no floats
    return routes
