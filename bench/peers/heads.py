"""From a detector's head to its detections without fastnms: NumPy glue, and then a peer.

Which glue and which peer are best depends on the layout and the threshold, so a short trial
picks them. As in `core`, a peer's own conversions are not timed.
"""

import timeit
from functools import partial

import numpy as np

from bench.peers import core
from bench.results import LOOP

IOU_THRESHOLD = 0.5


def _pairs(mask):
    """`np.nonzero`, but several times faster: flat, and in memory order."""
    if mask.flags.f_contiguous:
        return np.divmod(np.flatnonzero(mask.T), len(mask))[::-1]
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


# Ways to find the rows that may hold a candidate. Both factors of a score are at most 1.

_SHORTLISTS = (
    lambda head, threshold: slice(None),
    lambda head, threshold: np.flatnonzero(head.scores.max(axis=1) > threshold),
    lambda head, threshold: np.flatnonzero((head.scores > threshold).any(axis=1)),
    lambda head, threshold: np.unique(_pairs(head.scores > threshold)[0]),
)


def _by_objectness(head, threshold):
    return np.flatnonzero(head.objectness > threshold)


def _glue(shortlist, head, threshold, multi_label):
    """The candidates' xyxy boxes, scores, classes and rows."""
    rows = shortlist(head, threshold)
    scores = head.scores[rows].astype(np.float32, copy=False)
    if head.objectness is not None:
        scores = scores * head.objectness[rows, None]
    if multi_label:
        chosen, classes = _pairs(scores > threshold)
    else:
        best = scores.argmax(axis=1)
        chosen = np.flatnonzero(scores[np.arange(len(best)), best] > threshold)
        classes = best[chosen]
    rows = chosen if isinstance(rows, slice) else rows[chosen]
    boxes = head.boxes[rows].astype(np.float32, copy=False)
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves]), scores[chosen, classes], classes, rows


def _fastest(options):
    """The key of the calls that take least time together."""

    def seconds(key):
        return sum(min(timeit.repeat(call, number=1, repeat=3)) for call in options[key])

    return min(options, key=seconds)


def _detect(glue, suppress):
    candidates, kept = glue(), suppress()
    return [field[kept] for field in candidates]


def best_route(heads, score_threshold, multi_label):
    """Its name, and a call for each head that gives the fields of `Detections`."""
    threshold = np.float32(score_threshold)  # a Python float would be rounded to a float16 head's
    shortlists = _SHORTLISTS + (_by_objectness,) * (heads[0].objectness is not None)
    glues = {
        shortlist: [partial(_glue, shortlist, head, threshold, multi_label) for head in heads]
        for shortlist in shortlists
    }
    glue = glues[_fastest(glues)]
    images = [call()[:3] for call in glue]
    routes = {
        f"NumPy + {library}, {way}": [route(*image) for image in images]
        for (library, way), route in core.greedy_routes(IOU_THRESHOLD).items()
        if way and library not in (LOOP, "lsnms")  # far behind at these sizes
    }
    if not routes:
        return None, []
    name = _fastest(routes)
    return name, [partial(_detect, *steps) for steps in zip(glue, routes[name], strict=True)]
