"""Which panels each dock shows. Text comes after the buttons, so that it never moves them.

A dock's *workbench* holds its runs and jobs, and knows nothing of napari. Its *front* is the part
that does: it lists the layers as inputs, and shows the runs as layers.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QScrollArea, QVBoxLayout, QWidget

from ...app.details import COLORMAPS
from ...app.operation import Operation
from ...app.panels import measure, plots, results
from ...app.panels.items import Ask, Button, Field, Group, Item, Note, when
from ...app.panels.renderer import Renderer
from ...app.saving import TABLE_ENDINGS
from ...app.settings import Flag
from ...app.tools.denoise import DENOISE
from ...app.tools.learn import LEARN
from ...app.tools.reconstruct import RECONSTRUCT
from ...app.tools.register import REGISTER
from ...app.traces import series_of
from ..layers import unwrap
from ..qt import is_closed, is_gone
from .front import front_of
from .renderer import KINDS

_HOLD = Flag("Hold", "Keep these traces. A double click on the picture does it too.")


class Dock(QWidget):
    """A dock widget that draws its `items` again whenever the workbench changes.

    All docks of a viewer show one workbench. The items scroll, while the status and the progress
    bar stay in view at the foot.
    """

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.front = front_of(unwrap(napari_viewer))
        self.bench = self.front.bench
        self.renderer = Renderer(self.bench, KINDS)
        content, self.scroll_area = QWidget(), QScrollArea()
        (column := QVBoxLayout(content)).setContentsMargins(0, 0, 4, 0)
        column.addWidget(self.renderer.draw(Group("body", [])))
        column.addStretch(1)
        self.scroll_area.setWidget(content)
        self.scroll_area.setWidgetResizable(True)
        self.scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        self.scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.scroll_area.setMinimumWidth(320)
        (layout := QVBoxLayout(self)).setContentsMargins(4, 4, 4, 4)
        layout.addWidget(self.scroll_area, 1)
        layout.addWidget(self.renderer.draw(Group("foot", [])))
        self.bench.listen(self._draw)

    def items(self) -> Sequence[Item]:
        """Return what the dock shows for the workbench's present state."""
        raise NotImplementedError

    @property
    def is_in_view(self) -> bool:
        """True if the dock exists and is visible. A job may outlive its dock."""
        return not is_gone(self) and not is_closed(self.front.viewer) and self.isVisible()

    def showEvent(self, event: Any) -> None:
        """Draw the dock, which is not kept up to date while it is hidden."""
        self.bench.changed()

    def _draw(self) -> None:
        # A progress bar repaints the window at once, which is unsafe while the list of layers is
        # half changed.
        if self.is_in_view and not self.front.workspace.is_busy:
            self.renderer.draw(Group("body", self.items()))
            self.renderer.draw(
                Group("foot", [results.status(self.bench), results.progress(self.bench)])
            )


class ToolDock(Dock):
    """A dock with the form of its `tool`, followed by the chosen run."""

    tool: Operation

    def items(self) -> Sequence[Item]:
        front, bench, run = self.front, self.bench, self.front.run
        is_series = run is not None and series_of(run.result) is not None
        further = [
            *when(
                bench.measuring.is_possible,
                self._opener("Measure", "Measure regions in this result."),
            ),
            *when(
                is_series,
                self._opener("Traces", "Plot the values over the series where you point."),
            ),
        ]
        # The mosaic of atoms is shown as a layer, so it needs no plot.
        charts = [plot for plot in plots.of_run(front) if plot.key != "atoms"]
        return [
            results.questions(bench),
            front.forms[self.tool].panel(),
            *when(
                run, results.viewing(front), results.saving(front), Group("further", further, "row")
            ),
            results.offers(front),
            Note("caption", self._caption()),
            results.summary(bench),
            *charts,
            *when(bench.runs.rows, Group("All runs", results.listing(front), "folded")),
        ]

    def _opener(self, name: str, text: str) -> Button:
        """Return a button that opens this plugin's dock of that `name`."""
        add = self.front.viewer.window.add_plugin_dock_widget
        return Button(name, text, lambda: add("napari-sparsify", name)[0].raise_())

    def _caption(self) -> str:
        """Return the shown detail's caption with its colours' range, a model's hint, or ""."""
        run, role = self.front.run, self.bench.shown
        # `details` has the layers of the details that are shown, and `offered` describes them all.
        if run is None or role not in run.details:
            # Only learning rebuilds the image from its model.
            is_model = run is not None and run.outcome.rebuilt is not None
            hint = "Click an atom for its response, or the image for a patch's code."
            return hint if is_model else ""
        detail = run.offered[role]
        if detail.look not in COLORMAPS:
            return detail.caption
        # napari's colour bar has no unit, and may have no number but 0.
        low, high = max(run.details[role], key=lambda layer: layer.visible).contrast_limits
        return f"{detail.caption} Its colours run from {low:.3g} to {high:.3g}."


class DenoiseWidget(ToolDock):
    """The dock that denoises an image or a movie, with a live preview."""

    tool = DENOISE

    def hideEvent(self, event: Any) -> None:
        """End the preview, which would otherwise go on with its control out of view."""
        self.bench.previewing = False


class RegisterWidget(ToolDock):
    """The dock that registers a movie's frames."""

    tool = REGISTER


class LearnWidget(ToolDock):
    """The dock that learns a model from images."""

    tool = LEARN


class ReconstructWidget(ToolDock):
    """The dock that reconstructs an MRI scan."""

    tool = RECONSTRUCT


class MeasureWidget(Dock):
    """The dock that measures the regions of a Labels or Shapes layer in the chosen run."""

    def items(self) -> Sequence[Item]:
        front = self.front
        front.regions.follow()
        run, shown = results.run_field(front), results.show_field(self.bench)
        return [
            *when(front.run, run, shown),
            measure.measure_panel(front),
            *when(self.bench.measuring.is_possible, results.code_button(front)),
            *plots.of_regions(front),
            measure.numbers(front),
        ]


class TracesWidget(Dock):
    """The dock that plots a series's values, before and after, at the pixel under the pointer."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        self._is_held = False
        super().__init__(napari_viewer)
        self.front.viewer.cursor.events.position.connect(self._follow_pointer)
        self.front.viewer.mouse_double_click_callbacks.append(self._toggle_hold)

    def show_at(self, position: Sequence[float]) -> None:
        """Plot the traces at a position in the world.

        Nothing changes if that lies outside the chosen run, or the run is no series.
        """
        run = self.front.run
        if (
            run is not None
            and series_of(run.result) is not None
            and (point := self.front.point_in_run(position))
        ):
            self.front.point_at(point, is_registered=self.front.shows_registered)
            self.bench.changed()

    def _follow_pointer(self, event: Any) -> None:
        if self.is_in_view and not self._is_held:
            self.show_at(self.front.viewer.cursor.position)

    def _toggle_hold(self, *_: object) -> None:
        if self.is_in_view:
            self._is_held = not self._is_held
            self.bench.changed()

    def items(self) -> Sequence[Item]:
        run, traces = self.front.run, plots.of_pixel(self.front)
        if (
            run is None
            or series_of(run.result) is None
            or not getattr(run.result, "is_at_hand", True)  # lazy, so a trace would compute it all
        ):
            return [
                *when(run, results.run_field(self.front)),
                Note("hint", "Denoise all frames of a movie first."),
            ]

        def save(path: Path) -> None:
            if (chart := traces[0].chart()) is not None:
                self.bench.write(partial(chart.save, path), "the traces", path)

        ask = Ask("Traces", "save", TABLE_ENDINGS, f"{run.image_name} traces".strip(), run.folder)
        controls: list[Item] = [
            Field(_HOLD, self._is_held, partial(setattr, self, "_is_held")),
            Button(
                "Save the traces",
                "Write the traces that are plotted.",
                save,
                bool(traces),
                asks=[ask],
            ),
        ]
        hint = Note("hint", "" if traces else "Point at the image.")
        return [results.run_field(self.front), Group("holding", controls, "row"), hint, *traces]
