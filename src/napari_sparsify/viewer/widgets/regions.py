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
from ...core.axis_options import choose
from ...core.errors import InputError
from ...core.image import as_image
from ...regions.table import Measurement
from ..layers import KEY, add_layer, record_of
from ..regions import geometry_on, places_of, regions_of
from ..runs import LayerRun

if TYPE_CHECKING:
    from .front import ViewerFront

# A brush or a drag changes the regions many times a second.
_SETTLE_MILLISECONDS = 250
_EDITS = ("data", "paint", "labels_update", "colormap")
_MOVES = ("translate", "scale", "rotate", "affine")
_OUTLINED = {"face_color": "transparent", "edge_color": colour_of(0), "edge_width": 0.6}


class LayerRegions:
    """They are measured only while the Measure dock is in view, which calls `follow`."""

    def __init__(self, front: ViewerFront) -> None:
        self._front, self._measuring = front, front.bench.measuring
        self.layer: Layer | None = None
        self.numbers: Points | None = None
        self._taken: object = None
        self._numbered: tuple[Measurement | None, int | None] = (None, None)
        self._stacked: object = None
        self._settling = QTimer()
        self._settling.setSingleShot(True)
        self._settling.setInterval(_SETTLE_MILLISECONDS)
        self._settling.timeout.connect(self._settle)
        front.viewer.layers.events.connect(self._follow_edits)

    def items(self) -> list[Item]:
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
        """A table is never shown or saved for regions that have changed since."""
        run, layer, sources = self._front.run, self.layer, event.sources
        if layer is None:
            return
        is_moved = event.type in _MOVES and run is not None and run.main[:1] == sources[:1]
        if is_moved and run is not None and record_of(layer).get("role") == "regions":
            for name, value in geometry_on(run, layer.ndim).items():
                setattr(layer, name, value)
        is_edited = event.type in (*_EDITS, *_MOVES) and layer in sources
        if is_moved or is_edited or (event.type == "removed" and event.value is layer):
            self._taken = None
            self._settling.start()
            self._measuring.set_regions(None)
        elif event.type == "set_data" and layer in sources:  # all that an undo or a paste tells
            self._settling.start()

    def _settle(self) -> None:
        run, before = self._front.run, self._measuring.regions
        if run is not None and self.layer is not None and self._taken == (run, self.layer):
            with suppress(InputError):
                both = (regions_of(self.layer, run), before)
                now, then = (0 if own is None else own.labels for own in both)
                if np.array_equal(now, then):
                    return self._front.bench.changed()
            self._taken = None
            self._measuring.set_regions(None)
        self._front.bench.changed()

    def follow(self) -> None:
        run, layers = self._front.run, self._front.others("regions").values()
        if self._settling.isActive():
            return
        if self.layer not in layers:
            self.layer = next((own for own in layers if record_of(own).get("role") != "mask"), None)
        if run is not None and self._measuring.is_possible and self._taken != (run, self.layer):
            self._taken = (run, self.layer)
            self._measuring.set_regions(None)
            self._front.bench.attempt(lambda: self._take(run))
        if not self._front.bench.comparing:
            self._number()
            self._keep_on_top()

    def _take(self, run: LayerRun) -> None:
        layer = self.layer
        self._measuring.set_regions(None if layer is None else regions_of(layer, run))
        if isinstance(layer, Shapes) and record_of(layer) and layer.data:
            layer.edge_color = list(map(colour_of, range(len(layer.data))))

    def _number(self) -> None:
        """Each region gets its label in its trace's colour, and the one that is picked a ring."""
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
        sides = np.sqrt(np.bincount(rois.owners, minlength=count))
        points.data, points.editable = centres, False
        points.size, points.face_color = 2 * sides + 4, "transparent"
        points.border_color = ["white" if n == picked else "transparent" for n in range(count)]
        points.text = {
            "string": list(map(str, rois.labels)),
            "color": colours,
            "size": 10,
            "anchor": "lower_left",
            "translation": [-float(np.median(sides)) / 2, float(np.median(sides)) / 2],
        }
        points.events.reload(layer=points)  # a slice that is under way has the old ones

    def _keep_on_top(self) -> None:
        """Of a run or a map that has just come into view."""
        layers, run = self._front.viewer.layers, self._front.run
        state = (self.layer, self.numbers, run and run.layers)
        if state != self._stacked:
            self._stacked, selected = state, set(layers.selection)
            for layer in (self.layer, self.numbers):
                if layer is not None and layer in layers:
                    layers.move(layers.index(layer), len(layers))
            layers.selection = selected

    def reveal(self, region: int) -> None:
        """Pan to it, if it is out of view."""
        viewer, points = self._front.viewer, self.numbers
        if points is not None and region < len(points.data) and viewer.dims.ndisplay == 2:
            camera, place = viewer.scene.camera, points.data_to_world(points.data[region])
            if np.any(
                np.abs(np.subtract(place, camera.center[-2:])) * camera.zoom
                > np.divide(viewer.canvas.size, 2)
            ):
                camera.center = place

    def _add_shapes(self, run: LayerRun, name: str, corners: Any, count: int) -> Layer:
        keywords = {
            "name": name,
            "ndim": count,
            "shape_type": "polygon",
            "metadata": {KEY: {"role": "regions"}},
        }
        self.layer = self._front.viewer.add_shapes(
            corners, **keywords, **_OUTLINED, **geometry_on(run, count)
        )
        return self.layer

    def _draw(self) -> None:
        run, bench = self._front.run, self._front.bench
        assert run is not None
        bench.compare(None, comparing=False)
        roles = [axis.role for axis in run.axes if axis.size > 1]
        self._add_shapes(
            run, "regions", None, 2 + (roles[-3:] == ["z", "y", "x"])
        ).mode = "add_ellipse"
        if not self._front.shows_registered:
            bench.show("mean")

    def load(self, labels: Any, path: Path) -> None:
        run = self._front.run
        assert run is not None
        if isinstance(labels, list):
            self._add_shapes(
                run, path.stem, [own.corners_in(choose(run.axes)) for own in labels], 2
            )
            return
        values = np.squeeze(load(reoriented(as_image(labels), run.axes, "labels").data[...]))
        geometry = geometry_on(run, values.ndim) if values.ndim <= run.main[0].ndim else {}
        self.layer = self._front.viewer.add_labels(
            values.astype(np.int32), name=path.stem, **geometry
        )
