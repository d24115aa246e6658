"""Drawing a `Chart` as a PNG, in the size and the text colour that a front end asks for."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.figures import as_png
from .charts import DOUBTED, DOUBTED_LABEL, Chart

# A CSS pixel's, at which text of 9.5 points is as large as a page's.
_DPI = 96
_POINTS = 9.5
# In pixels.
_LETTER_WIDTH = 7.2
_TILE_WIDTH, _TILE_HEIGHT, _TITLE_HEIGHT = 66, 92, 56
_FEW_POINTS = 24
_NAMED_ROWS = 12
_OUTLINE = "#f28e2b"


@dataclass(frozen=True)
class Sheet:
    """What is drawn on: its size in pixels, the screen's pixels for each, and the text's colour."""

    width: int = 560
    height: int = 190
    ratio: float = 1.0
    ink: str = "#8a8f98"


@dataclass(frozen=True)
class Drawing:
    """`places` are the left, right, top and bottom of the axes, as shares of the sheet from its
    top left corner. `values` are the chart's own at those four."""

    chart: Chart
    png: bytes
    places: tuple[float, float, float, float]
    values: tuple[float, float, float, float]

    def value_at(self, across: float, down: float) -> tuple[float, float]:
        """The x and y at a place on the sheet."""
        (left, right, top, bottom), (first, last, high, low) = self.places, self.values
        x = first + (across - left) / (right - left) * (last - first)
        return x, high + (down - top) / (bottom - top) * (low - high)

    def place_of(self, x: float | None) -> float | None:
        """How far across the sheet an x lies, if it is in the chart."""
        if x is None or not self.values[0] <= x <= self.values[1]:
            return None
        return float(np.interp(x, self.values[:2], self.places[:2]))


def drawn(chart: Chart, sheet: Sheet) -> Drawing:
    """On no background, so that it suits any theme. It may be called on any thread."""
    from matplotlib.figure import Figure  # slow to import

    if chart.tiles:  # they need their room, whatever the sheet's height
        sheet = replace(sheet, height=_TITLE_HEIGHT + _TILE_HEIGHT * _rows_of_tiles(chart, sheet))
    figure = Figure(
        (sheet.width / _DPI, sheet.height / _DPI), facecolor="none", layout="constrained"
    )
    if chart.title:
        lines = textwrap.fill(chart.title, max(int(sheet.width / _LETTER_WIDTH), 10))
        figure.suptitle(lines, x=0.01, ha="left")
    if chart.tiles:
        axes = _draw_tiles(figure, chart, sheet)
    elif chart.picture is not None:
        (axes := figure.subplots()).imshow(chart.picture, cmap="gray", vmin=-1, vmax=1)
        axes.set_axis_off()
    else:
        _draw_curves(axes := figure.subplots(), chart, sheet)
    if chart.outlined is not None:
        x, y = np.array(chart.outlined)[[[0, 1, 1, 0, 0], [2, 2, 3, 3, 2]]]
        axes.plot(x, y, color=_OUTLINE, lw=1.5, scalex=False, scaley=False, clip_on=False)
    for own in figure.axes:
        own.patch.set_alpha(0)
        own.tick_params(colors=sheet.ink, labelsize=_POINTS)
        own.spines[:].set_color(sheet.ink)
    for text in figure.findobj(lambda own: hasattr(own, "set_parse_math")):
        text.set(color=sheet.ink, parse_math=False, fontsize=_POINTS)
    if len(chart.rows) <= _NAMED_ROWS:
        for label, (_, colour) in zip(axes.get_yticklabels(), chart.rows, strict=False):
            label.set(color=colour, fontweight="bold")
    png, box = as_png(figure, round(_DPI * sheet.ratio)), axes.get_position()
    places = (box.x0, box.x1, 1 - box.y1, 1 - box.y0)
    return Drawing(chart, png, places, (*axes.get_xlim(), *axes.get_ylim()[::-1]))


def _rows_of_tiles(chart: Chart, sheet: Sheet) -> int:
    return math.ceil(len(chart.tiles) / max(sheet.width // _TILE_WIDTH, 1))


def _draw_tiles(figure: Any, chart: Chart, sheet: Sheet) -> Any:
    rows = _rows_of_tiles(chart, sheet)
    every = figure.subplots(rows, math.ceil(len(chart.tiles) / rows), squeeze=False).ravel()
    for axes, (caption, values) in zip(every, chart.tiles, strict=False):
        axes.imshow(values, cmap="gray", vmin=-1, vmax=1)
        axes.set(xticks=[], yticks=[], xlabel=caption)
    for axes in every[len(chart.tiles) :]:
        axes.set_axis_off()
    return every[0]


def _draw_curves(axes: Any, chart: Chart, sheet: Sheet) -> None:
    named = []
    if chart.heat is not None:
        _draw_heat(axes, chart)
    for curve in chart.curves if chart.heat is None else ():
        style = {"lw": 0.7, "alpha": 0.55} if curve.faint else {"lw": 1.3}
        marker = "." if len(curve.x) <= _FEW_POINTS else None
        (line,) = axes.plot(curve.x, curve.y, color=curve.colour, marker=marker, **style)
        named += [(line, curve.label)] if curve.label else []
        if curve.band is not None and np.isfinite(curve.band).any():
            ends = curve.y - curve.band, curve.y + curve.band
            axes.fill_between(curve.x, *ends, color=curve.colour, alpha=0.25, lw=0)
    shades = [axes.axvspan(*ends, color=DOUBTED, alpha=0.2, lw=0) for ends in chart.shaded]
    named += [(shade, DOUBTED_LABEL) for shade in shades[:1]]
    axes.set(xlabel=chart.x_label, ylabel="Region" if chart.rows else chart.y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.005)
    # Ticks that follow the size would change after the layout has made room for them.
    axes.locator_params(nbins=4)
    if chart.rows:
        every = range(
            0, len(chart.rows), 1 if len(chart.rows) <= _NAMED_ROWS else len(chart.rows) // 5
        )
        axes.set_yticks([-row for row in every], [chart.rows[row][0] for row in every])
    elif not chart.y_label:
        axes.set_yticks([])
    if named:
        low, high = axes.get_ylim()
        low = 0 if chart.from_zero else low
        axes.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
        tight = {"borderaxespad": 0, "borderpad": 0, "columnspacing": 1, "handlelength": 1}
        widest = _LETTER_WIDTH * (max(len(label) for _, label in named) + 4)
        tight["ncols"] = max(int(0.75 * sheet.width / widest), 1)
        axes.legend(*zip(*named, strict=True), loc="upper right", frameon=False, **tight)


def _draw_heat(axes: Any, chart: Chart) -> None:
    assert chart.heat is not None
    x, (low, high) = chart.curves[0].x, np.nanquantile(chart.heat, [0.01, 0.998])
    extent = (x[0], x[-1], 0.5 - len(chart.heat), 0.5)
    # Its columns are even, as uneven times are not.
    even = np.rint(np.interp(np.linspace(x[0], x[-1], len(x)), x, range(len(x)))).astype(int)
    image = axes.imshow(
        chart.heat[:, even], "magma", vmin=low, vmax=high, extent=extent, aspect="auto"
    )
    axes.figure.colorbar(image, ax=axes, label=chart.y_label, pad=0.01, aspect=12)
