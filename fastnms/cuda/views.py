"""Arrays in device memory, as plain descriptions that cost little to make and to pass."""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

Dtype: TypeAlias = np.dtype[Any]


class Pointer(int):
    """A device address. Each dtype has a subclass, from which a kernel's signature follows."""

    dtype: ClassVar[Dtype]


@cache
def pointer_to(dtype: Any) -> type[Pointer]:
    return type("Pointer", (Pointer,), {"dtype": np.dtype(dtype)})


class Strided(NamedTuple):
    """An input array as kernels take it. One compiled kernel reads every layout in place."""

    data: Any
    steps: tuple[int, ...]  # in elements


@dataclass(frozen=True, slots=True)
class View:
    """What the facade needs of an array, for memory that the host cannot read."""

    address: int
    shape: tuple[int, ...]
    steps: tuple[int, ...]  # in elements
    stored: Dtype
    dtype: Dtype  # what the values count as: kernels convert them as they read
    owner: object  # keeps the memory alive

    def astype(self, dtype: Dtype) -> "View":
        if dtype == self.dtype:
            return self
        return View(self.address, self.shape, self.steps, self.stored, dtype, self.owner)

    def reshape(self, *shape: int) -> "View":
        """Only for a view without elements."""
        return View(self.address, shape, (0,) * len(shape), self.stored, self.dtype, self.owner)

    def __getitem__(self, index: Any) -> "View":
        """`[None]` adds an axis, `[i]` picks along the first, and `[..., i]` along the last."""
        address, shape, steps = self.address, self.shape, self.steps
        if index is None:
            shape, steps = (1, *shape), (0, *steps)
        elif isinstance(index, int):
            address += index * steps[0] * self.stored.itemsize
            shape, steps = shape[1:], steps[1:]
        else:
            address += index[-1] * steps[-1] * self.stored.itemsize
            shape, steps = shape[:-1], steps[:-1]
        return View(address, shape, steps, self.stored, self.dtype, self.owner)

    def strided(self) -> Strided:
        stored: Any = np.uint8 if self.stored.kind == "b" else self.stored
        return Strided(pointer_to(stored)(self.address), self.steps)


def c_steps(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The steps of an array in C order."""
    steps = [1]
    for length in shape[:0:-1]:
        steps.insert(0, steps[0] * length)
    return tuple(steps[: len(shape)])


class Allocator(Protocol):
    """The caller's array library, on one GPU."""

    device: int
    stream: int  # the handle of the stream that the caller works on

    def empty(self, shape: tuple[int, ...], dtype: Dtype) -> tuple[Any, int]:
        """A new array of the caller's kind, in C order, and its address."""
