"""`fastnms compare`, and the demonstration that the bare `fastnms` command runs."""

import argparse
import json
import sys
import threading
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastnms.compare import extra, loops
from fastnms.compare.errors import about
from fastnms.compare.images import Image
from fastnms.compare.inputs import read_inputs
from fastnms.compare.measure import Row, compare
from fastnms.compare.plot import plot
from fastnms.compare.table import COLUMNS, table
from fastnms.compare.variants import VARIANTS
from fastnms.compare.workload import SAMPLE, read_workload

_PATIENCE_SECONDS = 2.0

_DEMONSTRATED = {
    "variant": COLUMNS["variant"],
    "boxes": ("boxes in", ","),
    "kept": COLUMNS["kept"],
    "median_ms": ("fastnms ms", ".3f"),
    "loop_kept": ("loop kept", ","),
    "loop_ms": ("NumPy loop ms", ".3f"),
    "ratio": ("times faster", ".0f"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "detections",
        nargs="?",
        type=Path,
        default=SAMPLE,
        metavar="DETECTIONS",
        help="COCO results JSON, or an .npz workload (default: a small real sample)",
    )
    add("--truth", type=Path, metavar="COCO_JSON", help="annotations, for mAP and recall")
    add(
        "--variants",
        nargs="+",
        choices=VARIANTS,
        default=list(VARIANTS),
        metavar="NAME",
        help="any of %(choices)s (default: all)",
    )
    sweep = partial(add, nargs="+", type=float, default=[0.5])
    sweep("--iou", metavar="T", help="overlap thresholds to try (default: 0.5)")
    sweep("--sigma", metavar="S", help="sigmas to try for gaussian and matrix (default: 0.5)")
    add("--json", type=Path, metavar="FILE", help="write the rows as a list of objects")
    add("--plot", type=Path, metavar="FILE", help="draw time against accuracy, or boxes kept")


def _say(message: object) -> None:
    print("fastnms:", " ".join(str(message).splitlines()), file=sys.stderr)


def _has(package: str) -> bool:
    """If not, say what to install."""
    if advice := extra.missing(package):
        _say(advice)
    return advice is None


def _progress() -> Callable[[list[Any]], Iterable[Any]]:
    if not (sys.stderr.isatty() and _has(extra.PROGRESS_BAR)):
        return iter
    from tqdm import tqdm

    return partial(tqdm, unit="setting", leave=False)


def _rehearse(images: list[Image], **settings: Any) -> None:
    """Compare on one box. That checks the settings and loads the kernels, or compiles them."""
    dtype = images[0].scores.dtype if images else np.float32
    message = "the first run compiles the kernels; later runs load them from a cache"
    notice = threading.Timer(_PATIENCE_SECONDS, _say, [message])
    notice.start()
    try:
        compare([np.array([[0, 0, 1, 1]], dtype)], [np.ones(1, dtype)], **settings)
    finally:
        notice.cancel()


def _compare(images: list[Image], **options: Any) -> list[Row]:
    boxes, scores, labels = ([image[field] for image in images] for field in range(3))
    return compare(boxes, scores, labels, **options)


def _protect_inputs(options: argparse.Namespace) -> None:
    for output in filter(None, (options.json, options.plot)):
        with about(output):
            inputs = filter(None, (options.detections, options.truth))
            if output.exists() and any(map(output.samefile, inputs)):
                raise ValueError("this is an input file, and would be overwritten")


def _run(options: argparse.Namespace) -> int:
    images, truth = read_inputs(options.detections, options.truth)
    _protect_inputs(options)
    settings = {"variants": options.variants, "iou": options.iou, "sigma": options.sigma}
    _rehearse(images, **settings)
    can_score = truth is None or _has(extra.EVALUATOR)
    can_plot = options.plot is None or _has(extra.PLOTTER)
    with about(options.detections):
        rows = _compare(
            images, truth=truth if can_score else None, progress=_progress(), **settings
        )
    print(f"images: {len(images):,}, boxes: {rows[0]['boxes']:,}\n\n{table(rows)}")
    if options.json:
        with about(options.json):
            options.json.write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
    if options.plot and can_plot:
        with about(options.plot):
            plot(rows, options.plot)
    return 0 if can_score and can_plot else 1


def run(options: argparse.Namespace) -> int:
    """Compare NMS variants and thresholds on your detections."""
    try:
        return _run(options)
    except ValueError as error:
        _say(error)
        return 1


def demonstrate(options: argparse.Namespace) -> int:
    """Run greedy, linear and Gaussian NMS on the sample, beside the NumPy loops."""
    images = read_workload(SAMPLE)
    baselines = [loops.greedy, loops.linear, loops.gaussian]
    names = [loop.__name__ for loop in baselines]
    _rehearse(images, variants=names)
    rows: list[Any] = _compare(images, variants=names + baselines)
    paired = [
        ours
        | {
            "loop_kept": loop["kept"],
            "loop_ms": loop["median_ms"],
            "ratio": loop["median_ms"] / ours["median_ms"],
        }
        for ours, loop in zip(rows[: len(names)], rows[len(names) :], strict=True)
    ]
    print(f"Class-aware NMS on YOLOX-Nano's boxes for {len(images)} photos; median time per photo.")
    print(f"\n{table(paired, _DEMONSTRATED)}")
    print("\nTry it on your own detections: fastnms compare --help")
    return 0
