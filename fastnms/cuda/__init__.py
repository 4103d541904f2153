"""The CUDA target. This module says whether it can run, and needs no Numba to be imported."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # they are here once `lack` has found none
    from fastnms.cuda import entries as entries
    from fastnms.cuda import launcher as launcher
    from fastnms.cuda import queue as queue
    from fastnms.cuda import runtime as runtime

_REMEDY = (
    'It takes an NVIDIA GPU, its driver and, in a clone of fastnms, pip install ".[cu13]" '
    '(or ".[cu12]" for CUDA 12).'
)


class Declined(Exception):
    """The target will not run a call, which the CPU can. The one argument says why."""


class Unavailable(Declined, RuntimeError):
    def __str__(self) -> str:
        return f'{self.args[0]}. {_REMEDY} To do without, pass device="cpu".'


class Unsupported(Declined, ValueError):
    def __str__(self) -> str:
        return f'{self.args[0]}: pass device="cpu"'


class TooLong(Declined):
    """One launch could outlast a display's watchdog, which would reset the GPU."""


def _in_one_line(error: Exception) -> str:
    return " ".join(repr(error).split())


def _find_lack() -> str | None:
    if find_spec("numba") is None or find_spec("numba_cuda") is None:
        return "numba-cuda is not installed"
    from numba_cuda import __version__ as version

    # Its metadata allows NumPy 2.5, but it then fails in the first kernel that it compiles.
    if version.startswith("0.30.") and not hasattr(np, "row_stack"):
        return f"numba-cuda {version} needs NumPy below 2.5, not {np.__version__}"
    from numba import cuda

    if cuda.config.ENABLE_CUDASIM:
        return "NUMBA_ENABLE_CUDASIM is set"
    if not cuda.is_available() or not len(cuda.gpus):
        return "numba-cuda finds no GPU, no driver or no CUDA compiler"
    return None


@cache
def lack() -> str | None:
    """Why no GPU can be reached. If one can, the modules that need numba-cuda are imported."""
    try:
        if reason := _find_lack():
            return reason
        import_module("fastnms.cuda.entries")
    except Exception as error:  # a broken install can raise anything
        return f"numba-cuda fails with {_in_one_line(error)}"
    return None


@cache
def _lack_on(device: int) -> str | None:
    """The compiler may be too new for the card, or for the linker beside it."""
    try:
        with runtime.OnDevice(device):
            launcher.compile_nothing()
    except Exception as error:
        return f"no kernel compiles and links for cuda:{device}: {_in_one_line(error)}"
    return None


def require(device: int | None = None) -> None:
    """Raise `Unavailable` unless kernels can run on a GPU, by default the current one."""
    if reason := lack() or _lack_on(runtime.current_device() if device is None else device):
        raise Unavailable(f"CUDA is not available: {reason}")


def status() -> str:
    """One line on whether the target can run, and on which GPUs. It never raises."""
    if reason := lack():
        return f"not available: {reason}"
    from numba import cuda
    from numba_cuda import __version__ as version

    names = [gpu.name for gpu in cuda.gpus if not _lack_on(gpu.id)]
    lacks = [f"not available: {reason}" for gpu in cuda.gpus if (reason := _lack_on(gpu.id))]
    return "; ".join([f"{', '.join(names)} (numba-cuda {version})", *lacks] if names else lacks)
