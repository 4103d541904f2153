"""Reads boxes and scores, judges them, and measures overlaps with the shared formulas."""

from typing import NamedTuple

from fastnms.cuda.kernels.block import device
from fastnms.cuda.views import Pointer
from fastnms.rules import PROBABILITY_SLACK, checks, formulas
from fastnms.rules.compiling import chooser, compiled
from fastnms.rules.formulas import Box, Constants, Real
from fastnms.rules.metrics import METRICS

BOX_FIELDS = 5
SOUND, INVERTED, BAD = range(3)  # the flaw of a candidate

_to_corners = compiled(formulas.to_corners, device)
_inverted = compiled(formulas.inverted, device)
_intersection = compiled(formulas.intersection, device)
_is_sound_score = compiled(checks.is_sound_score, device)
_is_probability = compiled(checks.is_probability, device)
_is_within_limit = compiled(checks.is_within_limit, device)
_metric = chooser([metric.formula for metric in METRICS.values()], device)


class Settings(NamedTuple):
    """What most kernels need of the `Options`, with numbers in the working dtype."""

    box_format: int
    metric: int
    lowest_score: Real
    highest_score: Real
    pixel_offset: Real
    iou_threshold: Real
    score_threshold: Real
    coordinate_limit: Real


class Floors(NamedTuple):
    """A score threshold for each class. None is below that of the settings."""

    given: bool
    by_class: Pointer[Real]


@device
def real(value: Real, settings: Settings) -> Real:
    """`value` in the working dtype."""
    return type(settings.pixel_offset)(value)


@device
def is_bad(score: Real, settings: Settings) -> bool:
    return not _is_sound_score(score, settings.lowest_score, settings.highest_score)


@device
def as_probability(value: Real, settings: Settings) -> tuple[Real, bool]:
    """The value, lifted to 0, and whether it is clearly no probability."""
    sound = _is_probability(value, real(PROBABILITY_SLACK, settings), real(1, settings))
    return max(real(0, settings), value), not sound


@device
def passes(score: Real, settings: Settings) -> bool:
    return not score <= settings.score_threshold


@device
def is_above_floor(score: Real, label: int, floors: Floors) -> bool:
    return not (floors.given and score <= floors.by_class[label])


@device
def read_box(data: Pointer[Real], start: int, step: int, settings: Settings) -> tuple[Box, int]:
    """The box whose four values lie `step` apart, and its flaw."""
    zero, offset, limit = real(0, settings), settings.pixel_offset, settings.coordinate_limit
    values = (
        real(data[start], settings),
        real(data[start + step], settings),
        real(data[start + 2 * step], settings),
        real(data[start + 3 * step], settings),
    )
    corners = x1, y1, x2, y2 = _to_corners(values, settings.box_format, real(0.5, settings))
    area = _intersection(corners, corners, offset, zero)
    box = x1, y1, x2, y2, area if area > zero else real(1, settings)
    low_fits = _is_within_limit(x1, limit) and _is_within_limit(y1, limit)
    if not (low_fits and _is_within_limit(x2, limit) and _is_within_limit(y2, limit)):
        return box, BAD
    return box, INVERTED if _inverted(corners, offset, zero) else SOUND


@device
def overlap(a: Box, b: Box, settings: Settings) -> Real:
    zero, offset = real(0, settings), settings.pixel_offset
    constants = Constants(offset, zero, real(0.5, settings))
    return _metric(settings.metric, (_intersection(a, b, offset, zero), a, b, constants))


@device
def touch(a: Box, b: Box, settings: Settings) -> bool:
    """Most pairs do not. No metric is above 0 for those, so they need no division."""
    zero = real(0, settings)
    return _intersection(a, b, settings.pixel_offset, zero) > zero


@device
def suppresses(kept: Box, box: Box, settings: Settings) -> bool:
    return touch(kept, box, settings) and overlap(kept, box, settings) > settings.iou_threshold
