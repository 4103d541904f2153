"""Looks for mistakes in the input that would leave every figure meaningless."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

import fastnms
from fastnms.compare.errors import about
from fastnms.compare.images import Candidates, Truth, to_corners
from fastnms.facade.types import Floats

_IMAGES_LOOKED_AT = 200
_ENOUGH_OBJECTS = 3  # with fewer, a pattern may be chance
_ENOUGH_BOXES = 20


def _step(images: list[Candidates]) -> int:
    return len(images) // _IMAGES_LOOKED_AT + 1


def located(images: list[Candidates], truth: list[Truth]) -> list[tuple[int, int]]:
    """For each object with a box on it: its class, and that of the best such box."""
    pairs = []
    for image, (xywh, labels, crowd) in list(zip(images, truth, strict=True))[:: _step(images)]:
        for box, label in zip(to_corners(xywh[~crowd]), labels[~crowd].tolist(), strict=True):
            overlaps = fastnms.box_iou(box[None].astype(image.boxes.dtype), image.boxes)[0]
            if (rows := np.flatnonzero(overlaps >= 0.5)).size:
                best = image.labels[rows[image.scores[rows] == image.scores[rows].max()]].tolist()
                pairs.append((label, label if label in best else best[0]))
    return pairs


def _wrong_units(images: list[Candidates], truth: list[Truth]) -> str | None:
    def typical_corner(boxes: list[Floats]) -> float:
        return float(np.median(np.concatenate(boxes).max(axis=1)))

    extents = {
        "the detections": typical_corner([image.boxes for image in images]),
        "the truth": typical_corner([to_corners(image.xywh) for image in truth]),
    }
    small, large = sorted(extents, key=extents.__getitem__)
    if extents[small] > 1.5 or extents[large] < 4:
        return None
    return (
        f"the boxes of {small} look normalised (0 to 1), but those of {large} are in pixels: "
        "multiply by each image's width and height"
    )


def _shifted_classes(pairs: list[tuple[int, int]]) -> str | None:
    ((shift, count),) = Counter(true - found for true, found in pairs).most_common(1)
    if abs(shift) != 1 or 2 * count <= len(pairs):
        return None
    return (
        f"the classes look off by one: on {count} of {len(pairs)} objects, the best box's class is "
        f"1 {'below' if shift > 0 else 'above'} the truth's. One side may have an unused category "
        f"0, as Roboflow's exports do: {'add 1 to' if shift > 0 else 'subtract 1 from'} the "
        "detections' classes"
    )


def check_against_truth(images: list[Candidates], truth: list[Truth]) -> Iterator[str]:
    """Raises `ValueError` if the cause of a misfit is evident, and yields a notice if it is not."""
    sample = list(zip(images, truth, strict=True))[:: _step(images)]
    objects = sum(int((~true.crowd).sum()) for image, true in sample if len(image.scores))
    pairs = located(images, truth)
    if 10 * len(pairs) < objects:
        if cause := _wrong_units(images, truth):
            raise ValueError(cause)
        yield (
            f"Only {len(pairs)} of {objects} objects have a box on them. Do the detections and "
            "the truth have the same images, units and box format?"
        )
    elif 10 * (right := sum(true == found for true, found in pairs)) < len(pairs):
        cause = _shifted_classes(pairs)
        if cause and len(pairs) >= _ENOUGH_OBJECTS:
            raise ValueError(cause)
        yield (
            f"On only {right} of {len(pairs)} objects is the best box of the right class. Are the "
            "classes off by one, or numbered in another order than the truth's?"
        )


def check_before_nms(images: list[Candidates]) -> Iterator[str]:
    """Raw output is full of near copies. After NMS there are only the few that clipping makes."""
    numbers = range(0, len(images), _step(images))
    count = sum(len(images[number].scores) for number in numbers)
    iou, kept = 0.8 if count >= _ENOUGH_BOXES else 0.5, 0
    for number in numbers:
        boxes, scores, labels = images[number]
        with about(f"image {number}"):
            kept += len(fastnms.nms(boxes, scores, iou, labels=labels))
    if count > 1 and kept > 0.98 * count:
        yield (
            "These detections seem to have been through NMS already: hardly any overlap by more "
            f"than {iou}. To compare variants, see docs/compare.md#saving-boxes-before-nms"
        )
