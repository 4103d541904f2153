"""Reads a workload: an `.npz` of `boxes`, `scores`, `labels` and the `offsets` of its images."""

from itertools import pairwise
from os import PathLike
from pathlib import Path

from fastnms.compare.errors import about
from fastnms.compare.files import npz
from fastnms.compare.images import Candidates

SAMPLE = Path(__file__).with_name("sample.npz")


def read_workload(path: str | PathLike[str]) -> list[Candidates]:
    """The `(boxes, scores, labels)` of each image. A bad file raises `ValueError`."""
    with about(path):
        (boxes, scores, labels), offsets = npz.read_boxes(Path(path), is_truth=False)
    return [Candidates(boxes[a:b], scores[a:b], labels[a:b]) for a, b in pairwise(offsets)]
