"""Plots as plain values, which `plotter` draws for the window and for the notebook."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.axes import Axis
from ..core.files import append_csv
from ..core.output import replacing
from ..core.types import Array, PathLike
from ..regions.table import require_csv, times_of

# All these colours stand out on white and on black.
COLOURS = ("#3b9dff", "#f28e2b", "#3cb371", "#e15759", "#b07aff", "#c9b000", "#17becf", "#f06ec0")
GREY = "#8a8f98"
# The colour and the legend's entry for the frames that registration could not place.
DOUBTED = "#e15759"
DOUBTED_LABEL = "not placed"


@dataclass(frozen=True)
class Curve:
    """One line of a chart, through the points `x` and `y` (points,).

    A `faint` curve is thin and translucent. `band` (points,) is the half width of a shaded band
    around it, in the units of `y`. A curve with no `label` stays out of the legend.
    """

    x: Array
    y: Array
    label: str = ""
    colour: str = COLOURS[0]
    faint: bool = False
    band: Array | None = None


@dataclass(frozen=True)
class Chart:
    """The content of one plot: `curves`, or else a `heat` map, a `picture` or `tiles`.

    Attributes
    ----------
    from_zero
        Whether the y axis starts at 0. It applies only to a chart with a legend.
    doubted
        (points,): True at each x of the first curve that is shaded as an unreliable frame.
    rows
        The name and the colour of each row, in a chart whose row n lies at y = -n.
    heat
        (rows, points): a heat map. The first curve then only gives its x, and `y_label` is the
        label of its colour bar.
    picture
        A grey image (height, width) with values from -1 to 1.
    tiles
        Small images like `picture`, each after its caption.
    outlined
        A box to draw, as (x0, x1, y0, y1) in the chart's coordinates.
    """

    title: str
    x_label: str = ""
    y_label: str = ""
    curves: Sequence[Curve] = ()
    from_zero: bool = False
    doubted: Array | None = None
    rows: Sequence[tuple[str, str]] = ()
    heat: Array | None = None
    picture: Array | None = None
    tiles: Sequence[tuple[str, Array]] = ()
    outlined: tuple[float, float, float, float] | None = None

    @property
    def shaded(self) -> list[tuple[float, float]]:
        """The x of the left and the right edge of each stretch of `doubted` frames.

        An edge lies halfway between two frames, or at an end of the curve.
        """
        if self.doubted is None or not self.curves or len(x := self.curves[0].x) < 2:
            return []
        edges = np.interp(np.arange(len(x) + 1) - 0.5, np.arange(len(x)), x)
        ends = edges[np.flatnonzero(np.diff(self.doubted, prepend=False, append=False))].tolist()
        return list(zip(ends[::2], ends[1::2], strict=True))

    def save(self, path: PathLike) -> None:
        """Write the curves, which must share their x, as the columns of a .csv file."""
        require_csv(path)
        columns = {self.x_label: self.curves[0].x} | {c.label: c.y for c in self.curves}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        with replacing(path) as scratch:
            append_csv(scratch, [dict(zip(columns, row, strict=True)) for row in rows])


def colour_of(number: int) -> str:
    """Return the colour of the curve or region with this `number`, counted from 0."""
    return COLOURS[number % len(COLOURS)]


def in_colours(curves: Mapping[str, tuple[Any, Any]]) -> list[Curve]:
    """Return a `Curve` for each ``label: (x, y)``, each in the next of the `COLOURS`."""
    return [
        Curve(np.asarray(x), np.asarray(y), label, colour_of(number))
        for number, (label, (x, y)) in enumerate(curves.items())
    ]


def frame_axis(axis: Axis) -> tuple[Array, str]:
    """Return the x (frames,) of a series's frames in a chart, and the label of the x axis.

    They are times if the series `axis` has those, and frame numbers otherwise.
    """
    times, unit = times_of(axis)
    if unit is None:
        return np.arange(axis.size), "Frame"
    return times, f"{f'{axis.name.capitalize()} time' if unit == 'ms' else 'Time'} ({unit})"


def history_charts(history: Mapping[str, Any]) -> list[Chart]:
    """Return a chart of the first quantity in a learner's `history`, which should fall.

    The list is empty if there are fewer than two iterations.

    `history` has each quantity's value at each iteration, by name. "nse" is the normalised
    sparsification error.
    """
    return [
        Chart(
            "Its own error as it learns" if name == "nse" else "",
            "Iteration",
            "NSE" if name == "nse" else name.replace("_", " ").capitalize(),
            [Curve(1 + np.arange(len(errors)), errors)],
        )
        for name, values in list(history.items())[:1]
        if len(errors := np.array(list(values))) > 1
    ]
