"""The metric between every box of one set and every box of another."""

from typing import Any

import numpy as np

from fastnms.cpu.compiler.jit import kernel
from fastnms.cpu.compiler.lanes import LANES, store
from fastnms.cpu.compiler.spans import Span, allocate, item_size, part, release, span, stack, take
from fastnms.cpu.kernels.blocks import (
    BLOCK,
    Blocks,
    blocks_for,
    box_at,
    first_lanes,
    is_sound,
    load_boxes,
)
from fastnms.cpu.kernels.overlap import overlaps
from fastnms.cpu.limits import BAD_VALUES, NO_MEMORY
from fastnms.rules import Rule


@kernel
def _load_range(boxes: Any, frames: Any, rule: Rule, start: int, stop: int, arena: Span) -> Any:
    rows, arena = take(arena, np.uint32, stop - start)
    fields, arena = take(arena, boxes, blocks_for(len(rows)) * BLOCK)
    for slot in range(len(rows)):
        rows[slot] = start + slot
    sound = is_sound(load_boxes(boxes, frames, rows, fields, rule), len(rows))
    return Blocks(fields, rows), sound, arena


def pairwise(boxes: Any, frames: Any, rule: Rule, out: Any) -> int:
    """Fill `out`, `[N, M]`, where `boxes` holds the N and then the M."""
    count, others = out.shape
    memory = allocate((6 * item_size(boxes) + 4) * len(boxes) + 4096)
    if not len(memory):
        return NO_MEMORY
    first, first_sound, rest = _load_range(boxes, frames, rule, 0, count, memory)
    second, second_sound, _ = _load_range(boxes, frames, rule, count, count + others, rest)
    tail = stack(boxes, LANES)
    for row in range(count if first_sound and second_sound else 0):
        box, line = box_at(first.fields, row), part(span(out), row * others, (row + 1) * others)
        for block in range(blocks_for(others)):
            at = block * LANES
            overlap = overlaps(frames, rule, box, row, second, block, first_lanes(others - at))
            if at + LANES <= others:
                store(line, at, overlap)
            else:
                store(tail, 0, overlap)
                for lane in range(others - at):
                    line[at + lane] = tail[lane]
    release(memory)
    return 0 if first_sound and second_sound else BAD_VALUES
