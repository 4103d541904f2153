"""Speed without a clock. No result shows that a shortcut has stopped working, but these counts do.

Each bound is about a fifth above the count. If a change lowers a count, lower its bound too.
"""

import numpy as np
import pytest

import fastnms
from fastnms.cpu import sizes
from fastnms.cpu.kernels.neighbours import cores, tree
from fastnms.cpu.kernels.pipeline import image
from fastnms.rules.metrics import Bound
from tests import scenes, shape_scenes
from tests.kernels.work import work_of

# The function, its workload, how many of the best boxes, its options, and the bounds.
REAL = {
    "sieve": (fastnms.nms, "proposals", 1500, {}, {"pairs": 2100, "words": 5700}),
    "tree": (fastnms.nms, "proposals", 4000, {}, {"pairs": 90_000, "nodes": 6300}),
    "short list": (fastnms.nms, "eval", None, {"max_output": 20}, {"pairs": 1800, "words": 120}),
    "classes": (fastnms.nms, "eval", None, {}, {"pairs": 10_400, "words": 2900}),
    "soft": (fastnms.soft_nms, "proposals", 800, {}, {"pairs": 59_000, "nodes": 1700}),
    "matrix": (fastnms.matrix_nms, "proposals", 800, {}, {"pairs": 168_000, "nodes": 4400}),
}
AWKWARD = {  # of 3,100 boxes, which make 4.8 million pairs: the pairs and the nodes
    "clusters": (48_000, 3700),
    "far_outlier": (48_000, 3700),
    "islands": (120_000, 7000),
    "identical": (60_000, 270),
    "no_area": (0, 3700),
    "disjoint": (84_000, 9000),
    "mixed_sizes": (101_000, 7500),
    "text_lines": (153_000, 4700),
    "nested": (335_000, 2000),
    "minute": (192_000, 4700),
}


@pytest.fixture(autouse=True)
def _one_thread(threads):
    threads(1)


def excess(work, bounds):
    assert work, "nothing was counted"
    return {name: count for name, count in work.items() if count > bounds.get(name, 0)}


def excess_on_real(workload, case):
    function, name, count, options, bounds = REAL[case]
    images = workload(name)
    boxes, scores, labels = images[0] if count else max(images, key=lambda one: len(one[1]))
    best = np.sort(np.argsort(-scores)[:count])
    work = work_of(lambda: function(boxes[best], scores[best], labels=labels[best], **options))
    return excess(work, bounds)


@pytest.mark.parametrize("case", REAL)
def test_real_scenes(workload, case):
    assert excess_on_real(workload, case) == {}


@pytest.mark.parametrize("scene", AWKWARD)
def test_awkward_scenes(scene):
    (boxes, scores, _), (pairs, nodes) = scenes.make(3100, scene), AWKWARD[scene]
    work = work_of(lambda: fastnms.nms(boxes, scores))
    assert excess(work, {"pairs": pairs, "nodes": nodes}) == {}


@pytest.mark.parametrize(("kind", "most"), [("rotated", 500), ("polygon", 610), ("cuboid", 670)])
def test_hulls_spare_most_pairs_of_400_shapes(kind, most):
    shapes, scores, _ = shape_scenes.make(kind, 400)
    work = work_of(lambda: fastnms.nms(shapes, scores, **shape_scenes.KINDS[kind].options))
    assert work["shapes"] <= most


@pytest.mark.parametrize(
    ("case", "module", "name", "value"),
    [
        ("sieve", cores, "BOUNDS", [Bound.CONTACT]),
        ("tree", cores, "BOUNDS", [Bound.CONTACT]),
        ("sieve", sizes, "GREEDY_SIEVE", 0),
        ("short list", image, "_is_short", lambda *_: False),
        ("tree", tree, "_arrange", lambda *_: None),
    ],
    ids=["core trimming", "core trimming in the tree", "the sieve", "the short list", "the curve"],
)
def test_a_shortcut_that_is_turned_off_breaks_a_bound(workload, patch, case, module, name, value):
    patch(module, name, value)
    assert "pairs" in excess_on_real(workload, case)
