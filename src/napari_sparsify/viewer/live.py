"""Layers that show a job's atoms and image while it works."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from ..core.figures import contrast_limits
from ..core.runtime import Snapshot
from .layers import KEY, Origin, Spec, add_layer
from .presentation import present

_UPDATE_SECONDS = 0.6


class LiveLayers:
    """Temporary layers that show a running job's image and, if `with_atoms`, its atoms.

    They become the result's layers where they can, since napari is slow to remove a layer.
    """

    def __init__(self, viewer: ViewerModel, origin: Origin, *, with_atoms: bool) -> None:
        self._viewer, self._with_atoms = viewer, with_atoms
        self._origin = replace(origin, name="Working on", record={}, distinction="")
        self._layers: dict[str, Layer] = {}
        self._shown_at = time.monotonic()

    def update(self, snapshot: Snapshot | None) -> None:
        """Show a snapshot of the job, unless the last one was shown only a moment ago.

        The image is the magnitude of the snapshot's middle plane. It is left out if the source
        layer is not 2D.
        """
        if snapshot is None or time.monotonic() - self._shown_at < _UPDATE_SECONDS:
            return
        self._shown_at = time.monotonic()
        specs = {}
        if snapshot.model and self._with_atoms:
            specs["atoms"] = present(snapshot.model, self._origin)[0]
        # A plane of a stack could not become the result's layer.
        if snapshot.image is not None and len(self._origin.geometry.get("scale", "yx")) == 2:
            middle = tuple(size // 2 for size in snapshot.image.shape[:-2])
            image, geometry = np.abs(snapshot.image[middle]), self._origin.geometry
            plane = {k: geometry[k][-2:] for k in ("scale", "translate", "units") if k in geometry}
            keywords: dict[str, Any] = {
                "name": "Working on the image",
                "contrast_limits": (0, contrast_limits(image)[1]),
            }
            specs = {"image": (image, keywords | plane, "image"), **specs}
        for role, (data, keywords, kind) in specs.items():
            if role not in self._layers:
                keywords = {**keywords, "metadata": {KEY: {"role": "live"}}}
                self._layers[role] = add_layer(self._viewer, (data, keywords, kind), select=False)
                return  # adding a layer stalls the window, so the next one waits
            if self._layers[role] in self._viewer.layers:
                self._layers[role].data = data

    def become(self, spec: Spec) -> Layer:
        """Return the layer for `spec`: the 2D live layer of its role, updated, or a new one."""
        data, keywords, _ = spec
        role = keywords["metadata"][KEY]["role"]
        layer = self._layers.get(role)
        if layer not in self._viewer.layers or layer is None or np.ndim(data) != 2:
            return add_layer(self._viewer, spec)
        del self._layers[role]
        layer.data, layer.contrast_limits_range = data, keywords["contrast_limits"]
        # The name comes last: widgets look at a layer again when it is renamed.
        for name in [*(k for k in keywords if k not in ("rgb", "name")), "name"]:
            setattr(layer, name, keywords[name])
        return layer

    def remove(self) -> None:
        """Remove the live layers that have not become part of the result."""
        for layer in self._layers.values():
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
        self._layers.clear()
