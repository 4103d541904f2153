"""Cuts a large group into *regions*: the cells of a grid, each with about as many boxes.

A box belongs to every region that its core touches, so two boxes that can overlap above the
threshold are together in one. A box that touches several is a *border* box.
"""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary.scheduler import free_helpers, share
from fastnms.cpu.kernels.job import Job
from fastnms.cpu.kernels.neighbours.cores import core_of
from fastnms.cpu.kernels.shapes.blocks import (
    block_at,
    box_at,
    fields_bytes,
    load_boxes,
    take_fields,
)
from fastnms.cpu.kernels.sorting import rank
from fastnms.cpu.lang import *
from fastnms.rules.formulas import Box

_SIDE = 16  # the most regions along one axis, so that a byte can number them all
_SAMPLE = 256  # boxes that the cuts are judged from
_MOST_ON_BORDERS = _SAMPLE // 5
_PIECES, _AT_ONCE = 32, 256
_ON_BORDER = 2**31  # more than any row


class Grid(NamedTuple):
    """Regions are numbered line after line."""

    columns: int  # a power of two, as is the next
    lines: int
    xs: Reals  # where the finest grid would be cut, descending
    ys: Reals


class Regions(NamedTuple):
    members: Integers  # rows, region after region. Border boxes' are marked until `take_borders`
    starts: Integers  # by region, and then the end of the last


class _Dealing(NamedTuple):
    job: Job
    grid: Grid
    group: Integers
    members: Integers
    firsts: Integers  # by position in the group: the first region that it touches
    lasts: Integers
    ends: Integers  # by piece and region: a count at first, and then a position in `members`


@inline
def regions_in(grid: Grid) -> int:
    return grid.columns * grid.lines


@inline
def rows_of(regions: Regions, region: int) -> Integers:
    return part(regions.members, regions.starts[region], regions.starts[region + 1])


@inline
def take_borders(rows: Integers, arena: Arena) -> tuple[Integers, Arena]:
    """List a region's border boxes, and remove their marks. Return the rest of the arena too."""
    borders, arena = take(arena, np.uint32, len(rows))
    count = 0
    for i in range(len(rows)):
        is_border = rows[i] >= _ON_BORDER
        rows[i] = borders[count] = rows[i] & (_ON_BORDER - 1)
        count += int(is_border)
    return part(borders, 0, count), arena


@kernel
def choose_grid(job: Job, group: Integers, wanted: int, arena: Arena) -> tuple[Grid, Arena]:
    """With up to `wanted` regions, but few border boxes. Return the rest of the arena too."""
    xs, arena = take(arena, job.scores, _SIDE)
    ys, arena = take(arena, job.scores, _SIDE)
    rows, rest = take(arena, np.uint32, _SAMPLE)
    sample, rest = take_fields(job, _SAMPLE, rest)
    for i in range(_SAMPLE):
        rows[i] = group[i * len(group) // _SAMPLE]
    load_boxes(job, rows, sample)
    _find_cuts(sample, 0, xs, rest)
    _find_cuts(sample, 1, ys, rest)

    # Double the regions along whichever axis puts fewer boxes on borders.
    grid = Grid(1, 1, xs, ys)
    while regions_in(grid) < wanted:
        wider = replace(grid, "columns", 2 * grid.columns)
        taller = replace(grid, "lines", 2 * grid.lines)
        if_wider, if_taller = _on_borders(job, wider, sample), _on_borders(job, taller, sample)
        if min(if_wider, if_taller) > _MOST_ON_BORDERS:
            break
        grid = wider if if_wider < if_taller else taller
    return grid, arena


@kernel
def _find_cuts(sample: Reals, axis: int, cuts: Reals, arena: Arena) -> None:
    """Equally many of the sample's centres lie between each two."""
    centres, arena = take(arena, sample, _SAMPLE)
    order, arena = take(arena, np.uint32, _SAMPLE)
    for i in range(_SAMPLE):
        box = box_at(sample, i)
        centres[i], order[i] = (box[axis] + box[axis + 2]) * 0.5, i
    rank(centres, order, arena)
    for i in range(_SIDE):
        cuts[i] = centres[order[i * _SAMPLE // _SIDE]]


@kernel
def _on_borders(job: Job, grid: Grid, sample: Reals) -> int:
    if max(grid.columns, grid.lines) > _SIDE:
        return _SAMPLE
    count = 0
    for block in range(blocks_for(_SAMPLE)):
        first, last = _regions_touched(job, grid, block_at(sample, block))
        count += count_bits(bits(last > first))
    return count


@inline
def _regions_touched(job: Job, grid: Grid, boxes: Box) -> tuple[IntegerLanes, IntegerLanes]:
    """Each box's first region and its last. Rounding may have swapped a core's ends."""
    x1, y1, _, x2, y2, _ = core_of(job, boxes)
    column, other_column = _cell(x1, grid.xs, grid.columns), _cell(x2, grid.xs, grid.columns)
    line, other_line = _cell(y1, grid.ys, grid.lines), _cell(y2, grid.ys, grid.lines)
    first = min(line, other_line) * grid.columns + min(column, other_column)
    return first, max(line, other_line) * grid.columns + max(column, other_column)


@inline
def _cell(values: Lanes, cuts: Reals, cells: int) -> IntegerLanes:
    """Along one axis: how many of its cuts lie above each value."""
    count, step = repeat(0, np.int32), _SIDE // cells
    for cut in range(1, cells):
        count = where(values < cuts[cut * step], count + 1, count)
    return count


@inline
def deal(job: Job, grid: Grid, group: Integers, regions: Regions, arena: Arena) -> int:
    """Fill `regions`, and return the size of the largest. That is 0 if they do not fit.

    Threads take pieces of the group twice: to count each region's rows, and then to place them.
    Like `load_group`, it counts the inverted boxes.
    """
    count, helpers = regions_in(grid), free_helpers(job.call, len(group))
    firsts, arena = take(arena, np.uint8, len(group) + LANES)
    lasts, arena = take(arena, np.uint8, len(group) + LANES)
    ends, arena = take(arena, np.uint32, _PIECES * _SIDE**2)
    work = _Dealing(job, grid, group, regions.members, firsts, lasts, ends)
    share(job.call, _count_piece, work, _PIECES, helpers, part(arena, 0, fields_bytes(_AT_ONCE)))

    fullest = end = 0
    for region in range(count):
        regions.starts[region] = start = end
        for piece in range(_PIECES):
            own = _ends_of(work, piece)
            own[region], end = end, end + own[region]
        fullest = max(fullest, end - start)
    regions.starts[count] = end
    if end > len(regions.members):
        return 0
    share(job.call, _place_piece, work, _PIECES, helpers, no_arena())
    return fullest


@inline
def _ends_of(work: _Dealing, piece: int) -> Integers:
    """They lie far from another piece's, so that threads share no cache line."""
    return part(work.ends, piece * _SIDE**2, piece * _SIDE**2 + regions_in(work.grid))


@inline
def _bounds_of(work: _Dealing, piece: int) -> tuple[int, int]:
    """In the group. A piece starts with a whole block."""
    size = blocks_for(len(work.group) // _PIECES + 1) * LANES
    return piece * size, min((piece + 1) * size, len(work.group))


@kernel
def _count_piece(work: _Dealing, piece: int, arena: Arena) -> None:
    job, (start, stop), inverted = work.job, _bounds_of(work, piece), 0
    fields, _ = take_fields(job, _AT_ONCE, arena)
    for at in range(start, stop, _AT_ONCE):
        rows = part(work.group, at, min(at + _AT_ONCE, stop))
        inverted += load_boxes(job, rows, fields)
        for block in range(blocks_for(len(rows))):
            first, last = _regions_touched(job, work.grid, block_at(fields, block))
            store(work.firsts, at + block * LANES, convert(first, np.uint8))
            store(work.lasts, at + block * LANES, convert(last, np.uint8))
    fetch_add(job.inverted, 0, inverted)
    fill(_ends_of(work, piece), 0)
    _add_rows(work, piece, False)


@kernel
def _place_piece(work: _Dealing, piece: int, _: Arena) -> None:
    _add_rows(work, piece, True)


@inline
def _add_rows(work: _Dealing, piece: int, places: bool) -> None:
    """Count each row in each of its regions, and if `places`, put it at their ends."""
    ends, columns, (start, stop) = _ends_of(work, piece), work.grid.columns, _bounds_of(work, piece)

    def add(region: int, member: int) -> None:
        if places:
            work.members[ends[region]] = member
        ends[region] += 1

    for position in range(start, stop):
        row, first, last = work.group[position], work.firsts[position], work.lasts[position]
        if first == last:
            add(first, row)
            continue
        for line in range(first // columns, last // columns + 1):
            for column in range(first % columns, last % columns + 1):
                add(line * columns + column, row + _ON_BORDER)
