"""Finds each detection's image and category in the truth, however the two files name them."""

from collections.abc import Sequence

import numpy as np

from fastnms.compare.files.listing import Id, Listing, Photo, numbered, span
from fastnms.compare.images import Ints


def _per_box(found: Listing, of_box: Ints, answers: Sequence[int | str]) -> Ints:
    """Spread an answer per photo or category over its boxes. A text says why there is none."""
    numbers = np.array([-1 if isinstance(a, str) else a for a in answers], np.int64)[of_box]
    if (numbers < 0).any():
        row = int(numbers.argmin())
        raise ValueError(f"{found.where(row)}: {answers[of_box[row]]}")
    return numbers


def _photos_by_id(found: Listing, truth: Listing) -> Ints:
    numbers = numbered(photo.id for photo in truth.photos)
    known = f"whose ids {span(numbers)}"
    if stems := [photo.stem for photo in truth.photos if photo.stem]:
        known += f" and whose file stems {span(stems)}"
    answers = [
        numbers.get(photo.id, f"image_id {photo.id!r} is not in the truth, {known}")
        for photo in found.photos
    ]
    return _per_box(found, found.photo_of, answers)


def _stems(photos: list[Photo]) -> dict[Id, int | str]:
    """The position of each stem. Ultralytics writes one that is all digits as a number."""
    numbers: dict[Id, int | str] = {}
    for number, photo in enumerate(photos):
        if stem := photo.stem:
            keys: list[Id] = [stem, int(stem)] if stem.isdecimal() else [stem]
            for key in keys:
                twice = f"the truth has more than one image with the stem {key!r}"
                numbers[key] = twice if key in numbers else number
    return numbers


def _photos_by_name(found: Listing, truth: Listing) -> Ints:
    numbers = _stems(truth.photos)
    known = f"whose file stems {span(photo.stem for photo in truth.photos if photo.stem)}"
    answers = [
        numbers.get(key, f"the image {key!r} is not in the truth, {known}")
        for key in (photo.stem or photo.id for photo in found.photos)
    ]
    return _per_box(found, found.photo_of, answers)


def with_background(found: Listing, truth: Listing) -> Listing:
    """YOLO truth with the images that have no file in it, which are those without objects."""
    numbers = _stems(truth.photos)
    absent = [photo for photo in found.photos if (photo.stem or photo.id) not in numbers]
    if len(absent) == len(found.photos):
        return truth  # no name fits, which is an error that `photo_readings` reports
    added = [Photo(str(p.stem or p.id), f"{p.stem or p.id}.txt") for p in absent]
    return truth._replace(photos=truth.photos + added)


def photo_readings(found: Listing, truth: Listing) -> list[Ints]:
    """Each way, by id and by file name, in which all boxes have an image in the truth."""
    both_named = all(photo.stem for photo in found.photos + truth.photos)
    if "yolo" in (found.format, truth.format) or (both_named and truth.format == "npz"):
        return [_photos_by_name(found, truth)]
    unnamed_workload = found.format == "npz" and not both_named
    if unnamed_workload and truth.format == "npz" and len(found.photos) != len(truth.photos):
        raise ValueError(f"it has {len(found.photos)} images, but the truth {len(truth.photos)}")
    readings, errors = [], []
    for reading in [_photos_by_id] if unnamed_workload else [_photos_by_id, _photos_by_name]:
        try:
            readings.append(reading(found, truth))
        except ValueError as error:
            errors.append(error)
    if not readings:
        # The way that more of the images follow is the one whose exception is worth naming.
        ids, stems = {photo.id for photo in truth.photos}, _stems(truth.photos)
        lead = sum(int((p.stem or p.id) in stems) - int(p.id in ids) for p in found.photos)
        raise errors[-1 if lead > 0 else 0]
    return readings


def _category_keys(found: Listing, truth: Listing) -> tuple[list[Id], dict[Id, Id]]:
    """What identifies each category of the detections, and the truth's id for each such key."""
    # Of categories with one name the last counts, since Roboflow's first is unused.
    by_name: dict[Id, Id] = {c.name: c.id for c in truth.categories if c.name}
    named = [category for category in found.categories if category.name in by_name]
    if named and (found.format == "yolo" or not set(named) <= set(truth.categories)):
        return [category.name or category.id for category in found.categories], by_name
    keys, true_ids = [c.id for c in found.categories], [c.id for c in truth.categories]
    if truth.format != "coco":  # no other format lists every category that there is
        return keys, dict(zip(keys, keys, strict=True))
    if found.format == "yolo":
        return keys, dict(enumerate(true_ids))
    return keys, dict(zip(true_ids, true_ids, strict=True))


def category_ids(found: Listing, truth: Listing) -> list[Id]:
    """The truth's id for each category of the detections."""
    keys, ids = _category_keys(found, truth)
    unit = "class" if found.format == "yolo" else "category_id"
    problem = (
        f"is not in the truth, whose classes {span(ids)}. "
        "Are the classes off by one, or named or numbered differently?"
    )
    _per_box(found, found.category_of, [0 if k in ids else f"{unit} {k!r} {problem}" for k in keys])
    return [ids.get(key, key) for key in keys]
