"""The one pipeline over a table of candidates: sort, suppress, cap, sort again, emit.

Nothing here waits for the GPU until the last step reads how many results there are, except that
Soft-NMS first reads the sizes of a large image's groups.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np

from fastnms.cuda import sizes
from fastnms.cuda.errors import BadValues, TooLong
from fastnms.cuda.kernels import greedy, one_block, results, soft, sorting
from fastnms.cuda.kernels.boxes import BOX_FIELDS, Floors, Settings
from fastnms.cuda.kernels.candidates import Source
from fastnms.cuda.kernels.results import REPORT_FIELDS, Destination
from fastnms.cuda.kernels.table import DROPPED, FILTERED, KEY_FIELDS, Table
from fastnms.cuda.queue import Placement, Queue, lay_out
from fastnms.cuda.views import Buffer, pointer_to
from fastnms.rules import (
    COORDINATE_LIMIT,
    MAX_CANDIDATES,
    Dtype,
    HostArray,
    Method,
    Options,
    Output,
    Results,
    checks,
    formulas,
)
from fastnms.rules.decays import DECAYS

INT64 = np.dtype(np.int64)
LONGS, _INTS, _WORDS, _BYTES = map(pointer_to, (INT64, np.int32, np.uint32, np.uint8))
_GREEDY, _INDICES, _DETECTIONS = Method.GREEDY, Output.INDICES, Output.DETECTIONS


@lru_cache(maxsize=256)
def settings_for(options: Options, dtype: Dtype) -> Settings:
    real = dtype.type
    bounds = real(0), real(np.finfo(dtype).max), real(np.inf)
    with np.errstate(over="ignore"):
        return Settings(
            options.box_format,
            options.metric,
            *checks.score_range(options.multiplies_scores, *bounds),
            real(options.pixel_offset),
            real(options.iou_threshold),
            real(options.score_threshold),
            real(COORDINATE_LIMIT[dtype.itemsize]),
        )


@lru_cache(maxsize=256)
def _plan(strips: int, images: int, dtype: Dtype, is_greedy: bool) -> tuple[int, Placement]:
    """The width of a window, and a pipeline's memory. Counting in strips lets calls share it."""
    slots, reals = strips * sizes.THREADS, pointer_to(dtype)
    # Equal windows, since the cost of one grows with the square of its size.
    width = math.ceil(strips / math.ceil(slots / sizes.WINDOW)) * sizes.THREADS
    return width, lay_out(
        (reals, BOX_FIELDS * slots),
        (reals, slots),
        (LONGS, slots),
        (_INTS, slots),
        (_INTS, slots),
        (_BYTES, slots),
        (_BYTES, slots),
        (LONGS, KEY_FIELDS * slots),
        (LONGS, KEY_FIELDS * slots),
        (_WORDS, width**2 // sizes.WORD if is_greedy else 0),
        (LONGS, REPORT_FIELDS * images),
    )


def floors_for(queue: Queue, thresholds: HostArray | None, dtype: Dtype) -> Floors:
    if thresholds is None:
        return Floors(False, pointer_to(dtype)(0))
    return Floors(True, queue.view(thresholds).strided().data)


def check_reports(reports: HostArray) -> list[int]:
    """Each report's number of results, unless one of them tells of bad values."""
    counts = []
    for found, candidates, inverted, bad in reports.reshape(-1, REPORT_FIELDS).tolist():
        if bad or formulas.is_most(inverted, candidates):
            raise BadValues
        counts.append(found)
    return counts


class Pipeline:
    """The caller fills `table`, image after image, and then takes the steps in order."""

    def __init__(self, queue: Queue, counts: Sequence[int], options: Options, dtype: Dtype) -> None:
        """`counts` are the slots of each image."""
        *self.starts, count = accumulate(counts, initial=0)
        if count > MAX_CANDIDATES:
            raise ValueError("there are 2**31 candidates or more; raise score_threshold")
        self._queue, self._dtype, self._count, self._options = queue, dtype, count, options
        self._largest = max(counts)
        self._greedy = options.method == _GREEDY
        self.settings = settings_for(options, dtype)
        self._reals = pointer_to(dtype)
        strips = math.ceil(count / sizes.THREADS) or 1  # threads without a box read the first
        self._width, placement = _plan(strips, len(counts), dtype, self._greedy)
        *columns, self._keys, self._spare_keys, self._mask, self._reports = queue.allocate(
            placement
        )
        self.table = Table(*columns)
        self._ranked = False  # whether the keys list each image's live slots best first

    def fits_one_block(self) -> bool:
        return self._greedy and len(self.starts) == 1 and self._count <= sizes.TILE

    def run_in_one_block(self, source: Source, labels: Dtype) -> list[Results]:
        """Fill the table and take every step, in one launch. `labels` is as for `emit`."""
        buffers, out = self._make_destination(labels)
        self._queue.launch(
            one_block.greedy_nms, source, self._count, self.settings, self.table, out
        )
        return self._results_in(buffers)

    def _sort(self, by_label: bool) -> None:
        launch, count, run = self._queue.launch, self._count, sizes.TILE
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

    def suppress(self, by_label: bool, floors: Floors) -> None:
        self._sort(by_label)
        if self._greedy:
            self._drop(self._most_picks(by_label))
        else:
            self._check_duration(self._most_picks(by_label))
            self._decay(floors)
        self._cap(self._options.max_per_class, True, DROPPED)

    def _most_picks(self, by_label: bool) -> int:
        """In one group."""
        options = self._options
        if by_label:
            return min(options.max_output, options.max_per_class)
        # A result that `max_per_class` removes leaves room for a later one.
        return options.max_output if options.max_per_class >= self._count else self._count

    def _check_duration(self, picks: int) -> None:
        """Of Soft-NMS, whose launch lasts as long as its largest group."""

        def is_long(boxes: int) -> bool:
            return boxes * min(boxes, picks) > sizes.SOFT_STEPS

        if not is_long(self._largest):
            return
        keys = self._queue.read(self._keys, KEY_FIELDS * self._count)
        images, labels, codes, _ = keys.reshape(-1, KEY_FIELDS).T
        is_first = np.append(True, (images[1:] != images[:-1]) | (labels[1:] != labels[:-1]))
        decaying = is_first.cumsum()[codes != 0]  # dead slots have the code of a score of 0
        if is_long(int(np.bincount(decaying, minlength=1).max())):
            raise TooLong("Soft-NMS of so large a class could trip a display's watchdog on a GPU")

    def _drop(self, limit: int) -> None:
        count, launch = self._count, self._queue.launch
        for start in range(0, count, self._width):
            window = greedy.Window(start, min(start + self._width, count), self._width, self._mask)
            launch(greedy.compare, self.table, self._keys, window, self.settings)
            launch(greedy.resolve, self.table, self._keys, window, limit)

    def _decay(self, floors: Floors) -> None:
        count, options, real = self._count, self._options, self._dtype.type
        own = soft.Soft(
            options.decay,
            list(DECAYS.values())[options.decay].exponential,
            real(min(options.inverse_sigma, float(np.finfo(real).max))),  # so that 0 times it is 0
            floors,
            options.max_output,
            options.max_per_class,
            *self._queue.scratch((self._reals, count), (_INTS, count)),
        )
        self._queue.launch(soft.decay, self.table, self._keys, count, own, self.settings)
        self._ranked = False

    def emit(self, labels: Dtype) -> list[Results]:
        """Each image's results. If they include labels, those have this dtype."""
        if not self._ranked:
            self._sort(False)
        buffers, out = self._make_destination(labels)
        self._queue.launch(results.emit, self.table, self._keys, self._count, len(self.starts), out)
        return self._results_in(buffers)

    def _make_destination(self, labels: Dtype) -> tuple[list[Buffer], Destination]:
        """The buffers are in the order of the results."""
        allocate, room, reals = self._queue.library.allocate, self._count or 1, self._reals
        output, limit = self._options.output, self._options.max_output
        rows = scores = classes = boxes = allocate((room,), INT64)  # unless they are wanted too
        buffers = [rows]
        if output != _INDICES:
            scores = allocate((room,), self._dtype)
            buffers = [rows, scores]
        if output == _DETECTIONS:
            classes, boxes = allocate((room,), labels), allocate((room, 4), self._dtype)
            buffers = [boxes, scores, classes, rows]
        return buffers, Destination(
            LONGS(rows.address),
            reals(scores.address),
            LONGS(classes.address),
            reals(boxes.address),
            len(buffers),
            limit,
            self._reports,
        )

    def _results_in(self, buffers: list[Buffer]) -> list[Results]:
        part, starts = self._queue.library.part, self.starts
        counts = check_reports(self._queue.read(self._reports, REPORT_FIELDS * len(starts)))
        return [
            tuple([part(buffer, start, start + counts[image]) for buffer in buffers])
            for image, start in enumerate(starts)
        ]
