"""Turns the command's files into arrays per image, matching detections to truth by their ids."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from fastnms.compare.coco import Columns, Id, read_results, read_truth
from fastnms.compare.errors import about
from fastnms.compare.images import Image, Truth, as_truth
from fastnms.compare.workload import read_workload


def _read_detections(path: Path) -> Columns:
    """In a workload, an image's id is its position, and a label is a category's id."""
    if path.suffix.lower() != ".npz":
        return read_results(path)
    images = read_workload(path) or [Image(np.empty((0, 4)), np.empty(0), np.empty(0))]
    boxes, scores, labels = map(np.concatenate, zip(*images, strict=True))
    positions: list[Id] = [n for n, image in enumerate(images) for _ in range(len(image.scores))]
    return Columns(positions, labels.tolist(), boxes, scores)


def _numbered(ids: Iterable[Id]) -> dict[Id, int]:
    """In sorted order, in which COCO's evaluation breaks ties between images."""
    ordered = sorted(set(ids), key=lambda value: (isinstance(value, str), value))
    return {value: number for number, value in enumerate(ordered)}


def _look_up(key: str, ids: list[Id], numbers: dict[Id, int]) -> list[int]:
    try:
        return [numbers[value] for value in ids]
    except KeyError as error:
        known = (
            f"run from {next(iter(numbers))!r} to {next(reversed(numbers))!r}"
            if numbers
            else "are missing"
        )
        raise ValueError(f"{key} {error} is not in the truth, whose ids {known}") from None


def _split(columns: Columns, images: dict[Id, int], categories: dict[Id, int]) -> list[Image]:
    owners = np.array(_look_up("image_id", columns.image_ids, images), np.int64)
    labels = np.array(_look_up("category_id", columns.category_ids, categories), np.int64)
    order = np.argsort(owners, kind="stable")
    bounds = np.searchsorted(owners[order], np.arange(len(images) + 1))
    rows = (order[start:stop] for start, stop in pairwise(bounds))
    return [Image(columns.boxes[row], columns.values[row], labels[row]) for row in rows]


def read_inputs(path: Path, truth_path: Path | None) -> tuple[list[Image], list[Truth] | None]:
    """The detections of each image and, if there is a file of them, its annotations."""
    detections = _read_detections(path)
    truth = None if truth_path is None else read_truth(truth_path)
    source = truth or detections
    numbers = _numbered(source.image_ids), _numbered(source.category_ids)
    with about(path):
        images = _split(detections, *numbers)
    if truth is None:
        return images, None
    with about(truth_path):
        annotated = _split(truth.annotations, *numbers)
        return images, as_truth([(boxes, labels, crowd) for boxes, crowd, labels in annotated])
