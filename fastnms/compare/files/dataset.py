"""Turns the command's files into arrays per image."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from fastnms.compare import checks
from fastnms.compare.errors import about
from fastnms.compare.files import coco, npz, pairing, yolo
from fastnms.compare.files.listing import Id, Listing, Photo, numbered, positions
from fastnms.compare.images import Candidates, Dataset, Ints, Scored, Truth, as_truth, to_corners


def _read(path: Path, is_truth: bool) -> Listing:
    with about(path):
        if path.is_dir():
            return yolo.read(path, is_truth)
        if path.suffix.lower() == ".txt":
            raise ValueError("for YOLO labels, name the folder that holds a .txt per image")
        return (npz if path.suffix.lower() == ".npz" else coco).read(path, is_truth)


def _check_values(found: Listing) -> None:
    """NMS would refuse these too, but could not name their place in the file."""
    if (broken := np.isnan(found.values) | ~np.isfinite(found.corners).all(axis=1)).any():
        raise ValueError(
            f"{found.where(int(broken.argmax()))}: a NaN score, or a box that is not finite"
        )


def _labels(ids: list[Id]) -> Ints:
    """The ids themselves, so that a user's variant sees them, if all are integers that fit."""
    if all(type(value) is int and abs(value) < 2**63 for value in ids):
        return np.array(ids, np.int64)
    return positions(ids, numbered(ids))


def _rows_by_photo(photo_of: Ints, count: int) -> list[Ints]:
    order = np.argsort(photo_of, kind="stable")
    bounds = np.searchsorted(photo_of[order], np.arange(count + 1))
    return [order[start:stop] for start, stop in pairwise(bounds)]


def _images(found: Listing, labels: Ints, groups: list[Ints]) -> list[Candidates]:
    scores = found.values.astype(found.corners.dtype)
    return [Candidates(found.corners[rows], scores[rows], labels[rows]) for rows in groups]


def _scaled(listing: Listing, photo_of: Ints, photos: list[Photo], other: str) -> Listing:
    """A YOLO listing in pixels. `photo_of` gives each box's position in `photos`."""
    sizes = np.array([photo.size or (0, 0) for photo in photos], np.float64).reshape(-1, 2)[
        photo_of
    ]
    if (unknown := ~(sizes > 0).all(axis=1)).any():
        raise ValueError(
            f"{listing.where(int(unknown.argmax()))}: the box is normalised, and {other} no width "
            "and height for its image. Use YOLO folders on both sides, or COCO truth with sizes"
        )
    xywh = listing.xywh * np.tile(sizes, 2)
    return listing._replace(xywh=xywh, corners=to_corners(xywh).astype(np.float32))


def _truth_in_pixels(truth: Listing, found: Listing, photo_of: Ints) -> Listing:
    """With the detections' sizes. An image without detections may have any size."""
    photos = [photo._replace(size=(1, 1)) for photo in truth.photos]
    for row in np.unique(photo_of, return_index=True)[1]:
        photos[photo_of[row]] = found.photos[found.photo_of[row]]
    return _scaled(truth, truth.photo_of, photos, "the detections give")


def _annotations(truth: Listing, labels: Ints) -> list[Truth]:
    annotated = []
    for photo, rows in zip(
        truth.photos, _rows_by_photo(truth.photo_of, len(truth.photos)), strict=True
    ):
        with about(f"image {photo.id!r}"):
            checked = as_truth(truth.corners[rows], labels[rows], truth.values[rows])
        annotated.append(checked._replace(xywh=truth.xywh[rows]))
    return annotated


def _paired(path: Path, found: Listing, truth_path: Path, notices: list[str]) -> Dataset:
    truth = _read(truth_path, is_truth=True)
    if truth.format == "yolo":
        labelled, truth = len(truth.photos), pairing.with_background(found, truth)
        if added := len(truth.photos) - labelled:
            notices.append(f"Images without a file in the truth count as empty. There are {added}.")
    with about(path):
        readings = pairing.photo_readings(found, truth)
        ids = pairing.category_ids(found, truth)
        if found.format == "yolo" and truth.format != "yolo":
            found = _scaled(found, readings[0], truth.photos, "the truth gives")
    labels = _labels(ids + [category.id for category in truth.categories])
    found_labels, true_labels = labels[found.category_of], labels[len(ids) :][truth.category_of]
    with about(truth_path):
        if truth.format == "yolo" and found.format != "yolo":
            truth = _truth_in_pixels(truth, found, readings[0])
        annotated = _annotations(truth, true_labels)

    groups, *others = (_rows_by_photo(reading, len(annotated)) for reading in readings)
    if others and not np.array_equal(readings[0], readings[1]):
        # Files called 1.jpg, 2.jpg and so on can fit both ways. The boxes tell which is meant.
        with about(path):
            by_id, by_name = (
                len(checks.located(_images(found, found_labels, rows), annotated))
                for rows in (groups, others[0])
            )
        if by_name > by_id:
            groups = others[0]
            notices.append("Images are matched by file name, which fits the boxes better than ids.")
    scores = found.values.astype(np.float64)
    originals = [Scored(found.xywh[rows], scores[rows], found_labels[rows]) for rows in groups]
    return Dataset(_images(found, found_labels, groups), originals, annotated)


def read_dataset(path: Path, truth_path: Path | None) -> tuple[Dataset, list[str]]:
    """The detections and any truth, and notices about how they were read."""
    found, notices = _read(path, is_truth=False), list[str]()
    with about(path):
        _check_values(found)
    if truth_path is not None:
        return _paired(path, found, truth_path, notices), notices
    labels = _labels([category.id for category in found.categories])[found.category_of]
    groups = _rows_by_photo(found.photo_of, len(found.photos))
    return Dataset(_images(found, labels, groups), [], None), notices
