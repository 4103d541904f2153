"""What any file of detections or of truth holds, whatever its format."""

from collections.abc import Callable, Iterable
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fastnms.compare.images import Ints
from fastnms.facade.types import Floats

Id: TypeAlias = int | float | str


class Photo(NamedTuple):
    id: Id
    file_name: str | None = None
    size: tuple[float, float] | None = None  # width and height

    @property
    def stem(self) -> str | None:
        """The name without folders, which either kind of slash may end, and without a suffix."""
        return PureWindowsPath(self.file_name).stem if self.file_name else None


class Category(NamedTuple):
    id: Id
    name: str | None = None


class Listing(NamedTuple):
    """Every array has a row per box. Photos and categories are in the order of their ids."""

    format: Literal["coco", "npz", "yolo"]
    photos: list[Photo]
    categories: list[Category]
    photo_of: Ints  # positions in `photos`
    category_of: Ints  # positions in `categories`
    corners: Floats  # xyxy, in the dtype that NMS is to run in
    xywh: Floats  # in float64
    values: Floats  # the scores of detections, or the `iscrowd` of annotations
    where: Callable[[int], str]  # names the record or line of a row


def numbered(ids: Iterable[Id]) -> dict[Id, int]:
    """The distinct ids in sorted order, in which COCO's evaluation breaks ties between images."""
    ordered = sorted(set(ids), key=lambda value: (isinstance(value, str), value))
    return {value: number for number, value in enumerate(ordered)}


def positions(ids: Iterable[Id], numbers: dict[Id, int]) -> Ints:
    return np.array([numbers[value] for value in ids], np.int64)


def span(ids: Iterable[Id]) -> str:
    """Completes "whose ids ..." in a message."""
    ordered = list(numbered(ids))
    return f"run from {ordered[0]!r} to {ordered[-1]!r}" if ordered else "are missing"
