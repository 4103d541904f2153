"""Times the CUDA target beside torchvision on one GPU: `python -m bench.cuda`.

Every contender starts from tensors on the GPU and ends with its results there, after a sync.
Soft-NMS of a very large class runs on the CPU in both columns, and logs that once.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torchvision import ops

import fastnms
from bench import workloads

DATA = Path(__file__).parents[1] / "data"
WORKLOADS = "deploy", "eval", "proposals", "eval_dense", "mosaic"
BATCH = 8
THRESHOLD = 0.5
SECONDS = 1.0  # for each figure

Images = list[tuple[Any, ...]]


def torchvision_nms(images: Images) -> list[Any]:
    return [
        ops.nms(boxes, scores, THRESHOLD)
        if labels is None
        else ops.batched_nms(boxes, scores, labels, THRESHOLD)
        for boxes, scores, labels in images
    ]


def one_by_one(function: Callable[..., Any], images: Images, device: str) -> list[Any]:
    return [
        function(boxes, scores, labels=labels, device=device) for boxes, scores, labels in images
    ]


def together(images: Images, device: Any) -> list[Any]:
    boxes, scores, labels = zip(*images, strict=True)
    return fastnms.nms_many(
        boxes, scores, labels=None if labels[0] is None else labels, device=device
    )


def microseconds(run: Callable[[Images], Any], images: Images) -> float:
    """The median per image. The first run, which compiles, is left out."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        run(images)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[1:]) / len(images)


def rows(name: str) -> Iterator[list[str]]:
    images = [
        tuple(None if array is None else torch.tensor(array, device="cuda") for array in image)
        for image in workloads.load(DATA / f"{name}.npz")[:BATCH]
    ]
    peer = microseconds(torchvision_nms, images)
    calls: dict[str, Callable[..., Any]] = {
        "nms": partial(one_by_one, fastnms.nms),
        f"nms_many of {len(images)}": together,
        "soft_nms": partial(one_by_one, fastnms.soft_nms),
    }
    boxes = statistics.median(len(image[1]) for image in images)
    for call, run in calls.items():
        gpu, cpu = (microseconds(partial(run, device=where), images) for where in ("cuda", "cpu"))
        versus = ["", ""] if call == "soft_nms" else [f"{peer:,.0f}", f"{peer / gpu:.2f}x"]
        yield [name, f"{boxes:,.0f}", call, f"{gpu:,.0f}", f"{cpu:,.0f}", *versus]


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Microseconds per image.\n")
    print("| workload | boxes | call | cuda | cpu with transfers | torchvision | cuda's speed-up |")
    print("|---" * 7 + "|")
    for name in WORKLOADS:
        for row in rows(name):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
