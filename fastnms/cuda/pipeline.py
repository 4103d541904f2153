"""The one pipeline over a table of candidates: sort, suppress, cap, sort again, emit.

Nothing here waits for the GPU until the last step reads how many results there are.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from fastnms.cuda import sizes
from fastnms.cuda.kernels import greedy, results, soft, sorting
from fastnms.cuda.kernels.boxes import BOX_FIELDS, Settings
from fastnms.cuda.kernels.results import REPORT_FIELDS, Output
from fastnms.cuda.kernels.table import DROPPED, FILTERED, KEY_FIELDS, Table
from fastnms.cuda.runtime import Queue
from fastnms.cuda.views import Dtype, pointer_to
from fastnms.rules import COORDINATE_LIMIT, MAX_CANDIDATES, BadValues, Method, Rule, formulas

INT64 = np.dtype(np.int64)


@lru_cache(maxsize=256)
def settings_for(rule: Rule, dtype: Dtype) -> Settings:
    real = dtype.type
    with np.errstate(over="ignore"):
        return Settings(
            rule.box_format,
            rule.metric,
            rule.method,
            real(rule.pixel_offset),
            real(rule.iou_threshold),
            real(rule.score_threshold),
            min(real(1 / rule.sigma), np.finfo(real).max),
            real(COORDINATE_LIMIT[dtype.itemsize]),
        )


def check_reports(reports: Any) -> list[int]:
    """Each report's number of results, unless one of them tells of bad values."""
    rows = reports.reshape(-1, REPORT_FIELDS).tolist()
    if any(bad or formulas.mostly_inverted(inverted, count) for _, count, inverted, bad in rows):
        raise BadValues
    return [row[0] for row in rows]


def _round_up(count: int, step: int) -> int:
    return count + -count % step


class Pipeline:
    """The caller fills `table`, image after image, and then takes the steps in order."""

    def __init__(self, queue: Queue, counts: Sequence[int], rule: Rule, dtype: Dtype) -> None:
        """`counts` are the slots of each image."""
        *self.starts, count = accumulate(counts, initial=0)
        if count > MAX_CANDIDATES:
            raise ValueError("there are 2**31 candidates or more; raise score_threshold")
        self._queue, self._rule, self._dtype, self._count = queue, rule, dtype, count
        self._greedy = rule.method == Method.GREEDY
        self.settings = settings_for(rule, dtype)

        # Equal windows, since the cost of one grows with the square of its size.
        rounds = math.ceil(count / sizes.WINDOW) or 1
        self._window = _round_up(math.ceil(count / rounds) or 1, sizes.THREADS)
        real = dtype.type
        *columns, self._keys, self._spare_keys, self._work, self._reports = queue.scratch(
            (real, BOX_FIELDS * count),
            (real, count),
            (np.int64, count),
            (np.int32, count),
            (np.int32, count),
            (np.uint8, count),
            (np.uint8, count),
            (np.int64, KEY_FIELDS * count),
            (np.int64, KEY_FIELDS * count),
            (np.uint32, self._window**2 // sizes.WORD) if self._greedy else (real, count),
            (np.int64, REPORT_FIELDS * len(counts)),
        )
        self.table = Table(*columns)
        self._ranked = False  # whether the keys list each image's live slots best first

    def _sort(self, by_label: bool) -> None:
        launch, count, run = self._queue.launch, self._count, sizes.THREADS
        launch(sorting.sort_tiles, self.table, count, by_label, self._keys)
        while run < count:
            launch(sorting.merge_runs, self._keys, count, run, self._spare_keys)
            self._keys, self._spare_keys = self._spare_keys, self._keys
            run *= sizes.FAN_IN
        self._ranked = not by_label

    def _cap(self, limit: int, by_label: bool, state: int) -> None:
        if limit < self._count:
            self._sort(by_label)
            self._queue.launch(results.cap, self.table, self._keys, self._count, limit, state)

    def cap_candidates(self, limit: int) -> None:
        self._cap(limit, False, FILTERED)

    def suppress(self, by_label: bool) -> None:
        rule, count, launch = self._rule, self._count, self._queue.launch
        if by_label:
            limit = min(rule.max_output, rule.max_per_class)
        else:  # a result that `max_per_class` removes leaves room for a later one
            limit = rule.max_output if rule.max_per_class >= count else count
        self._sort(by_label)
        table, keys = self.table, self._keys
        if self._greedy:
            for start in range(0, count, self._window):
                stop = min(start + self._window, count)
                window = greedy.Window(start, stop, self._window, self._work)
                launch(greedy.compare, table, keys, window, self.settings)
                launch(greedy.resolve, table, keys, window, limit)
        else:
            launch(soft.decay, table, keys, count, self._work, self.settings, limit)
            self._ranked = False
        self._cap(rule.max_per_class, True, DROPPED)

    def emit(self, fields: int, labels: Dtype = INT64) -> list[list[Any]]:
        """For each image, the first `fields` of its rows, scores, labels and boxes."""
        if not self._ranked:
            self._sort(False)
        queue, room, real = self._queue, self._count or 1, self._dtype
        layouts = [((room,), INT64), ((room,), real), ((room,), labels), ((room, 4), real)]
        arrays, addresses = [], [0] * len(layouts)
        for field in range(fields):
            array, addresses[field] = queue.allocator.empty(*layouts[field])
            arrays.append(array)
        integers, reals = pointer_to(INT64), pointer_to(real)
        output = Output(
            rows=integers(addresses[0]),
            scores=reals(addresses[1]),
            labels=integers(addresses[2]),
            boxes=reals(addresses[3]),
            fields=fields,
            limit=self._rule.max_output,
            reports=self._reports,
        )
        images = len(self.starts)
        queue.launch(results.emit, self.table, self._keys, self._count, images, output)
        found = check_reports(queue.read(self._reports, REPORT_FIELDS * images))
        return [
            [array[start : start + count] for array in arrays]
            for start, count in zip(self.starts, found, strict=True)
        ]
