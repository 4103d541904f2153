"""Draws time against accuracy, or against the boxes kept."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from os import PathLike
from typing import Any

from fastnms.compare import extra

_LABEL: dict[str, Any] = {
    "textcoords": "offset points",
    "verticalalignment": "center",
    "size": 8,
    "bbox": {"color": "white", "alpha": 0.8, "pad": 0, "linewidth": 0},
}


def _setting(row: Mapping[str, Any]) -> str:
    return ", ".join(f"{row[key]:g}" for key in ("iou", "sigma") if row[key] is not None)


def _legend(row: Mapping[str, Any]) -> str:
    names = [name for name in ("IoU", "sigma") if row[name.lower()] is not None]
    return row["variant"] + (f" ({', '.join(names)})" if names else "")


def _untangle(labels: list[Any]) -> None:
    """Put each label on the first side of its point where it overprints no other, or drop it."""
    taken: list[Any] = []
    for label in labels:
        for offset, side in (7, "left"), (-7, "right"):
            label.set(position=(offset, 0), horizontalalignment=side)
            extent = label.get_window_extent()
            if not extent.count_overlaps(taken):
                taken.append(extent)
                break
        else:
            label.remove()


def plot(rows: Sequence[Mapping[str, Any]], path: str | PathLike[str]) -> None:
    """A line per variant and a point per setting, in the format that `path`'s suffix names."""
    extra.require(extra.PLOTTER)
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    key, title = "map", "mAP"
    if all(row["map"] is None for row in rows):
        key, title = "kept", "boxes kept"
    series: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        if row["median_ms"] is not None:
            series.setdefault(_legend(row), []).append(row)

    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    lines, labels = [], []
    for points, marker in zip(series.values(), cycle("os^vDPX")):
        points.sort(key=lambda row: (row["iou"] or 0, row["sigma"] or 0))
        places = [(row["median_ms"], row[key]) for row in points]
        (line,) = axes.plot(*zip(*places, strict=True), marker=marker, linewidth=0.8)
        lines.append(line)
        for row, place in zip(points, places, strict=True):
            labels.append(axes.annotate(_setting(row), place, (0, 0), c=line.get_color(), **_LABEL))
    axes.set(xlabel="median time per image (ms)", ylabel=title, xscale="log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    axes.margins(0.08)
    axes.grid(alpha=0.25)
    for text in figure.legend(lines, series, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)

    figure.draw_without_rendering()
    _untangle(labels)
    figure.savefig(path, dpi=110)
