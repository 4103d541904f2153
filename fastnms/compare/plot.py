"""Draws accuracy, or the boxes kept, against each swept parameter, with time underneath."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from fastnms.compare import extra
from fastnms.compare.rows import Row
from fastnms.facade.types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Parameter: TypeAlias = Literal["iou", "sigma"]
Measure: TypeAlias = Literal["map", "f1", "kept", "median_ms"]

_PARAMETERS: dict[Parameter, str] = {"iou": "IoU threshold", "sigma": "sigma"}
_MEASURES: dict[Measure, str] = {
    "map": "mAP",
    "f1": "F1",
    "kept": "boxes kept",
    "median_ms": "median ms per image",
}
_MARKERS = "os^vDPX*"


class _Curve(NamedTuple):
    """A variant's rows along one parameter. Without a parameter it is a level line."""

    name: str
    parameter: Parameter | None
    rows: list[Row]
    colour: str
    marker: str


def _curves(rows: Sequence[Row]) -> list[_Curve]:
    grouped: dict[tuple[str, Parameter | None], list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row["iou"] or 0, row["sigma"] or 0)):
        swept = [key for key in _PARAMETERS if row[key] is not None]
        name = row["variant"] + (f", sigma {row['sigma']:g}" if len(swept) == 2 else "")
        grouped.setdefault((name, swept[0] if swept else None), []).append(row)
    in_order = sorted(grouped.items(), key=lambda item: rows.index(item[1][0]))
    return [
        _Curve(name, parameter, points, f"C{number}", _MARKERS[number % len(_MARKERS)])
        for number, ((name, parameter), points) in enumerate(in_order)
    ]


def _column(rows: list[Row], key: str) -> Floats:
    """With NaN, which is not drawn, for what a row lacks."""
    return np.array([row.get(key) for row in rows], np.float64)


def _interval(curve: _Curve, first: Row) -> tuple[Floats, Floats]:
    """That of the gain in mAP, moved up to the mAP of the first row."""
    base = first["map"] or 0
    return base + _column(curve.rows, "map_gain_low"), base + _column(curve.rows, "map_gain_high")


def _draw(
    axes: "Axes", curves: list[_Curve], parameter: Parameter, measure: Measure, first: Row
) -> None:
    """Curves are nudged apart along x, so that none hides another."""
    swept = [curve for curve in curves if curve.parameter == parameter]
    ticks = np.unique([x for curve in swept for x in _column(curve.rows, parameter)])
    nudge = min(np.diff(ticks), default=0.1) / 4 / max(len(swept), 1)
    for number, curve in enumerate(swept):
        x = _column(curve.rows, parameter) + nudge * (number - (len(swept) - 1) / 2)
        axes.plot(x, _column(curve.rows, measure), color=curve.colour, marker=curve.marker)
        if measure == "map":
            axes.vlines(x, *_interval(curve, first), curve.colour, alpha=0.55, linewidth=1.2)
    for curve in (curve for curve in curves if curve.parameter is None):
        axes.axhline(_column(curve.rows, measure)[0], color=curve.colour, linestyle="--")
        if measure == "map":
            low, high = _interval(curve, first)
            axes.axhspan(low[0], high[0], color=curve.colour, alpha=0.1)
    if measure == "map":
        axes.axhline(first["map"] or 0, color="0.3", linestyle=":", linewidth=1)
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    if len(ticks) == 1:
        axes.set_xlim(ticks[0] - 0.05, ticks[0] + 0.05)
    axes.grid(alpha=0.25)


def plot(rows: Sequence[Row], path: str | PathLike[str]) -> None:
    """A line per variant and a point per setting, in the format that `path`'s suffix names."""
    extra.require(extra.PLOTTER)
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    curves = _curves(rows)
    parameters = [key for key in _PARAMETERS if any(c.parameter == key for c in curves)] or ["iou"]
    accuracy: list[Measure] = ["map", "f1"]
    measures = [key for key in accuracy if any(row.get(key) is not None for row in rows)]
    measures = [*(measures or ["kept"]), "median_ms"]

    figure = Figure(figsize=(9, 2.2 * len(measures) + 1.4), layout="constrained")
    heights = [3 if key == "map" else 2 for key in measures]
    shape = len(measures), len(parameters)
    grid = figure.subplots(*shape, sharex="col", sharey="row", squeeze=False, height_ratios=heights)
    for panels, measure in zip(grid, measures, strict=True):
        panels[0].set_ylabel(_MEASURES[measure])
        for axes, parameter in zip(panels, parameters, strict=True):
            if rows:
                _draw(axes, curves, parameter, measure, rows[0])
    for axes, parameter in zip(grid[-1], parameters, strict=True):
        axes.set_xlabel(_PARAMETERS[parameter])
    times = [row["median_ms"] for row in rows if row["median_ms"]]
    if times and max(times) > 20 * min(times):
        grid[-1, 0].set_yscale("log")
        grid[-1, 0].yaxis.set_major_formatter("{x:g}")
    else:
        grid[-1, 0].set_ylim(0, 1.15 * max(times, default=1))
    if any(row.get("map_gain_low") is not None for row in rows):
        figure.suptitle(
            "An interval (95%) that crosses the dotted line is within noise of the first row",
            size=11,
        )
    handles = [
        Line2D([], [], color=curve.colour, marker=curve.marker)
        if curve.parameter
        else Line2D([], [], color=curve.colour, linestyle="--")
        for curve in curves
    ]
    names = [curve.name for curve in curves]
    for text in figure.legend(handles, names, loc="outside right center", frameon=False).texts:
        text.set_parse_math(False)
    figure.savefig(path, dpi=100)
