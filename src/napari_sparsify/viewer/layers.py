"""Describing layers off the GUI thread, and adding them on it."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from ..core.arrays import is_lazy
from ..core.axes import Axes
from ..core.files import VERSION
from ..core.types import Shape, Source
from ..models.model import Model
from ..motion.motion import Motion
from ..mri.scan import Scan
from .geometry import Geometry, geometry_of_axes, geometry_of_layer
from .slicing import slice_in_background

KEY = "sparsify"
# What napari's readers return: the data, its keywords and the kind of layer.
Spec: TypeAlias = tuple[Any, dict[str, Any], str]
_DISPLAY = ("colormap", "contrast_limits", "gamma", "blending")


class Record(TypedDict, total=False):
    """What this plugin notes in the metadata of a layer that it makes."""

    role: str
    version: str
    source: weakref.ref[Layer] | None
    code: str
    settings: Mapping[str, Any]
    metrics: Mapping[str, float] | None
    result: Any
    model: Model
    motion: Motion
    scan: Scan
    # The scan's own name, which its results take in place of the layer's.
    name: str
    magnitude: bool
    # The file that a job has read it from.
    path: str
    # Whether its colours need a colour bar.
    is_map: bool
    # Whether it is hidden in 3D: a flat picture, or one whose every slice would be computed.
    flat: bool
    # Of a layer that shows a rough stand-in: what it stands for.
    exact: Any
    # The image's axes, which hold for as long as the layer has this geometry.
    axes: Axes
    geometry: Geometry
    # The same for the layers that are channels of one image.
    channels_of: str
    channel: int


def unwrap(value: Any) -> Any:
    """The object behind the proxy through which napari hands a viewer to a widget."""
    return value.__wrapped__ if type(value).__name__.endswith("Proxy") else value


def record_of(layer: Layer | None) -> Record:
    record: Record = {} if layer is None else layer.metadata.get(KEY, {})
    return record


def source_of(layer: Layer) -> Layer | None:
    reference = record_of(layer).get("source")
    return None if reference is None else reference()


def path_of(layer: Layer) -> Path | None:
    """The file that it was read from."""
    name = layer.source.path or record_of(layer).get("path")
    return Path(name).absolute() if name else None


def folder_of(layer: Layer | None) -> Path | None:
    """Of the file that it, or its source, was read from."""
    while layer is not None:
        if path := path_of(layer):
            return path.parent
        layer = source_of(layer)
    return None


def finest(layer: Layer) -> Source:
    """The layer's array at full resolution."""
    return layer.data[0] if getattr(layer, "multiscale", False) else layer.data


def is_picture(layer: Layer) -> bool:
    """Whether a layer is something to work on, and not one of our by-products."""
    role = record_of(layer).get("role", "image")
    return isinstance(layer, Image | Labels) and role in ("image", "scan")


def channel_layers(layers: Sequence[Layer], layer: Layer) -> list[Layer]:
    """Those that are channels of one image with `layer`, or just that layer."""
    if image := record_of(layer).get("channels_of"):
        # napari copies the record to duplicates, projections and split planes.
        copies: dict[int, list[Layer]] = {}
        for other in layers:
            alike = record_of(other).get("channels_of") == image
            if alike and finest(other).shape == finest(layer).shape:
                copies.setdefault(record_of(other)["channel"], []).append(other)
        if layer not in (mine := copies.get(record_of(layer)["channel"], [])):
            return [layer]
        return [own[mine.index(layer) * (len(own) == len(mine))] for own in copies.values()]

    def grid(own: Layer) -> object:
        return finest(own).shape, tuple(own.scale), tuple(own.translate)

    # napari splits an image into layers of one grid, in other colours, that add to the first.
    plain = [own for own in layers if isinstance(own, Image) and not (record_of(own) or own.rgb)]
    images: list[list[Layer]] = []
    for own in plain if layer in plain else ():
        last = images[-1] if images else []
        adds = bool(last) and own.blending == "additive" and grid(own) == grid(last[0])
        if adds and own.colormap.name not in [other.colormap.name for other in last]:
            last.append(own)
        else:
            images.append([own])
    return next((image for image in images if layer in image), [layer])


@dataclass(frozen=True)
class Origin:
    """What new layers need to know of their source, copied so that it may change or go."""

    name: str | None = None
    geometry: Geometry = field(default_factory=dict)
    display: Mapping[str, Any] = field(default_factory=dict)
    # The source's lowest and highest corner in the world.
    bounds: Any = None
    levels: Sequence[Source] = ()
    rgb: bool = False
    layer: weakref.ref[Layer] | None = None
    record: Record = field(default_factory=Record)
    # One for each source, if there are several.
    parts: tuple[Origin, ...] = ()
    # What sets the run apart from others on the same source.
    distinction: str = ""

    @classmethod
    def of(cls, layer: Layer, name: str | None = None) -> Origin:
        layer = unwrap(layer)
        return cls(
            name or record_of(layer).get("name") or layer.name,
            geometry_of_layer(layer),
            {key: getattr(layer, key) for key in _DISPLAY if isinstance(layer, Image)},
            np.array(layer.extent.world),
            list(layer.data) if getattr(layer, "multiscale", False) else [layer.data],
            bool(getattr(layer, "rgb", False)),
            weakref.ref(layer),
        )

    @classmethod
    def of_layers(cls, layers: Sequence[Layer]) -> Origin:
        parts = tuple(map(cls.of, layers))
        return replace(parts[0], parts=parts if len(parts) > 1 else ())

    def placed(self, axes: Axes) -> Origin:
        """With the geometry of these axes, in place of a source layer's."""
        items = axes.items[: len(axes) - axes.colour]
        ends = [[a.origin, a.origin + (a.step or 1) * (a.size - 1)] for a in items]
        bounds = np.sort(np.transpose(ends), axis=0)
        return replace(
            self,
            geometry=geometry_of_axes(axes),
            bounds=bounds,
            rgb=axes.colour,
            display={},
            levels=(),
            parts=(),
        )

    def noting(self, record: Record) -> Origin:
        return replace(self, record=self.record | record)

    def keywords(self, role: str, title: str, record: Record | None = None) -> dict[str, Any]:
        """The name and metadata of a layer that plays `role` in a result."""
        own: Record = {"role": role, "version": VERSION, "source": self.layer}
        name = ", ".join(filter(None, [f"{self.name or ''} {title}".strip(), self.distinction]))
        return {"name": name or None, "metadata": {KEY: own | self.record | (record or {})}}

    def image(
        self, data: Any, role: str, title: str, record: Record | None = None, /, **keywords: Any
    ) -> Spec:
        """An image layer that lies exactly on the source."""
        noted = self.noting({"geometry": self.geometry}).keywords(role, title, record)
        return data, {"rgb": False, **self.geometry, **noted, **keywords}, "image"

    @property
    def time_axis(self) -> int:
        """Of a movie: the axis that is labelled as time, or else the first."""
        labels = (str(label).lower() for label in self.geometry["axis_labels"])
        return next((at for at, label in enumerate(labels) if label in ("t", "time")), 0)

    def beside(self, shape: Shape, side: int) -> dict[str, Any]:
        """Geometry for a picture right (1) or left (-1) of the source, as large as that."""
        if self.bounds is None:
            return {}
        n = len(shape)
        low, high = self.bounds[:, -n:]
        step = float(np.max((high - low)[-2:]) or 1) / max(shape[-2:])
        scale = np.array([*self.geometry["scale"][-n:-2], step, step])
        gap = 0.04 * (high[-1] - low[-1]) + step
        left = high[-1] + gap if side > 0 else low[-1] - gap - step * (shape[-1] - 1)
        inherited = {key: self.geometry[key][-n:] for key in ("units", "axis_labels")}
        return {"scale": scale, "translate": [*low[:-2], low[-2] + step / 2, left], **inherited}


def add_layer(viewer: ViewerModel, spec: Spec, *, select: bool = True) -> Layer:
    data, keywords, kind = spec
    viewer = unwrap(viewer)
    lazy = is_lazy(data[0] if isinstance(data, list) else data)
    keywords = (
        {**keywords, "visible": False}
        if keywords.get("metadata", {}).get(KEY, {}).get("flat") and viewer.dims.ndisplay == 3
        else keywords
    )
    layer = Layer.create(data, {**keywords, "visible": False} if lazy else keywords, kind)
    if lazy and hasattr(viewer, "window"):
        slice_in_background(viewer, layer)
    selected = set(viewer.layers.selection)
    viewer.layers.append(layer)
    layer.visible = keywords.get("visible", True) if lazy else layer.visible
    if not select:
        viewer.layers.selection = selected
    return layer
