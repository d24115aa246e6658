"""Drawing a `Chart` as a PNG, in the size and the text colour that a front end asks for."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.figures import as_png
from .charts import DOUBTED, DOUBTED_LABEL, Chart

# CSS pixels per inch. At this resolution, text of 9.5 points is as large as a web page's.
_DPI = 96
_FONT_POINTS = 9.5
# These four sizes are in CSS pixels.
_LETTER_WIDTH = 7.2
_TILE_WIDTH = 66
_TILE_HEIGHT = 92
_TITLE_HEIGHT = 56
# A curve of up to this many points has a dot at each.
_MAX_MARKED_POINTS = 24
_MAX_LABELLED_ROWS = 12
_OUTLINE_COLOUR = "#f28e2b"


@dataclass(frozen=True)
class Sheet:
    """The area that a chart is drawn on.

    `width` and `height` are in CSS pixels, `ratio` is the number of the screen's pixels along each
    of those, and `ink` is the colour of text and axes.
    """

    width: int = 560
    height: int = 190
    ratio: float = 1.0
    ink: str = "#8a8f98"


@dataclass(frozen=True)
class Drawing:
    """A chart as a PNG, with the mapping between the picture and the chart's coordinates.

    `places` are the left, right, top and bottom edges of the axes, as fractions of the sheet from
    its top left corner. `values` are the chart's x, x, y and y at those four edges.
    """

    chart: Chart
    png: bytes
    places: tuple[float, float, float, float]
    values: tuple[float, float, float, float]

    def value_at(self, across: float, down: float) -> tuple[float, float]:
        """Return the chart's (x, y) at these fractions of the sheet's width and height."""
        (left, right, top, bottom), (first, last, high, low) = self.places, self.values
        x = first + (across - left) / (right - left) * (last - first)
        return x, high + (down - top) / (bottom - top) * (low - high)

    def place_of(self, x: float | None) -> float | None:
        """Return the fraction of the sheet's width at which `x` lies, or None if it is outside."""
        if x is None or not self.values[0] <= x <= self.values[1]:
            return None
        return float(np.interp(x, self.values[:2], self.places[:2]))


def drawn(chart: Chart, sheet: Sheet) -> Drawing:
    """Draw a chart on a transparent background, which suits any theme. Any thread may call it."""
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
        axes.plot(x, y, color=_OUTLINE_COLOUR, lw=1.5, scalex=False, scaley=False, clip_on=False)
    for panel in figure.axes:
        panel.patch.set_alpha(0)
        panel.tick_params(colors=sheet.ink, labelsize=_FONT_POINTS)
        panel.spines[:].set_color(sheet.ink)
    for text in figure.findobj(lambda artist: hasattr(artist, "set_parse_math")):
        text.set(color=sheet.ink, parse_math=False, fontsize=_FONT_POINTS)
    if len(chart.rows) <= _MAX_LABELLED_ROWS:
        for label, (_, colour) in zip(axes.get_yticklabels(), chart.rows, strict=False):
            label.set(color=colour, fontweight="bold")
    png = as_png(figure, round(_DPI * sheet.ratio))
    box = axes.get_position()  # only now, since saving lays the figure out
    places = (box.x0, box.x1, 1 - box.y1, 1 - box.y0)
    return Drawing(chart, png, places, (*axes.get_xlim(), *axes.get_ylim()[::-1]))


def _rows_of_tiles(chart: Chart, sheet: Sheet) -> int:
    return math.ceil(len(chart.tiles) / max(sheet.width // _TILE_WIDTH, 1))


def _draw_tiles(figure: Any, chart: Chart, sheet: Sheet) -> Any:
    """Draw the chart's tiles in a grid, and return the axes of the first."""
    rows = _rows_of_tiles(chart, sheet)
    panels = figure.subplots(rows, math.ceil(len(chart.tiles) / rows), squeeze=False).ravel()
    for axes, (caption, values) in zip(panels, chart.tiles, strict=False):
        axes.imshow(values, cmap="gray", vmin=-1, vmax=1)
        axes.set(xticks=[], yticks=[], xlabel=caption)
    for axes in panels[len(chart.tiles) :]:
        axes.set_axis_off()
    return panels[0]


def _draw_curves(axes: Any, chart: Chart, sheet: Sheet) -> None:
    """Draw the chart's curves or its heat map on matplotlib's `axes`, with labels and a legend."""
    legend = []
    if chart.heat is not None:
        _draw_heat(axes, chart)
    for curve in chart.curves if chart.heat is None else ():
        style = {"lw": 0.7, "alpha": 0.55} if curve.faint else {"lw": 1.3}
        marker = "." if len(curve.x) <= _MAX_MARKED_POINTS else None
        (line,) = axes.plot(curve.x, curve.y, color=curve.colour, marker=marker, **style)
        legend += [(line, curve.label)] if curve.label else []
        if curve.band is not None and np.isfinite(curve.band).any():
            ends = curve.y - curve.band, curve.y + curve.band
            axes.fill_between(curve.x, *ends, color=curve.colour, alpha=0.25, lw=0)
    shades = [axes.axvspan(*ends, color=DOUBTED, alpha=0.2, lw=0) for ends in chart.shaded]
    legend += [(shade, DOUBTED_LABEL) for shade in shades[:1]]
    axes.set(xlabel=chart.x_label, ylabel="Region" if chart.rows else chart.y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.005)
    # Ticks that follow the size would change after the layout has made room for them.
    axes.locator_params(nbins=4)
    if chart.rows:
        labelled = range(
            0, len(chart.rows), 1 if len(chart.rows) <= _MAX_LABELLED_ROWS else len(chart.rows) // 5
        )
        axes.set_yticks([-row for row in labelled], [chart.rows[row][0] for row in labelled])
    elif not chart.y_label:
        axes.set_yticks([])
    if legend:
        low, high = axes.get_ylim()
        low = 0 if chart.from_zero else low
        axes.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
        legend_style = {"borderaxespad": 0, "borderpad": 0, "columnspacing": 1, "handlelength": 1}
        widest = _LETTER_WIDTH * (max(len(label) for _, label in legend) + 4)
        legend_style["ncols"] = max(int(0.75 * sheet.width / widest), 1)
        axes.legend(*zip(*legend, strict=True), loc="upper right", frameon=False, **legend_style)


def _draw_heat(axes: Any, chart: Chart) -> None:
    """Draw the chart's `heat` with row n at y = -n, and a colour bar.

    The colours span the values' quantiles 0.01 to 0.998, so that outliers do not set the scale.
    """
    assert chart.heat is not None
    x = chart.curves[0].x
    low, high = np.nanquantile(chart.heat, [0.01, 0.998])
    extent = (x[0], x[-1], 0.5 - len(chart.heat), 0.5)
    # An image's columns are evenly spaced and the times may not be, so each takes the nearest.
    even = np.rint(np.interp(np.linspace(x[0], x[-1], len(x)), x, range(len(x)))).astype(int)
    image = axes.imshow(
        chart.heat[:, even], "magma", vmin=low, vmax=high, extent=extent, aspect="auto"
    )
    axes.figure.colorbar(image, ax=axes, label=chart.y_label, pad=0.01, aspect=12)
