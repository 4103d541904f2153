"""Each variant beside the libraries that have it, or beside our plain NMS, on real boxes."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest

import fastnms
from bench import workloads
from bench.peers import variants as peers
from bench.results import OURS, Target, faster, within

SIZES = 1_000, 10_000, 100_000


class Ours(NamedTuple):
    name: str
    prepare: Callable  # from an input to the function to time
    targets: Sequence[Target] = ()


class Peer(NamedTuple):
    name: str
    module: str
    prepare: Callable
    largest: int = SIZES[-1]  # more boxes would take it a minute, or gigabytes


class Table(NamedTuple):
    """The peers' results are held against those of the first contender."""

    contenders: Sequence[Ours | Peer]
    inputs: Callable = workloads.regions
    agree: Callable | None = None
    sizes: Sequence[int] = SIZES


def _call(function, **options):
    return lambda image: partial(function, image.boxes, image.scores, **options)


def _pairs(**options):
    return lambda image: partial(fastnms.box_iou, image.boxes, image.boxes[:1000], **options)


def _matrix_method(image):
    options = {"method": "matrix", "score_threshold": peers.SCORE_THRESHOLD}
    return partial(fastnms.nms_many, [image.boxes], [image.scores], **options)


def _fusion(models):
    return partial(fastnms.weighted_boxes_fusion, *models)


@cache
def _rotated(count):
    images = workloads.regions(count)
    return [image._replace(boxes=workloads.rotated(image.boxes)) for image in images]


@cache
def _ensembles(count):
    """On unit coordinates, the only ones that ensemble-boxes takes."""
    return [
        workloads.as_models(((boxes - boxes.min()) / np.ptp(boxes), scores, labels))
        for boxes, scores, labels in workloads.regions(count)
    ]


def _same_scores(found, expected):
    return found[1].shape == expected[1].shape and np.allclose(found[1], expected[1], rtol=1e-3)


def _same_groups(groups, leaders):
    return sum(map(len, groups.values())) + len(groups) == len(leaders) and all(
        (leaders[[leader, *members]] == leader).all() for leader, members in groups.items()
    )


def _metrics(prepare, *further):
    """IoS, with its `further` targets, and DIoU beside our IoU."""
    near_iou = within(3, of=f"{OURS}, IoU")
    return [
        Ours("IoS", prepare(metric="ios"), [near_iou, *further]),
        Ours("DIoU", prepare(metric="diou"), [near_iou]),
        Ours("IoU", prepare()),
    ]


MERGING = within(1.5, of=f"{OURS}, nms"), faster(10)
TABLES = {
    "metrics in nms": Table(
        [
            *_metrics(
                partial(_call, fastnms.nms), faster(10, than="SAHI"), faster(10, than="supervision")
            ),
            Peer("SAHI", "sahi", peers.sahi_ios),
            Peer("supervision", "supervision", peers.supervision_ios, 10_000),
        ]
    ),
    "metrics in soft_nms": Table(_metrics(partial(_call, fastnms.soft_nms))),
    "metrics in box_iou, with 1,000 others": Table(_metrics(_pairs), sizes=SIZES[:2]),
    "Matrix NMS": Table(
        [
            Ours("matrix_nms", _call(fastnms.matrix_nms), [faster(10)]),
            Ours('method="matrix"', _matrix_method, [faster(10)]),
            Peer("dense NumPy", "numpy", peers.dense_matrix_nms),
        ],
        agree=_same_scores,
        sizes=SIZES[:2],
    ),
    "groups and merging": Table(
        [
            Ours("nms_groups", _call(fastnms.nms_groups), MERGING),
            Ours("merge_boxes", _call(fastnms.merge_boxes), MERGING),
            Ours("merge_boxes, union", _call(fastnms.merge_boxes, mode="union"), MERGING),
            Ours("nms", _call(fastnms.nms)),
            Peer("SAHI", "sahi", peers.sahi_merge),  # it finds the groups, and merges nothing yet
        ],
        agree=_same_groups,
    ),
    "weighted boxes fusion, of 3 models with labels": Table(
        [
            Ours("weighted_boxes_fusion", _fusion, [faster(20)]),
            Peer("ensemble-boxes", "ensemble_boxes", peers.ensemble_boxes_fusion),
        ],
        _ensembles,
        _same_scores,
        SIZES[:2],
    ),
    "rotated boxes": Table(
        [
            Ours("nms", _call(fastnms.nms, box_format="cxcywha"), [faster(5)]),
            Ours(
                "soft_nms",
                _call(fastnms.soft_nms, box_format="cxcywha"),
                [within(of=f"{OURS}, nms")],
            ),
            Peer("powerboxes", "powerboxes", peers.powerboxes_rotated, 10_000),
            Peer("powerboxes R-tree", "powerboxes", peers.powerboxes_rtree_rotated),
            Peer("OpenCV", "cv2", peers.opencv_rotated, 1_000),
        ],
        _rotated,
    ),
    "rotated box_iou, with 1,000 others": Table(
        [
            Ours("box_iou", _pairs(box_format="cxcywha"), [faster()]),
            Peer("powerboxes", "powerboxes", peers.powerboxes_rotated_distance),
        ],
        _rotated,
        lambda distances, overlaps: np.allclose(1 - distances, overlaps, atol=1e-3),
        SIZES[:1],
    ),
}


@pytest.mark.parametrize(
    ("title", "count", "contender"),
    [
        pytest.param(title, count, contender, id=f"{title}-{count}-{contender.name}")
        for title, table in TABLES.items()
        for count in table.sizes
        for contender in table.contenders
        if isinstance(contender, Ours) or count <= contender.largest
    ],
)
def test_variant(race, title, count, contender):
    table, run = TABLES[title], partial(race, title, f"{count:,} boxes")
    inputs = table.inputs(count)
    if isinstance(contender, Ours):
        name, checks = f"{OURS}, {contender.name}", {"targets": contender.targets}
    else:
        pytest.importorskip(contender.module)
        expected = [table.contenders[0].prepare(given)() for given in inputs]
        name, checks = contender.name, {"expected": expected, "agree": table.agree}
    run(name, [contender.prepare(given) for given in inputs], **checks)
