"""The kinds of device array on a real GPU, each on a stream that is not the default one."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import pytest

NAMES = "numba", "torch", "cupy"


class Kind(NamedTuple):
    put: Callable  # from NumPy
    get: Callable  # to NumPy; it fails for any other kind
    stream: Callable  # a context in which the stream is the current one


def numba():
    from numba import cuda

    stream = cuda.stream()

    def get(array):
        host = array.copy_to_host()
        stream.synchronize()
        return host

    return Kind(lambda array: cuda.to_device(array, stream), get, nullcontext)


def torch():
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()

    def put(array):
        """The values arrive late, so that work on any other stream would read zeros."""
        values = torch.tensor(array, device="cuda")
        tensor = torch.zeros_like(values)
        torch.cuda._sleep(1_000_000)
        return tensor.copy_(values)

    def get(tensor):
        assert tensor.is_cuda
        return tensor.cpu().numpy()

    return Kind(put, get, lambda: torch.cuda.stream(stream))


def cupy():
    cupy = pytest.importorskip("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)
    return Kind(cupy.asarray, cupy.ndarray.get, lambda: stream)
