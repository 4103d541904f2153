"""Greedy, class-aware and Soft-NMS beside every route through a peer."""

from functools import cache, partial

import pytest

import fastnms
from bench import peers, workloads
from bench.conftest import OURS, workload_paths

SETTINGS = {"greedy at IoU 0.5": 0.5, "greedy at IoU 0.7": 0.7, "Gaussian Soft-NMS": None}


@cache
def _routes(setting):
    threshold = SETTINGS[setting]
    return peers.gaussian_routes() if threshold is None else peers.greedy_routes(threshold)


def _suits(library, way, images):
    if images[0][2] is None:
        return way == ""
    # Shifted classes make one quadratic problem, which on large images takes most peers minutes.
    indexed = library in ("powerboxes R-tree", "lsnms")
    too_large = not indexed and len(images[0][1]) > 10_000
    return way != "" and not (way == "shifted" and (too_large or library == "NumPy loop"))


def pytest_generate_tests(metafunc):
    cases = []
    for setting in SETTINGS:
        for name, path in workload_paths(metafunc.config).items():
            routes = [key for key in _routes(setting) if _suits(*key, workloads.load(path))]
            ours = [(OURS, "")] + [(OURS, "linear")] * (SETTINGS[setting] is None)
            cases += [
                pytest.param(setting, path, key, id=f"{setting}-{name}-{' '.join(key).strip()}")
                for key in ours + routes
            ]
    metafunc.parametrize(("setting", "path", "contender"), cases)


def test_core(race, setting, path, contender):
    images, threshold, (library, way) = workloads.load(path), SETTINGS[setting], contender
    if threshold is None:
        method = way if contender == (OURS, "linear") else "gaussian"
        ours = [
            partial(fastnms.soft_nms, b, s, labels=labels, method=method) for b, s, labels in images
        ]
    else:
        ours = [partial(fastnms.nms, b, s, threshold, labels=labels) for b, s, labels in images]
    name = f"{library}, {way}" if way else library
    if library == OURS:
        race(setting, path.stem, name, ours)
    else:
        expected = [call()[0] if threshold is None else call() for call in ours]
        race(
            setting,
            path.stem,
            name,
            [_routes(setting)[contender](*image) for image in images],
            expected,
        )
