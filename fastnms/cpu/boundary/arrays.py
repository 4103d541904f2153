"""The caller's NumPy arrays, which kernels read in place.

Another thread may be writing to them. So no index and no count may rest on two reads of them
giving the same value.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastnms.cpu.boundary import kinds
from fastnms.cpu.boundary.calls import Call, python_of, reserve
from fastnms.cpu.boundary.externals import PyObject, PyTuple_GetItem, PyTuple_Size
from fastnms.cpu.interpreter import KINDS_PER_LETTER, TYPE_NUMBERS
from fastnms.cpu.lang import *
from fastnms.cpu.lang.spans import check_range

# The words of NumPy's PyArrayObject, from the last of the header that every object has.
_TYPE, DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _WORDS = range(8)
_BYTE_ORDER, _TYPE_NUMBER, _BIG_ENDIAN = 10, 12, ord(">")  # bytes of a dtype, after its header


class RawArray(NamedTuple):
    data: int  # an address
    kind: int
    rank: int
    shape: tuple[int, int, int]  # 1 past its rank
    strides: tuple[int, int, int]  # in bytes


NO_ARRAY = RawArray(0, kinds.absent, 0, (1, 1, 1), (0, 0, 0))

Arrays: TypeAlias = tuple[RawArray, RawArray, RawArray, RawArray, RawArray]  # of one image
_NO_ARRAYS = (NO_ARRAY,) * 5


@kernel
def read_images(call: Call, given: PyObject) -> Span[Arrays]:
    """From a tuple of tuples of arrays. One that ends early counts as filled up with None."""
    images: Span[Arrays] = reserve(call, _NO_ARRAYS, PyTuple_Size(given))
    fill(images, _NO_ARRAYS)
    arrays = span_at(address_of(images), NO_ARRAY, len(images) * len(_NO_ARRAYS))
    for number in range(len(images)):
        image, start = PyTuple_GetItem(given, number), number * len(_NO_ARRAYS)
        for position in range(min(PyTuple_Size(image), len(_NO_ARRAYS))):
            arrays[start + position] = _read_array(call, PyTuple_GetItem(image, position))
    return images


@inline
def words_of(call: Call, array: PyObject) -> Integers:
    return span_at(array + python_of(call).header - 8, np.int64, _WORDS)


@inline
def _read_array(call: Call, item: PyObject) -> RawArray:
    python, words = python_of(call), words_of(call, item)
    if words[_TYPE] != python.ndarray:
        return replace(NO_ARRAY, "kind", kinds.absent if item == python.none else kinds.unreadable)

    kind, dtype = kinds.unreadable, words[_DTYPE] + python.header
    number = span_at(dtype + _TYPE_NUMBER, np.uint32, 1)[0]
    if number < TYPE_NUMBERS and span_at(dtype + _BYTE_ORDER, np.uint8, 1)[0] != _BIG_ENDIAN:
        kind = span_at(python.kinds, np.int64, TYPE_NUMBERS)[number]
    rank = words[_RANK] & 0xFFFF  # a C int, and padding
    lengths, steps = (
        span_at(words[_SHAPE], np.int64, rank),
        span_at(words[_STRIDES], np.int64, rank),
    )
    rows, row_step = (lengths[0], steps[0]) if rank > 0 else (1, 0)
    columns, column_step = (lengths[1], steps[1]) if rank > 1 else (1, 0)
    depth, depth_step = (lengths[2], steps[2]) if rank > 2 else (1, 0)
    shape, strides = (rows, columns, depth), (row_step, column_step, depth_step)
    return RawArray(words[DATA], kind, rank, shape, strides)


@inline
def real_kind(like: Like) -> int:
    return kinds.float32 if item_size(like) == 4 else kinds.float64


@inline
def item_bytes(array: RawArray) -> int:
    return array.kind & (KINDS_PER_LETTER - 1)


@inline
def is_column(array: RawArray, length: int) -> bool:
    return array.rank == 1 and array.shape[0] == length


@inline
def as_table(values: Reals, columns: int) -> RawArray:
    """Our own memory, for code that reads a `RawArray`."""
    size = item_size(values)
    shape, strides = (len(values) // columns, columns, 1), (columns * size, size, 0)
    return RawArray(address_of(values), real_kind(values), 2, shape, strides)


@inline
def as_column(values: Span[Any], kind: int) -> RawArray:
    return RawArray(address_of(values), kind, 1, (len(values), 1, 1), (item_size(values), 0, 0))


@inline
def _check_inside(array: RawArray, offset: int, size: int) -> None:
    """Without bounds checks, it compiles to nothing."""
    low, high = 0, item_bytes(array)
    for axis in range(3):
        extent = (array.shape[axis] - 1) * array.strides[axis]
        low, high = low + min(extent, 0), high + max(extent, 0)
    check_range(offset - low, size, high - low)


@inline
def items_at(array: RawArray, offset: int, like: Like, count: int) -> Span[Any]:
    """Adjacent items in the type of `like`, from `offset` bytes past the array's first."""
    _check_inside(array, offset, count * item_size(like))
    return span_at(array.data + offset, like, count)


@inline
def item_at(array: RawArray, offset: int, like: Like) -> Any:
    return items_at(array, offset, like, 1)[0]


@inline
def read_lanes(array: RawArray, offset: int, stride: int, count: int, like: Like) -> Any:
    """Up to 16 of `count` items that lie `stride` apart. The first fills the lanes past them."""
    if count >= LANES and stride == item_size(like):
        return load(items_at(array, offset, like, LANES), 0)
    gathered = stack(like, LANES)
    store(gathered, 0, item_at(array, offset, like))
    for lane in range(1, min(count, LANES)):
        gathered[lane] = item_at(array, offset + lane * stride, like)
    return load(gathered, 0)
