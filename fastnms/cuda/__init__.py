"""The CUDA target. This module says whether it can run, and needs no Numba to be imported."""

from functools import cache
from importlib.util import find_spec

import numpy as np

from fastnms.rules import BoxFormat, Method, Rule

_REMEDY = (
    'It takes an NVIDIA GPU, its driver, and pip install "fastnms[cu13]" (or "fastnms[cu12]" '
    'for CUDA 12). To do without, pass device="cpu".'
)


@cache
def _obstacle() -> str | None:
    if find_spec("numba") is None or find_spec("numba_cuda") is None:
        return "numba-cuda is not installed"
    try:
        from numba import cuda

        # Its metadata allows NumPy 2.5, but it then fails in the first kernel that it compiles.
        if not hasattr(np, "row_stack") and cuda.__version__.startswith("0.30."):
            return f"numba-cuda {cuda.__version__} needs NumPy below 2.5, not {np.__version__}"
        if cuda.config.ENABLE_CUDASIM:
            return "NUMBA_ENABLE_CUDASIM is set"
        if not cuda.is_available() or not len(cuda.gpus):
            return "numba-cuda finds no GPU, no driver or no CUDA compiler"
    except Exception as error:  # a broken install can raise anything
        return f"numba-cuda does not load ({' '.join(repr(error).split())})"
    return None


def require() -> None:
    """Raise the one message that says what to install, unless kernels can run."""
    if obstacle := _obstacle():
        raise RuntimeError(f"CUDA is not available: {obstacle}. {_REMEDY}")


def status() -> str:
    """One line on whether the target can run, and on which GPUs. It never raises."""
    if obstacle := _obstacle():
        return f"not available: {obstacle}"
    try:
        from numba import cuda

        names = [gpu.name if isinstance(gpu.name, str) else gpu.name.decode() for gpu in cuda.gpus]
        return f"{', '.join(names)} (numba-cuda {cuda.__version__})"
    except Exception as error:
        return f"not available: {' '.join(repr(error).split())}"


def lacks(feature: str) -> ValueError:
    return ValueError(f'{feature} is not available on CUDA: pass device="cpu"')


def check_rule(rule: Rule) -> None:
    if rule.box_format == BoxFormat.CXCYWHA:
        raise lacks("box_format='cxcywha' (rotated boxes)")
    if rule.method in (Method.MATRIX_LINEAR, Method.MATRIX_GAUSSIAN):
        raise lacks("Matrix NMS")
