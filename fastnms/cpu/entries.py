"""The kernels that Python calls. `ENTRIES` is the one list that the JIT and the wheels compile.

They take and return Python objects, and release the GIL themselves while they work.
"""

from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple, get_type_hints

from numba import types

from fastnms.cpu.compiler.externals import OBJECT, PyObject
from fastnms.cpu.compiler.records import Argument
from fastnms.cpu.heads.batch import find_candidates
from fastnms.cpu.interpreter import Interpreter
from fastnms.cpu.methods.greedy import greedy
from fastnms.cpu.methods.matrix import matrix
from fastnms.cpu.methods.soft import soft
from fastnms.cpu.pipeline.batch import run_batch
from fastnms.cpu.pipeline.ensemble import fuse
from fastnms.cpu.pipeline.pairwise import pairwise
from fastnms.cpu.shapes.cuboid import CUBOID
from fastnms.cpu.shapes.mask import MASK
from fastnms.cpu.shapes.own import OWN
from fastnms.cpu.shapes.polygon import POLYGON
from fastnms.cpu.shapes.probiou import PROBIOU
from fastnms.cpu.shapes.rotated import ROTATED
from fastnms.cpu.shapes.shape import Shape, address_of_hull, address_of_overlap
from fastnms.rules import Codings, Options


def run_greedy(
    python: Interpreter, images: PyObject, options: Options, linking: PyObject
) -> PyObject:
    return run_batch(greedy, python, images, options, linking)


def run_soft(
    python: Interpreter, images: PyObject, options: Options, linking: PyObject
) -> PyObject:
    return run_batch(soft, python, images, options, linking)


def run_matrix(
    python: Interpreter, images: PyObject, options: Options, linking: PyObject
) -> PyObject:
    return run_batch(matrix, python, images, options, linking)


def run_fusion(
    python: Interpreter, models: PyObject, options: Options, extras: PyObject
) -> PyObject:
    return fuse(python, models, options, extras)


def run_pairwise(
    python: Interpreter, arrays: PyObject, options: Options, linking: PyObject
) -> PyObject:
    return pairwise(python, arrays, options, linking)


def run_heads(python: Interpreter, heads: PyObject, options: Options, codings: Codings) -> PyObject:
    return find_candidates(python, heads, options, codings)


SHAPES = {
    "rotated": ROTATED,
    "polygon": POLYGON,
    "mask": MASK,
    "cuboid": CUBOID,
    "probiou": PROBIOU,
    "own": OWN,
}


class Entry(NamedTuple):
    function: Callable[..., object]
    signature: object


def _link(shape: Shape) -> Callable[[], tuple[int, ...]]:
    """The entry of a shape gives the numbers of `general.Linked`."""
    hull, overlap, room, copied, fills_hull = shape
    flags = int(copied), int(fills_hull)
    return lambda: (address_of_hull(hull), address_of_overlap(overlap), room, *flags)


def _numba_type(hint: type, real: types.Float) -> types.Type:
    """Passing the options rounds their thresholds to the working dtype."""
    if not hasattr(hint, "_fields"):
        return {int: types.int64, bool: types.boolean, float: real}.get(hint, OBJECT)
    fields = {name: _numba_type(field, real) for name, field in get_type_hints(hint).items()}
    if hint is Options:
        fields["inverse_sigma"] = types.float64
    return Argument(list(fields.values()), hint)


def _named(function: Callable[..., object], name: str) -> FunctionType:
    """Symbols are made from the name, so each entry needs its own."""
    assert isinstance(function, FunctionType)
    copy = FunctionType(function.__code__, function.__globals__, name, None, function.__closure__)
    copy.__qualname__ = name
    return copy


def _typed(function: Callable[..., object], real: types.Float) -> tuple[str, Entry]:
    *takes, returns = (_numba_type(hint, real) for hint in get_type_hints(function).values())
    name = f"{function.__name__}_{real}"
    return name, Entry(_named(function, name), returns(*takes))


ENTRIES = dict(
    _typed(function, real)
    for function in (run_greedy, run_soft, run_matrix, run_fusion, run_heads, run_pairwise)
    for real in (types.float32, types.float64)
) | {
    name: Entry(_named(_link(shape), name), types.UniTuple(types.int64, 5)())
    for name, shape in SHAPES.items()
}
