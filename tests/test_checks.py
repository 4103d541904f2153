"""The rules for input values, at their edges."""

import numpy as np
import pytest

from fastnms.rules import PROBABILITY_SLACK, checks

pytestmark = pytest.mark.parametrize("real", [np.float32, np.float64])


def test_scores(real):
    largest = np.finfo(real).max
    scores = real([np.nan, -np.inf, -1, -0.0, largest, np.inf])
    for multiplies, sound in (False, [0, 1, 1, 1, 1, 1]), (True, [0, 0, 0, 1, 1, 0]):
        bounds = checks.score_range(multiplies, real(0), largest, real(np.inf))
        assert checks.is_sound_score(scores, *bounds).tolist() == sound


def test_probabilities(real):
    edges, slack = real([-PROBABILITY_SLACK, 1 + PROBABILITY_SLACK]), real(PROBABILITY_SLACK)
    assert checks.is_probability(edges, slack, real(1)).all()
    for wrong in np.nextafter(edges, 2 * edges), real(np.nan):
        assert not checks.is_probability(wrong, slack, real(1)).any()


def test_coordinates(real):
    coordinates = real([-8, 8, -9, 9, np.inf, np.nan])
    assert checks.is_within_limit(coordinates, real(8)).tolist() == [1, 1, 0, 0, 0, 0]


def test_labels(real):
    bound = real(checks.LABEL_BOUND)
    labels = real([-bound, np.nextafter(bound, real(0)), -3, bound, 0.5, -np.inf, np.nan])
    assert checks.is_whole_label(labels, np.trunc(labels), bound).tolist() == [1, 1, 1, 0, 0, 0, 0]
