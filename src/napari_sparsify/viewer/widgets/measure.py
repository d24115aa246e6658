"""The Measure widget: regions' means and errors in a result, as a plot, numbers and a file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, ComboBox, LineEdit
from napari.components import ViewerModel
from napari.layers import Labels, Layer, Shapes
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QHeaderView, QTableWidget

from ...app.charts import along
from ...app.saving import TABLE_ENDINGS
from ...app.tools.denoise import DENOISE
from ...app.tools.reconstruct import RECONSTRUCT
from ...app.traces import MEASURE_HELP, colour_of, measurement_chart, numbers_at, series_of
from ...app.workbench import Regions
from ...core.alignment import reoriented
from ...core.arrays import load
from ...core.axis_options import choose
from ...core.errors import InputError
from ...core.image import as_image
from ...core.types import Shape
from ...regions.outlines import Outline
from ...regions.rois import read_labels
from ...regions.table import Measurement
from ..layers import KEY, finest, record_of
from ..runs import LayerRun, point_in
from ..shapes import AREAS, areas_on
from .controls import LayerBox, ask_to_save, fill_table, group, narrow, note, say
from .panel import Panel
from .plot import Plot

_SETTLE_MILLISECONDS = 250
_OUTLINED = {"face_color": "transparent", "edge_color": colour_of(0), "edge_width": 0.6}
_KINDS = "Regions (*.tif *.tiff *.png *.nii *.nii.gz *.roi *.zip);;All files (*)"
_AT_REST = "This movie moves, so it is shown at rest. Draw on that, and the regions are followed."


class MeasureWidget(Panel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, [DENOISE, RECONSTRUCT])
        self._table: Measurement | None = None
        self.regions = LayerBox(
            self.viewer,
            "Regions",
            "A Labels or Shapes layer. Each label or shape is one region.",
            lambda layer: isinstance(layer, Labels | Shapes),
            "None",
        )
        self.draw_button = self.action(
            "Draw regions", "Add a Shapes layer that lies on every frame.", self._new_shapes
        )
        self.load_button = self.action(
            "Load regions…", "Open a label image, or ImageJ's ROIs.", self._load_regions
        )
        self.dff = CheckBox(text="ΔF/F", tooltip=MEASURE_HELP["dff"])
        self.bleaching = CheckBox(text="Follow bleaching", tooltip=MEASURE_HELP["bleaching"])
        self.background = LineEdit(label="Background", tooltip=MEASURE_HELP["background"])
        self.background.native.setPlaceholderText("None")
        self._of_dff = group(self.background, self.bleaching)
        self.run_button = self.action(
            "Measure", "Measure the regions in this result.", self._measure
        )
        self.picked = narrow(
            ComboBox(label="Plot", tooltip="The regions that are plotted.", choices=self._plottable)
        )
        self.save_button = self.action("Save as CSV…", MEASURE_HELP["save"], self._save)
        self.notes, self.plot, self.numbers = note(), Plot(220), QTableWidget()
        self.numbers.setMinimumHeight(130)
        self.numbers.setToolTip(MEASURE_HELP["numbers"])
        across, down = self.numbers.horizontalHeader(), self.numbers.verticalHeader()
        assert across is not None and down is not None
        across.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        down.hide()
        self._drawn_for: list[object] = [None, None, None]
        self._taken_for: object = None
        self._watched: Layer | None = None
        self._channel: Layer | None = None
        # A brush or a drag changes the regions many times a second.
        self._settling = QTimer(self.native)
        self._settling.setSingleShot(True)
        self._settling.setInterval(_SETTLE_MILLISECONDS)
        self._settling.timeout.connect(self._settle)
        self._afterwards: list[Any] = [
            group(self.picked),
            self.numbers,
            group(self.save_button, self.code_button, horizontal=True),
        ]
        choosing = [
            group(self.result, self.regions),
            group(self.draw_button, self.load_button, horizontal=True),
        ]
        self.stack(
            [
                *choosing,
                self.dff,
                self._of_dff,
                self.run_button,
                self.busy,
                self.status,
                self.notes,
                self.plot,
                *self._afterwards,
            ]
        )
        self.dff.changed.connect(self.bench.set_dff)
        self.bleaching.changed.connect(self.bench.set_bleaching)
        self.background.native.editingFinished.connect(
            lambda: self.bench.set_background(self.background.value)
        )
        self.regions.changed.connect(self._watch)
        self.picked.changed.connect(self._changed)
        self.viewer.dims.events.point.connect(self._changed)
        self.viewer.layers.selection.events.active.connect(self._changed)

    def _result(self) -> LayerRun:
        if self.chosen is None:
            raise InputError("Denoise or reconstruct first: regions are measured in a result.")
        return self.chosen

    def _plottable(self, _: object = None) -> list[tuple[str, int | None]]:
        labels = [] if self._table is None else self._table.rois.labels.tolist()
        return [("The first few", None), *((f"Label {label}", n) for n, label in enumerate(labels))]

    def _watch(self) -> None:
        for layer, act in ((self._watched, "disconnect"), (self.regions.value, "connect")):
            for name in (
                "data",
                "paint",
                "labels_update",
                "translate",
                "scale",
                "rotate",
                "affine",
            ):
                if layer is not None and hasattr(layer.events, name):
                    getattr(getattr(layer.events, name), act)(self._edited)
        self._watched = self.regions.value
        self._edited()

    def _edited(self, _: object = None) -> None:
        """A table is never shown or saved for regions that have changed since."""
        if not self.is_over():
            self._taken_for = None
            self.bench.set_regions(None)
            self._settling.start()

    def _settle(self) -> None:
        try:
            self._take_regions()
        except InputError as error:
            self.bench.say(str(error))

    def _take_regions(self) -> None:
        if not self.is_over() and self._taken_for != (self.chosen, self.regions.value):
            self._taken_for = (self.chosen, self.regions.value)
            self.bench.set_regions(_regions_of(self.regions.value, self.chosen))
            self.bench.measure_if_quick()
            if isinstance(layer := self.regions.value, Shapes) and record_of(layer) and layer.data:
                # Those of a layer that this widget made get their numbers and colours.
                numbers = range(len(layer.data))
                layer.text = {"string": [str(n + 1) for n in numbers], "color": "white", "size": 9}
                layer.edge_color = list(map(colour_of, numbers))

    def _measure(self) -> None:
        self._taken_for = None
        self._take_regions()
        self.bench.measure()

    def _geometry(self, run: LayerRun, count: int) -> dict[str, Any]:
        """For a layer on the last axes of the run's."""
        layer, last = run.main[0], np.s_[-count:]
        turned = np.asarray(layer.affine.affine_matrix)[-count - 1 :, -count - 1 :]
        parts = {
            key: getattr(layer, key)[last] for key in ("scale", "translate", "units", "axis_labels")
        }
        return parts | {"rotate": layer.rotate[last, last], "affine": turned}

    def _new_shapes(self) -> None:
        run = self._result()
        roles = [axis.role for axis in run.result.axes if axis.size > 1]
        count = 2 + ("z" in roles and roles[-3:] == ["z", "y", "x"])
        style = _OUTLINED | {"metadata": {KEY: {"role": "regions"}}}
        layer = self.viewer.add_shapes(
            name="regions", ndim=count, **style, **self._geometry(run, count)
        )
        self.regions.value, layer.mode = layer, "add_ellipse"
        if "registered" in run.offered:
            self.bench.show("registered", lambda: self._show_at_rest(run, layer))

    def _show_at_rest(self, run: LayerRun, shapes: Layer) -> None:
        self.workspace.show_detail(run, "registered")
        if shapes in (layers := self.viewer.layers):
            layers.move(layers.index(shapes), len(layers))
            layers.selection.active, shapes.mode = shapes, "add_ellipse"
        self.bench.say(_AT_REST)

    def _load_regions(self) -> None:
        run = self._result()
        folder, axes = str(run.folder or ""), run.result.axes
        if not (
            path := QFileDialog.getOpenFileName(self.native, "Load regions", folder, _KINDS)[0]
        ):
            return
        found, name = read_labels(path), Path(path).stem
        if isinstance(found, list):
            corners = [own.corners_in(choose(axes)) for own in found]
            style = _OUTLINED | {"metadata": {KEY: {"role": "regions"}}}
            layer = self.viewer.add_shapes(
                corners, shape_type="polygon", name=name, **style, **self._geometry(run, 2)
            )
        else:
            values = np.squeeze(load(reoriented(as_image(found), axes, "labels").data[...]))
            if np.any(values != values // 1):
                raise InputError(
                    f"{Path(path).name} is no label image: its values are not whole numbers."
                )
            geometry = (
                self._geometry(run, min(values.ndim, run.main[0].ndim))
                if values.ndim <= run.main[0].ndim
                else {}
            )
            layer = self.viewer.add_labels(values.astype(np.int32), name=name, **geometry)
        self.regions.value = layer

    def _save(self) -> None:
        run = self._result()
        name = f"{run.origin.name or ''} measurements".strip()
        if path := ask_to_save(self.native, "Save the table", name, TABLE_ENDINGS, run.folder):
            self.bench.save_table(path)

    def _point(self, run: LayerRun) -> Shape:
        """In the channel whose layer is selected, at the sliders' position."""
        active = self.viewer.layers.selection.active
        self._channel = (
            active
            if active in run.main
            else self._channel
            if self._channel in run.main
            else run.main[0]
        )
        point = point_in(self._channel, self.viewer.dims.point)
        return tuple(np.clip(point, 0, np.subtract(run.result.image.shape, 1)).tolist())

    def draw(self) -> None:
        super().draw()
        bench, run = self.bench, self.chosen
        if self._taken_for not in (None, (run, self.regions.value)):
            self._edited()
        if self._drawn_for[0] != (state := bench.table_state):
            self._drawn_for[0], self._table = state, bench.table
            self.picked.reset_choices()
        table, series = self._table, run and series_of(run.result)
        hint = (
            "Denoise or reconstruct first."
            if run is None
            else "Draw, load or choose regions." * (bench.regions is None)
        )
        say(self.notes, hint if table is None else "\n".join(table.notes))
        self.dff.visible = self.picked.visible = series is not None
        self._of_dff.visible = (series is not None and bench.dff) or bench.background is not None
        self.run_button.visible = (
            table is None and self.regions.value is not None and self.task is None
        )
        self.save_button.enabled = not bench.unsettled
        for part in self._afterwards:
            part.hide() if table is None else part.show()
        if table is None or run is None:
            self._drawn_for[1:] = None, None
            return self.plot.draw(None)
        point, series = self._point(run), table.rois.series
        where = tuple(
            point[axis] * (axis != series) if axis in table.rois.kept_axes else 0
            for axis in range(len(point))
        )
        if self._drawn_for[1] != (plotted := (table, where, self.picked.value)):
            self._drawn_for[1] = plotted
            self.plot.draw(measurement_chart(table, where, self.picked.value))
        if self._drawn_for[2] != (table, point):
            self._drawn_for[2] = (table, point)
            fill_table(self.numbers, numbers_at(table, point))
            self.plot.marker = (
                None if series is None else along(table.rois.axes[series])[0][point[series]]
            )
            self.plot.update()


def _require_on_pixels(labels: Layer, target: Layer) -> None:
    """Labels that were given no place at all go by their pixels, as an array does."""
    for corner in np.indices((2, 2)).reshape(2, -1).T * finest(labels).shape[-2:]:
        world = labels.data_to_world([*[0] * (labels.ndim - 2), *corner])
        pixel = target.world_to_data([*[0.0] * target.ndim, *world][-target.ndim :])[-2:]
        if not np.allclose(world[-2:], corner) and not np.allclose(pixel, corner, atol=0.5):
            raise InputError(
                f"The labels {labels.name!r} do not lie on the image's pixels. Give their layer "
                "the image's scale and position."
            )


def _regions_of(layer: Layer | None, run: LayerRun | None) -> Regions | None:
    if run is None or layer is None or (isinstance(layer, Shapes) and not len(layer.data)):
        return None
    if isinstance(layer, Labels):
        _require_on_pixels(layer, run.main[0])
        values, level = np.array(finest(layer)), "[0]" * layer.multiscale
        regions = Regions(values, lambda: f"viewer.layers[{layer.name!r}].data{level}")
        return regions if values.any() else None
    if lines := [n for n, kind in enumerate(layer.shape_type) if kind not in AREAS]:
        raise InputError(f"Shape {lines[0] + 1} is a line, which has no area. Remove it.")
    target, axes = run.main[0], run.result.axes
    on_layer = [
        p
        for p in range(len(axes) - axes.colour)
        if p != axes.channel_axis or "channel" not in record_of(target)
    ]
    beside = [p for p in on_layer[-layer.ndim : -2] if p != axes.channel_axis and axes[p].size > 1]
    return Regions(
        [
            Outline(
                corners.round(2).tolist(),
                {place: point_in(target, world)[place] for place in beside},
            )
            for corners, world in areas_on(layer, target)
        ]
    )
