"""The kernels that Python calls. `ENTRIES` is the one list that the JIT and the wheels compile."""

from collections.abc import Callable

import numpy as np

from fastnms.cpu.boundary.arrays import Arrays
from fastnms.cpu.boundary.calls import Call
from fastnms.cpu.boundary.lifecycle import Entry, entry_for, entry_giving
from fastnms.cpu.kernels.heads.batch import run_heads
from fastnms.cpu.kernels.methods.greedy import greedy
from fastnms.cpu.kernels.methods.matrix import matrix
from fastnms.cpu.kernels.methods.soft import soft
from fastnms.cpu.kernels.pipeline.batch import run_batch
from fastnms.cpu.kernels.pipeline.ensemble import run_fusion
from fastnms.cpu.kernels.pipeline.pairwise import run_pairwise
from fastnms.cpu.kernels.shapes.cuboid import CUBOID
from fastnms.cpu.kernels.shapes.general import Linked
from fastnms.cpu.kernels.shapes.mask import MASK
from fastnms.cpu.kernels.shapes.own import OWN
from fastnms.cpu.kernels.shapes.polygon import POLYGON
from fastnms.cpu.kernels.shapes.probiou import PROBIOU
from fastnms.cpu.kernels.shapes.rotated import ROTATED
from fastnms.cpu.kernels.shapes.shape import Shape, pointer_to_hull, pointer_to_overlap
from fastnms.cpu.lang import *
from fastnms.rules import Codings, Options


@inline
def run_greedy(call: Call, images: Span[Arrays], options: Options, shape: Linked) -> None:
    run_batch(greedy, call, images, options, shape)


@inline
def run_soft(call: Call, images: Span[Arrays], options: Options, shape: Linked) -> None:
    run_batch(soft, call, images, options, shape)


@inline
def run_matrix(call: Call, images: Span[Arrays], options: Options, shape: Linked) -> None:
    run_batch(matrix, call, images, options, shape)


SHAPES = {
    "rotated": ROTATED,
    "polygon": POLYGON,
    "mask": MASK,
    "cuboid": CUBOID,
    "probiou": PROBIOU,
    "own": OWN,
}


def _link(shape: Shape) -> Entry:
    """The entry of a shape gives the first fields of `Linked`."""
    hull, overlap, room, copied, fills_hull = shape
    flags = int(copied), int(fills_hull)
    return entry_giving(
        kernel(lambda: (pointer_to_hull(hull), pointer_to_overlap(overlap), room, *flags))
    )


def _in_both_dtypes(
    work: Callable[..., None], default_extras: tuple[object, ...]
) -> dict[str, Entry]:
    return {
        f"{work.__name__}_{real.__name__}": entry_for(work, real, default_extras)
        for real in (np.float32, np.float64)
    }


ENTRIES = {
    **_in_both_dtypes(run_greedy, Linked()),
    **_in_both_dtypes(run_soft, Linked()),
    **_in_both_dtypes(run_matrix, Linked()),
    **_in_both_dtypes(run_fusion, Linked()),
    **_in_both_dtypes(run_heads, Codings()),
    **_in_both_dtypes(run_pairwise, Linked()),
    **{name: _link(shape) for name, shape in SHAPES.items()},
}
