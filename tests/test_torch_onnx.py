"""Both of torch's ONNX exporters: onnxruntime gives our result for new input, or export fails."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import fastnms
from tests import scenes
from tests.test_torch_graphs import as_module

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(params=[False, True], ids=["script", "dynamo"])
def export(request, torch, tmp_path):
    names, path = ["b", "s", "c"], tmp_path / "model.onnx"
    sizes = {"dynamic_axes": {name: {0: "count"} for name in names}}
    if request.param:
        pytest.importorskip("onnxscript")
        pytest.importorskip("torch.onnx.ops")  # which came with torch 2.8
        sizes = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}] * 3}

    def export(function):
        example = tuple(map(torch.from_numpy, scenes.make(40, labels="few")))
        model = as_module(torch, function).eval()
        torch.onnx.export(model, example, path, input_names=names, dynamo=request.param, **sizes)
        return path

    return export


def calls(b, s, c):
    kept = fastnms.nms(b, s, 0.4)
    return (
        kept,
        kept + kept.shape[0],
        fastnms.batched_nms(b, s[:, None], c, 0.3, score_threshold=0.5, max_output=50),
        fastnms.nms(abs(b), -s, 0.9, labels=c, box_format="cxcywh"),
    )


def test_onnxruntime_gives_our_results(torch, export):
    warnings.simplefilter("error", torch.jit.TracerWarning)
    path = export(calls)
    nodes = onnx.load(path).graph.node
    assert {node.domain for node in nodes} == {""}
    assert [node.op_type for node in nodes].count("NonMaxSuppression") == 3
    runtime = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    images = [scenes.make(300, scene, "ties", "few") for scene in scenes.SCENES]
    images += [scenes.make(count, labels="few") for count in (0, 1, 2000)]
    images += [(images[0][0], np.zeros(300, np.float32), images[0][2] - 2**40)]
    for image in images:
        found = runtime.run(None, dict(zip("bsc", image, strict=True)))
        for result, expected in zip(found, calls(*image), strict=True):
            assert_array_equal(result, expected, strict=True)


REFUSED = {
    "soft_nms cannot": lambda b, s, c: fastnms.soft_nms(b, s),
    "box_iou cannot": lambda b, s, c: fastnms.box_iou(b, b),
    "metric='ios' cannot": lambda b, s, c: fastnms.nms(b, s, metric="ios"),
    "pixel_offset=1.0 cannot": lambda b, s, c: fastnms.nms(b, s, pixel_offset=1),
    "box_format='interval' cannot": lambda b, s, c: fastnms.nms(
        b[:, ::2], s, box_format="interval"
    ),
    "float64 cannot": lambda b, s, c: fastnms.nms(b, s.double()),
    "max_output must not be negative": lambda b, s, c: fastnms.nms(b, s, max_output=-1),
    "tracing would record": lambda b, s, c: fastnms.multiclass_nms(b, s[:, None]).boxes,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_onnx_lacks_is_an_error(export, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        export(REFUSED[message])
