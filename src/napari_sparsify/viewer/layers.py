"""Describing layers off the GUI thread, and adding them on it."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from ..core.arrays import is_lazy
from ..core.files import VERSION
from ..core.tiff import Calibration
from ..core.types import Shape, Source
from .axes import KEY, finest, propose

# What napari's readers return: the data, its keywords and the kind of layer.
Spec: TypeAlias = tuple[Any, dict[str, Any], str]
_GEOMETRY = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


def unwrap(value: Any) -> Any:
    """The object behind the proxy through which napari hands a viewer to a widget."""
    return value.__wrapped__ if type(value).__name__.endswith("Proxy") else value


def is_closed(viewer: ViewerModel) -> bool:
    # napari has no public way to ask this.
    if not hasattr(viewer, "window"):
        return False
    try:
        viewer.window._qt_window.objectName()
    except (AttributeError, RuntimeError):
        return True
    return False


def record_of(layer: Layer | None) -> Mapping[str, Any]:
    """What this plugin noted on a layer that it made."""
    return {} if layer is None else dict(layer.metadata.get(KEY, {}))


@dataclass(frozen=True)
class Origin:
    """What new layers need to know of their source, copied so that it may change or go."""

    name: str | None = None
    geometry: Mapping[str, Any] = field(default_factory=dict)
    display: Mapping[str, Any] = field(default_factory=dict)
    # The source's lowest and highest corner in the world.
    bounds: Any = None
    levels: Sequence[Source] = ()
    rgb: bool | None = None
    calibration: Calibration | None = None
    layer: weakref.ref[Layer] | None = None
    record: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, layer: Layer, name: str | None = None) -> Origin:
        layer = unwrap(layer)
        geometry = {
            key: copy.deepcopy(getattr(layer, key))
            for key in _GEOMETRY
            if key not in ("units", "affine")
        }
        geometry |= {"units": layer.units, "affine": layer.affine.affine_matrix.copy()}
        shown = (
            ("colormap", "contrast_limits", "gamma", "blending") if hasattr(layer, "gamma") else ()
        )
        return cls(
            name or layer.name,
            geometry,
            {key: getattr(layer, key) for key in shown},
            np.array(layer.extent.world),
            list(layer.data) if layer.multiscale else [finest(layer)],
            bool(getattr(layer, "rgb", False)),
            propose(layer),
            weakref.ref(layer),
        )

    @classmethod
    def gridded(
        cls,
        name: str | None,
        shape: Shape,
        labels: Sequence[str],
        scale: Sequence[float],
        units: Sequence[str],
    ) -> Origin:
        geometry = {"scale": tuple(scale), "units": tuple(units), "axis_labels": tuple(labels)}
        return cls(
            name, geometry, bounds=np.array([np.zeros(len(shape)), np.subtract(shape, 1) * scale])
        )

    def noting(self, **record: Any) -> Origin:
        return replace(self, record={**self.record, **record})

    def keywords(self, role: str, title: str, **record: Any) -> dict[str, Any]:
        """The name and metadata of a layer that plays `role` in a result."""
        noted = {"role": role, "version": VERSION, "source": self.layer, **self.record, **record}
        name = " ".join(filter(None, [self.name, title]))
        return {"name": name, "metadata": {KEY: noted}}

    def image(
        self, data: Any, role: str, title: str, record: Mapping[str, Any] = {}, /, **keywords: Any
    ) -> Spec:
        """An image layer that lies exactly on the source."""
        common = {"rgb": False, **self.geometry, **self.keywords(role, title, **record)}
        return data, {**common, **keywords}, "image"

    def beside(self, shape: Shape, side: int, share: float = 1.0) -> dict[str, Any]:
        """Geometry for a picture right (1) or left (-1) of the source, at `share` of its size."""
        if self.bounds is None:
            return {}
        n = len(shape)
        low, high = self.bounds[:, -n:]
        step = share * float(np.max((high - low)[-2:]) or 1) / max(shape[-2:])
        scale = np.array([*self.geometry["scale"][-n:-2], step, step])
        gap = 0.04 * (high[-1] - low[-1]) + step
        left = high[-1] + gap if side > 0 else low[-1] - gap - step * (shape[-1] - 1)
        inherited = {key: self.geometry[key][-n:] for key in ("units", "axis_labels")}
        return {"scale": scale, "translate": [*low[:-2], low[-2] + step / 2, left], **inherited}


def add_layer(viewer: ViewerModel, spec: Spec, *, select: bool = True) -> Layer:
    data, keywords, kind = spec
    viewer = unwrap(viewer)
    lazy = is_lazy(data[0] if isinstance(data, list) else data)
    layer = Layer.create(data, {**keywords, "visible": False} if lazy else keywords, kind)
    if lazy and hasattr(viewer, "window"):
        _slice_in_background(viewer, layer)
    selected = set(viewer.layers.selection)
    viewer.layers.append(layer)
    layer.visible = keywords.get("visible", True) if lazy else layer.visible
    if not select:
        viewer.layers.selection = selected
    return layer


def _slice_in_background(viewer: ViewerModel, layer: Layer) -> None:
    """Each slice of a lazy result takes seconds, which must not be spent on the GUI thread.

    napari's own switch for this is saved in the user's settings, so it is set for this viewer
    and this layer only.
    """
    viewer._layer_slicer._force_sync = False
    reference = weakref.ref(layer)

    def refresh(*_: Any, **__: Any) -> None:
        if (alive := reference()) is not None and alive.visible:
            alive._clear_extent()
            alive.events.reload(layer=alive)

    layer.refresh = refresh
