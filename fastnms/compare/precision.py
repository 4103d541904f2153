"""COCO's average precision, for many samples of the images at once.

A sample is a row of `draws`, which says how many times it holds each image. Matching within an
image does not depend on the other images, so a sample only changes how often a match is counted.
"""

import numpy as np

from fastnms.compare.images import Flags, Ints
from fastnms.compare.matching import Matches
from fastnms.facade.types import Floats

_RECALL_STEPS = 100
_CHUNK = 2**20  # samples times detections, which bounds the memory


def _area_under_curve(found: Floats, tried: Floats, objects: Floats) -> Floats:
    """The mean, over recalls of 0, 0.01 ... 1, of the best precision at that recall or more.

    `found` and `tried` are the true and all the detections so far, at each true one.
    """
    precision = found / np.maximum(tried, 1)
    best_ahead = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    recall = found / np.maximum(objects, 1)[:, None]
    nearest = np.rint(recall * _RECALL_STEPS)
    levels_reached = nearest + (recall >= nearest * (1 / _RECALL_STEPS))  # rounded as COCO does
    new_levels = np.diff(levels_reached, axis=1, prepend=0)
    return np.einsum("ij,ij->i", best_ahead, new_levels) / (_RECALL_STEPS + 1)


def _of_one_class(
    draws: Floats, objects: Floats, images: Ints, hit: Flags, ignored: Flags
) -> Floats:
    """`[samples, IoU thresholds]`. The last three arrays are the class's columns of `Matches`."""
    result = np.zeros((len(draws), len(hit)))
    # The detections that are wrong at every threshold are most of them, and are summed only once.
    matched = np.flatnonzero((hit | ignored).any(axis=0))
    if not matched.size:
        return result
    starts = np.append(0, matched[:-1] + 1)
    hit, ignored, images = hit[:, matched], ignored[:, matched], images[: matched[-1] + 1]
    step = max(_CHUNK // len(images), 1)
    for samples in (slice(start, start + step) for start in range(0, len(draws), step)):
        copies = draws[samples].take(images, axis=1)
        seen = np.add.reduceat(copies, starts, axis=1).cumsum(axis=1, dtype=np.float64)
        copies = copies.take(matched, axis=1).astype(np.float64)
        for threshold, (is_hit, is_ignored) in enumerate(zip(hit, ignored, strict=True)):
            found = copies.compress(is_hit, axis=1).cumsum(axis=1)
            tried = seen - (copies * is_ignored).cumsum(axis=1) if is_ignored.any() else seen
            tried = tried.compress(is_hit, axis=1)
            result[samples, threshold] = _area_under_curve(found, tried, objects[samples])
    return result


def average_precision(matches: Matches, objects: Floats, draws: Floats) -> Floats:
    """`[samples, IoU thresholds]`: the mean over the classes that have `objects[sample, class]`."""
    total = np.zeros((len(draws), len(matches.hit)))
    by_class = np.argsort(matches.classes, kind="stable")
    ends = np.searchsorted(matches.classes[by_class], np.arange(objects.shape[1]), "right")
    for counts, columns in zip(objects.T, np.split(by_class, ends)[:-1], strict=True):
        hit, ignored = matches.hit[:, columns], matches.ignored[:, columns]
        total += _of_one_class(draws, counts, matches.images[columns], hit, ignored)
    return total / np.maximum(np.count_nonzero(objects, axis=1), 1)[:, None]
