"""The one route of every call: a quick try, and then the careful way."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain

from numpy import ndarray

from fastnms.cuda.errors import Declined, TooLong
from fastnms.cuda.library import Library
from fastnms.facade.backends import NUMPY, Gpu, Host
from fastnms.facade.heads import Batch
from fastnms.facade.options import choose
from fastnms.facade.quantized import Quantized
from fastnms.facade.tasks import Task
from fastnms.interop import tensors
from fastnms.interop.devices import library_of
from fastnms.interop.tracing import refuse_proxy, refuse_tracing
from fastnms.rules import Array, Images, Options, Results

_DEVICES = {None: None, "cpu": "cpu", "cuda": "cuda"}


def route(
    task: Task, images: Images, options: Options, device: str | None, extras: object = None
) -> Sequence[Results]:
    """Each image is three arrays as the caller gave them, of which the last may be None.

    `extras` is whatever else the task takes. Results are of the caller's kind.
    """
    # The quick try, on NumPy arrays or on those that share the memory of plain CPU tensors.
    if (device is None or choose("device", device, _DEVICES) == "cpu") and images:
        if type(images[0][0]) is ndarray:
            if found := task.quick(images, options, extras):
                return found
        elif shared := tensors.shared_with_numpy(images):
            arrays, give = shared
            found = task.quick(arrays, options, extras)
            return _given_back(found or _carefully(task, NUMPY, arrays, options, extras), give)

    # The careful way, on a GPU if the arrays or `device` ask for one and it does not decline.
    host, sources, on_host = _whereabouts(images)
    if device is None and sources and on_host:
        raise ValueError(
            "the arrays must be on one device, but they are on cpu and "
            f'cuda:{sources[0].device}: move them, or pass device="cpu" or device="cuda"'
        )
    if device == "cuda" or (device is None and sources):
        try:
            return _carefully(task, Gpu(sources, options, host.give), images, options, extras)
        except Declined as reason:
            if device == "cuda" and not isinstance(reason, TooLong):
                raise
            _log_once(reason.args[0])
    if sources:
        host = Host(sources[0].from_numpy)
    return _carefully(task, host, images, options, extras)


def _carefully(
    task: Task, backend: Host, images: Images, options: Options, extras: object
) -> Sequence[Results]:
    found = task.careful(backend, images, options, extras)
    if found is None:
        raise ValueError("the input held a bad value, and changed while it was being read")
    return found if backend.give is None else _given_back(found, backend.give)


def _given_back(found: Sequence[Results], give: Callable[[Array], Array]) -> Sequence[Results]:
    given = Batch() if type(found) is Batch else []
    for arrays in found:  # a comprehension would cost a twentieth of a small call
        given.append(tuple(map(give, arrays)))
    return given


def _whereabouts(images: Images) -> tuple[Host, list[Library], bool]:
    """The backend for the host's arrays, those on NVIDIA GPUs, and whether any are not."""
    tensor, sources, on_host, all_numpy = None, [], False, True
    for given in chain.from_iterable(images):
        if given is None:
            continue
        array = given.values if type(given) is Quantized else given
        if type(array) is ndarray:
            on_host = True
            continue
        all_numpy = False
        refuse_proxy(array)
        if source := library_of(array):
            sources.append(source)
            continue
        on_host = True
        # Tensors of other accelerators than CUDA are computed here, and go back to theirs.
        if tensors.is_tensor(array) and (tensor is None or tensor.is_cpu):
            tensor = array
    if not all_numpy:
        refuse_tracing()
    return NUMPY if tensor is None else Host(tensors.giver(tensor)), sources, on_host


@cache
def _log_once(reason: str) -> None:
    import logging

    logging.getLogger("fastnms").warning(
        'fastnms computes such calls on the CPU, since %s. device="cpu" silences this.', reason
    )
