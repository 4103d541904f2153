"""Regenerates the pictures of the README and the docs, and the table of docs/compare.md.

python -m bench.figures headline FIGURES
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
from bench import results
from bench.workloads import DATA, centred
from fastnms.compare.images import Candidates
from fastnms.compare.workload import read_workload
from fastnms.tools import cli

DOCS = Path(__file__).parents[1] / "docs"
SWEEP = [
    *("--variants", "greedy", "linear", "gaussian", "matrix", "merged"),
    *("--iou", "0.5", "0.65", "0.8", "--sigma", "0.1", "0.3", "0.5"),
]
WORKLOADS = {
    "deploy": "A frame in production\n35 boxes",
    "eval": "A photo for measuring mAP\n750 boxes, 80 classes",
    "proposals": "Every anchor of a detector\n8,400 boxes, one class",
    "eval_dense": "A dense detector's best\n30,000 boxes, 80 classes",
    "mosaic": "A huge image in 143 tiles\n342,000 boxes, 80 classes",
}
PHOTO, FLOOR, TURN = 2, 0.1, np.radians(30)


def panels(image: Candidates) -> dict[str, Candidates]:
    """What each variant leaves, with cxcywha boxes."""
    boxes, scores, labels = image
    upright, turned = centred(boxes), centred(boxes, TURN)
    options: dict[str, Any] = {"labels": labels, "score_threshold": FLOOR}

    def kept(rows: Any, decayed: Any = None, shapes: Any = upright) -> Candidates:
        return Candidates(shapes[rows], scores[rows] if decayed is None else decayed, labels[rows])

    def made(result: Any) -> Candidates:
        return Candidates(centred(result[0]), result[1], result[2])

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


def draw(axes: Axes, image: Candidates, colours: dict[int, str]) -> None:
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
    photo = read_workload(DATA / "eval.npz")[PHOTO]
    image = Candidates(*(array[photo.scores > FLOOR] for array in photo))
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


def headline(figures: Path) -> None:
    """`figures` is what `pytest bench/test_core.py --figures` wrote."""
    races = results.by_table(results.read(figures))["greedy at IoU 0.5"]
    rivals = {
        results.LOOP: "a NumPy loop",
        "torchvision": "torchvision",
        "": "the fastest other library",
    }
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes, rows = figure.subplots(), [row for row in WORKLOADS if row in races]
    for number, (prefix, label) in enumerate(rivals.items()):
        ratios = []
        for row in rows:
            own, fastest, _ = results.standings(races[row])[0]
            times = [r.seconds for r in races[row] if r.contender.startswith(prefix)]
            ratios.append((min(times) if prefix else fastest.seconds) / own.seconds)
        bars = axes.barh(np.arange(len(rows)) + (number - 1) * 0.28, ratios, 0.26, label=label)
        axes.bar_label(bars, [f"{x:,.{0 if x >= 10 else 1}f}x" for x in ratios], size=9, padding=3)
    axes.set(xscale="log", xlim=(1, 5000), ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:,.0f}x")
    axes.set_yticks(range(len(rows)), [WORKLOADS[row] for row in rows])
    axes.set_title("Greedy NMS at IoU 0.5: the speed-up that fastnms gives", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(rivals), frameon=False)
    figure.savefig(DOCS / "images" / "headline.png", dpi=120)


def compare(detections: str, truth: str) -> None:
    """What the command prints replaces the page's first `text` block."""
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
    commands = parser.add_subparsers(required=True, metavar="PICTURE")
    command = commands.add_parser("headline")
    command.add_argument("figures", type=Path)
    command.set_defaults(run=headline)
    commands.add_parser("variants").set_defaults(run=variants)
    command = commands.add_parser("compare")
    command.add_argument("detections")
    command.add_argument("truth")
    command.set_defaults(run=compare)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
