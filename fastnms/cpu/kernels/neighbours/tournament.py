"""A tournament on a tree: it keeps track of the best key while keys fall."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.kernels.neighbours.tree import Tree, hide
from fastnms.cpu.lang import *


class Tournament(NamedTuple):
    keys: Reals  # by slot: a box's own, or the best below a summary
    winners: Integers  # by block: the leaf slot that holds its best key
    floor: float  # lower keys are out


@inline
def start_tournament(tree: Tree, keys: Reals, floor: float, arena: Arena) -> Tournament:
    """`keys` has the boxes' keys, and room for every slot of the tree."""
    winners, _ = take(arena, np.uint32, tree.root + 1)
    fill(part(keys, len(tree.slots), len(keys)), np.nan)
    tournament = Tournament(keys, winners, floor)
    for block in range(tree.root + 1):
        replay(tree, tournament, block)
    return tournament


@inline
def replay(tree: Tree, tournament: Tournament, block: int) -> None:
    """Find a block's best key again. Of equal keys the lowest row wins."""
    keys = load(tournament.keys, block * LANES)
    best = largest(max(tournament.floor, keys))
    tied = bits(keys == best)
    if not tied:
        tournament.keys[tree.summaries[block]] = np.nan
        hide(tree, block)
        return

    winner = _leaf_slot(tree, tournament, block * LANES + lowest_bit(tied))
    for lane in set_bits(without_lowest(tied)):
        rival = _leaf_slot(tree, tournament, block * LANES + lane)
        winner = rival if tree.boxes.rows[rival] < tree.boxes.rows[winner] else winner
    tournament.keys[tree.summaries[block]] = best
    tournament.winners[block] = winner


@inline
def _leaf_slot(tree: Tree, tournament: Tournament, slot: int) -> int:
    block = block_of(slot)
    if block < tree.leaves:
        return slot
    return tournament.winners[tree.first_children[block] + lane_of(slot)]
