"""The scenes that an index may trip on, each as a way from a size to an image."""

import numpy as np

from bench.workloads import region
from tests import scenes


def real(count):
    """What the others are measured against: the mosaic's boxes, without labels."""
    return region(count)._replace(labels=None)


def _far_box(count):
    image = real(count)
    image.boxes[count // 2] = [1e9, 1e9, 1e9 + 256, 1e9 + 256]
    return image


def _equal_scores(count):
    return real(count)._replace(scores=np.full(count, 0.5, np.float32))


def with_limits(seed):
    """By title: the limit of `nms`, if any, as a multiple of its time on `real`; and the way."""

    def drawn(field, draw, dtype=np.float32):
        def make(count):
            return real(count)._replace(
                **{field: draw(np.random.default_rng(seed), count).astype(dtype)}
            )

        return make

    return {
        "one box far away": (2, _far_box),
        "all scores equal": (3, _equal_scores),
        "a huge label each": (3, drawn("labels", scenes.LABELS["unique"], np.int64)),
        "all identical": (8, drawn("boxes", scenes.identical)),
        "all without area": (8, drawn("boxes", scenes.no_area)),
        "none overlapping": (8, drawn("boxes", scenes.disjoint)),
        "sizes from 1 to 4,000": (8, drawn("boxes", scenes.mixed_sizes)),
        "lines of text": (8, drawn("boxes", scenes.text_lines)),
        "crossed lines": (None, drawn("boxes", scenes.crossed_lines)),
        "nested": (None, drawn("boxes", scenes.nested)),
    }
