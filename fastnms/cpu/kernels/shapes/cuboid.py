"""Upright 3-D boxes. A record is `(x1, y1, z1, x2, y2, z2)`.

The hull and the area are those of a box's footprint. That is a safe bound: two boxes never have a
higher IoU or IoS than their footprints.
"""

from fastnms.cpu.kernels.shapes.shape import INVERTED, Hull, Origin, Overlap, Shape, unit_for
from fastnms.cpu.lang import *


@kernel
def _hull(record: Reals, _: Origin) -> Hull:
    x, y = record[0], record[1]
    width, height, depth = record[3] - x, record[4] - y, record[5] - record[2]
    least = min(width, height, depth)
    if least <= 0:
        return Hull(x, y, x, y, 0.0, INVERTED if least < 0 else 0)
    return Hull(x, y, record[3], record[4], width * height, 0)


@kernel
def _overlap(a: Reals, b: Reals, _: float) -> Overlap:
    shared = volume = other_volume = 1.0
    for low in range(3):
        side, other_side = a[low + 3] - a[low], b[low + 3] - b[low]
        unit = unit_for(min(side, other_side))  # a far larger volume may be infinite, harmlessly
        shared *= max(min(a[low + 3], b[low + 3]) - max(a[low], b[low]), 0.0) * unit
        volume, other_volume = volume * (side * unit), other_volume * (other_side * unit)
    return Overlap(shared, volume, other_volume)


CUBOID = Shape(_hull, _overlap, fills_hull=True)
