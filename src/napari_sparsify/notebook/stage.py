"""The picture in a cell: the canvas that shows a view, with its sliders and its contrast.

A view of two pictures has one on each side of a *curtain*, a dividing line that the user drags.
"""

from __future__ import annotations

import math
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import numpy as np
import traitlets

from ..app.panels.items import Note
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from .contrast import ContrastRow, Scale
from .pictures import (
    PICTURE_SCALE,
    as_plane,
    as_png,
    as_url,
    colour_bar,
    coloured,
    outlined,
    side_by_side,
)
from .renderer import NotebookRenderer
from .sliders import Sliders
from .views import View

# In screen pixels. It is used until the browser has reported the canvas's width.
_DEFAULT_WIDTH = 700
# With no kernel, JupyterLab would put an error in the place of the widgets.
_HIDING_CSS = (
    "<style>.jp-OutputArea-child:has(.sparsify-still) + "
    ".jp-OutputArea-child:not(:has(.sparsify-explorer)) { display: none; }</style>"
)
# A picture that has stayed for so many seconds is the one that a saved notebook shows.
_STILL_SECONDS = 0.5
# Takes a point and whether the picture is registered. Returns the plane through that point with
# each ROI's number from 1, and each ROI's text and colour.
Overlay = Callable[[Shape, bool], tuple[Array, list[tuple[str, str]]]]


class CanvasWidget(anywidget.AnyWidget):  # type: ignore[misc]
    """The state that the kernel shares with ``canvas.js``."""

    _esm = Path(__file__).with_name("canvas.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("canvas.css").read_text(encoding="utf-8")
    # The plane's rows and columns, a pixel's height over its width, and what each side shows.
    frame = traitlets.Dict({"shape": [1, 1], "aspect": 1, "sides": []}).tag(sync=True)
    # The top, bottom, left and right of what is in view, in the image's pixels; and then the
    # canvas's width in screen pixels. It is empty until the browser has reported it.
    viewport = traitlets.List().tag(sync=True)
    # The top, bottom, left and right of a box to outline, or nothing.
    mark = traitlets.List().tag(sync=True)
    # Whether another picture is on its way.
    is_stale = traitlets.Bool().tag(sync=True)
    # The shape that a drag draws. With "", a drag pans.
    pen = traitlets.Unicode().tag(sync=True)
    # The still picture, which is the output that a saved notebook shows; and the CSS class by which
    # it is found.
    still = traitlets.Dict().tag(sync=True)
    still_class = traitlets.Unicode().tag(sync=True)


@dataclass(frozen=True)
class _Rendered:
    """A view as it has been read and coloured off the loop, ready for the canvas."""

    view: View
    # For each picture, what ``canvas.js`` draws: its "title" and, if it has values, the "url" of a
    # PNG and the "box" that this covers. It may also have a colour "bar" and "regions".
    sides: list[dict[str, Any]]
    # The scale of the pictures, and that of a map.
    scales: tuple[Scale | None, Scale | None]
    # Each side's title and pixels.
    pixels: list[tuple[str, Array]]


class Stage:
    """The canvas with its sliders and contrast controls, in the widget `box`.

    Pixels are read and coloured on a background thread. `moved` is called after the user has
    panned, zoomed or moved a slider. `pointed` gets the canvas's messages about clicks and drawn
    outlines.
    """

    def __init__(
        self,
        renderer: NotebookRenderer,
        moved: Callable[[], None],
        pointed: Callable[[dict[str, Any]], None],
    ) -> None:
        self._renderer, self._moved = renderer, moved
        self.canvas = CanvasWidget(still_class=f"sparsify-still-{uuid.uuid4().hex}")
        self.sliders = Sliders(renderer, self._move)
        self.contrast = ContrastRow("Contrast", renderer, self.refresh)
        self.map_range = ContrastRow("Range", renderer, self.refresh)
        caption = renderer.draw(Note("caption", ""))
        parts = [self.canvas, self.sliders.box, self.contrast.box, self.map_range.box, caption]
        self.box = widgets.VBox(parts).add_class("sparsify-left")
        self.view: View | None = None
        self._overlay: Overlay | None = None
        # The contrast of each `Picture.scale` in each channel.
        self._scales: dict[tuple[str, int], Scale] = defaultdict(Scale)
        self._drawing = renderer.bench.latest(self._draw)
        # The titles and pixels that are on the canvas, until they have become the still picture.
        self._unsaved: list[tuple[str, Array]] = []
        self._stop_waiting: Callable[[], None] = lambda: None
        self.canvas.observe(lambda _: renderer.soon(self._move), "viewport")
        self.canvas.on_msg(lambda _, message, __: renderer.act(lambda: pointed(message)))

    def show(self, view: View, overlay: Overlay | None = None) -> None:
        """Show `view` from now on, with the ROIs of `overlay` on it."""
        if self.view is not None and self._plane_shape(view) != self._plane_shape(self.view):
            self.canvas.viewport = []
        if not self.box.layout.width:  # once, so that the controls beside it never move
            rows, columns = self._plane_shape(view)
            down, across = view.axes.relative_steps(sorted(view.axes.plane))
            self.box.layout.width = (
                f"calc(var(--high) * {np.clip(columns * across / rows / down, 0.8, 2):.3f})"
            )
        self.view, self._overlay = view, overlay
        with self._renderer.drawing():
            self.sliders.lay_out(view.axes)
        self.refresh()

    @staticmethod
    def _plane_shape(view: View) -> list[int]:
        return [view.axes[place].size for place in sorted(view.axes.plane)]

    @property
    def plane(self) -> Shape:
        """The indices of the two axes that are the canvas's rows and columns."""
        assert self.view is not None
        return tuple(sorted(self.view.axes.plane))

    @property
    def whole_plane(self) -> Region:
        """The region of the whole plane that the sliders select, as one slice for each axis."""
        assert self.view is not None
        key = list(whole(self.view.axes.shape))
        for place, slider in self.sliders.controls.items():
            key[place] = slice(slider.value, slider.value + 1)
        return tuple(key)

    @property
    def point(self) -> Shape:
        """The index along each axis that the sliders select, with 0 along the other axes."""
        return tuple(span.start for span in self.whole_plane)

    @property
    def key(self) -> Region:
        """The part of `whole_plane` that is in view. It has at least one pixel."""
        key = list(self.whole_plane)
        for place, ends in zip(
            self.plane, np.reshape(self.canvas.viewport[:4], (-1, 2)), strict=False
        ):
            start = min(max(math.floor(ends[0]), 0), key[place].stop - 1)
            key[place] = slice(start, min(max(math.ceil(ends[1]), start + 1), key[place].stop))
        return tuple(key)

    def refresh(self) -> None:
        """Read and colour what is in view in the background, and then send it to the canvas.

        When zoomed out, it reads only about one pixel for each of the screen's.
        """
        if (view := self.view) is not None:
            left, right, pixels = self.canvas.viewport[2:] or (
                0,
                max(self._plane_shape(view)),
                _DEFAULT_WIDTH,
            )
            step = max(int((right - left) / max(pixels, 1)), 1)
            self.canvas.is_stale = True
            self._drawing.request(partial(self._rendered, view, self._overlay, self.key, step))

    def _rendered(self, view: View, overlay: Overlay | None, key: Region, step: int) -> _Rendered:
        """Read and colour every `step`th pixel of the region `key`. This runs off the loop.

        It also widens the pictures' contrast scales to suit these values.
        """
        plane, axes = tuple(sorted(view.axes.plane)), view.axes
        channel = 0 if axes.channel_axis is None else int(key[axes.channel_axis].start)
        parts = [picture.part(key, step, plane) for picture in view.pictures]
        planes = [part and as_plane(part[1], plane, axes.colour) for part in parts]
        suited = {}
        # Both sides widen their scale before either is coloured.
        for picture, values in zip(view.pictures, planes, strict=True):
            if values is not None:
                suited[picture] = picture.limits(values, channel)
                self._scales[picture.scale, channel].see(values, suited[picture])
        scales = {shown: self._scales[shown.scale, channel] for shown in suited if shown.scale}
        limits = {
            shown: (shown in scales and scales[shown].limits) or suited[shown] for shown in suited
        }
        sides: list[dict[str, Any]] = []
        pixels = []
        for picture, part, values in zip(view.pictures, parts, planes, strict=True):
            too_large = part is None and picture.on_demand and picture.data is not None
            title = f"{picture.title}: zoom in to see it" if too_large else picture.title
            sides.append({"title": title})
            if part is not None and values is not None:
                sides[-1]["box"] = _box(part[0], plane)
                pixels.append((picture.title, coloured(values, limits[picture], picture.colormap)))
                sides[-1]["url"] = as_url(as_png(pixels[-1][1]))
                if picture.unit:
                    sides[-1]["bar"] = colour_bar(picture.colormap, limits[picture], picture.unit)
                if overlay is not None:
                    numbers, names = overlay(
                        tuple(span.start for span in key), picture.is_registered
                    )
                    sides[-1]["regions"] = outlined(numbers, names, _box(key, plane), step)
        by_kind = {shown.scale == PICTURE_SCALE: scale for shown, scale in scales.items()}
        return _Rendered(view, sides, (by_kind.get(True), by_kind.get(False)), pixels)

    def _draw(self, rendered: _Rendered) -> None:
        """Send what `_rendered` has made to the canvas, and start the wait for `save_still`."""
        view = rendered.view
        down, across = view.axes.relative_steps(sorted(view.axes.plane))
        shape = self._plane_shape(view)
        self.canvas.frame = {"shape": shape, "aspect": down / across, "sides": rendered.sides}
        self.canvas.is_stale = self._drawing.task is not None and view is not self.view
        self._renderer.draw(Note("caption", view.caption))
        for row, scale in zip((self.contrast, self.map_range), rendered.scales, strict=True):
            row.draw(scale)
        self._stop_waiting()
        self._unsaved = rendered.pixels
        if (loop := self._renderer.bench.loop) is not None:
            self._stop_waiting = loop.every(_STILL_SECONDS, self.save_still)

    def save_still(self) -> None:
        """Make what is in view the picture that a saved notebook shows."""
        self._stop_waiting()
        pixels, self._unsaved = self._unsaved, []
        if pixels:
            url = as_url(side_by_side(pixels))
            classes = f"sparsify-still {self.canvas.still_class}"
            self.canvas.still = {
                "text/html": f'<img class="{classes}" alt="The picture" src="{url}">{_HIDING_CSS}',
                "image/png": url.partition(",")[2],
            }

    def _move(self) -> None:
        """Draw again after a pan, a zoom or a slider's move, and call `moved`."""
        self.refresh()
        if self.view is not None:
            self._moved()

    def point_at(self, row: float, column: float) -> Shape | None:
        """Return the array's index at a `row` and `column` of the plane, or None if outside it."""
        point = list(self.point)
        for place, at in zip(self.plane, (row, column), strict=True):
            if not 0 <= at < self.whole_plane[place].stop:
                return None
            point[place] = int(at)
        return tuple(point)

    def mark(self, corner: Shape, shape: Shape) -> None:
        """Outline a box of `shape` pixels at a (row, column) `corner`. Empty tuples clear it."""
        self.canvas.mark = [
            end for at, n in zip(corner, shape, strict=True) for end in (at, at + n)
        ]


def _box(key: Region, plane: Shape) -> list[int]:
    """Return the top, bottom, left and right of a region."""
    return [end for axis in plane for end in (key[axis].start, key[axis].stop)]
