"""Keeping the scans that are open in one viewer out of each other's way."""

from collections.abc import Sequence

from napari.components import ViewerModel
from napari.layers import Layer

from .geometry import geometry_of_layer
from .layers import record_of, source_of


def make_room_for_scan(viewer: ViewerModel, added: Sequence[Layer]) -> None:
    """Hide the earlier scans and their results, if these layers are a scan's."""
    if not added or "scan" not in record_of(added[0]):
        return
    earlier = [
        layer
        for layer in viewer.layers
        if layer not in added
        and (
            record_of(layer).get("role") == "mask"
            or "scan" in record_of(layer) | record_of(source_of(layer))
        )
    ]
    for layer in earlier:
        layer.visible = False
        # napari draws in one set of units. The record keeps the true ones, for saving.
        shared = min(layer.ndim, added[0].ndim)
        units = (*layer.units[: layer.ndim - shared], *added[0].units[-shared:])
        record = record_of(layer)
        if units != layer.units and ("axes" in record or "geometry" not in record):
            layer.units = units
            if "geometry" in record:
                record["geometry"] = {
                    **record["geometry"],
                    "units": geometry_of_layer(layer)["units"],
                }
