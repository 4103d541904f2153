"""The CPU target. It takes checked NumPy arrays, and imports Numba only to load a kernel.

Boxes and scores share the working dtype, labels are int32, int64 or uint64, and any strides will
do. A bad value raises `BadValues`.
"""

from fastnms.cpu.batches import detect_classes, detect_many
from fastnms.cpu.merging import fuse, merge
from fastnms.cpu.suppression import leaders, pairwise, suppress

__all__ = ["detect_classes", "detect_many", "fuse", "leaders", "merge", "pairwise", "suppress"]
