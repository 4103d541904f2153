"""The one copy of each rule that the values of the input must keep.

They use only operators and `abs`, so each judges a number, a vector of them or a NumPy array.
Constants come in as arguments, in the dtype of the values, as `formulas` explains. NaN fails all.
"""

from typing import Any, TypeAlias

from fastnms.rules.formulas import Real

Judged: TypeAlias = Any  # one number or many
Verdict: TypeAlias = Any  # a boolean for each

LABEL_BOUND = 2.0**63


def score_range(
    multiplies_scores: bool, zero: Real, largest: Real, infinity: Real
) -> tuple[Real, Real]:
    """The bounds for `is_sound_score`. `largest` is the dtype's largest finite number."""
    return (zero, largest) if multiplies_scores else (-infinity, infinity)


def is_sound_score(score: Judged, lowest: Real, highest: Real) -> Verdict:
    return (score >= lowest) & (score <= highest)


def is_probability(value: Judged, slack: Real, one: Real) -> Verdict:
    """`slack` is `PROBABILITY_SLACK`."""
    return (value >= -slack) & (value <= one + slack)


def is_within_limit(coordinate: Judged, limit: Real) -> Verdict:
    """`limit` is the dtype's `COORDINATE_LIMIT`."""
    return abs(coordinate) <= limit


def fits_int64(label: Judged, bound: Real) -> Verdict:
    """`bound` is `LABEL_BOUND`. Compiled code may convert no other float to an integer."""
    return (label >= -bound) & (label < bound)


def is_whole_label(label: Judged, truncated: Judged, bound: Real) -> Verdict:
    """`truncated` is the label without its fraction, and may be anything if that does not fit."""
    return fits_int64(label, bound) & (label == truncated)
