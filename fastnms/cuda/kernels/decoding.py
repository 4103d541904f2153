"""Copies what a detector stores, quantised values or logits, into plain numbers in C order."""

import math

from numba import cuda

from fastnms.cuda.kernels.block import device
from fastnms.cuda.launcher import kernel
from fastnms.cuda.views import Axes, Pointer, Strided
from fastnms.rules.formulas import Real


@kernel()
def dequantize(
    values: Strided, shape: Axes, zero_point: Real, scale: Real, out: Pointer[Real]
) -> None:
    """`zero_point` has the dtype in which to subtract, and `scale` is float32."""
    for index in range(cuda.grid(1), size_of(shape), cuda.gridsize(1)):
        value = type(zero_point)(values.data[offset_of(index, shape, values.steps)])
        out[index] = type(scale)(value - zero_point) * scale


@kernel()
def sigmoid(logits: Strided, shape: Axes, one: Real, out: Pointer[Real]) -> None:
    """`one` is 1 in the working dtype."""
    for index in range(cuda.grid(1), size_of(shape), cuda.gridsize(1)):
        logit = type(one)(logits.data[offset_of(index, shape, logits.steps)])
        out[index] = one / (one + type(one)(math.exp(-logit)))


@device
def size_of(shape: Axes) -> int:
    size = 1
    for length in shape:
        size *= length
    return size


@device
def offset_of(index: int, shape: Axes, steps: Axes) -> int:
    """Of the element that has this index in C order. Steps beyond `shape` are ignored."""
    offset = 0
    for axis in range(len(shape) - 1, -1, -1):
        offset += index % shape[axis] * steps[axis]
        index //= shape[axis]
    return offset
