"""The table of candidates, and the keys that put them in order.

A candidate stays in its slot, and slots go by image, row and class. Only keys move. A key is
`(2 * image + 1 if dead, label, code of the score, slot)`, so no two are equal. A group is the
keys that share their first two fields: the boxes that can suppress each other.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numba import int64

from fastnms.cuda.kernels.block import device, unsigned
from fastnms.cuda.kernels.boxes import BOX_FIELDS
from fastnms.cuda.views import Pointer
from fastnms.rules.formulas import Box, Real

Key: TypeAlias = tuple[int, int, int, int]
Keys: TypeAlias = Pointer[int]  # KEY_FIELDS values for each rank

KEY_FIELDS = 4
_DEAD = 1  # the lowest bit of a key's first field
FILTERED, LIVE, DROPPED = range(3)  # the state of a slot; one that is filtered is no candidate
FIRST, LAST = -(2**63) + 1, 2**63 - 1  # beyond every code and every slot


class Table(NamedTuple):
    """Pointers, by slot."""

    boxes: Pointer[Real]
    scores: Pointer[Real]
    labels: Pointer[int]
    images: Pointer[int]
    rows: Pointer[int]
    states: Pointer[int]
    flaws: Pointer[int]


@device
def box_in(table: Table, slot: int) -> Box:
    boxes, at = table.boxes, BOX_FIELDS * slot
    return boxes[at], boxes[at + 1], boxes[at + 2], boxes[at + 3], boxes[at + 4]


@device
def put_box(table: Table, slot: int, box: Box, flaw: int) -> None:
    boxes, at = table.boxes, BOX_FIELDS * slot
    boxes[at], boxes[at + 1], boxes[at + 2], boxes[at + 3], boxes[at + 4] = box
    table.flaws[slot] = flaw


@device
def score_code(score: Real) -> int:
    """An integer that is lower for a higher score, and the same for 0.0 and -0.0."""
    if isinstance(score, np.float32):
        magnitude = int64(np.float32(score).view(np.int32)) & 0x7FFF_FFFF
    else:
        magnitude = int64(np.float64(score).view(np.int64)) & LAST
    return magnitude if score < type(score)(0) else -magnitude


@device
def key_for(table: Table, slot: int, by_label: bool) -> Key:
    image, zero = 2 * int64(table.images[slot]), int64(0)
    if table.states[slot] != LIVE:
        return image + _DEAD, zero, zero, int64(slot)
    label = table.labels[slot] if by_label else zero
    return image, label, score_code(table.scores[slot]), int64(slot)


@device
def key_at(keys: Keys, rank: int) -> Key:
    at = KEY_FIELDS * unsigned(rank)
    return keys[at], keys[at + 1], keys[at + 2], keys[at + 3]


@device
def put_key(keys: Keys, rank: int, key: Key) -> None:
    at = KEY_FIELDS * unsigned(rank)
    keys[at], keys[at + 1], keys[at + 2], keys[at + 3] = key


@device
def slot_at(keys: Keys, rank: int) -> int:
    return keys[KEY_FIELDS * unsigned(rank) + 3]


@device
def was_live(keys: Keys, rank: int) -> bool:
    """Whether the slot was live when the keys were made."""
    return (keys[KEY_FIELDS * unsigned(rank)] & _DEAD) == 0


@device
def same_group(keys: Keys, first: int, second: int) -> bool:
    a, b = key_at(keys, first), key_at(keys, second)
    return a[0] == b[0] and a[1] == b[1]


@device
def search(keys: Keys, start: int, stop: int, key: Key) -> int:
    """The first rank of a sorted stretch whose key is not below `key`, or else `stop`."""
    while start < stop:
        middle = (start + stop) >> 1  # `// 2` would also handle negative sums, at a cost
        if key_at(keys, middle) < key:
            start = middle + 1
        else:
            stop = middle
    return start


@device
def group_start(keys: Keys, rank: int) -> int:
    image, label, _, _ = key_at(keys, rank)
    return search(keys, 0, rank, (image, label, FIRST, FIRST))


@device
def group_stop(keys: Keys, rank: int, start: int, stop: int) -> int:
    """Within `start` to `stop`, the end of the live group that begins at `rank`.

    It is `rank` if none begins there. So blocks can find their groups by trying every rank.
    """
    if not was_live(keys, rank) or (rank > start and same_group(keys, rank - 1, rank)):
        return rank
    image, label, _, _ = key_at(keys, rank)
    return search(keys, rank, stop, (image, label, LAST, LAST))
