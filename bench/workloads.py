from functools import cache

import numpy as np


@cache
def load(path):
    """A list of (boxes, scores, labels). The labels are None if there is only one class."""
    with np.load(path) as data:
        fields = [
            np.split(data[key], data["offsets"][1:-1]) for key in ("boxes", "scores", "labels")
        ]
        if np.ptp(data["labels"]) == 0:
            fields[2] = [None] * len(fields[2])
    return list(zip(*fields, strict=True))
