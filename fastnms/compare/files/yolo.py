"""Reads a YOLO folder: a `.txt` per image, with `class cx cy w h` and perhaps a score per line."""

import math
import reprlib
from pathlib import Path

import numpy as np

from fastnms.compare.errors import about
from fastnms.compare.files.listing import Category, Listing, Photo
from fastnms.compare.images import to_corners
from fastnms.facade.types import Floats

_CLASS_NAMES = "classes.txt"


def _lines(path: Path) -> list[str]:
    with about(path.name):
        try:
            return path.read_text("utf-8-sig").split("\n")
        except UnicodeDecodeError as error:
            raise ValueError(f"not UTF-8 text; save it as UTF-8 ({error})") from error


def _numbers(line: str, is_truth: bool) -> list[float]:
    """Six of them. The last is the score, or for truth an `iscrowd` of 0."""
    fields, layout = line.split(), "class cx cy w h" + ("" if is_truth else " score")
    if len(fields) != len(layout.split()):
        hints = {5: "; save them with scores", 6: "; are these detections?"}
        raise ValueError(
            f"expected '{layout}', got {reprlib.repr(line)}{hints.get(len(fields), '')}"
        )
    numbers = list(map(float, fields))
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"expected finite numbers, got {reprlib.repr(line)}")
    if not (numbers[0].is_integer() and 0 <= numbers[0] < 2**31):
        raise ValueError(f"the class must be a whole number from 0, got {fields[0]}")
    return [*numbers, 0] if is_truth else numbers


def _read_file(path: Path, is_truth: bool) -> Floats:
    """A row per box: its line number, and the line's six numbers."""
    rows = []
    for number, line in enumerate(_lines(path), 1):
        if line.strip():
            try:
                rows.append([number, *_numbers(line, is_truth)])
            except ValueError as error:
                raise ValueError(f"{path.name}, line {number}: {error}") from None
    table = np.array(rows).reshape(-1, 7)
    # Boxes before NMS are not clipped, so a few may lie far outside the image.
    if 2 * (far_out := (table[:, 2:6] > 2).any(axis=1)).sum() > len(table):
        raise ValueError(
            f"{path.name}, line {table[far_out.argmax(), 0]:.0f}: the box looks like pixels, but "
            "YOLO's numbers are fractions of the image's width and height"
        )
    return table


def read(folder: Path, is_truth: bool) -> Listing:
    """An image's id is its file's stem. The boxes stay normalised."""
    files = [p for p in folder.iterdir() if p.suffix.lower() == ".txt" and p.name[0] != "."]
    names_file = next((path for path in files if path.name.lower() == _CLASS_NAMES), None)
    files = sorted(set(files) - {names_file}, key=lambda path: path.stem)
    if not files:
        raise ValueError("no .txt file of boxes; name the folder that holds one per image")
    tables = [_read_file(path, is_truth) for path in files]
    photo_of = np.repeat(np.arange(len(files)), list(map(len, tables)))
    lines, classes, centres, sides, values = np.hsplit(np.vstack(tables), [1, 2, 4, 6])
    xywh = np.hstack([centres - sides / 2, sides])
    names = dict(enumerate(filter(None, map(str.strip, _lines(names_file))))) if names_file else {}
    class_ids = np.union1d(classes, list(names)).astype(np.int64)
    return Listing(
        format="yolo",
        photos=[Photo(path.stem, path.name) for path in files],
        categories=[Category(number, names.get(number)) for number in class_ids.tolist()],
        photo_of=photo_of,
        category_of=np.searchsorted(class_ids, classes[:, 0]),
        corners=to_corners(xywh).astype(np.float32),
        xywh=xywh,
        values=values[:, 0],
        where=lambda row: f"{files[photo_of[row]].name}, line {lines[row, 0]:.0f}",
    )
