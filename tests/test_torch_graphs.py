"""Under torch's compilers a call is right for new input, or it is an error that says tracing."""

import inspect
import io
import logging
import subprocess
import sys
import threading
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_equal

import fastnms
from tests import scenes
from tests.test_docs import ROOT, blocks
from tests.test_torch import FUNCTIONS

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


def operators(b, s, c):
    """Every operator, with results that later steps of the graph use."""
    kept = fastnms.nms(b, s, 0.4, score_threshold=0.1)
    return (
        b[kept] * 2,
        fastnms.nms(b, s, labels=c, max_output=7, metric="ios", pixel_offset=1),
        fastnms.batched_nms(b, s, c, 0.3),
        *fastnms.soft_nms(b, s, method="linear", labels=c),
        fastnms.box_iou(b[None], b[:3]) + 1,
    )


def above(first, second):
    return 1.0 if first[0] > second[0] else 0.0


# Calls that have no operator, though their function may have one.
OTHERS = {
    **{
        name: call
        for name, call in FUNCTIONS.items()
        if name not in ("nms", "batched_nms", "soft_nms", "box_iou")
    },
    "lists of tensors": lambda b, s, c: (fastnms.nms([b[0], b[1]], [s[0], s[1]]),),
    "tensor as option": lambda b, s, c: (fastnms.nms(b, s, s[0]),),
    "Quantized": lambda b, s, c: (fastnms.nms(b, fastnms.Quantized(c, 0.1)),),
    "all Quantized": lambda b, s, c: fastnms.multiclass_nms(
        fastnms.Quantized(b.short(), 0.5), fastnms.Quantized(c[:, None], 0.1)
    ),
    "function as metric": lambda b, s, c: (fastnms.nms(b, s, metric=above),),
}

BOXES, SCORES, LABELS = scenes.make(40, labels="few")
# Here the boxes are constants, and something else comes from the model.
AMONG_ARRAYS = {
    "scores": lambda b, s, c: fastnms.nms(BOXES, s),
    "option": lambda b, s, c: fastnms.nms(BOXES, SCORES, s[0]),
    "scale": lambda b, s, c: fastnms.Quantized(LABELS, s[:1]),
    "labels": lambda b, s, c: fastnms.batched_nms(BOXES, SCORES, c),
    "second boxes": lambda b, s, c: fastnms.box_iou(BOXES, b),
    "weights": lambda b, s, c: fastnms.weighted_boxes_fusion(
        [BOXES], [SCORES], [LABELS], weights=s[:1]
    ),
    "thresholds": lambda b, s, c: fastnms.multiclass_nms(
        BOXES, SCORES[:, None], score_threshold=s[:1]
    ),
    "classes": lambda b, s, c: fastnms.multiclass_nms(BOXES, SCORES[:, None], classes=c[:1] * 0),
}


@pytest.fixture
def image(torch):
    return lambda count, seed=0: tuple(
        map(torch.from_numpy, scenes.make(count, labels="few", seed=seed))
    )


@pytest.fixture(autouse=True)
def sizes_may_depend_on_data(torch):
    """Later versions allow that under `fullgraph=True` without being asked."""
    import torch._dynamo

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < "2.10"):
        yield


@pytest.fixture(autouse=True)
def nothing_is_logged(torch, caplog):
    torch.compiler.reset()
    logger = logging.getLogger("torch._dynamo")  # which does not propagate
    logger.addHandler(caplog.handler)
    yield
    logger.removeHandler(caplog.handler)
    records = [r for r in caplog.get_records("call") if r.name.startswith("torch")]
    messages = [r.message for r in records if r.levelno >= logging.WARNING]
    # The ONNX exporter says this of any model.
    assert not [text for text in messages if not text.startswith("torchvision is not installed")]


def as_module(torch, function):
    return type("Model", (torch.nn.Module,), {"forward": lambda _, b, s, c: function(b, s, c)})()


def assert_right(torch, recorded, function, images):
    for image in images:
        torch.testing.assert_close(tuple(recorded(*image)), tuple(function(*image)), rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [None, True])
def test_one_whole_graph(torch, image, dynamic):
    compiled = torch.compile(operators, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    assert_right(torch, compiled, operators, [image(40), image(90, 1)])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_right(torch, compiled, operators, [image(200, 2)])


@pytest.mark.parametrize("strict", [False, True])
def test_export(torch, image, strict):
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 3
    model = as_module(torch, operators)
    program = torch.export.export(model, image(40), dynamic_shapes=shapes, strict=strict)
    assert_right(torch, program.module(), operators, [image(40, 1), image(200, 2)])


def test_trace(torch, image):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(operators, image(40)), saved)
    loaded = torch.jit.load(io.BytesIO(saved.getvalue()))
    assert_right(torch, loaded, operators, [image(40, 1), image(200, 2), image(0)])


def make_fx(**options):
    def trace(function, example):
        from torch.fx.experimental import proxy_tensor

        return proxy_tensor.make_fx(function, **options)(*example)

    return trace


def aot_function(function, example):
    from functorch.compile import aot_function, nop

    compiled = aot_function(function, nop)
    compiled(*example)
    return compiled


def functionalize(function, example):
    import torch

    return torch.func.functionalize(lambda b, s, c: function(b.clone().mul_(1), s, c))


def symbolic_trace(function, example):
    import torch

    return torch.fx.symbolic_trace(as_module(torch, function))


TRACERS = {
    "make_fx": make_fx(),
    "make_fx, before dispatch": make_fx(pre_dispatch=True),
    "make_fx, symbolic": make_fx(tracing_mode="symbolic"),
    "aot_function": aot_function,
    "functionalize": functionalize,
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_every_tracer_gets_the_operators(torch, image, tracer):
    def call(b, s, c):
        return fastnms.nms(b, s), *fastnms.soft_nms(b, s, labels=c), fastnms.box_iou(b, b)

    def overlaps(b, s, c):
        return (fastnms.box_iou(b, b),)

    function = overlaps if tracer == "aot_function" else call  # it needs sizes that it can know
    assert_right(torch, TRACERS[tracer](function, image(40)), function, [image(40, 1)])


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", OTHERS | AMONG_ARRAYS)
def test_no_tracer_records_another_call(image, tracer, name):
    call = (OTHERS | AMONG_ARRAYS)[name]
    with pytest.raises(RuntimeError, match="tracing"):
        TRACERS[tracer](call, image(40))(*image(40))


@pytest.mark.parametrize("name", ["nms", "box_iou", "nms_many", "multiclass_nms", "scores"])
def test_symbolic_trace_is_an_error_that_names_it(image, name):
    call = (FUNCTIONS | AMONG_ARRAYS)[name]
    with pytest.raises(RuntimeError, match=r"symbolic_trace.*torch\.fx\.wrap"):
        symbolic_trace(call, image(40))


def test_so_it_is_beside_constant_boxes(image):
    boxes = image(40)[0]
    with pytest.raises(RuntimeError, match="symbolic_trace"):
        symbolic_trace(lambda b, s, c: fastnms.nms(boxes, s), image(40))


def test_the_transforms_of_torch_func(torch, image):
    boxes, scores, _ = image(40)
    gradient = torch.func.grad(lambda s: s[fastnms.nms(boxes, s)].sum())(scores)
    assert {*gradient.nonzero()[:, 0].tolist()} == {*fastnms.nms(boxes, scores).tolist()}
    warnings.filterwarnings("ignore", "There is a performance drop")
    batch = boxes.reshape(4, 10, 4)
    assert torch.equal(torch.vmap(fastnms.box_iou)(batch, batch), fastnms.box_iou(batch, batch))


def test_a_mode_that_only_watches_disturbs_no_call(torch, image):
    from torch.utils.flop_counter import FlopCounterMode

    for call in FUNCTIONS.values():
        with FlopCounterMode(display=False), torch.device("cpu"):
            found = call(*image(40))
        assert_right(torch, lambda *_, found=found: found, call, [image(40)])


def test_masks_with_an_axis_of_1_in_a_graph(torch):
    masks, others = torch.rand(2, 5, 1, 8, 8, generator=torch.manual_seed(0)) < 0.5

    def call(a, b):
        return fastnms.box_iou(a, b, "mask"), fastnms.nms(
            a, a.sum((1, 2, 3)), 0.3, box_format="mask"
        )

    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    for recorded in compiled, torch.jit.trace(call, (others, masks)):
        assert_right(torch, recorded, call, [(masks, others)])
    with pytest.raises(ValueError, match="must have shape"):
        torch.compile(call, backend="eager")(masks.swapaxes(0, 1), others)


def test_the_operator_keeps_the_batch_axes_of_masks_for_saved_programs(torch):
    import fastnms.facade.operators

    masks = torch.rand(2, 3, 8, 8, generator=torch.manual_seed(0)) < 0.5
    found = torch.ops.fastnms.box_iou(masks, masks[0, :2], "mask", 0, "iou", None)
    expected = [fastnms.box_iou(image, masks[0, :2], "mask") for image in masks]
    assert torch.equal(found, torch.stack(expected))


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if "," not in name])
def test_a_recorded_call_hands_on_its_arguments_in_order(torch, name, monkeypatch):
    from fastnms.facade.operators import _ARGUMENTS

    function, handler = getattr(fastnms, name), mock.Mock()
    monkeypatch.setitem(function.__globals__, "is_recording", lambda: True)
    monkeypatch.setitem(function.__globals__, "operators", lambda: handler)
    names = list(inspect.signature(function).parameters)
    order = list(_ARGUMENTS.get(name, names))  # an operator has one of its own
    function(**{name: name for name in order})
    function(**{name: name for name in names})
    first, second = handler.mock_calls
    assert first.args == (function, *order)
    # An option that the operator lacks takes the call out of the graph.
    assert second == (first if {*order} == {*names} else mock.call.run_outside(function, *names))


def test_the_schemas_are_those_of_saved_programs(torch):
    import fastnms.facade.operators  # noqa: F401

    limits = "float iou_threshold, float? score_threshold, SymInt? max_output"
    last = "str box_format, float pixel_offset, str metric, str? device"
    image, decay = "Tensor boxes, Tensor scores", "str method, float sigma"
    for name, schema in {
        "nms": f"({image}, Tensor? labels, {limits}, {last}) -> Tensor",
        "batched_nms": f"({image}, Tensor idxs, {limits}, {last}) -> Tensor",
        "soft_nms": f"({image}, Tensor? labels, {decay}, {limits}, {last}) -> (Tensor, Tensor)",
        "box_iou": f"(Tensor boxes1, Tensor boxes2, {last}) -> Tensor",
    }.items():
        assert str(getattr(torch.ops.fastnms, name).default._schema) == f"fastnms::{name}{schema}"


def test_options_may_be_numpy_numbers(torch, image):
    def call(b, s, c):
        return (fastnms.nms(b, s, np.float32(0.3), max_output=np.int64(9)),)

    assert_right(torch, torch.jit.trace(call, image(40)), call, [image(90, 1)])


def test_a_cap_may_follow_the_size_of_the_input(torch, image):
    def call(b, s, c):
        return (fastnms.nms(b, s, max_output=b.shape[0] // 20),)

    shapes = [{0: torch.export.Dim.DYNAMIC}] * 3
    program = torch.export.export(as_module(torch, call), image(40), dynamic_shapes=shapes)
    assert_right(torch, program.module(), call, [image(200, 1)])
    with pytest.raises(RuntimeError, match="tracing"):  # where a size is a tensor
        torch.jit.trace(call, image(40))


def test_gradients_pass_through_indexing(torch, image):
    boxes, scores, _ = image(40)
    total = torch.compile(
        lambda b, s: s[fastnms.soft_nms(b, s, max_output=5)[0]].sum(),
        fullgraph=True,
        backend="aot_eager",
    )
    total(boxes, scores.requires_grad_()).backward()
    assert {*scores.grad.nonzero()[:, 0].tolist()} == {
        *fastnms.soft_nms(boxes, scores)[0][:5].tolist()
    }


def test_bad_input_keeps_its_error(torch, image):
    boxes, scores, labels = image(40)
    compiled = torch.compile(fastnms.batched_nms, fullgraph=True, backend="eager")
    with pytest.raises(ValueError, match="iou_threshold must be from 0 to 1"):
        compiled(boxes, scores, labels, 2.0)
    scores[3] = torch.nan
    with pytest.raises(ValueError, match=r"^scores.* row 3\b"):
        compiled(boxes, scores, labels)


@pytest.mark.parametrize(
    ("first", "second", "dtype", "box_format"),
    [
        ((5, 4), (3, 4), "float32", "xywh"),
        ((2, 1, 5, 4), (3, 6, 4), "float64", "xywh"),
        ((0,), (3, 4), "bfloat16", "xywh"),
        ((5, 4), (3, 4), "int16", "xywh"),
        ((5, 4), (3, 4), "int32", "xywh"),
        ((5, 8, 8), (2, 3, 8, 8), "int64", "mask"),
    ],
)
def test_fake_results_are_like_the_real_ones(torch, first, second, dtype, box_format):
    import fastnms.facade.operators  # noqa: F401

    def check(name, *arguments):
        operator, tests = getattr(torch.ops.fastnms, name), ["test_schema", "test_faketensor"]
        results = torch.library.opcheck(
            operator, (*arguments, box_format, 0, "iou", None), None, test_utils=tests
        )
        assert set(results.values()) == {"SUCCESS"}

    first, second = (torch.ones(shape, dtype=getattr(torch, dtype)) for shape in (first, second))
    check("box_iou", first, second)
    if first.ndim < 4:
        scores = torch.rand(len(first))
        check("nms", first, scores, None, 0.5, None, None)
        check("soft_nms", first, scores, None, "linear", 0.5, 0.5, None, None)


COMPILED = {
    **OTHERS,
    "operators": operators,
    "NumPy": lambda b, s, c: (
        fastnms.nms(b.numpy(), s.numpy()),
        *fastnms.multiclass_nms(b.numpy(), s.numpy()[:, None]),
    ),
}


@pytest.mark.parametrize("name", COMPILED)
def test_plain_compile_stays_out_of_the_internals(torch, image, name, monkeypatch):
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase as Translator

    entered, run = set(), Translator.run

    def spy(self):
        entered.add(Path(self.f_code.co_filename))
        return run(self)

    monkeypatch.setattr(Translator, "run", spy)
    call = COMPILED[name]
    assert_right(torch, torch.compile(call, backend="eager"), call, [image(40), image(40, 1)])
    ours = {path.stem for path in entered if Path(fastnms.__file__).parent in path.parents}
    public = {"suppression", "batches", "groups", "quantized", "options"}
    assert "recording" in ours and ours - public <= {"recording", "operators"}
    assert "options" not in ours or "Quantized" in name


@pytest.mark.parametrize("name", OTHERS | AMONG_ARRAYS)
def test_other_calls_cannot_be_traced_or_exported(torch, image, name):
    call = (OTHERS | AMONG_ARRAYS)[name]
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    with pytest.raises(RuntimeError, match="tracing"):
        torch.jit.trace(call, image(40))
    with pytest.raises(RuntimeError, match="tracing"):
        torch.export.export(as_module(torch, call), image(40), strict=False)


def test_a_whole_graph_says_why_it_must_break(torch, image):
    reason = "fastnms has no operator" if torch.__version__ >= "2.8" else "run_outside"
    with pytest.raises(Exception, match=reason):
        torch.compile(OTHERS["matrix_nms"], fullgraph=True, backend="eager")(*image(40))


def test_an_export_does_not_disturb_other_threads(torch, image):
    real, found = image(40), []

    def call(b, s, c):
        thread = threading.Thread(target=lambda: found.extend(OTHERS["matrix_nms"](*real)))
        thread.start()
        thread.join()
        return b + 1

    torch.export.export(as_module(torch, call), image(40), strict=False)
    assert_equal([tensor.numpy() for tensor in found], OTHERS["matrix_nms"](BOXES, SCORES, LABELS))


def test_the_examples_of_the_docs(torch, tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    pytest.importorskip("torch.onnx.ops")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    names = {}
    for block in blocks(ROOT / "docs" / "torch.md", "py"):
        exec(block, names)
    assert (tmp_path / "model.onnx").exists()


def test_the_first_use_registers_the_operators_and_eager_calls_do_not():
    script = """if True:
        import sys, fastnms
        assert "torch" not in sys.modules
        import torch
        boxes, scores = torch.tensor([[0.0, 0, 9, 9], [0, 0, 9, 8]]), torch.tensor([0.1, 0.9])
        fastnms.nms(boxes, scores)
        assert not {"fastnms.facade.operators", "torch._dynamo"} & {*sys.modules}
        torch.compiler.reset()
        torch._dynamo.config.capture_dynamic_output_shape_ops = torch.__version__ < "2.10"
        call = torch.compile(lambda b, s: fastnms.nms(b, s), fullgraph=True, backend="eager")
        assert call(boxes, scores).tolist() == [1]
        import colorsys
        with torch.compiler.set_stance("fail_on_recompile"):
            assert call(boxes, -scores).tolist() == [0]
    """
    ran = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert not ran.returncode and "Warning" not in ran.stderr, ran.stderr
