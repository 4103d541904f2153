"""What the facade calls: the target's entry points, on the GPU and stream of one call's arrays.

They mirror the CPU's. Arrays are views or NumPy arrays, results are device arrays, and a bad
value raises `BadValues`. Each has waited for its work when it returns.
"""

from collections.abc import Sequence

import numpy as np

from fastnms import cuda
from fastnms.cuda.libraries import Library, Numba
from fastnms.cuda.views import DeviceArray, Dtype, HostArray, Input, View
from fastnms.rules import BoxFormat, Head, Image, Method, Options, Output, Results, Selection

_FORMATS = {BoxFormat.XYXY, BoxFormat.XYWH, BoxFormat.CXCYWH}
_METHODS = {Method.GREEDY, Method.SOFT}
_OUTPUTS = {Output.INDICES, Output.INDICES_AND_SCORES, Output.DETECTIONS}


class CudaTarget:
    """Making or running it raises `Declined` for a call that is for the CPU."""

    def __init__(self, sources: Sequence[Library], options: Options) -> None:
        """`sources` are the call's device arrays. Without any, it runs on the current GPU."""
        self._sources = [source for source in sources if source.knows_device] or sources[:1]
        if len(devices := {source.device for source in self._sources}) > 1:
            names = " and ".join(f"cuda:{device}" for device in sorted(devices))
            raise ValueError(f"the arrays must be on one device, but they are on {names}")
        if feature := _missing_feature(options, sources):
            raise cuda.Unsupported(f"{feature} is not available on CUDA")
        cuda.require(*devices)

    def suppress(self, images: Sequence[Image], options: Options) -> list[Results]:
        with self._queue() as queue:
            return cuda.entries.suppress(queue, images, options)

    def detect(self, head: Head, options: Options, selection: Selection) -> list[Results]:
        with self._queue() as queue:
            return cuda.entries.detect(queue, head, options, selection)

    def pairwise(self, first: Input, second: Input, options: Options, dtype: Dtype) -> DeviceArray:
        with self._queue() as queue:
            return cuda.entries.pairwise(queue, first, second, options, dtype)

    def download(self, view: View) -> HostArray:
        """A copy of one of the call's arrays."""
        with self._queue() as queue:
            return cuda.runtime.download(queue.view(view), queue.stream)

    def _queue(self) -> "cuda.queue.Queue":
        return cuda.queue.Queue(self._sources or [Numba()])


def _missing_feature(options: Options, sources: Sequence[Library]) -> str | None:
    if any(source.foreign_context is not None for source in sources):
        return "memory of another context than the GPU's primary one, such as PyCUDA's,"
    if options.function is not None:
        return "a function as metric"
    if options.shape == "probiou":
        return "metric='probiou'"
    if options.box_format not in _FORMATS:
        name = f"box_format={BoxFormat(options.box_format).name.lower()!r}"
        return f"{name} (rotated boxes)" if options.box_format == BoxFormat.CXCYWHA else name
    if options.method not in _METHODS:
        return f"{Method(options.method).name.capitalize()} NMS"
    if options.output not in _OUTPUTS:
        return "nms_groups" if options.output == Output.LEADERS else "merge_boxes"
    return None


def result_to_numpy(result: DeviceArray) -> HostArray:
    """For a call without device arrays, whose results are Numba's."""
    source = Numba(result, result.__cuda_array_interface__)
    return np.ascontiguousarray(source.to_numpy("the result"))
