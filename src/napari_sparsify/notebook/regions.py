"""The regions that are drawn on the canvas or loaded from a file, with undo."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..app.measuring import Regions
from ..app.panels.items import Button, Field, Group, Item
from ..app.settings import Choice
from ..app.traces import displacements, series_of
from ..app.workbench import Workbench
from ..core.errors import InputError
from ..core.types import Array, Shape
from ..regions.outlines import Outline
from ..regions.rois import rois_of
from .views import View

_PEN = Choice(
    "Draw",
    "Choose a shape, and drag it on the picture. A movie then shows its mean image.",
    {
        "Off: a drag pans": "",
        "Ellipse": "ellipse",
        "Rectangle": "rectangle",
        "Freehand": "freehand",
    },
)


class DrawnRegions:
    """Gives the workbench the regions that the user draws or loads, and can undo each change.

    `pen` is the shape that a drag draws, or "" if a drag pans. `code` returns the Python for
    regions that are neither a file nor a list of outlines.
    """

    def __init__(self, bench: Workbench, code: Callable[[], str]) -> None:
        self._bench, self._code = bench, code
        self.pen = ""
        self._earlier: list[Regions | None] = []

    def items(self) -> list[Item]:
        """Return the controls that choose the pen, undo a change and clear the regions."""
        has_regions = self._bench.measuring.regions is not None
        undo = Button(
            "Undo", "Take back the last change of the regions.", self._undo, bool(self._earlier)
        )
        clear = Button("Clear", "Remove all regions.", lambda: self._set(None), has_regions)
        return [Group("drawing", [Field(_PEN, self.pen, self._take_pen), undo, clear], "row")]

    def _take_pen(self, pen: str) -> None:
        """Choose the shape to draw. A series that shows its result switches to its mean image."""
        self.pen, bench = pen, self._bench
        if pen and not bench.shown and bench.chosen is not None and "mean" in bench.chosen.offered:
            bench.compare(None, comparing=False)
            bench.show("mean")

    def _set(self, regions: Regions | None) -> None:
        """Replace the regions, and remember the present ones for `_undo`."""
        self._earlier.append(self._bench.measuring.regions)
        self._bench.measuring.set_regions(regions)

    def _undo(self) -> None:
        self._bench.measuring.set_regions(self._earlier.pop())

    def load(self, labels: Any, path: Path) -> None:
        """Replace the regions with `labels`, which were read from `path`."""
        self._set(Regions(labels, lambda: repr(str(path))))

    def add(self, corners: Array, view: View, point: Shape, *, is_registered: bool) -> None:
        """Add a region that was drawn on the plane of `view` through `point`.

        `corners` is (n, 2), in the canvas's rows and columns, where a pixel's top left corner is at
        its index. Unless the picture `is_registered`, the frame's motion is taken off them.

        It joins a list of outlines as one more. In a loaded label image it becomes a new label, on
        those of its pixels that no label has. One that does not fit raises `InputError`, and
        changes nothing.
        """
        regions, axes = self._bench.measuring.regions, view.axes
        plane = sorted(axes.plane)
        corners = np.asarray(corners, float) - 0.5  # an outline has a pixel's centre at its index
        if not is_registered and view.run is not None:
            centre = dict(zip(plane, np.rint(corners.mean(axis=0)).astype(int), strict=True))
            moved = displacements(view.run.result, point, centre)
            corners -= [moved.get(axis, 0) for axis in plane]
        # The region holds for every frame and channel, but only at this index of any other axis.
        shared = ("channel", "colour", "series")
        further = [
            p for p, a in enumerate(axes) if a.size > 1 and a.role not in shared and p not in plane
        ]
        further = [p for p in further if view.run is None or p != series_of(view.run.result)]
        outline = Outline(corners.round(2).tolist(), {place: point[place] for place in further})
        earlier = [] if regions is None else regions.labels
        if isinstance(earlier, list):
            rois_of(labels := [*earlier, outline], axes, None)
            return self._set(Regions(labels))
        known, drawn = (rois_of(given, axes, None) for given in (earlier, [outline]))
        if sorted(known.places) != sorted(drawn.places):
            raise InputError(
                "These labels have other axes than a drawn region. Press Clear to draw your own."
            )
        # A label image gets one more label, on its free pixels.
        places = sorted(known.places)
        values = np.zeros([axes[p].size for p in places], int)
        values[*(drawn.places[p] for p in places)] = known.labels.max() + 1
        values[*(known.places[p] for p in places)] = known.labels[known.roi_indices]
        self._set(Regions(values, self._code))
