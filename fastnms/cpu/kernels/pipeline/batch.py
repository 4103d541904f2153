"""A method on each image of a batch. One image is a batch of one."""

from typing import NamedTuple

import numpy as np

from fastnms.cpu.boundary.arrays import Arrays
from fastnms.cpu.boundary.calls import Call, reserve
from fastnms.cpu.boundary.outputs import start_results
from fastnms.cpu.boundary.scheduler import helpers_for, share, start_work
from fastnms.cpu.kernels.pipeline.image import GroupMethod, image_scratch_bytes, run_image, work_in
from fastnms.cpu.kernels.pipeline.inputs import Workspace, open_image
from fastnms.cpu.kernels.pipeline.results import give
from fastnms.cpu.kernels.shapes.general import Linked, outline_work
from fastnms.cpu.lang import *
from fastnms.rules import Options


class _Batch(NamedTuple):
    method: GroupMethod
    shape: Linked
    images: Span[Workspace]
    counts: Integers  # by image, of results


@inline
def run_batch(
    method: GroupMethod, call: Call, given: Span[Arrays], options: Options, shape: Linked
) -> None:
    first = open_image(call, given[0], options, shape)
    images: Span[Workspace] = reserve(call, first, len(given))
    images[0] = first
    for number in range(1, len(given)):
        images[number] = open_image(call, given[number], options, shape)

    scratch = work = heaviest = 0
    for number in range(len(images)):
        boxes, count = images[number].arrays.boxes, len(images[number].rows)
        scratch = max(scratch, image_scratch_bytes(boxes, count, options, shape))
        own = max(work_in(options, count), count // 8) + outline_work(shape, boxes, count)
        work, heaviest = work + own, max(heaviest, own)
    batch = _Batch(method, shape, images, reserve(call, np.int64, len(images)))
    arena: Arena = reserve(call, np.uint8, scratch)

    start_work(call, work)
    # An image that outweighs all the others is better served by sharing its groups.
    helpers = helpers_for(call, work) if 3 * heaviest < 2 * work else 0
    share(call, _run_one, batch, len(images), helpers, arena)

    start_results(call, len(images))
    for number in range(len(images)):
        give(images[number], number, batch.counts[number], arena)


@inline
def _run_one(batch: _Batch, number: int, arena: Arena) -> None:
    batch.counts[number] = run_image(batch.method, batch.images[number], batch.shape, arena)
