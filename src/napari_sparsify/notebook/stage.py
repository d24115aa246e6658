"""The picture in a cell: an image and what is made of it, with sliders for its planes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import numpy as np
import traitlets

from ..app.tasks import Latest
from ..core.axes import Axes
from ..core.figures import contrast
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from .controls import WIDE, slider_style
from .loop import KernelLoop
from .pictures import Picture, as_plane, as_png, as_url, coloured, side_by_side

# Until the browser has told the canvas's width.
_USUAL_PIXELS = 700


class Canvas(anywidget.AnyWidget):  # type: ignore[misc]
    _esm = Path(__file__).with_name("canvas.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("canvas.css").read_text(encoding="utf-8")
    frame = traitlets.Dict({"shape": [1, 1], "aspect": 1, "sides": []}).tag(sync=True)
    # Top, bottom, left and right. The view also has the canvas's width in pixels.
    view = traitlets.List().tag(sync=True)
    mark = traitlets.List().tag(sync=True)


class Stage:
    """Shows `before` left of the curtain and `after` right of it. All reading is off the loop."""

    def __init__(
        self,
        loop: KernelLoop,
        moved: Callable[[], None],
        clicked: Callable[[Shape], None],
        report: Callable[[str], None],
    ) -> None:
        self._loop, self._moved, self._clicked = loop, moved, clicked
        self.canvas = Canvas()
        self.contrast = widgets.FloatRangeSlider(
            description="Contrast", readout_format=".4g", layout=WIDE, style=slider_style()
        )
        self.sliders: dict[int, Any] = {}
        self._rows = widgets.VBox()
        self.box = widgets.VBox([self.canvas, self._rows, self.contrast])
        self.before: Picture | None = None
        self.after: Picture | None = None
        self.drawing = Latest(self._draw, report, loop)
        self.shown: list[Array] = []
        # For each channel: the range of its slider, and the limits on that.
        self._limits: dict[int, tuple[tuple[float, float], tuple[float, float]]] = {}
        self._setting_contrast = False
        self.canvas.observe(loop.handler(self._move), "view")
        self.canvas.on_msg(loop.handler(self._click))
        self.contrast.observe(self._on_contrast, "value")

    def set_image(self, picture: Picture, axes: Axes) -> None:
        kept = {axis: slider.value for axis, slider in self.sliders.items()}
        self.before, self.after, self.axes = picture, None, axes
        self.plane, self.sliders = tuple(sorted(axes.plane)), {}
        for place, axis in enumerate(axes):
            if place not in self.plane and axis.role != "colour" and axis.size > 1:
                named = {"channel": "Channel", "series": "Frame", "z": "Plane"}.get(axis.role)
                start = 0 if axis.role == "channel" else axis.size // 2
                self.sliders[place] = slider = widgets.IntSlider(
                    min(kept.get(place, start), axis.size - 1),
                    max=axis.size - 1,
                    description=named or axis.name.capitalize() or f"Axis {place}",
                    layout=WIDE,
                    style=slider_style(),
                )
                slider.observe(self._loop.handler(self._move), "value")
        self._rows.children = list(self.sliders.values())
        self.refresh()

    def show(self, picture: Picture | None) -> None:
        self.after = picture
        self.refresh()

    @property
    def key(self) -> Region:
        """What is in view."""
        key = list(whole(self.axes.shape))
        for place, slider in self.sliders.items():
            key[place] = slice(slider.value, slider.value + 1)
        for place, ends in zip(self.plane, np.reshape(self.canvas.view[:4], (-1, 2)), strict=False):
            start = min(max(math.floor(ends[0]), 0), self.axes[place].size - 1)
            key[place] = slice(
                start, min(max(math.ceil(ends[1]), start + 1), self.axes[place].size)
            )
        return tuple(key)

    @property
    def still(self) -> bytes:
        return side_by_side(self.shown)

    def refresh(self) -> None:
        if self.before is not None:
            view = self.canvas.view or [
                0,
                0,
                0,
                max(self.axes[p].size for p in self.plane),
                _USUAL_PIXELS,
            ]
            step = max(int((view[3] - view[2]) / max(view[4], 1)), 1)
            pictures = [self.before, *filter(None, [self.after])]
            self.drawing.request(partial(self._rendered, pictures, self.key, step))

    def _channel(self, key: Region) -> int:
        return 0 if self.axes.channel_axis is None else int(key[self.axes.channel_axis].start)

    def _rendered(
        self, pictures: list[Picture], key: Region, step: int
    ) -> tuple[list[Any], list[Array]]:
        sides: list[dict[str, Any]] = []
        shown = []
        for picture in pictures:
            if (part := picture.part(key, step, self.plane)) is None:
                sides.append({"title": picture.title + ": zoom in to see it" * picture.on_demand})
                continue
            values = as_plane(part[1], self.plane, self.axes.colour)
            limits = picture.limits or self._limits_for(values, self._channel(key))
            shown.append(coloured(values, limits, picture.colormap))
            scale = f" ({limits[0]:.2g} to {limits[1]:.2g})" * (picture.limits is not None)
            box = [end for axis in self.plane for end in (part[0][axis].start, part[0][axis].stop)]
            sides.append(
                {"title": picture.title + scale, "box": box, "url": as_url(as_png(shown[-1]))}
            )
        return sides, shown

    def _limits_for(self, values: Array, channel: int) -> tuple[float, float]:
        """The first plane with any detail sets them, and later ones widen the slider's range."""
        finite = values[np.isfinite(values)]
        if channel not in self._limits and (finite.size == 0 or finite.min() == finite.max()):
            return contrast(values)
        (low, high), limits = self._limits.get(channel) or [contrast(values)] * 2
        reach = float(finite.min(initial=low)), float(finite.max(initial=high))
        self._limits[channel] = reach, limits
        return limits

    def _draw(self, rendered: tuple[list[Any], list[Array]]) -> None:
        sides, self.shown = rendered
        down, across = self.axes.relative_steps(self.plane)
        shape = [self.axes[axis].size for axis in self.plane]
        self.canvas.frame = {"shape": shape, "aspect": down / across, "sides": sides}
        known = self._limits.get(self._channel(self.key))
        if known is not None and (self.contrast.min, self.contrast.max) != known[0]:
            (low, high), limits = known
            self._setting_contrast = True
            with self.contrast.hold_trait_notifications():
                self.contrast.min, self.contrast.max = low, high
                self.contrast.step, self.contrast.value = (high - low) / 500, limits
            self._setting_contrast = False

    def _on_contrast(self, change: Any) -> None:
        if not self._setting_contrast:
            self._loop.handler(self._set_limits)(change.new)

    def _set_limits(self, limits: tuple[float, float]) -> None:
        self._limits[self._channel(self.key)] = (self.contrast.min, self.contrast.max), limits
        self.refresh()

    def _move(self, _: object) -> None:
        self.refresh()
        self._moved()

    def _click(self, _: object, message: dict[str, Any], __: object) -> None:
        point = [span.start for span in self.key]
        for place, at in zip(self.plane, message["click"], strict=True):
            if not 0 <= at < self.axes[place].size:
                return
            point[place] = int(at)
        self._clicked(tuple(point))

    def mark(self, corner: Shape, shape: Shape) -> None:
        """Outline a part of the plane."""
        self.canvas.mark = [
            end for at, n in zip(corner, shape, strict=True) for end in (at, at + n)
        ]
