"""Rows under the caller's own function, which `own_metric.py` has compiled.

Nothing says where such a row lies, so all have the same hull, and every pair may be measured. A
record holds a `_Row`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastnms.cpu.interpreter import FAILED_PAIR, FUNCTION, ROW_BITS, WORDS
from fastnms.cpu.kernels.shapes.shape import Hull, Origin, Overlap, Shape
from fastnms.cpu.lang import *
from fastnms.cpu.lang.control import call_cfunc


class _Row(NamedTuple):
    address: int
    number: int
    context: int


_EXAMPLE = _Row(0, 0, 0)


@kernel
def _hull(record: Reals, origin: Origin) -> Hull:
    row = _Row(origin.array.data + origin.row * origin.array.strides[0], origin.row, origin.context)
    span_at(address_of(record), row, 1)[0] = row
    return Hull(0.0, 0.0, 1.0, 1.0, 0.0, 0)


@kernel
def _overlap(first: Reals, second: Reals, _: float) -> Overlap:
    a, b = span_at(address_of(first), _EXAMPLE, 1)[0], span_at(address_of(second), _EXAMPLE, 1)[0]
    context = span_at(a.context, np.int64, WORDS)
    value = call_cfunc(context[FUNCTION], a.address, b.address)
    if math.isnan(value):  # in one word, since another thread may be noting its own pair
        exchange(context, FAILED_PAIR, (a.number << ROW_BITS) | b.number)
    return Overlap(1.0 if value > 1 else value, 1.0, 1.0)  # above 1, a decay would turn negative


OWN = Shape(_hull, _overlap, room=len(_EXAMPLE), copied=False)
