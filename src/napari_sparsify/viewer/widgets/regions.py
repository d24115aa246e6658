"""The layer whose labels or shapes are measured, and their numbers in the picture."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Layer, Points, Shapes
from qtpy.QtCore import QTimer

from ...app.charts import colour_of
from ...app.panels.items import Button, Field, Item
from ...app.settings import Choice
from ...core.alignment import reoriented
from ...core.arrays import load
from ...core.axis_options import resolve_axes
from ...core.errors import InputError
from ...core.image import as_image
from ...regions.table import Measurement
from ..layers import KEY, add_layer, record_of
from ..regions import geometry_on, name_shapes, places_of, regions_of
from ..runs import LayerRun

if TYPE_CHECKING:
    from .front import ViewerFront

# A brush or a drag changes the regions many times a second.
_SETTLE_MILLISECONDS = 250
_EDIT_EVENTS = ("data", "paint", "labels_update", "colormap")
_MOVE_EVENTS = ("translate", "scale", "rotate", "affine")
_OUTLINE_STYLE = {"face_color": "transparent", "edge_color": colour_of(0), "edge_width": 0.6}


class LayerRegions:
    """Gives the workbench the regions of a Labels or Shapes `layer`, and numbers them.

    `numbers` is the Points layer that writes each region's label on the picture. Regions are
    measured only while the Measure dock is in view, because that dock calls `follow`.
    """

    def __init__(self, front: ViewerFront) -> None:
        self._front, self._measuring = front, front.bench.measuring
        self.layer: Layer | None = None
        self.numbers: Points | None = None
        # The run and the layer for which the workbench last got its regions.
        self._taken: object = None
        # The table and the picked region that `numbers` shows.
        self._numbered: tuple[Measurement | None, int | None] = (None, None)
        # The layers that there were when the regions were last moved to the top.
        self._stacked: object = None
        self._settling = QTimer()
        self._settling.setSingleShot(True)
        self._settling.setInterval(_SETTLE_MILLISECONDS)
        self._settling.timeout.connect(self._settle)
        front.viewer.layers.events.connect(self._follow_edits)

    def items(self) -> list[Item]:
        """Return the controls that choose a layer of regions and add one to draw on."""
        layers = self._front.others("regions")
        setting = Choice(
            "Regions",
            "A Labels or Shapes layer. Each label or shape is one region.",
            layers or {"None yet": None},
        )
        draw = Button(
            "Draw regions", "Add a Shapes layer. A movie then shows its mean image.", self._draw
        )
        return [Field(setting, self.layer, partial(setattr, self, "layer"), bool(layers)), draw]

    def _follow_edits(self, event: Any) -> None:
        """Drop the regions as soon as they change, so that no stale table is shown or saved.

        `event` is any event of the viewer's layers. If the run's image is moved, a Shapes layer
        that this plugin has added moves with it.
        """
        run, layer, sources = self._front.run, self.layer, event.sources
        if layer is None:
            return
        is_moved = event.type in _MOVE_EVENTS and run is not None and run.main[:1] == sources[:1]
        if is_moved and run is not None and record_of(layer).get("role") == "regions":
            for name, value in geometry_on(run, layer.ndim).items():
                setattr(layer, name, value)
        is_edited = event.type in (*_EDIT_EVENTS, *_MOVE_EVENTS) and layer in sources
        if is_moved or is_edited or (event.type == "removed" and event.value is layer):
            self._taken = None
            self._settling.start()
            self._measuring.set_regions(None)
        elif event.type == "set_data" and layer in sources:  # an undo or a paste sends only this
            self._settling.start()

    def _settle(self) -> None:
        """Redraw once the edits have paused, and drop the regions if the layer now differs."""
        run, before = self._front.run, self._measuring.regions
        if run is not None and self.layer is not None and self._taken == (run, self.layer):
            with suppress(InputError):
                both = (regions_of(self.layer, run), before)
                now, then = (0 if regions is None else regions.labels for regions in both)
                if np.array_equal(now, then):
                    return self._front.bench.changed()
            self._taken = None
            self._measuring.set_regions(None)
        self._front.bench.changed()

    def follow(self) -> None:
        """Give the workbench the layer's regions if they are new, and update their numbers."""
        run, layers = self._front.run, self._front.others("regions").values()
        if self._settling.isActive():
            return
        if self.layer not in layers:
            self.layer = next((x for x in layers if record_of(x).get("role") != "mask"), None)
        if run is not None and self._measuring.is_possible and self._taken != (run, self.layer):
            self._taken = (run, self.layer)
            self._measuring.set_regions(None)
            self._front.bench.attempt(lambda: self._take(run))
        if not self._front.bench.comparing:
            self._draw_numbers()
            self._keep_on_top()

    def _take(self, run: LayerRun) -> None:
        """Give the workbench the layer's regions on `run`. Our shapes get the traces' colours."""
        layer = self.layer
        self._measuring.set_regions(None if layer is None else regions_of(layer, run))
        if isinstance(layer, Shapes) and record_of(layer) and layer.data:
            layer.edge_color = list(map(colour_of, range(len(layer.data))))

    def _draw_numbers(self) -> None:
        """Write each region's label in the colour of its trace, and ring the picked region."""
        run, measuring, viewer = self._front.run, self._measuring, self._front.viewer
        table, picked = measuring.table, measuring.picked
        if self._numbered == (table, picked):
            return
        self._numbered = (table, picked)
        if self.numbers is not None and self.numbers in viewer.layers:
            self.numbers.visible = table is not None
        if run is None or table is None:
            return
        rois, count = table.rois, len(table.rois.labels)
        places = [axis for axis in places_of(run)[-3:] if axis in rois.places]
        centres = np.transpose([rois.centres(axis) for axis in places[-2:]])
        if self.numbers is None or self.numbers not in viewer.layers:
            keywords = {"name": "regions' numbers", "ndim": 2, "metadata": {KEY: {"role": "live"}}}
            self.numbers = add_layer(
                viewer, (centres, keywords | geometry_on(run, 2), "points"), select=False
            )
        points, colours = self.numbers, list(map(measuring.colour_of, range(count)))
        for name, value in geometry_on(run, 2).items():
            setattr(points, name, value)
        # The side in pixels of a square of each region's area, which sizes its ring.
        sides = np.sqrt(np.bincount(rois.roi_indices, minlength=count))
        points.data = centres
        points.editable = False
        points.size = 2 * sides + 4
        points.face_color = "transparent"
        points.border_color = ["white" if n == picked else "transparent" for n in range(count)]
        points.text = {
            "string": list(map(str, rois.labels)),
            "color": colours,
            "size": 10,
            "anchor": "lower_left",
            "translation": [-float(np.median(sides)) / 2, float(np.median(sides)) / 2],
        }
        points.events.reload(layer=points)  # a slice that is under way has the old points

    def _keep_on_top(self) -> None:
        """Move the regions and their numbers above a run or a map that has just been added."""
        layers, run = self._front.viewer.layers, self._front.run
        state = (self.layer, self.numbers, run and run.layers)
        if state != self._stacked:
            self._stacked, selected = state, set(layers.selection)
            for layer in (self.layer, self.numbers):
                if layer is not None and layer in layers:
                    layers.move(layers.index(layer), len(layers))
            layers.selection = selected

    def reveal(self, region: int) -> None:
        """Pan to the region of that index in the table, if it is out of a 2D view."""
        viewer, points = self._front.viewer, self.numbers
        if points is not None and region < len(points.data) and viewer.dims.ndisplay == 2:
            camera, place = viewer.scene.camera, points.data_to_world(points.data[region])
            if np.any(
                np.abs(np.subtract(place, camera.center[-2:])) * camera.zoom
                > np.divide(viewer.canvas.size, 2)
            ):
                camera.center = place

    def _add_shapes(self, run: LayerRun, name: str, corners: Any, ndim: int) -> Layer:
        """Add a Shapes layer on the last `ndim` axes of the run's image, and make it `layer`.

        `corners` has an array (corners, ndim) in pixels for each polygon, or is None for no shapes.
        """
        keywords = {
            "name": name,
            "ndim": ndim,
            "shape_type": "polygon",
            "metadata": {KEY: {"role": "regions"}},
        }
        self.layer = self._front.viewer.add_shapes(
            corners, **keywords, **_OUTLINE_STYLE, **geometry_on(run, ndim)
        )
        return self.layer

    def _draw(self) -> None:
        """Add an empty Shapes layer with the ellipse tool on, for the "Draw regions" button.

        It is 3D for a volume. A series switches to its mean image, unless it shows a registered
        one.
        """
        run, bench = self._front.run, self._front.bench
        assert run is not None
        bench.compare(None, comparing=False)
        roles = [axis.role for axis in run.axes if axis.size > 1]
        ndim = 3 if roles[-3:] == ["z", "y", "x"] else 2
        self._add_shapes(run, "regions", None, ndim).mode = "add_ellipse"
        if not self._front.shows_registered:
            bench.show("mean")

    def load(self, labels: Any, path: Path) -> None:
        """Add a layer on the chosen run for `labels` from `path`, and make it `layer`.

        A list of outlines becomes a Shapes layer, and a label image a Labels layer.
        """
        run = self._front.run
        assert run is not None
        if isinstance(labels, list):
            corners = [outline.corners_in(resolve_axes(run.axes)) for outline in labels]
            shapes = self._add_shapes(run, path.stem, corners, 2)
            name_shapes(shapes, [outline.name for outline in labels])
            return
        values = np.squeeze(load(reoriented(as_image(labels), run.axes, "labels").data[...]))
        geometry = geometry_on(run, values.ndim) if values.ndim <= run.main[0].ndim else {}
        self.layer = self._front.viewer.add_labels(
            values.astype(np.int32), name=path.stem, **geometry
        )
