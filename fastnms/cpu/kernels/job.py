"""What a method is given."""

from typing import NamedTuple

from fastnms.cpu.boundary.arrays import RawArray
from fastnms.cpu.boundary.calls import Call
from fastnms.cpu.lang import *
from fastnms.rules import Options, Output


class Outlines(NamedTuple):
    """Shapes other than upright boxes, as `shapes/general.py` has prepared them."""

    records: Reals  # by row, in float64
    size: int  # of one record
    overlap: int  # the address of the shape's function
    fills_hull: bool  # see `Shape`
    is_slow: bool  # whether one overlap may take so long that Ctrl-C must be looked for


class Job(NamedTuple):
    """One image's arrays, by row, and the options in the working dtype."""

    options: Options
    boxes: RawArray  # the caller's if upright; else `[N, 5]`: each shape's hull, and its area
    upright: bool
    outlines: Outlines  # unless upright
    scores: Reals  # our own copy, or the caller's where a changing score can do no harm
    final_scores: Reals  # where decayed scores go; without a decay, `scores` again
    leaders: Integers  # if `notes_leaders`: where to note which box suppressed which
    own_thresholds: Reals  # each box's, for its score; or empty
    inverted: Integers  # one counter
    call: Call


@inline
def notes_leaders(options: Options) -> bool:
    return options.output == Output.LEADERS or options.output >= Output.MEANS


@inline
def most_results(options: Options) -> int:
    """Of one group."""
    return min(options.max_output, options.max_per_class)


@inline
def stays(job: Job, row: int, score: float) -> bool:
    """Whether a decayed score is still high enough."""
    if len(job.own_thresholds) and score <= job.own_thresholds[row]:
        return False
    return not score <= job.options.score_threshold


@inline
def arena_bytes(count: int, options: Options) -> int:
    """Enough for any step on `count` boxes, as `take` checks. Matrix NMS needs the most."""
    return (32 + 7 * item_size(options.iou_threshold)) * count + 2**17
