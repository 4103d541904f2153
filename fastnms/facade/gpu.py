"""The place of a call that runs on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastnms import cuda
from fastnms.cuda.views import Dtype, View
from fastnms.facade.host import Host
from fastnms.facade.libraries import Library, Numba, load_runtime
from fastnms.rules import BadValues, Detections, Rule, Selection


class Gpu(Host):
    """Device arrays become views. Host arrays are read as on the host, and copied over last.

    It is its own `target`, so that each entry point runs on the right GPU and stream.
    """

    def __init__(self, sources: Sequence[Library], give_on_host: Callable[[Any], Any]) -> None:
        """`sources` are the call's device arrays. Without any, results go back to the host."""
        placed = [source for source in sources if source.is_placed] or sources[:1]
        if len(devices := sorted({source.device for source in placed})) > 1:
            names = " and ".join(f"cuda:{device}" for device in devices)
            raise ValueError(f"the arrays must be on one device, but they are on {names}")
        self.target = self
        self.give = (lambda array: array) if sources else self._copy_back
        self._give_on_host = give_on_host
        self._sources = {id(source.array): source for source in sources}
        self._chosen = placed[0] if placed else None
        self._float_labels: list[tuple[str, View]] = []

    @property
    def _library(self) -> Library:
        """It allocates the results, and its stream runs the work."""
        self._chosen = self._chosen or Numba(None)
        return self._chosen

    def take(self, name: str, value: Any) -> Any:
        source = self._sources.get(id(value))
        return super().take(name, value) if source is None else source.view(name)

    def convert(self, array: Any, dtype: Dtype) -> Any:
        return array.astype(dtype) if isinstance(array, View) else super().convert(array, dtype)

    def whole_numbers(self, name: str, labels: Any) -> Any:
        if not isinstance(labels, View):
            return super().whole_numbers(name, labels)
        if labels.dtype.kind == "f":  # a kernel checks them as it reads them
            self._float_labels.append((name, labels))
        return labels

    def to_numpy(self, array: Any) -> Any:
        if not isinstance(array, View):
            return array
        runtime = load_runtime()
        with runtime.on_device(self._library.device):
            return runtime.download(array, self._library.stream)

    def _copy_back(self, array: Any) -> Any:
        return self._give_on_host(np.ascontiguousarray(Numba(array).to_numpy("the result")))

    def suppress(self, boxes: Any, scores: Any, labels: Any, rule: Rule) -> tuple[Any, Any]:
        return self._enter("suppress", rule, boxes, scores, labels, rule)

    def pairwise(self, first: Any, second: Any, rule: Rule) -> Any:
        return self._enter("pairwise", rule, first, second, rule)

    def detect_many(self, images: Sequence[Any], rule: Rule) -> list[Detections]:
        return self._enter("detect_many", rule, images, rule)

    def detect_classes(
        self, boxes: Any, scores: Any, objectness: Any, rule: Rule, selection: Selection
    ) -> list[Detections]:
        return self._enter("detect_classes", rule, boxes, scores, objectness, rule, selection)

    def _enter(self, entry: str, rule: Rule, *arguments: Any) -> Any:
        cuda.check_rule(rule)
        runtime, library = load_runtime(), self._library
        from fastnms.cuda import entries

        try:
            with runtime.on_device(library.device):
                # Arrays of another library or stream may still be being written.
                for stream in {s.stream for s in self._sources.values()} - {library.stream}:
                    runtime.wait_for(stream)
                return getattr(entries, entry)(runtime.Queue(library), *arguments)
        except BadValues as refusal:
            failure = refusal
        for name, labels in self._float_labels:
            super().whole_numbers(name, self.to_numpy(labels))
        raise failure
