"""The recipes for other libraries, as docs/recipes.md has them, against those libraries.

That page also says how to install them.
"""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastnms
from bench import recipes, workloads
from tests import scenes


@pytest.fixture(scope="module")
def torchvision():
    try:
        import torchvision
    except (ImportError, RuntimeError) as error:  # the latter beside a torch of another build
        pytest.skip(f"torchvision does not import: {error}")
    return torchvision


@pytest.fixture(scope="module")
def ultralytics(torchvision, tmp_path_factory):
    if not recipes.find_spec("ultralytics"):
        pytest.skip("Ultralytics is not installed")
    with recipes.ultralytics_offline(tmp_path_factory.mktemp("ultralytics")) as module:
        import ultralytics.utils.nms  # noqa: F401

        yield module


@pytest.fixture
def yolo_recipe(ultralytics):
    return recipes.patched(ultralytics.utils.nms, "non_max_suppression", "Ultralytics")


@pytest.fixture
def spy():
    """Counts the calls of a public function, to show that a recipe is in force."""
    with (
        mock.patch.object(fastnms, "multiclass_nms", wraps=fastnms.multiclass_nms) as heads,
        mock.patch.object(fastnms, "batched_nms", wraps=fastnms.batched_nms) as batched,
    ):
        yield lambda: heads.call_count + batched.call_count


def in_one_order(rows):
    """Libraries differ in the order of equal scores."""
    rows = np.asarray(rows)
    return rows[np.lexsort(rows.T)]


@pytest.mark.parametrize("task", recipes.YOLO_MODELS)
def test_ultralytics_predicts_the_same(ultralytics, yolo_recipe, spy, task):
    predict = recipes.yolo_predictor(ultralytics, task)
    (expected,) = predict()
    with yolo_recipe():
        (found,) = predict()
    assert spy() == 1 and len(expected) > 1
    assert_array_equal(found.boxes.data, expected.boxes.data, strict=True)
    if extra := {"segmentation": "masks", "pose": "keypoints"}.get(task):
        assert_array_equal(getattr(found, extra).data, getattr(expected, extra).data)


@pytest.mark.parametrize(("classes", "extras"), [(80, 0), (80, 32), (1, 51)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"conf_thres": 0.001, "iou_thres": 0.7, "multi_label": True},
        {"conf_thres": 0.01, "agnostic": True, "max_det": 20},
        {"classes": [0], "rotated": False},
        {"conf_thres": 1.0},
    ],
)
def test_ultralytics_settings(torch, ultralytics, yolo_recipe, spy, classes, extras, settings):
    nms, output = ultralytics.utils.nms, torch.from_numpy(recipes.yolo_head(classes, extras))
    settings = {"nc": classes if extras else 0, **settings}
    expected = nms.non_max_suppression((output, None), **settings)
    with yolo_recipe():
        batch = nms.non_max_suppression((output, None), **settings)
    assert spy() == 1 and any(map(len, expected)) == (settings.get("conf_thres") != 1)
    for found, rows in zip(batch, expected, strict=True):
        assert_array_equal(in_one_order(found), in_one_order(rows), strict=True)


def test_ultralytics_keeps_what_the_recipe_does_not_cover(torch, ultralytics, yolo_recipe, spy):
    nms, output = ultralytics.utils.nms, torch.from_numpy(recipes.yolo_head(80, 1))
    expected = nms.non_max_suppression(output, 0.1, nc=80, rotated=True)
    with yolo_recipe():
        torch.testing.assert_close(
            nms.non_max_suppression(output, 0.1, nc=80, rotated=True), expected
        )
    assert not spy()


@pytest.mark.parametrize("threshold", [0.45, 0.7])
def test_ultralytics_oriented_boxes_are_fast_nms_by_probiou(torch, ultralytics, threshold):
    head = recipes.yolo_head(80, 1)
    head[:, -1] *= 0.3  # the angle
    expected = ultralytics.utils.nms.non_max_suppression(
        torch.from_numpy(head), 0.02, threshold, nc=80, rotated=True, return_idxs=True
    )[1]

    def kept(**variant):
        rows = head.swapaxes(1, 2)
        options = {"multi_label": False, "score_threshold": 0.02, "box_format": "cxcywha"}
        batch = fastnms.multiclass_nms(
            rows[..., [0, 1, 2, 3, -1]], rows[..., 4:-1], threshold, **options, **variant
        )
        return [sorted(found.indices.tolist()) for found in batch]

    expected = [sorted(indices.tolist()) for indices in expected]
    assert kept(method="fast", metric="probiou") == expected
    for other in kept(), kept(method="fast"), kept(metric="probiou"):
        assert other != expected


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ssdlite320_mobilenet_v3_large", {"num_classes": 11}),
        ("fasterrcnn_mobilenet_v3_large_fpn", {"num_classes": 5}),
        (
            "maskrcnn_resnet50_fpn",
            {
                "side": 96,
                "num_classes": 5,
                "box_detections_per_img": 10,
                "rpn_post_nms_top_n_test": 50,
            },
        ),
        ("retinanet_resnet50_fpn", {"side": 96, "num_classes": 5, "score_thresh": 0.001}),
        ("fcos_resnet50_fpn", {"side": 96, "num_classes": 5, "score_thresh": 0.001}),
    ],
)
def test_torchvision_models_predict_the_same(torch, torchvision, spy, name, settings):
    predict = recipes.torchvision_predictor(name, **settings)
    with recipes.replaced(torchvision.ops, "nms", None):  # which they never call
        expected = predict()
    with recipes.patched(torchvision.ops.boxes, "batched_nms", "torchvision's detection models")():
        found = predict()
    assert spy() and len(expected["boxes"]) >= 10
    found, expected = (
        in_one_order(torch.column_stack([result[key] for key in ("boxes", "labels", "scores")]))
        for result in (found, expected)
    )
    assert_array_equal(found, expected)


@pytest.mark.parametrize("agnostic", [False, True])
def test_supervision(agnostic):
    supervision, with_nms = (
        pytest.importorskip("supervision"),
        recipes.recipe("supervision")["with_nms"],
    )
    images = recipes.supervision_detections("deploy") + recipes.supervision_detections("eval")[:3]
    boxes, scores, labels = scenes.make(60, "whole_pixels", labels="few")
    masks = np.random.default_rng(0).random((60, 4, 4)) < 0.5
    images.append(supervision.Detections(boxes, masks, scores, labels))
    for boxes, scores, labels in workloads.load(workloads.DATA / "eval.npz")[:3]:
        data = {"xyxyxyxy": workloads.quadrilaterals(workloads.rotated(boxes))}
        hulls = np.hstack([data["xyxyxyxy"].min(axis=1), data["xyxyxyxy"].max(axis=1)])
        images.append(supervision.Detections(hulls, None, scores, labels, data=data))
    for image in images:
        found = with_nms(image, 0.5, agnostic)
        assert found == image.with_nms(0.5, agnostic) and len(found) < len(image)
    assert len(with_nms(supervision.Detections.empty())) == 0


@pytest.mark.parametrize("metric", ["IOU", "IOS"])
@pytest.mark.parametrize("agnostic", [False, True])
def test_sahi(metric, agnostic):
    sahi = pytest.importorskip("sahi.predict")
    from sahi.models.base import DetectionModel
    from sahi.prediction import ObjectPrediction

    class Model(DetectionModel):
        """Each tile gets the boxes of another real image."""

        def set_device(self, device=None):
            self.images = iter(workloads.load(workloads.DATA / "deploy.npz"))

        def perform_inference(self, image):
            self.found = next(self.images)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list, full_shape_list
        ):
            shift = np.ravel(shift_amount_list).tolist()
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(box.clip(0).tolist(), int(label), "thing", None, score, shift)
                    for box, score, label in zip(*self.found, strict=True)
                ]
            ]

    def predict():
        result = sahi.get_sliced_prediction(
            np.zeros((1500, 1500, 3), np.uint8),
            Model(load_at_init=False),
            640,
            640,
            postprocess_type="NMS",
            postprocess_match_metric=metric,
            postprocess_class_agnostic=agnostic,
            verbose=0,
        )
        return [
            (*p.bbox.to_xyxy(), p.category.id, p.score.value) for p in result.object_prediction_list
        ]

    from sahi.postprocess import backends

    backends.set_postprocess_backend("numpy")  # which has nothing to compile
    expected = predict()
    with (
        mock.patch.dict(sahi.POSTPROCESS_NAME_TO_CLASS),
        mock.patch.object(fastnms, "nms", wraps=fastnms.nms) as nms,
    ):
        recipes.recipe("SAHI")
        assert predict() == expected
    assert 20 < len(expected) < len(nms.call_args.args[0]) / 2


def test_an_int8_head():
    output, scale, zero_point = recipes.int8_head()
    found = recipes.recipe("An int8 head")["detect"](output, scale, zero_point)
    assert len(found.indices) > 3
    assert_array_equal(found.indices, recipes.int8_in_numpy(output, scale, zero_point))
    assert_allclose(
        found.scores, recipes.yolo_head()[0, 4 + found.labels, found.indices], atol=scale
    )


def test_an_int8_model_whose_output_is_float():
    detect, (output, scale, zero_point) = (
        recipes.recipe("An int8 head")["detect"],
        recipes.int8_head(),
    )
    floats = np.asarray(fastnms.Quantized(output, scale, zero_point))
    assert_equal(detect(floats, 0.0, 0), detect(output, scale, zero_point))
