"""Sorts the table's keys. Each key counts those below it, and so finds its own place."""

from typing import Any

import numpy as np
from numba import cuda

from fastnms.cuda.kernels.table import KEY_FIELDS, Table, key_at, key_for, put_key, search
from fastnms.cuda.sizes import FAN_IN, THREADS

_TILE_FIELDS = KEY_FIELDS * THREADS


def sort_tiles(table: Table, count: int, by_label: bool, keys: Any) -> None:
    """Make the keys, in sorted runs of THREADS."""
    tile = cuda.shared.array(_TILE_FIELDS, np.int64)
    thread = cuda.threadIdx.x
    for start in range(cuda.blockIdx.x * THREADS, count, cuda.gridsize(1)):
        length = min(count - start, THREADS)
        if thread < length:
            put_key(tile, thread, key_for(table, start + thread, by_label))
        cuda.syncthreads()
        if thread < length:
            key, below = key_at(tile, thread), 0
            for other in range(length):
                below += key_at(tile, other) < key
            put_key(keys, start + below, key)
        cuda.syncthreads()


def merge_runs(keys: Any, count: int, run: int, merged: Any) -> None:
    """Merge each FAN_IN sorted runs into one."""
    for place in range(cuda.grid(1), count, cuda.gridsize(1)):
        key, first, below = key_at(keys, place), place - place % (run * FAN_IN), 0
        for start in range(first, min(first + run * FAN_IN, count), run):
            below += search(keys, start, min(start + run, count), key) - start
        put_key(merged, first + below, key)
