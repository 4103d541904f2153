"""Whether a call can run on a GPU. Numba is imported only to find that out."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

import numpy as np

from fastnms.cuda.errors import Unavailable, Unsupported
from fastnms.cuda.library import Library
from fastnms.rules import BoxFormat, Method, Options, Output
from fastnms.rules.metrics import MEASURED_BY_A_SHAPE

_FORMATS = {BoxFormat.XYXY, BoxFormat.XYWH, BoxFormat.CXCYWH}
_METHODS = {Method.GREEDY, Method.SOFT}
_OUTPUTS = {Output.INDICES, Output.INDICES_AND_SCORES, Output.DETECTIONS}


def admit(sources: Sequence[Library], options: Options) -> Sequence[Library]:
    """Those of a call's device arrays that say where it runs. If it is for the CPU: `Declined`."""
    placed = [source for source in sources if source.knows_device] or sources[:1]
    if len(devices := {source.device for source in placed}) > 1:
        names = " and ".join(f"cuda:{device}" for device in sorted(devices))
        raise ValueError(f"the arrays must be on one device, but they are on {names}")
    if feature := _missing_feature(options, sources):
        raise Unsupported(f"{feature} is not available on CUDA")
    require(*devices)
    return placed


def _missing_feature(options: Options, sources: Sequence[Library]) -> str | None:
    if any(source.foreign_context is not None for source in sources):
        return "memory of another context than the GPU's primary one, such as PyCUDA's,"
    if options.function is not None:
        return "a function as metric"
    if options.shape in MEASURED_BY_A_SHAPE:
        return f"metric={options.shape!r}"
    if options.box_format not in _FORMATS:
        name = f"box_format={BoxFormat(options.box_format).name.lower()!r}"
        return f"{name} (rotated boxes)" if options.box_format == BoxFormat.CXCYWHA else name
    if options.method not in _METHODS:
        return f"{Method(options.method).name.capitalize()} NMS"
    if options.output not in _OUTPUTS:
        return "nms_groups" if options.output == Output.LEADERS else "merge_boxes"
    return None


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
        import fastnms.cuda.target  # noqa: F401
    except Exception as error:  # a broken install can raise anything
        return f"numba-cuda fails with {_in_one_line(error)}"
    return None


@cache
def _lack_on(device: int) -> str | None:
    """The compiler may be too new for the card, or for the linker beside it."""
    from fastnms.cuda import launcher, runtime

    try:
        with runtime.OnDevice(device):
            launcher.compile_nothing()
    except Exception as error:
        return f"no kernel compiles and links for cuda:{device}: {_in_one_line(error)}"
    return None


def _current_device() -> int:
    from fastnms.cuda import runtime

    return runtime.current_device()


def require(device: int | None = None) -> None:
    """Raise `Unavailable` unless kernels can run on a GPU, by default the current one."""
    if reason := lack() or _lack_on(_current_device() if device is None else device):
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
