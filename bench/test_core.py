"""Greedy, class-aware and Soft-NMS beside every route through a peer."""

from functools import partial

import pytest

import fastnms
from bench import workloads
from bench.peers import core
from bench.results import HEADLINE, LOOP, OURS, faster


def _routes(threshold):
    return core.gaussian_routes() if threshold is None else core.greedy_routes(threshold)


def _suits(library, way, threshold, image):
    if image.labels is None:
        return way == ""
    if library == LOOP and threshold is None and len(image.scores) > 100_000:
        return False  # it takes minutes
    # Shifted classes make one quadratic problem, which on large images takes most peers minutes.
    indexed = library in ("powerboxes R-tree", "lsnms")
    too_large = not indexed and len(image.scores) > 10_000
    return way != "" and not (way == "shifted" and too_large)


def pytest_generate_tests(metafunc):
    cases, paths = [], workloads.paths(metafunc.config.getoption("workloads"))
    for setting, threshold in HEADLINE.items():
        for name, path in paths.items():
            image = workloads.load(path)[0]
            routes = [key for key in _routes(threshold) if _suits(*key, threshold, image)]
            ours = [(OURS, "")] + [(OURS, "linear")] * (threshold is None)
            cases += [
                pytest.param(setting, path, key, id=f"{setting}-{name}-{' '.join(key).strip()}")
                for key in ours + routes
            ]
    metafunc.parametrize(("setting", "path", "contender"), cases)


def _greedy(boxes, scores, labels, threshold):
    if labels is None:
        return partial(fastnms.nms, boxes, scores, threshold)
    return partial(fastnms.batched_nms, boxes, scores, labels, threshold)


def test_core(race, setting, path, contender):
    images, threshold, (library, way) = workloads.load(path), HEADLINE[setting], contender
    if threshold is None:
        method = way if contender == (OURS, "linear") else "gaussian"
        ours = [
            partial(fastnms.soft_nms, b, s, labels=labels, method=method) for b, s, labels in images
        ]
    else:
        ours = [_greedy(*image, threshold) for image in images]
    run = partial(race, setting, path.stem, f"{library}, {way}" if way else library)
    if library == OURS:
        # Greedy NMS on a few dozen boxes times the call rather than the algorithm.
        in_mean = threshold is None or path.stem != "deploy"
        run(ours, targets=[] if way else [faster(in_mean=in_mean)])
    else:
        expected = [call()[0] if threshold is None else call() for call in ours]
        run([_routes(threshold)[contender](*image) for image in images], expected=expected)
