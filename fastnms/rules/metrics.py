"""The metrics. Each is a formula and an entry in `METRICS`, which every target reads.

A formula takes the area that two boxes share, and the boxes. It must not be above 0 where they
share none, nor ever above 1, and the order of the boxes must not matter. `formulas` has the rules
for writing one.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from fastnms.rules import BoxFormat
from fastnms.rules.formulas import Box, Constants, Real


class Bound(IntEnum):
    """What a metric never exceeds. The tighter the bound, the fewer pairs need measuring."""

    IOU = 0
    IOS = 1
    CONTACT = 2  # 1 if the boxes share any area, and else 0


class Metric(NamedTuple):
    formula: Callable[[Real, Box, Box, Constants], Real]
    bound: Bound
    reads_corners: bool  # and so suits only upright boxes; other shapes have just an area


def iou(shared: Real, a: Box, b: Box, constants: Constants) -> Real:
    return shared / (a[4] + b[4] - shared)


def ios(shared: Real, a: Box, b: Box, constants: Constants) -> Real:
    return shared / min(a[4], b[4])


def diou(shared: Real, a: Box, b: Box, constants: Constants) -> Real:
    """Zheng et al., 2020."""
    offset, zero, half = constants
    dx = (a[0] + a[2]) * half - (b[0] + b[2]) * half
    dy = (a[1] + a[3]) * half - (b[1] + b[3]) * half
    width = max(a[2], b[2]) - min(a[0], b[0]) + offset
    height = max(a[3], b[3]) - min(a[1], b[1]) + offset
    distance = max(zero, dx * dx) + max(zero, dy * dy)
    diagonal = max(zero, width * width) + max(zero, height * height)
    penalty = max(zero, distance / diagonal)  # this order of arguments turns 0 / 0 into 0
    return iou(shared, a, b, constants) - penalty


METRICS = {
    "iou": Metric(iou, Bound.IOU, reads_corners=False),
    "ios": Metric(ios, Bound.IOS, reads_corners=False),
    "diou": Metric(diou, Bound.IOU, reads_corners=True),
}

# Metrics that are no formula over areas, with the format that each suits. A shape of the same name
# measures each. So does the shape `OWN_SHAPE`, for the caller's function.
MEASURED_BY_A_SHAPE = {"probiou": BoxFormat.CXCYWHA}
OWN_SHAPE = "own"
# Such a shape gives its value as the shared part of two areas of 1. This formula leaves that as it
# is, and its bound holds for any value up to 1.
AS_MEASURED = list(METRICS).index("ios")
