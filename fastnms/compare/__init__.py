"""Holds NMS variants and settings against each other, on the caller's own detections."""

from fastnms.compare.measure import Row, compare

__all__ = ["Row", "compare"]
