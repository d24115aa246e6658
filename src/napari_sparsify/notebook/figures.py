"""The small plot under the picture. It is grey on no background, which suits any theme."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np

from ..app.charts import DOUBTED, DOUBTED_LABEL, GREY, Chart
from ..app.sparse_codes import PatchCode
from ..app.tasks import Latest
from ..core.figures import as_png, panels
from ..models.model import Model
from .controls import set_visible
from .loop import KernelLoop

_DPI, _INCHES = 140, (9, 1.75)
_FEW_POINTS = 24


class Figure:
    """`chart` is what it shows, if that is one."""

    def __init__(self, loop: KernelLoop, report: Callable[[str], None]) -> None:
        layout = {"max_width": "100%", "object_fit": "contain", "display": "none", "margin": "0"}
        self.image = widgets.Image(layout=layout).add_class("sparsify-figure")
        self.drawing = Latest(self._draw, report, loop)
        self.chart: Chart | None = None
        self._key: object = None

    def show(self, key: object, content: Callable[[], Any]) -> None:
        """`content` gives what is drawn, off the loop, and is asked only when the `key` changes."""
        if key != self._key:
            self._key = key
            self.image.add_class("sparsify-stale")
            self.drawing.request(partial(_drawn, key, content))

    def _draw(self, drawn: tuple[object, Any, bytes]) -> None:
        if drawn[0] == self._key:
            self.chart, self.image.value = (
                drawn[1] if isinstance(drawn[1], Chart) else None,
                drawn[2],
            )
            set_visible(self.image.remove_class("sparsify-stale"), drawn[2])


def _drawn(key: object, content: Callable[[], Any]) -> tuple[object, Any, bytes]:
    if (found := content()) is None:
        return key, None, b""
    if isinstance(found, PatchCode):
        figure, every = panels(len(found.tiles), found.text)
        for axes, (caption, values) in zip(every, found.tiles, strict=True):
            axes.imshow(values, cmap="gray", vmin=-1, vmax=1)
            axes.set(xticks=[], yticks=[], xlabel=caption)
    elif isinstance(found, Chart):
        figure, every = panels(1, "")
        _plot(every[0], found)
    else:
        model, chart = found
        figure, every = _atoms_beside(model, chart)
    figure.set_size_inches(*_INCHES)
    figure.patch.set_alpha(0)
    for axes in every:
        axes.patch.set_alpha(0)
        axes.tick_params(colors=GREY)
        axes.spines[:].set_color(GREY)
        axes.spines[["top", "right"]].set_visible(False)
    for text in figure.findobj(lambda own: hasattr(own, "set_parse_math")):
        text.set(color=GREY, parse_math=False)
    return key, found, as_png(figure, _DPI)


def _atoms_beside(model: Model, chart: Chart | None) -> tuple[Any, list[Any]]:
    figure, every = panels(1 + (chart is not None), "")
    every[0].imshow(model.mosaic(), cmap="gray", vmin=-1, vmax=1)
    every[0].set(xticks=[], yticks=[], ylabel="Atoms")
    if chart is not None:
        _plot(every[1], chart)
    return figure, every


def _plot(axes: Any, chart: Chart) -> None:
    for curve in chart.curves:
        style: dict[str, Any] = {
            "color": curve.colour,
            "marker": "." if len(curve.x) <= _FEW_POINTS else None,
        }
        style |= {"lw": 0.8, "alpha": 0.6} if curve.faint else {"lw": 1.5}
        axes.plot(curve.x, curve.y, label=curve.label, **style)
        if curve.band is not None and np.isfinite(curve.band).any():
            axes.fill_between(
                curve.x,
                curve.y - curve.band,
                curve.y + curve.band,
                color=curve.colour,
                alpha=0.25,
                lw=0,
            )
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.set_title(chart.title, loc="left", fontsize=10)
    axes.set_ylim(bottom=0 if chart.from_zero else None)
    axes.margins(x=0.005)
    # Ticks that follow the size would change after the layout has made room for them.
    axes.locator_params(axis="y", nbins=4)
    named = [(c.label, line) for line, c in zip(axes.lines, chart.curves, strict=True) if c.label]
    shades = [axes.axvspan(*ends, color=DOUBTED, alpha=0.2, lw=0) for ends in chart.shaded]
    if named := named + [(DOUBTED_LABEL, shade) for shade in shades[:1]]:
        names, lines = zip(*named, strict=True)
        where = {"loc": "lower right", "bbox_to_anchor": (1, 0.97), "borderaxespad": 0}
        axes.legend(
            lines, names, ncols=len(lines), frameon=False, columnspacing=1, handlelength=1, **where
        )
