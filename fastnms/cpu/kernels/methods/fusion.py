"""The clustering of weighted boxes fusion, for one group (Solovyev et al., 2021).

Boxes come best first. Each joins the cluster whose fused box it overlaps most, or founds one.
The fused box takes its founder's slot in the tree, whose envelopes hold only such boxes, and grow
as they move.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary.calls import poll_every
from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.neighbours.tree import (
    Tree,
    build_tree,
    empty_envelopes,
    search_one,
    visit_at,
    widen,
)
from fastnms.cpu.kernels.shapes.blocks import box_at, intersection, load_group, set_box
from fastnms.cpu.kernels.shapes.overlap import overlaps
from fastnms.cpu.kernels.sorting import rank
from fastnms.cpu.lang import *


class _Clusters(NamedTuple):
    """By the founder's slot."""

    numbers: Integers  # in order of founding; -1 in other slots
    weights: Reals


@kernel
def fusion(job: Job, group: Integers, arena: Arena) -> int:
    """Write the founders over the start of `group`, and each box's founder to `job.leaders`."""
    rank(job.scores, group, arena)
    fields, arena = load_group(job, group, arena)
    tree, arena = build_tree(job, group, fields, arena)
    empty_envelopes(tree)
    numbers, arena = take(arena, np.int32, len(group) + LANES)
    weights, _ = take(arena, np.float64, len(group))
    fill(numbers, -1)
    clusters = _Clusters(numbers, weights)

    founded = 0
    for position in range(len(group)):
        poll_every(job.call, 64, position)
        slot, row = tree.slots[position], group[position]
        founder = _best_match(job, tree, clusters, slot)
        if founder == slot:
            group[founded] = row
            numbers[slot], weights[slot] = founded, job.scores[row]
            founded += 1
        elif job.scores[row] > 0:
            weights[founder] += job.scores[row]
            _move_towards(fields, founder, slot, job.scores[row] / weights[founder])
        widen(job, tree, founder)
        job.leaders[row] = tree.boxes.rows[founder]
    return founded


@inline
def _best_match(job: Job, tree: Tree, clusters: _Clusters, joining: int) -> int:
    """The slot of the cluster to join, or else its own. Of equal overlaps the oldest wins."""
    boxes, box = tree.boxes, box_at(tree.boxes.fields, joining)
    values = stack(boxes.fields, LANES)
    match, best = joining, job.options.iou_threshold
    start, stop = search_one(job, tree, joining)
    for visit in range(start, stop):
        block, _ = visit_at(tree, visit)
        founders = bits(load(clusters.numbers, block * LANES) >= 0)
        overlap = overlaps(job, box, boxes.rows[joining], boxes, block, founders)
        store(values, 0, overlap)
        for lane in set_bits(founders & bits(overlap > job.options.iou_threshold)):
            value, slot = values[lane], block * LANES + lane
            if value > best or (value == best and clusters.numbers[slot] < clusters.numbers[match]):
                match, best = slot, value
    return match


@inline
def _move_towards(fields: Reals, founder: int, slot: int, weight: float) -> None:
    old, new = box_at(fields, founder), box_at(fields, slot)
    x1, y1 = _between(old[0], new[0], weight), _between(old[1], new[1], weight)
    x2, y2 = _between(old[2], new[2], weight), _between(old[3], new[3], weight)
    zero = same_type(0, x1)
    area = intersection((x1, y1, x2, y2), (x1, y1, x2, y2), zero, zero)
    set_box(fields, founder, (x1, y1, x2, y2, area if area > 0 else same_type(1, x1)))


@inline
def _between(old: float, new: float, weight: float) -> float:
    return same_type(old + (widened(new) - old) * weight, old)
