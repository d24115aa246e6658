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

# All stand out on white and on black.
COLOURS = ("#3b9dff", "#f28e2b", "#3cb371", "#e15759", "#b07aff", "#c9b000", "#17becf", "#f06ec0")
GREY = "#8a8f98"
DOUBTED, DOUBTED_LABEL = "#e15759", "not placed"


@dataclass(frozen=True)
class Curve:
    """A `faint` one lies under the others, and has a `band` of that half width around it."""

    x: Array
    y: Array
    label: str = ""
    colour: str = COLOURS[0]
    faint: bool = False
    band: Array | None = None


@dataclass(frozen=True)
class Chart:
    """Curves; or else a `heat` map, a `picture` or `tiles`.

    Attributes
    ----------
    doubted
        True at each x that is shaded.
    rows
        The name and the colour of each row, if row n lies at the height -n.
    heat
        (rows, x), whose one curve gives its x. `y_label` is then that of its colour bar.
    picture, tiles
        On -1..1. Each tile has a caption.
    outlined
        The ends of a box along x, and along y.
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
        """Where each run of frames that could not be placed begins and ends along x."""
        if self.doubted is None or not self.curves or len(x := self.curves[0].x) < 2:
            return []
        edges = np.interp(np.arange(len(x) + 1) - 0.5, np.arange(len(x)), x)
        ends = edges[np.flatnonzero(np.diff(self.doubted, prepend=False, append=False))].tolist()
        return list(zip(ends[::2], ends[1::2], strict=True))

    def save(self, path: PathLike) -> None:
        """For curves that share their x."""
        require_csv(path)
        columns = {self.x_label: self.curves[0].x} | {own.label: own.y for own in self.curves}
        rows = zip(*(own.tolist() for own in columns.values()), strict=True)
        with replacing(path) as scratch:
            append_csv(scratch, [dict(zip(columns, row, strict=True)) for row in rows])


def colour_of(number: int) -> str:
    """Of the curve or the region of that number, counted from 0."""
    return COLOURS[number % len(COLOURS)]


def in_colours(curves: Mapping[str, tuple[Any, Any]]) -> list[Curve]:
    return [
        Curve(np.asarray(x), np.asarray(y), label, colour_of(number))
        for number, (label, (x, y)) in enumerate(curves.items())
    ]


def along(axis: Axis) -> tuple[Array, str]:
    """Where the frames of a series lie in a chart, and that axis's label."""
    times, unit = times_of(axis)
    if unit is None:
        return np.arange(axis.size), "Frame"
    return times, f"{f'{axis.name.capitalize()} time' if unit == 'ms' else 'Time'} ({unit})"


def history_charts(history: Mapping[str, Any]) -> list[Chart]:
    """Of its first series, which is the one that should fall."""
    return [
        Chart(
            "Its own error as it learns" if name == "nse" else "",
            "Iteration",
            "NSE" if name == "nse" else name.replace("_", " ").capitalize(),
            [Curve(1 + np.arange(len(own)), own)],
        )
        for name, values in list(history.items())[:1]
        if len(own := np.array(list(values))) > 1
    ]
