"""The Traces widget: a series's raw and denoised values where the user points."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Container, Widget
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from scipy import ndimage

from ...app.details import place_at_rest, traced_frames
from ...app.tasks import Latest, Task
from ...core.arrays import load
from ...core.errors import InputError
from ...core.types import Array
from ...denoising.result import Denoised
from ..layers import finest, record_of, unwrap
from ..qt import QT, is_closed, is_gone
from .controls import LayerBox, group, note
from .plot import COLOURS, Plot

_RAW_COLOUR = "#8a8f98"
_MOST_ATOMS = 6


def _series_of(layer: Layer | None) -> Denoised | None:
    result = record_of(layer).get("result")
    is_series = isinstance(result, Denoised) and result.settings["series_axis"] is not None
    return result if is_series else None


@dataclass(frozen=True)
class _Place:
    """`point` has an index for each axis of the result. `region` marks a label in a frame."""

    result: Denoised
    point: tuple[int, ...]
    title: str
    region: Array | None = None


def _plotted(place: _Place) -> tuple[str, range, Array, range, Array]:
    result, axes, series = place.result, place.result.axes, place.result.settings["series_axis"]
    frames = traced_frames(result, frame := place.point[series])
    others = [axis for axis in range(len(axes)) if axis != series]
    pixel = [place_at_rest(result, place.point)[axis] for axis in others]
    where: Any = pixel
    if place.region is not None or axes.colour:
        where = np.zeros([axes[axis].size for axis in others], bool)
        region = np.array(True) if place.region is None else place.region
        covered = _covered_axes(result)[::-1][: region.ndim]
        key = [slice(None) if axis in covered else place.point[axis] for axis in others]
        where[(*key[:-1], slice(3)) if axes.colour else tuple(key)] = (
            region[..., None] if axes.colour else region
        )
    traces = result.traces(where, slice(frames.start, frames.stop), registered=result.moves)
    shown = np.abs(traces) if np.iscomplexobj(traces) else traces
    return (
        place.title + ", followed" * result.moves,
        frames,
        shown,
        *result.series_atoms(pixel, frame),
    )


def _covered_axes(result: Denoised) -> list[int]:
    """Those along which a label may reach."""
    apart = (result.settings["series_axis"], *result.axes.having("channel", "colour"))
    return [axis for axis in range(len(result.axes)) if axis not in apart]


class TracesWidget(Container[Widget]):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        self.viewer = viewer = unwrap(napari_viewer)
        self.series = LayerBox(
            viewer, "Series", "A denoised series.", lambda x: _series_of(x) is not None
        )
        self.labels_layer = LayerBox(
            viewer,
            "Mean over",
            "Point at a label of this layer, or pick it in the layer's controls.",
            lambda layer: isinstance(layer, Labels),
            "One pixel",
        )
        self.held = CheckBox(text="Hold", tooltip="Keep these traces. A double click does it too.")
        self.status, self.plot, self.atoms = note(), Plot(190), Plot(230)
        self.extend([group(self.series, self.labels_layer, self.held), self.status])
        for plot in (self.plot, self.atoms):
            self.native.layout().addWidget(plot)
        self.native.layout().addStretch()
        self.native.setMinimumWidth(320)
        self._plotting = Latest(self._draw, self._say, QT)
        self._watched: Layer | None = None
        # napari holds these weakly, so they end with the widget.
        viewer.cursor.events.position.connect(self._follow_pointer)
        viewer.dims.events.point.connect(self._mark_frame)
        viewer.layers.selection.events.active.connect(self._follow_result)
        viewer.mouse_double_click_callbacks.append(self._toggle_hold)
        self.labels_layer.changed.connect(self._watch_labels)
        self.series.changed.connect(self._start_over)
        viewer.layers.events.removed.connect(self._forget_removed)
        self._follow_result()
        self._start_over()

    def _say(self, text: str) -> None:
        if not is_gone(self):
            self.status.value, self.status.visible = text, bool(text)

    def _start_over(self) -> None:
        self.plot.hide()
        self.atoms.hide()
        self.held.value = False
        self._say("Point at the image." if self.series.value else "Denoise a movie first.")

    def _forget_removed(self, event: Any) -> None:
        if not is_gone(self) and _series_of(event.value) is not None:
            self.series.reset_choices()
            self._start_over()

    def _follow_result(self, _: object = None) -> None:
        if (
            not is_gone(self)
            and (active := self.viewer.layers.selection.active) in self.series.choices
        ):
            self.series.value = active

    def _toggle_hold(self, *_: object) -> None:
        if not is_gone(self) and self.native.isVisible():
            self.held.value = not self.held.value

    def _watch_labels(self) -> None:
        if self._watched is not None:
            self._watched.events.selected_label.disconnect(self._follow_label)
        self._watched = self.labels_layer.value
        if self._watched is not None:
            self._watched.events.selected_label.connect(self._follow_label)
            self._follow_label()

    def _follow_pointer(self, _: object = None) -> None:
        if not is_gone(self) and self.native.isVisible() and not self.held.value:
            self.show_at(self.viewer.cursor.position)

    def _follow_label(self, _: object = None) -> None:
        if not is_gone(self) and self._watched is not None:
            self.show_at(self.viewer.dims.point, self._watched.selected_label)

    def show_at(self, position: Any, label: int | None = None) -> None:
        """Plot the traces at a position in the world, or those of a label."""
        try:
            place = self._place_at(position, label)
        except InputError as error:
            return self._say(str(error))
        if place is not None:
            self._plotting.request(partial(_plotted, place))

    def _place_at(self, position: Any, label: int | None) -> _Place | None:
        layer, labels = self.series.value, self.labels_layer.value
        if (result := _series_of(layer)) is None or len(position) < layer.ndim:
            return None
        point = np.rint(layer.world_to_data(position)).astype(int).tolist() + [0] * layer.rgb
        if len(point) < len(result.axes):
            point.insert(result.axes.channel_axis, record_of(layer)["channel"])
        if not all(0 <= at < axis.size for at, axis in zip(point, result.axes, strict=True)):
            return None
        covered = _covered_axes(result)
        if labels is None:
            return _Place(
                result, tuple(point), f"Pixel {', '.join(str(point[a]) for a in covered)}"
            )
        marks = finest(labels)
        if marks.shape == finest(layer).shape[: layer.ndim]:  # painted on a frame: take that one
            own = np.rint(labels.world_to_data(position)).astype(int)
            on_layer = [
                a
                for a in range(len(result.axes))
                if a != result.axes.channel_axis or "channel" not in record_of(layer)
            ]
            marks = marks[
                tuple(
                    slice(None) if a in covered else at
                    for a, at in zip(on_layer, own, strict=False)
                )
            ]
        covered = covered[-marks.ndim :]
        if marks.shape != tuple(result.axes[axis].size for axis in covered):
            raise InputError(f"{labels.name} does not have the shape of the series's frames.")
        marks = load(marks[...])
        label = marks[tuple(point[axis] for axis in covered)] if label is None else label
        if label == 0 or not (region := marks == label).any():
            return None
        for axis, at in zip(covered, ndimage.center_of_mass(region), strict=True):
            point[axis] = round(at)
        return _Place(result, tuple(point), f"Label {label}", region)

    @property
    def task(self) -> Task | None:
        return self._plotting.task

    def _draw(self, plotted: tuple[str, range, Array, range, Array]) -> None:
        if is_gone(self) or is_closed(self.viewer):
            return
        title, frames, traces, window, atoms = plotted
        curves = [(frames, trace) for trace in traces]
        self.plot.draw(
            f"{title}: raw (grey) and denoised", curves, colours=(_RAW_COLOUR, COLOURS[0])
        )
        shown = atoms[:_MOST_ATOMS]
        rows = [(atom - atom.min()) / np.ptp(atom) - 1.1 * n for n, atom in enumerate(shown)]
        count = f"{len(shown)} of {len(atoms)}" if len(atoms) > len(shown) else len(atoms)
        self.atoms.draw(
            f"Atoms learned here: {count}", [(window, row) for row in rows], scaled=False
        )
        self._say("" if len(atoms) else "Nothing changes here, so no atoms were learned.")
        self._mark_frame()

    def _mark_frame(self, _: object = None) -> None:
        layer = None if is_gone(self) else self.series.value
        if layer is not None and (result := _series_of(layer)) is not None:
            series, channel = result.settings["series_axis"], result.axes.channel_axis
            series -= "channel" in record_of(layer) and channel is not None and channel < series
            for plot in (self.plot, self.atoms):
                plot.marker = float(layer.world_to_data(self.viewer.dims.point)[series])
                plot.update()
