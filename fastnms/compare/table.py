"""Lays rows out as text."""

from collections.abc import Mapping, Sequence
from typing import Any

# The heading and the format of each key.
COLUMNS = {
    "variant": ("variant", ""),
    "iou": ("IoU", "g"),
    "sigma": ("sigma", "g"),
    "median_ms": ("median ms", ".3f"),
    "p95_ms": ("p95 ms", ".3f"),
    "kept": ("kept", ","),
    "agreement": ("agreement", ".1%"),
    "map": ("mAP", ".3f"),
    "ap50": ("AP50", ".3f"),
    "ap75": ("AP75", ".3f"),
    "recall": ("recall", ".3f"),
}


def table(
    rows: Sequence[Mapping[str, Any]], columns: Mapping[str, tuple[str, str]] = COLUMNS
) -> str:
    """Text goes to the left and numbers to the right. A column without values is left out."""
    laid_out = []
    for key, (heading, spec) in columns.items():
        if any(row[key] is not None for row in rows):
            cells = [
                heading,
                *("-" if row[key] is None else format(row[key], spec) for row in rows),
            ]
            align = str.rjust if spec else str.ljust
            laid_out.append([align(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(line) for line in zip(*laid_out, strict=True))
