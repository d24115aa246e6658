"""The controls that draw or load regions, measure them and save their table."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

from ..app.traces import MEASURE_HELP, displacements, numbers_at, rois_in_plane, series_of
from ..app.workbench import Regions, Workbench
from ..core.errors import InputError
from ..core.types import Array, Shape
from ..regions.outlines import Outline
from ..regions.rois import Rois, read_labels, rois_of
from .controls import Actions, Note, checkbox, dropdown, labelled, set_visible
from .saving import FileRow
from .views import View

_PENS = {
    "Off: a drag pans": "",
    "Freehand": "freehand",
    "Ellipse": "ellipse",
    "Rectangle": "rectangle",
}


class MeasurePane:
    def __init__(self, bench: Workbench, actions: Actions) -> None:
        self._bench = bench
        self.pen = dropdown("Draw", "Choose a shape, and drag it on the picture.", _PENS)
        self.labels = widgets.Text(
            **labelled("Regions from", "A label image, or ImageJ's .roi or .zip.")
        )
        self.load = actions.button("Load", "Take the regions in this file.", self._load)
        self.undo = actions.button("Undo", "Remove the last region.", self._undo)
        self.clear = actions.button("Clear", "Remove all regions.", lambda: bench.set_regions(None))
        self.dff = checkbox("ΔF/F", MEASURE_HELP["dff"])
        self.bleaching = checkbox("Follow bleaching", MEASURE_HELP["bleaching"])
        self.background = widgets.Text(
            placeholder="None",
            continuous_update=False,
            **labelled("Background", MEASURE_HELP["background"]),
        )
        self.measure = actions.button(
            "Measure", "Measure the regions in this run.", bench.measure, "primary"
        )
        self.file = FileRow("Table", "A .csv file, with a row for each region and frame.")
        self.save = actions.button(
            "Save the table", MEASURE_HELP["save"], lambda: bench.save_table(self.file.take())
        )
        self.notes = Note("measured")
        self.numbers = widgets.HTML(tooltip=MEASURE_HELP["numbers"]).add_class("sparsify-numbers")
        self._saving = widgets.VBox([self.file.box, self.save])
        editing = widgets.HBox([self.load, self.undo, self.clear])
        self.box = widgets.VBox(
            [
                self.pen,
                self.labels,
                editing,
                self.dff,
                self.background,
                self.bleaching,
                self.measure,
                self.notes,
                self.numbers,
                self._saving,
            ]
        )
        actions.on(self.dff, bench.set_dff)
        actions.on(self.bleaching, bench.set_bleaching)
        actions.on(self.background, bench.set_background)
        self._placed: tuple[object, Rois | None] = (None, None)
        self._table: tuple[object, Any] = (None, None)

    @property
    def table(self) -> Any:
        """The workbench's, which is worked out only when it changes."""
        if self._table[0] != (state := self._bench.table_state):
            self._table = state, self._bench.table
        return self._table[1]

    def draw(self, name: str) -> None:
        bench, table = self._bench, self.table
        pending = bench.can_measure and bench.regions is not None and table is None
        bench.measure_if_quick()
        hint = "Draw or load regions." if bench.regions is None else ""
        hint = (
            hint
            if bench.can_measure
            else "Regions are measured in a denoised or reconstructed image."
        )
        count = table and len(table.rois.labels)
        lines = (
            [f"{count} region{'s' * (count > 1)}. Click one for its own trace.", *table.notes]
            if table
            else [hint]
        )
        self.notes.say("\n".join(lines))
        self.file.propose(f"{name.replace('/', '_')} measurements.csv".strip())
        self.undo.disabled, self.clear.disabled = not self._outlines, bench.regions is None
        self.save.disabled = bool(bench.unsettled)
        set_visible(self.measure, pending and not bench.tasks)
        set_visible(
            self.dff, is_series := bench.chosen and series_of(bench.chosen.result) is not None
        )
        set_visible(self.bleaching, is_series and bench.dff)
        set_visible(self.background, (is_series and bench.dff) or bench.background is not None)
        set_visible(self._saving, table)

    def show_numbers(self, point: Shape | None) -> None:
        """Those in the frame and channel of a point."""
        rows = numbers_at(self.table, point) if self.table and point else []
        lines = [[f"<th>{name}</th>" for name in row] for row in rows[:1]]
        lines += [[f"<td>{value}</td>" for value in row.values()] for row in rows]
        self.numbers.value = f"<table>{''.join('<tr>' + ''.join(line) for line in lines)}</table>"
        set_visible(self.numbers, rows)

    @property
    def _outlines(self) -> list[Outline]:
        labels = self._bench.regions and self._bench.regions.labels
        return labels if isinstance(labels, list) else []

    def _load(self) -> None:
        if not (name := self.labels.value.strip()):
            raise InputError("Type the name of a label image, or of ImageJ's ROIs.")
        path = Path(name).expanduser().absolute()
        self._bench.set_regions(Regions(read_labels(path), lambda: repr(str(path))))

    def _undo(self) -> None:
        self._bench.set_regions(Regions(self._outlines[:-1]) if self._outlines[1:] else None)

    def add(self, corners: Array, view: View, point: Shape, at_rest: bool) -> None:
        """An outline on the plane through `point`. On the canvas, a pixel starts at its index."""
        regions, axes = self._bench.regions, view.axes
        if regions is not None and regions.code:
            raise InputError("These regions came from a file. Press Clear to draw your own.")
        plane, corners = sorted(axes.plane), np.asarray(corners, float) - 0.5
        if at_rest and view.run is not None:
            centre = dict(zip(plane, np.rint(corners.mean(axis=0)).astype(int), strict=True))
            moved = displacements(view.run.result, point, centre)
            corners += [moved.get(axis, 0) for axis in plane]
        beside = [
            p for p, a in enumerate(axes) if a.size > 1 and a.role not in ("channel", "colour")
        ]
        outline = Outline(
            corners.round(2).tolist(), {p: point[p] for p in beside if p not in plane}
        )
        rois_of([*self._outlines, outline], axes, None)
        self._bench.set_regions(Regions([*self._outlines, outline]))

    def rois_in(self, view: View) -> Rois | None:
        """The regions, if they fit the view."""
        regions, result = self._bench.regions, view.run and view.run.result
        if self._placed[0] != (state := (regions, view.axes, view.run)):
            try:
                series = series_of(result)
                self._placed = (
                    state,
                    rois_of(regions.labels, view.axes, series)
                    if regions and view.pictures[0].scale
                    else None,
                )
            except InputError:  # measuring names the cause
                self._placed = state, None
        return self._placed[1]


def numbers_in(rois: Rois, view: View, point: Shape, at_rest: bool) -> tuple[Array, Array]:
    result = view.run and view.run.result
    return rois_in_plane(rois, result, point, at_rest=at_rest), rois.labels
