"""Arrays in device memory, as plain descriptions that cost little to make and to pass."""

from dataclasses import dataclass, replace
from functools import cache
from types import EllipsisType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastnms.rules import Coding, Dtype, HostArray

Axes: TypeAlias = tuple[int, ...]  # a length or a step for each axis
DeviceArray: TypeAlias = Any  # of torch, CuPy or Numba, none of which may be imported for its types

Value = TypeVar("Value")


class Pointer(int, Generic[Value]):
    """A device address. Each dtype has a subclass, from which a kernel's signature follows."""

    __slots__ = ()
    dtype: ClassVar[Dtype]

    if TYPE_CHECKING:  # only kernels can index it

        def __getitem__(self, index: int) -> Value: ...
        def __setitem__(self, index: int, value: Value) -> None: ...


@cache
def pointer_to(dtype: Dtype | type[np.generic]) -> type[Pointer[Any]]:
    stored = np.dtype(np.uint8 if dtype == np.bool_ else dtype)
    return type("Pointer", (Pointer,), {"__slots__": (), "dtype": stored})


class Strided(NamedTuple):
    """An input array as kernels take it. One compiled kernel reads every layout without a copy."""

    data: Pointer[Any]
    steps: Axes  # in elements


@dataclass(slots=True)
class View:
    """What the facade needs of an array, for memory that the host cannot read."""

    address: int
    shape: Axes
    steps: Axes  # in elements
    stored: Dtype
    dtype: Dtype  # what the values count as: kernels convert them as they read
    owner: object  # keeps the memory alive
    coding: Coding | None = None  # if it is quantised; `Queue.view` then makes a copy to read

    def astype(self, dtype: Dtype) -> "View":
        return self if dtype == self.dtype else replace(self, dtype=dtype)

    def coded(self, coding: Coding) -> "View":
        """The float32 values that these integers stand for."""
        return replace(self, dtype=np.dtype(np.float32), coding=coding)

    def reshape(self, *shape: int) -> "View":
        """Only for a view without elements."""
        return replace(self, shape=shape, steps=(0,) * len(shape))

    def broadcast_to(self, shape: Axes) -> "View":
        axes = zip(self.shape, self.steps, strict=True)
        steps = [step if length > 1 else 0 for length, step in axes]
        return replace(self, shape=shape, steps=(*[0] * (len(shape) - len(steps)), *steps))

    def __getitem__(self, index: tuple[EllipsisType | slice | int, ...]) -> "View":
        """Only `[..., 0]` and `[..., 0, :]`, which drop an axis."""
        axis = len(self.shape) - len(index) + 1
        shape, steps = (axes[:axis] + axes[axis + 1 :] for axes in (self.shape, self.steps))
        return replace(self, shape=shape, steps=steps)

    def strided(self) -> Strided:
        # Every call makes several, and a named tuple's own constructor takes twice as long.
        return tuple.__new__(Strided, (pointer_to(self.stored)(self.address), self.steps))


Input: TypeAlias = View | HostArray


@dataclass(slots=True)
class Buffer:
    """New memory from the caller's library, with room for an array in C order."""

    memory: DeviceArray  # or whatever else the library can make an array of
    address: int
    shape: Axes
    dtype: Dtype


def c_steps(shape: Axes) -> Axes:
    """The steps of an array in C order."""
    steps: Axes = (1,) if shape else ()
    for length in shape[:0:-1]:
        steps = steps[0] * length, *steps
    return steps
