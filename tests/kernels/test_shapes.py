"""Each shape's two functions, called directly."""

import numpy as np
import pytest

from fastnms.cpu.boundary.arrays import RawArray
from fastnms.cpu.entries import SHAPES
from fastnms.cpu.interpreter import kind_of
from fastnms.cpu.kernels.shapes import shape, sweep
from fastnms.cpu.own_metric import OwnMetric
from tests import shape_oracle, shape_scenes
from tests.kernels.support import new_call, span

THRESHOLD = 0.05


def outlined(name, rows, context=0):
    """A record and a hull for each row."""
    kind, axes = SHAPES[name], (*rows.shape, 1)[:3]
    strides = (*rows.strides, 0)[:3]
    array = RawArray(rows.ctypes.data, kind_of(rows.dtype), rows.ndim, axes, strides)
    records = [
        span([*(row.flat if kind.copied else ()), *np.zeros(kind.room)], float) for row in rows
    ]
    origins = [shape.Origin(array, row, THRESHOLD, context, new_call()) for row in range(len(rows))]
    return records, list(map(kind.hull, records, origins))


def hulls_meet(a, b):
    return min(a.x2, b.x2) > max(a.x1, b.x1) and min(a.y2, b.y2) > max(a.y1, b.y1)


@pytest.mark.parametrize("scene", ["clusters", "mixed_sizes", "text_lines", "identical"])
@pytest.mark.parametrize("name", SHAPES)
def test_overlaps_are_the_oracles_and_lie_within_the_hulls(name, scene):
    rows, _, _ = shape_scenes.make(name, 14, scene, dtype=np.float64)
    metric = OwnMetric(shape_scenes.nearness, rows) if name == "own" else None
    records, hulls = outlined(name, rows, metric.address if metric else 0)
    expected = shape_scenes.KINDS[name].table(rows, rows)
    assert (expected > THRESHOLD).sum() >= 10
    for (i, j), value in np.ndenumerate(expected):
        if not hulls_meet(hulls[i], hulls[j]):
            assert value <= THRESHOLD
            continue
        shared, area, other_area = SHAPES[name].overlap(records[i], records[j], 0.0)
        found = shared if name in ("own", "probiou") else shared / (area + other_area - shared)
        assert found == pytest.approx(value, abs=1e-7) or max(found, value) <= THRESHOLD


@pytest.mark.parametrize("name", ["rotated", "polygon", "mask"])
def test_an_overlap_gives_up_only_below_what_is_needed(name):
    rows, _, _ = shape_scenes.make(name, 14, "clusters", dtype=np.float64)
    (records, hulls), skipped = outlined(name, rows), 0
    for i, j in np.ndindex(14, 14):
        if hulls_meet(hulls[i], hulls[j]):
            needed = 0.8 * hulls[i].area
            whole, quick = (SHAPES[name].overlap(records[i], records[j], n) for n in (0.0, needed))
            assert quick.shared == whole.shared or (
                quick.shared == 0 and whole.shared < 0.81 * whole.area
            )
            skipped += quick.shared != whole.shared
    assert skipped or name == "polygon"


@pytest.mark.parametrize(
    ("name", "row", "flaws"),
    [
        ("rotated", [0, 0, 2, 1, 0.5], 0),
        ("rotated", [0, 0, -2, 1, 45], shape.INVERTED | shape.IN_DEGREES),
        ("probiou", [0, 0, 2, -1, 0], shape.INVERTED),
        ("cuboid", [0, 0, 5, 1, 1, 4], shape.INVERTED),
        ("cuboid", [0, 0, 5, 1, 1, 5], 0),
        ("polygon", [[1, 1], [5, 1], [1, 5], [5, 5]], shape.TANGLED),
        ("polygon", [[1, 1], [5, 1], [5, 5], [0, 0], [0, 0]], shape.PADDED),
        ("polygon", [[3, 1], [5, 1], [5, 5], [-1, -1]], shape.PADDED),
        ("polygon", [[5, 0], [5, 5], [0, 5], [0, 0]], 0),
        ("polygon", [[0, 0], [5, 0], [5, 5], [0, 0]], 0),
        ("polygon", [[1, 1], [2, 2], [3, 3]], 0),
    ],
)
def test_flaws(name, row, flaws):
    assert outlined(name, np.array([row], float))[1][0].flaws == flaws


@pytest.mark.parametrize("seed", range(6))
def test_the_sweep_measures_polygons_that_cross_themselves(seed):
    pytest.importorskip("shapely")
    rng = np.random.default_rng(seed)
    first, second = rng.integers(0, 6, (2, 9, 2)) if seed % 2 else rng.random((2, 9, 2))
    rings = [span(np.vstack([corners, corners[:1]]), float) for corners in (first, second)]
    found = sweep.sweep(*rings, (0.0, 0.0, 1.0), new_call())
    a, b = shape_oracle.even_odd(first), shape_oracle.even_odd(second)
    assert (found.covered, found.shared) == pytest.approx((a.area, a.intersection(b).area))
