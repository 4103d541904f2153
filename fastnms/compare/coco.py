"""Reads COCO's two kinds of JSON file into columns, with a row per box."""

import json
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastnms.compare.errors import about
from fastnms.rules import COORDINATE_LIMIT

Id: TypeAlias = int | float | str


class Columns(NamedTuple):
    image_ids: list[Id]
    category_ids: list[Id]
    boxes: Any  # xyxy
    values: Any  # the scores of detections, or the `iscrowd` of annotations


class TruthFile(NamedTuple):
    image_ids: list[Id]
    category_ids: list[Id]
    annotations: Columns


_LIMIT = COORDINATE_LIMIT[4]


def _is_number(value: Any) -> bool:
    return type(value) in (float, int) and -_LIMIT < value < _LIMIT


def _is_id(value: Any) -> bool:
    return type(value) in (int, str) or _is_number(value)


def _is_box(value: Any) -> bool:
    return type(value) is list and len(value) == 4 and all(map(_is_number, value))


_ID = _is_id, "a number or a string"
_FIELDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "id": _ID,
    "image_id": _ID,
    "category_id": _ID,
    "bbox": (_is_box, "four finite numbers: x, y, width, height"),
    "score": (_is_number, "a finite number"),
    "iscrowd": (lambda value: value in (0, 1), "0 or 1"),
}


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON, or cut short ({error})") from error


def _column(records: list[Any], unit: str, key: str, default: int | None = None) -> list[Any]:
    is_valid, expected = _FIELDS[key]
    values = []
    for number, record in enumerate(records):
        if type(record) is not dict:
            raise ValueError(f"{unit} {number} is {reprlib.repr(record)}; expected an object")
        value = record.get(key, default)
        if not is_valid(value):
            found = f"{key} {reprlib.repr(value)}" if key in record else f"no {key!r}"
            raise ValueError(f"{unit} {number} has {found}; expected {expected}")
        values.append(value)
    return values


def _columns(records: list[Any], unit: str, values: list[Any], dtype: type) -> Columns:
    boxes = np.array(_column(records, unit, "bbox"), np.float64).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return Columns(
        _column(records, unit, "image_id"),
        _column(records, unit, "category_id"),
        boxes.astype(dtype),
        np.array(values, dtype),
    )


def read_results(path: Path) -> Columns:
    """Detections in float32, as detectors give them."""
    with about(path):
        records = _load(path)
        if type(records) is dict and "annotations" in records:
            raise ValueError("this is a COCO truth file, for --truth; detections are a JSON list")
        if type(records) is not list:
            raise ValueError("expected COCO results, which are a JSON list of detections")
        return _columns(records, "detection", _column(records, "detection", "score"), np.float32)


def read_truth(path: Path) -> TruthFile:
    with about(path):
        dataset = _load(path)
        if type(dataset) is not dict:
            raise ValueError("expected COCO truth, which is a JSON object; are these detections?")
        for key in ("images", "categories", "annotations"):
            if type(dataset.get(key)) is not list:
                raise ValueError(f"no list {key!r}, which COCO truth must have")
        records = dataset["annotations"]
        return TruthFile(
            _column(dataset["images"], "image", "id"),
            _column(dataset["categories"], "category", "id"),
            _columns(records, "annotation", _column(records, "annotation", "iscrowd", 0), float),
        )
