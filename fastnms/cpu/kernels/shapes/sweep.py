"""The area of polygons that may cross themselves, by a sweep along x.

Corners cut the plane into *slabs*. The edges that span a slab are kept in order of y, and two
neighbours swap where they cross. The *gaps* between neighbours are trapezoids, and each lies wholly
inside or outside a polygon. Rounding can only put a swap early or late, which changes a thin gap.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from fastnms.cpu.boundary.calls import Call, poll_every, with_scratch
from fastnms.cpu.kernels.sorting import rank, rank_bytes
from fastnms.cpu.lang import *

Frame: TypeAlias = tuple[float, float, float]  # an origin, and the factor that scales lengths
Ends: TypeAlias = tuple[float, float, float, float]

NARROW = 2.0**-1000  # the slope of a narrower edge could overflow


class Areas(NamedTuple):
    """In the frame's unit."""

    covered: float  # where the first polygon winds an odd number of times
    shared: float  # where both do
    squares: float  # the integral of the square of the first one's winding number
    scale: float  # of the numbers that were rounded


class _Edge(NamedTuple):
    ends: Ends  # x and y of its left end, and then of its right one
    windings: tuple[int, int]  # what passing it adds to each polygon's winding number
    left: float  # its y at the slab's sides
    right: float


class _Gap(NamedTuple):
    windings: tuple[int, int]
    since: float  # how far across the slab, from 0 to 1, its area has been added


class _Slab(NamedTuple):
    width: float
    edges: Span[_Edge]  # by y
    gaps: Span[_Gap]  # each follows the edge with its number
    crossings: Reals  # a binary tree of minima, whose leaves say where each gap closes


_EDGE, _GAP = _Edge((0.0, 0.0, 0.0, 0.0), (0, 0), 0.0, 0.0), _Gap((0, 0), 0.0)
_NONE = Areas(0.0, 0.0, 0.0, 0.0)
_NEVER = 2.0  # a place beyond the slab


@inline
def edge_at(corners: Reals, at: int, frame: Frame) -> Ends:
    left, top, unit = frame
    x0, y0 = (corners[at] - left) * unit, (corners[at + 1] - top) * unit
    return x0, y0, (corners[at + 2] - left) * unit, (corners[at + 3] - top) * unit


@kernel
def sweep(first: Reals, second: Reals, frame: Frame, call: Call) -> Areas:
    """Each polygon is x and y in turn, and ends with its first corner. The second may be empty."""
    most = (len(first) + len(second)) // 2
    size = 2 * bytes_for(_EDGE, most) + bytes_for(_GAP, most) + bytes_for(np.uint32, most)
    size += 3 * bytes_for(np.float64, most) + rank_bytes(most)
    return with_scratch(call, size, _sweep, (first, second, frame, call))


@kernel
def _sweep(first: Reals, second: Reals, frame: Frame, call: Call, arena: Arena) -> Areas:
    most = (len(first) + len(second)) // 2
    edges, arena = take(arena, _EDGE, most)
    count = _list_edges(first, frame, (1, 0), edges)
    count += _list_edges(second, frame, (0, 1), part(edges, count, most))
    order, arena = _by_left_end(part(edges, 0, count), arena)
    return _measure_slabs(edges, order, call, arena)


@kernel
def _list_edges(corners: Reals, frame: Frame, windings: tuple[int, int], out: Span[_Edge]) -> int:
    """All but the vertical ones, which span no slab. Return their number."""
    count = 0
    for at in range(0, len(corners) - 2, 2):
        x0, y0, x1, y1 = edge_at(corners, at, frame)
        if x1 - x0 > NARROW:
            out[count] = _Edge((x0, y0, x1, y1), windings, y0, y0)
            count += 1
        elif x0 - x1 > NARROW:
            out[count] = _Edge((x1, y1, x0, y0), (-windings[0], -windings[1]), y1, y1)
            count += 1
    return count


@inline
def _by_left_end(edges: Span[_Edge], arena: Arena) -> tuple[Integers, Arena]:
    order, arena = take(arena, np.uint32, len(edges))
    keys, arena = take(arena, np.float64, len(edges))
    for i in range(len(edges)):
        order[i], keys[i] = i, -edges[i].ends[0]
    rank(keys, order, arena)
    return order, arena


@inline
def _measure_slabs(edges: Span[_Edge], order: Integers, call: Call, arena: Arena) -> Areas:
    spanning, arena = take(arena, _EDGE, len(order))
    gaps, arena = take(arena, _GAP, len(order))
    crossings, _ = take(arena, np.float64, 2 * len(order))
    areas, x = _NONE, -np.inf
    begun = count = slabs = 0
    while begun < len(order) or count:
        poll_every(call, 64, slabs)
        while begun < len(order) and edges[order[begun]].ends[0] <= x:
            _insert(edges[order[begun]], spanning, count)
            begun, count = begun + 1, count + 1
        stop = edges[order[begun]].ends[0] if begun < len(order) else np.inf
        for i in range(count):
            stop = min(stop, spanning[i].ends[2])
        for i in range(count):
            spanning[i] = replace(spanning[i], "right", _y_at(spanning[i].ends, stop))
        if count > 1:
            slab = _Slab(stop - x, spanning, part(gaps, 0, count - 1), crossings)
            areas = _measure_slab(slab, areas, call)
        count, x, slabs = _carry_over(part(spanning, 0, count), stop), stop, slabs + 1
    return areas


@inline
def _insert(edge: _Edge, spanning: Span[_Edge], count: int) -> None:
    while count and spanning[count - 1].left > edge.left:
        spanning[count] = spanning[count - 1]
        count -= 1
    spanning[count] = edge


@inline
def _y_at(ends: Ends, x: float) -> float:
    x0, y0, x1, y1 = ends
    return y1 if x == x1 else y0 + (x - x0) / (x1 - x0) * (y1 - y0)


@inline
def _carry_over(spanning: Span[_Edge], x: float) -> int:
    """Keep the edges that go on past x, and return their number."""
    count = 0
    for i in range(len(spanning)):
        if spanning[i].ends[2] > x:
            spanning[count] = replace(spanning[i], "left", spanning[i].right)
            count += 1
    return count


@inline
def _measure_slab(slab: _Slab, areas: Areas, call: Call) -> Areas:
    """Add its gaps to the areas. Its edges end in their order at its right side."""
    _, edges, gaps, crossings = slab
    for gap in range(len(gaps)):
        _open(slab, gap, 0.0)
        crossings[len(gaps) + gap] = _crossing(edges[gap], edges[gap + 1])
    for node in range(len(gaps) - 1, 0, -1):
        crossings[node] = min(crossings[2 * node], crossings[2 * node + 1])

    place, swaps = 0.0, 0
    while crossings[1] < _NEVER:
        poll_every(call, 64, swaps)
        closing, place, swaps = _first_to_close(slab), max(place, crossings[1]), swaps + 1
        start, stop = max(closing - 1, 0), min(closing + 2, len(gaps))
        for gap in range(start, stop):
            areas = _with_gap(areas, slab, gap, place)
        edges[closing], edges[closing + 1] = edges[closing + 1], edges[closing]
        for gap in range(start, stop):
            _open(slab, gap, place)
            _update_crossing(slab, gap)
    for gap in range(len(gaps)):
        areas = _with_gap(areas, slab, gap, 1.0)
    return areas


@inline
def _open(slab: _Slab, gap: int, place: float) -> None:
    before, step = slab.gaps[gap - 1].windings if gap else (0, 0), slab.edges[gap].windings
    slab.gaps[gap] = _Gap((before[0] + step[0], before[1] + step[1]), place)


@inline
def _crossing(low: _Edge, high: _Edge) -> float:
    """How far across the slab two neighbours swap. Each pair does so once at most."""
    apart, past = high.left - low.left, low.right - high.right
    return apart / (apart + past) if past > 0 else _NEVER


@inline
def _update_crossing(slab: _Slab, gap: int) -> None:
    crossings, node = slab.crossings, len(slab.gaps) + gap
    crossings[node] = _crossing(slab.edges[gap], slab.edges[gap + 1])
    while node > 1:
        node //= 2
        crossings[node] = min(crossings[2 * node], crossings[2 * node + 1])


@inline
def _first_to_close(slab: _Slab) -> int:
    crossings, node = slab.crossings, 1
    while node < len(slab.gaps):
        node = 2 * node if crossings[2 * node] <= crossings[2 * node + 1] else 2 * node + 1
    return node - len(slab.gaps)


@inline
def _with_gap(areas: Areas, slab: _Slab, gap: int, place: float) -> Areas:
    """Add a gap's trapezoid, up to a place in the slab."""
    (own, other), since = slab.gaps[gap]
    if not own:
        return areas
    low, high, middle = slab.edges[gap], slab.edges[gap + 1], (since + place) * 0.5
    height = (high.left - low.left) * (1 - middle) + (high.right - low.right) * middle
    width = (place - since) * slab.width
    heights = abs(low.ends[1]) + abs(low.ends[3]) + abs(high.ends[1]) + abs(high.ends[3])
    return Areas(
        areas.covered + (width * height if own % 2 else 0.0),
        areas.shared + (width * height if own % 2 and other % 2 else 0.0),
        areas.squares + width * height * own * own,
        areas.scale + width * heights,
    )
