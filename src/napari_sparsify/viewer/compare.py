"""Showing layers side by side in napari's grid, each under its name."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.experimental import link_layers, unlink_layers
from napari.layers import Image, Layer

from .layers import record_of

_LINKED_ATTRIBUTES = ("contrast_limits", "gamma")
# A bold letter's width in pixels, for each point of its size.
_LETTER_WIDTH = 1.15
_FONT_SIZES = (5, 11)  # the smallest and the largest, in points


def compare(viewer: ViewerModel, columns: Sequence[Sequence[Layer]]) -> ExitStack:
    """Show each column in a cell of the grid, and hide all other layers.

    A column has one layer for each channel. The pictures of a channel share their contrast, and so
    do the maps of the first map's role. Closing the returned stack ends the grid, and shows the
    layers that were shown before.

    A *map* is a layer with a colour bar, such as a residual, and a *picture* is any other. All
    columns must have equally many layers. More than two columns are laid out in two rows.
    """
    undo = ExitStack()
    shown = [layer for column in columns for layer in column]
    maps = [column for column in columns if record_of(column[0]).get("is_map")]
    pictures = [column for column in columns if column not in maps]

    def change(owner: Any, name: str, value: Any) -> None:
        if not np.array_equal(getattr(owner, name), value):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

    undo.callback(viewer.fit_to_view)
    # napari fills the grid in the order of the list, hidden layers included.
    undo.callback(_arrange, viewer, list(viewer.layers))
    _arrange(viewer, shown)
    # Maps are opaque, so only that of the first channel is shown.
    covering = [layer for column in maps for layer in column[1:]]
    for layer in viewer.layers:
        change(layer, "visible", layer in shown and layer not in covering)
    rows = 2 if len(columns) > 2 else 1
    # The width of a cell in screen pixels, and then the font size at which the longest name fits.
    width = viewer.canvas.size[1] / -(-len(columns) // rows)
    size = width / _LETTER_WIDTH / max(len(layer.name) + 3 for layer in shown)
    for layer in shown:
        change(layer.name_overlay, "font_size", min(max(size, _FONT_SIZES[0]), _FONT_SIZES[1]))
        change(layer.name_overlay, "visible", layer not in covering)
    for column in maps:
        change(column[0].name_overlay, "color", "white")
        change(column[0].colorbar, "position", "bottom_right")
        change(column[0].colorbar, "visible", True)
    alike = [
        column for column in maps if record_of(column[0])["role"] == record_of(maps[0][0])["role"]
    ]
    for channel in zip(*alike, strict=True):
        on_one_scale(channel)
    for channel in (*zip(*pictures, strict=True), *zip(*alike, strict=True)):
        linked = [layer for layer in channel if isinstance(layer, Image)]
        for layer in linked[1:]:
            change(layer, "contrast_limits", linked[0].contrast_limits)
        if len(linked) > 1:
            link_layers(linked, _LINKED_ATTRIBUTES)
            undo.callback(unlink_layers, linked, _LINKED_ATTRIBUTES)
    grid = {"shape": (rows, -1), "stride": len(columns[0]), "spacing": 6, "enabled": True}
    for name, value in grid.items():
        change(viewer.canvas.grid, name, value)
    viewer.fit_to_view(layers=shown)
    return undo


def on_one_scale(maps: Sequence[Layer]) -> None:
    """Give all `maps` the same contrast limits, wide enough to hold those of each."""
    lows, highs = zip(*(layer.contrast_limits for layer in maps), strict=True)
    for layer in maps:
        layer.contrast_limits = (min(lows), max(highs))


def _arrange(viewer: ViewerModel, first: Sequence[Layer]) -> None:
    """Move the layers in `first` to the start of the list, in order, keeping the selection."""
    selected = set(viewer.layers.selection)
    for place, layer in enumerate(layer for layer in first if layer in viewer.layers):
        if viewer.layers[place] is not layer:
            viewer.layers.move(viewer.layers.index(layer), place)
    viewer.layers.selection = selected
