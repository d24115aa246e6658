"""Input, result and residual side by side."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from napari.components import ViewerModel
from napari.experimental import link_layers, unlink_layers
from napari.layers import Image, Layer

from ..core.errors import InputError
from .layers import record_of, source_of


def compare(viewer: ViewerModel, layers: Sequence[Layer]) -> ExitStack:
    """Show one result's layers in a row. Closing the returned stack puts the view back."""
    roles = {record_of(layer)["role"]: layer for layer in layers[::-1] if layer in viewer.layers}
    if "image" not in roles:
        raise InputError("The result's layer has been deleted. Run again to compare.")
    before = roles.get("input", source_of(roles["image"]))
    pair = [
        layer for layer in (before, roles["image"]) if layer is not None and layer in viewer.layers
    ]
    difference = roles.get("residual", roles.get("error"))
    undo = ExitStack()

    def change(owner: Any, name: str, value: Any) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    undo.callback(viewer.fit_to_view)
    if len(pair) == 2 and viewer.layers.index(pair[0]) > viewer.layers.index(pair[1]):
        viewer.layers.move(*map(viewer.layers.index, pair))
    for layer in viewer.layers:
        shown = layer in pair or layer is difference
        if layer.visible != shown:
            change(layer, "visible", shown)
        if shown:
            change(layer.name_overlay, "font_size", 9)
            change(layer.name_overlay, "visible", True)
    if difference is not None:
        change(difference.colorbar, "position", "bottom_right")
        change(difference.colorbar, "visible", True)
    if len(pair) == 2 and isinstance(pair[0], Image):
        pair[1].contrast_limits = pair[0].contrast_limits
        link_layers(pair, ("contrast_limits", "gamma"))
        undo.callback(unlink_layers, pair, ("contrast_limits", "gamma"))
    for name, value in (("shape", (1, -1)), ("stride", 1), ("spacing", 6), ("enabled", True)):
        change(viewer.canvas.grid, name, value)
    viewer.fit_to_view(layers=pair)
    return undo
