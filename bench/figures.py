"""Regenerates the pictures of docs/variants.md and docs/compare.md, and the latter's table.

python -m bench.figures variants
python -m bench.figures compare DETECTIONS TRUTH
"""

import argparse
import contextlib
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import fastnms
from fastnms.compare.images import Image
from fastnms.compare.workload import read_workload
from fastnms.tools import cli

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
SWEEP = ["--iou", "0.5", "0.65", "0.8", "--sigma", "0.1", "0.3", "0.5"]
PHOTO, FLOOR, TURN = 2, 0.1, np.radians(30)


def centred(boxes: Any, angle: float = 0.0) -> Any:
    """xyxy boxes as cxcywha, with the whole scene turned by `angle`."""
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 @ [1, 1j]) * np.exp(1j * angle)
    sizes = boxes[:, 2:] - boxes[:, :2]
    return np.column_stack([centres.real, centres.imag, sizes, np.full(len(boxes), angle)])


def panels(image: Image) -> dict[str, Image]:
    """What each variant leaves, with cxcywha boxes."""
    boxes, scores, labels = image
    upright, turned = centred(boxes), centred(boxes, TURN)
    options: dict[str, Any] = {"labels": labels, "score_threshold": FLOOR}

    def kept(rows: Any, decayed: Any = None, shapes: Any = upright) -> Image:
        return Image(shapes[rows], scores[rows] if decayed is None else decayed, labels[rows])

    def made(result: Any) -> Image:
        return Image(centred(result[0]), result[1], result[2])

    halves: Any = [[array[::2], array[1::2]] for array in image]
    return {
        "input": kept(np.argsort(-scores)),
        "greedy, without labels": kept(fastnms.nms(boxes, scores)),
        "class-aware": kept(fastnms.nms(boxes, scores, **options)),
        "IoS": kept(fastnms.nms(boxes, scores, metric="ios", **options)),
        "DIoU": kept(fastnms.nms(boxes, scores, metric="diou", **options)),
        "linear Soft-NMS": kept(*fastnms.soft_nms(boxes, scores, method="linear", **options)),
        "Gaussian Soft-NMS": kept(*fastnms.soft_nms(boxes, scores, **options)),
        "Matrix NMS": kept(*fastnms.matrix_nms(boxes, scores, **options)),
        "merged, weighted": made(fastnms.merge_boxes(boxes, scores, **options)),
        "merged, union": made(fastnms.merge_boxes(boxes, scores, mode="union", **options)),
        "weighted boxes fusion": made(fastnms.weighted_boxes_fusion(*halves)),
        "rotated": kept(fastnms.nms(turned, scores, box_format="cxcywha", **options), None, turned),
    }


def draw(axes: Axes, image: Image, colours: dict[int, str]) -> None:
    for (x, y, width, height, angle), score, label in zip(*image, strict=True):
        corner = x - width / 2, y - height / 2
        style = {"fill": False, "color": colours[label], "linewidth": 5 * score, "alpha": 0.75}
        axes.add_patch(
            Rectangle(
                corner, width, height, angle=np.degrees(angle), rotation_point="center", **style
            )
        )
    axes.autoscale()
    axes.invert_yaxis()
    axes.set_aspect("equal")
    axes.set_axis_off()


def variants() -> None:
    photo = read_workload(ROOT / "bench" / "data" / "eval.npz")[PHOTO]
    image = Image(*(array[photo.scores > FLOOR] for array in photo))
    colours = {label: f"C{number}" for number, label in enumerate(np.unique(image.labels)[::-1])}
    figure = Figure(figsize=(10, 10), layout="constrained")
    grid = figure.subplots(3, 4, gridspec_kw={"hspace": 0.1})
    for axes, (title, result) in zip(grid.flat, panels(image).items(), strict=True):
        draw(axes, result, colours)
        axes.set_title(f"{title}: {len(result.scores)}", size=11)
        best = " ".join(f"{score:.2f}" for score in result.scores[:6])
        axes.text(0.5, 0, best, transform=axes.transAxes, ha="center", va="top", size=9)
    for axes in grid.flat[1:-1]:
        axes.set(xlim=grid[0, 0].get_xlim(), ylim=grid[0, 0].get_ylim())
    figure.savefig(DOCS / "images" / "variants.png", dpi=100)


def compare(detections: str, truth: str) -> None:
    """The table replaces the page's first `text` block."""
    picture, page = DOCS / "images" / "compare.png", DOCS / "compare.md"
    with contextlib.redirect_stdout(io.StringIO()) as table:
        status = cli.main(["compare", detections, "--truth", truth, *SWEEP, "--plot", str(picture)])
    if status:
        raise SystemExit(status)
    block = re.compile(r"(?<=```text\n).*?(?=```)", re.DOTALL)
    page.write_text(block.sub(table.getvalue(), page.read_text("utf-8"), count=1), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True, metavar="PAGE")
    commands.add_parser("variants").set_defaults(run=variants)
    command = commands.add_parser("compare")
    command.add_argument("detections")
    command.add_argument("truth")
    command.set_defaults(run=compare)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
