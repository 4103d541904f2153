"""Real detector output: whole workloads, and any number of boxes cut from the mosaic."""

from functools import cache
from pathlib import Path

import numpy as np

from fastnms.compare.images import Candidates
from fastnms.compare.workload import read_workload

DATA = Path(__file__).parent / "data"


@cache
def load(path):
    """A list of (boxes, scores, labels). The labels are None if there is only one class."""
    images = read_workload(path)
    if np.ptp(np.concatenate([image.labels for image in images])) == 0:
        return [image._replace(labels=None) for image in images]
    return images


def paths(folder=None):
    """Our workloads and those in `folder`, by name, smallest images first."""
    found = {}
    for path in (*DATA.glob("*.npz"), *(folder or DATA).glob("*.npz")):
        with np.load(path) as arrays:
            # A head, annotations or other shapes may lie beside them.
            is_whole = {"boxes", "scores", "labels", "offsets"} <= set(arrays)
            if is_whole and arrays["boxes"].shape[1] == 4:
                found.setdefault(path.stem, path)
    sizes = {name: np.mean([len(image.scores) for image in load(found[name])]) for name in found}
    return {name: found[name] for name in sorted(found, key=sizes.get)}


def mosaic():
    return load(DATA / "mosaic.npz")[0]


@cache
def _nearest_first(place):
    boxes = mosaic().boxes
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    point = np.random.default_rng(place).uniform(0.2, 0.8, 2) * centres.max(axis=0)
    return np.argsort(np.abs(centres - point).max(axis=1), kind="stable")


def region(count, place=0):
    """`count` boxes as dense as the mosaic's: a square around one `place`, or copies in a grid."""
    whole = mosaic()
    if count <= len(whole.scores):
        rows = np.sort(_nearest_first(place)[:count])
        return Candidates(*(array[rows] for array in whole))
    copy, rows = np.divmod(np.arange(count), len(whole.scores))
    shifts = np.column_stack(np.divmod(copy, 3) * 2).astype(np.float32) * np.ptp(whole.boxes)
    return Candidates(whole.boxes[rows] + shifts, whole.scores[rows], whole.labels[rows])


def how_many(count):
    """Of different inputs to time in turn, lest the CPU learn the branches of a small one."""
    return int(np.clip(8000 // max(count, 1), 1, 8))


@cache
def regions(count):
    return [region(count, place) for place in range(how_many(count))]


def centred(boxes, angle=0.0):
    """xyxy boxes as cxcywha, with the whole scene turned by `angle`."""
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 @ [1, 1j]) * np.exp(1j * angle)
    sizes = boxes[:, 2:] - boxes[:, :2]
    return np.column_stack([centres.real, centres.imag, sizes, np.full(len(boxes), angle)])


def rotated(boxes):
    """The scene turned by 30 degrees, with some noise in each angle, as a detector has."""
    turned = centred(boxes, np.radians(30))
    turned[:, 4] += np.random.default_rng(0).normal(0, 0.05, len(boxes))
    return turned.astype(boxes.dtype)


def as_models(image, models=3):
    """One list per field, with the boxes shared out as if several models had found them."""
    return [np.array_split(array, models) for array in image]


def quadrilaterals(rotated):
    x, y, width, height, angle = rotated.T[..., None]
    corners = (width * [-1, 1, 1, -1] + 1j * height * [-1, -1, 1, 1]) / 2 * np.exp(1j * angle)
    return np.stack([x + corners.real, y + corners.imag], axis=-1).astype(rotated.dtype)


def cuboids(boxes):
    """About as tall as wide, and standing on one ground, with a detector's noise in both."""
    noise = np.random.default_rng(0).normal(0, 0.05, (2, len(boxes)))
    low, high = np.sqrt(abs((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))) * (noise + np.c_[[0, 1]])
    return np.column_stack([boxes[:, :2], low, boxes[:, 2:], high]).astype(boxes.dtype)
