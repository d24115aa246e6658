"""Keeping the scans that are open in one viewer out of each other's way."""

from collections.abc import Sequence

from napari.components import ViewerModel

from .layers import KEY, Spec, record_of, source_of


def make_room_for_scan(viewer: ViewerModel, coming: Sequence[Spec]) -> None:
    """If the `coming` layers are those of a scan, hide the earlier scans and their results.

    The hidden layers also take the new scan's units, since napari draws in one set of units.
    """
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
        # The record's axes keep the true units for saving, and its geometry is updated so that the
        # change is not taken for the user's. An image with no recorded axes is left alone.
        if "axes" in record or "geometry" not in record:
            shared = min(layer.ndim, len(keywords["units"]))
            layer.units = (*layer.units[: layer.ndim - shared], *keywords["units"][-shared:])
            if "geometry" in record:
                record["geometry"] = {**record["geometry"], "units": layer.units}
