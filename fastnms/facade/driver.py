"""The one sequence of every call: choose a backend, convert, run, diagnose, and return."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Protocol

from numpy import ndarray

from fastnms.cuda import Declined, TooLong
from fastnms.cuda.libraries import Library, library_of
from fastnms.facade import tensors
from fastnms.facade.gpu import Gpu
from fastnms.facade.host import NUMPY, Host
from fastnms.facade.options import choose
from fastnms.facade.quantized import Quantized
from fastnms.facade.recording import refuse_proxy, refuse_tracing
from fastnms.rules import BadValues, Options, Results

_DEVICES = dict.fromkeys([None, "cpu", "cuda"])


class Request(Protocol):
    """One call's arguments, and the three steps that differ between the functions."""

    options: Options

    def arrays(self) -> Iterable[object]:
        """As the caller gave them."""

    def convert(self, backend: Host) -> None:
        """Check their shapes and dtypes, and keep them as this backend's target takes them."""

    def run(self, backend: Host) -> Sequence[Results]: ...

    def diagnose(self, backend: Host) -> None:
        """Raise a `ValueError` that names the value which the target refused."""


def drive(request: Request, device: object) -> Sequence[Results]:
    if device is not None:
        choose("device", device, _DEVICES)
    host, sources, on_host = _whereabouts(request.arrays())
    if device == "cuda" or (device is None and sources):
        if device is None and on_host:
            raise ValueError(
                "the arrays must be on one device, but they are on cpu and "
                f'cuda:{sources[0].device}: move them, or pass device="cpu" or device="cuda"'
            )
        try:
            return _run(request, Gpu(sources, request.options, host.give))
        except Declined as reason:
            if device == "cuda" and not isinstance(reason, TooLong):
                raise
            _log_once(reason.args[0])
    return _run(request, Host(sources[0].from_numpy) if sources else host)


@cache
def _log_once(reason: str) -> None:
    import logging

    logging.getLogger("fastnms").warning(
        'fastnms computes such calls on the CPU, since %s. device="cpu" silences this.', reason
    )


def _run(request: Request, backend: Host) -> Sequence[Results]:
    request.convert(backend)
    try:
        results = request.run(backend)
    except BadValues:
        pass
    else:
        give = backend.give
        return results if give is None else [tuple(map(give, arrays)) for arrays in results]
    request.diagnose(backend)
    raise ValueError("the input held a bad value, and changed while it was being read")


def _whereabouts(arrays: Iterable[object]) -> tuple[Host, list[Library], bool]:
    """The backend for the host's arrays, those on NVIDIA GPUs, and whether any are not."""
    tensor, sources, on_host, all_numpy = None, [], False, True
    for given in arrays:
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
