"""Chooses the best `max_candidates` hits, and puts them in the order that settles ties."""

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.lanes import LANES, bits, count_bits, load, store
from fastnms.cpu.compiler.spans import (
    Arena,
    Integers,
    Reals,
    item_size,
    part,
    same_type,
    span_at,
    take,
)
from fastnms.cpu.heads.hits import Hits
from fastnms.cpu.shapes.blocks import blocks_for
from fastnms.cpu.support.calls import FAILED, Call, should_stop
from fastnms.cpu.support.sorting import ID_BITS, id_of, score_with_key, sort


@kernel
def choose(hits: Hits, count: int, limit: int, call: Call, arena: Arena) -> Integers:
    """The best `limit` of `count` hits as items, by row and class."""
    scores = hits.scores
    store(scores, count, np.nan)
    last = (
        _score_at_rank(scores, count, limit, call) if limit < count else same_type(-np.inf, scores)
    )
    if call[FAILED]:
        return span_at(0, np.int64, 0)
    items, arena = take(arena, np.int64, count)
    chosen, ties, in_order = 0, limit, True
    for hit in range(count):
        items[chosen] = hits.rows[hit] << ID_BITS | hit  # a row's hits came by class
        chosen += scores[hit] >= last
        ties -= scores[hit] > last
        in_order &= hits.rows[hit] >= hits.rows[max(hit - 1, 0)]
    if not in_order:
        sort(part(items, 0, chosen), arena)

    kept = 0
    for i in range(chosen):
        items[kept] = items[i]
        tied = scores[id_of(items[i])] == last
        kept += not tied or ties > 0
        ties -= tied
    return part(items, 0, kept)


@inline
def _score_at_rank(scores: Reals, count: int, rank: int, call: Call) -> float:
    """The highest value that `rank` of the first `count` scores reach, by bisection."""
    top = 1 << 8 * item_size(scores) - 2
    low, high = -top - (top - 1), top + (top - 1)  # keys: higher ones are lower scores
    while low < high and not (count > 2**20 and should_stop(call)):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        value, reached = score_with_key(middle, scores), 0
        for block in range(blocks_for(count)):
            reached += count_bits(bits(load(scores, block * LANES) >= value))
        # Past either infinity lie NaNs, which nothing reaches.
        if reached >= rank or (value != value and middle > 0):
            high = middle
        else:
            low = middle + 1
    return score_with_key(low, scores)
