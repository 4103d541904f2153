"""Rotated boxes as Gaussians, under ProbIoU (Llerena et al., 2021).

A box stands for the Gaussian with its mean and covariance. If B is the Bhattacharyya distance of
two, their ProbIoU is `1 - sqrt(1 - exp(-B))`. A record is `(cx, cy, width, height, cos, sin)`, and
then the distance from which the threshold is out of reach.
"""

import math

from fastnms.cpu.kernels.shapes.rotated import flaws_of, hull_around
from fastnms.cpu.kernels.shapes.shape import Hull, Origin, Overlap, Shape, unit_for
from fastnms.cpu.lang import *

_FARTHEST = 38.0  # from this distance on, float64 rounds ProbIoU to 0


@kernel
def _hull(record: Reals, origin: Origin) -> Hull:
    """Along any axis, B is at least `apart**2 / (4 * (variance + other variance))`.

    So where it is below D, the centres lie within `2 * sqrt(D)` times the sum of the deviations.
    """
    width, height, flaws = record[2], record[3], flaws_of(record)
    record[4], record[5] = cos, sin = math.cos(record[4]), math.sin(record[4])
    least = origin.iou_threshold * 0.9999
    record[6] = min(1e-6 - log(least * (2 - least)), _FARTHEST)
    scale, unit = 2 * sqrt(record[6] / 12), unit_for(max(width, height))
    width, height = width * unit, height * unit
    across = sqrt((width * cos) ** 2 + (height * sin) ** 2) / unit
    down = sqrt((width * sin) ** 2 + (height * cos) ** 2) / unit
    return hull_around(record, across * scale, down * scale, 0.0, flaws)


@kernel
def _overlap(a: Reals, b: Reals, _: float) -> Overlap:
    """Written as sums of squares, so that thin boxes lose no digits."""
    unit = unit_for(max(max(a[2], a[3]), max(b[2], b[3])))
    wa, ha, wb, hb = a[2] * unit, a[3] * unit, b[2] * unit, b[3] * unit
    dx, dy = (b[0] - a[0]) * unit, (b[1] - a[1]) * unit
    cos, sin = a[4] * b[4] + a[5] * b[5], a[4] * b[5] - a[5] * b[4]
    # 144 times the determinant of the covariances' sum, and 12 times its adjugate's form.
    alike = 4 * ((wa * ha) * (wb * hb))  # all of the determinant if the two differ only in place
    determinant = alike + (wa * ha - wb * hb) ** 2
    determinant += (cos * (wa * hb - wb * ha)) ** 2 + (sin * (wa * wb - ha * hb)) ** 2
    form = (ha * (dx * a[4] + dy * a[5])) ** 2 + (wa * (dy * a[4] - dx * a[5])) ** 2
    form += (hb * (dx * b[4] + dy * b[5])) ** 2 + (wb * (dy * b[4] - dx * b[5])) ** 2

    # B is `apart - log(likeness) / 2`. Most pairs are ruled out by a bound on that logarithm.
    apart, likeness = 3 * form / determinant, alike / determinant
    if not (apart - a[6]) * (1 + likeness) + (1 - likeness) < 0:
        return Overlap(0.0, 1.0, 1.0)
    coefficient = exp(-apart) * sqrt(likeness)
    return Overlap(1 - sqrt(1 - coefficient), 1.0, 1.0)


PROBIOU = Shape(_hull, _overlap, room=2)
