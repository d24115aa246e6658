"""Keeping the scans that are open in one viewer out of each other's way."""

from collections.abc import Sequence

from napari.components import ViewerModel

from .layers import KEY, Spec, record_of, source_of


def make_room_for_scan(viewer: ViewerModel, coming: Sequence[Spec]) -> None:
    """Hide the earlier scans and their results, if the layers that are to come are a scan's."""
    keywords = coming[0][1] if coming else {}
    if "scan" not in keywords.get("metadata", {}).get(KEY, {}):
        return
    earlier = [
        layer
        for layer in viewer.layers
        if record_of(layer).get("role") == "mask"
        or "scan" in record_of(layer) | record_of(source_of(layer))
    ]
    for layer in earlier:
        layer.visible = False
    for layer in earlier:
        record = record_of(layer)
        # napari draws in one set of units. The record keeps the true ones, for saving.
        if "axes" in record or "geometry" not in record:
            shared = min(layer.ndim, len(keywords["units"]))
            layer.units = (*layer.units[: layer.ndim - shared], *keywords["units"][-shared:])
            if "geometry" in record:
                record["geometry"] = {**record["geometry"], "units": layer.units}
