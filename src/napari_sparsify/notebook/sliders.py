"""A control for each axis beyond the plane, with its name and its unit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from ..app.charts import frame_axis
from ..core.axes import Axes, Axis
from ..regions.table import channel_names, times_of
from .renderer import NotebookRenderer, labelled

_FRAME_MILLISECONDS = 100


class Sliders:
    """A slider for each axis beyond the plane, and a dropdown for the channels.

    `box` is the widget that holds them, and `controls` has them by the index of their axis. `moved`
    is called when the user changes one.
    """

    def __init__(self, renderer: NotebookRenderer, moved: Callable[[], None]) -> None:
        self.box = widgets.VBox()
        self.controls: dict[int, Any] = {}
        self._renderer, self._moved = renderer, moved
        self._axes: Axes | None = None
        self._playing: list[Any] = []
        # The last index along each axis that has been shown, by the axis's position and length.
        self._indices: dict[tuple[int, int], int] = {}

    def lay_out(self, axes: Axes) -> None:
        """Make the controls for `axes`, unless they are there already.

        An axis with the position and the length of an earlier one keeps that one's index. Any other
        starts in its middle, or at the first channel.
        """
        if (before := self._axes) is not None:
            if (before, before.plane) == (axes, axes.plane):
                return
            self._indices |= {
                (p, before[p].size): control.value for p, control in self.controls.items()
            }
        for play in self._playing:
            play.playing = False
        self._axes = axes
        self.controls, self._playing, rows = {}, [], []
        for place, axis in enumerate(axes):
            if place not in axes.plane and axis.role != "colour" and axis.size > 1:
                self.controls[place], row = self._control(axes, place)
                start = 0 if axis.role == "channel" else axis.size // 2
                self.controls[place].value = self._indices.get((place, axis.size), start)
                self._renderer.on(self.controls[place], lambda _: self._moved())
                rows.append(row)
        self.box.children = rows

    def _control(self, axes: Axes, place: int) -> tuple[Any, Any]:
        """Return the control of one axis, and the row that shows it."""
        if (axis := axes[place]).role == "channel":
            names = {name: number for number, name in enumerate(channel_names(axes, place))}
            dropdown = widgets.Dropdown(
                options=names, **labelled("Channel", "The one that is shown.")
            )
            return dropdown, dropdown
        usual = {"series": "Frame", "z": "Plane"}.get(axis.role, f"Axis {place}")
        name = axis.name.capitalize() if len(axis.name) > 1 else usual
        slider = widgets.IntSlider(max=axis.size - 1, **labelled(name, "The index that is shown."))
        slider.layout = {"flex": "1 1 auto", "width": "auto"}
        where = widgets.Label(_position(axis, 0), layout={"flex": "0 0 72px"})
        slider.observe(lambda change: setattr(where, "value", _position(axis, change.new)), "value")
        row = [slider, where] if axis.step else [slider]
        if axis.role == "series":
            play = widgets.Play(
                max=slider.max, interval=_FRAME_MILLISECONDS, repeat=True, show_repeat=False
            )
            play.layout.flex = "0 0 auto"
            widgets.link((slider, "value"), (play, "value"))
            row.append(play)
            self._playing.append(play)
        return slider, widgets.HBox(row)


def _position(axis: Axis, index: int) -> str:
    """Return the time or the coordinate of an `index` along `axis`, as text with its unit."""
    if unit := times_of(axis)[1]:
        return f"{frame_axis(axis)[0][index]:.5g} {unit}"
    return f"{axis.position(index):.5g} {axis.unit or ''}"
