"""Seeded scenes of boxes: like a detector's, and every awkward kind that an index may trip on."""

import numpy as np


def _around(centres, sizes):
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)


def _side(count):
    """Of a square in which boxes are as dense at any count."""
    return 12 * np.sqrt(count + 1)


def clusters(rng, count):
    objects = count // 6 + 1
    which = rng.integers(objects, size=count)
    sizes = np.exp(rng.normal(3.5, 0.7, (objects, 1)) + rng.normal(0, 0.3, (objects, 2)))[which]
    centres = (
        rng.uniform(-50, _side(count), (objects, 2))[which] + rng.normal(0, 0.1, (count, 2)) * sizes
    )
    return _around(centres, sizes * np.exp(rng.normal(0, 0.15, (count, 2))))


def whole_pixels(rng, count):
    """Many pairs lie exactly on the usual thresholds, and some boxes have no area."""
    low = rng.integers(0, int(np.sqrt(count)) + 3, (count, 2))
    return np.concatenate([low, low + rng.integers(0, 7, (count, 2))], axis=1).astype(float)


def far_outlier(rng, count):
    boxes = clusters(rng, count)
    boxes[count // 2 : count // 2 + 1] = [1e9, 1e9, 1e9 + 256, 1e9 + 256]
    return boxes


def islands(rng, count):
    """Crowds at every scale of distance."""
    return clusters(rng, count) + (100.0 ** rng.integers(0, 4, (count, 1)))


def identical(rng, count):
    return np.tile([10.0, 20.0, 110.0, 90.0], (count, 1))


def no_area(rng, count):
    boxes = clusters(rng, count)
    boxes[:, 2] = boxes[:, 0]
    return boxes


def strays(rng, count):
    """A third are inverted, along one axis or both."""
    boxes = clusters(rng, count)
    boxes[2::6] = boxes[2::6, [2, 1, 0, 3]]
    boxes[5::6] = boxes[5::6, [2, 3, 0, 1]]
    return boxes


def disjoint(rng, count):
    cells = np.stack(np.divmod(rng.permutation(count), int(np.sqrt(count)) + 1), axis=1)
    return _around(cells * 20.0, rng.uniform(8, 19, (count, 2)))


def mixed_sizes(rng, count):
    sizes = 4000 ** rng.uniform(0, 1, (count, 1)) * np.exp(rng.normal(0, 0.2, (count, 2)))
    return _around(rng.uniform(0, _side(count), (count, 2)), sizes)


def text_lines(rng, count):
    sizes = rng.uniform([200, 8], [2000, 16], (count, 2))
    return _around(rng.uniform(0, 2 * _side(count), (count, 2)), sizes)


def crossed_lines(rng, count):
    boxes = text_lines(rng, count)
    boxes[::2] = boxes[::2, [1, 0, 3, 2]]
    return boxes


def nested(rng, count):
    return _around(np.zeros((count, 2)), 1000 ** rng.uniform(0, 1, (count, 2)))


def minute(rng, count):
    """Areas so small that float32 holds them with few digits, or not at all."""
    return clusters(rng, count) * 1e-23


SCENES = {
    scene.__name__: scene
    for scene in (
        clusters,
        whole_pixels,
        far_outlier,
        islands,
        identical,
        no_area,
        strays,
        disjoint,
        mixed_sizes,
        text_lines,
        crossed_lines,
        nested,
        minute,
    )
}

SCORES = {
    "detector": lambda rng, count: 1000 ** rng.uniform(-1.1, 0, count),
    "ties": lambda rng, count: rng.integers(0, 9, count) / 8,
    "equal": lambda rng, count: np.full(count, 0.5),
    "close": lambda rng, count: (
        0.5 + rng.uniform(0, 1, count) * 10.0 ** -rng.integers(1, 14, count)
    ),
}

LABELS = {
    "none": lambda rng, count: None,
    "few": lambda rng, count: rng.integers(0, 3, count),
    "skewed": lambda rng, count: (rng.geometric(0.3, count) - 4).astype(np.int32),
    "sparse": lambda rng, count: rng.choice([-(2**63), -1, 2**32, 2**32 + 1, 2**63 - 1], count),
    "unique": lambda rng, count: rng.permutation(count) * 2**40,
}


def make(count, scene="clusters", scores="detector", labels="none", dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    return (
        SCENES[scene](rng, count).astype(dtype),
        SCORES[scores](rng, count).astype(dtype),
        LABELS[labels](rng, count),
    )


def in_format(boxes, box_format):
    low, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    if box_format == "xyxy":
        return boxes
    return np.concatenate([low if box_format == "xywh" else low + sizes / 2, sizes], axis=1)
