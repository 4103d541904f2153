"""Chooses the best `max_candidates` hits, and puts them in the order that settles ties."""

import numpy as np

from fastnms.cpu.boundary.calls import Call, poll
from fastnms.cpu.kernels.heads.hits import Hits
from fastnms.cpu.kernels.sorting import id_of, item_for, score_with_key, sort
from fastnms.cpu.lang import *


@kernel
def choose(hits: Hits, count: int, limit: int, call: Call, arena: Arena) -> Integers:
    """The best `limit` of `count` hits as items, by row and class."""
    scores = hits.scores
    store(scores, count, np.nan)
    last = same_type(-np.inf, scores)
    if limit < count:
        last = _score_at_rank(scores, count, limit, call)
    items, arena = take(arena, np.int64, count)
    chosen, ties, in_order = 0, limit, True
    for hit in range(count):
        items[chosen] = item_for(hits.rows[hit], hit)  # a row's hits came by class
        chosen += int(scores[hit] >= last)
        ties -= int(scores[hit] > last)
        in_order &= hits.rows[hit] >= hits.rows[max(hit - 1, 0)]
    if not in_order:
        sort(part(items, 0, chosen), arena)

    kept = 0
    for i in range(chosen):
        items[kept] = items[i]
        tied = scores[id_of(items[i])] == last
        kept += int(not tied or ties > 0)
        ties -= int(tied)
    return part(items, 0, kept)


@inline
def _score_at_rank(scores: Reals, count: int, rank: int, call: Call) -> float:
    """The highest value that `rank` of the first `count` scores reach, by bisection."""
    high = 2**31 - 1 if item_size(scores) == 4 else 2**63 - 1  # keys: higher ones are lower scores
    low = -high
    while low < high:
        if count > 2**20:
            poll(call)
        middle = low // 2 + high // 2 + (low & high & 1)  # their sum could overflow
        value, reached = score_with_key(middle, scores), 0
        for block in range(blocks_for(count)):
            reached += count_bits(bits(load(scores, block * LANES) >= value))
        # Past either infinity lie NaNs, which nothing reaches.
        if reached >= rank or (value != value and middle > 0):
            high = middle
        else:
            low = middle + 1
    return score_with_key(low, scores)
