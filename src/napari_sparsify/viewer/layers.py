"""Descriptions of layers, which any thread can make, and adding them on the GUI thread."""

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

KEY = "sparsify"  # of the `Record` in a layer's metadata
# A layer that is yet to be added, in the form that napari's readers return: its data, its keywords
# and its kind, such as "image".
Spec: TypeAlias = tuple[Any, dict[str, Any], str]
_DISPLAY_ATTRIBUTES = ("colormap", "contrast_limits", "gamma", "blending")


class Record(TypedDict, total=False):
    """What this plugin notes in the metadata of a layer that it makes."""

    # What the layer shows: "image" for a result, "scan", "kspace", "atoms", "regions", "live" for
    # a temporary layer, or the name of a detail such as "residual".
    role: str
    version: str
    # The layer that it was computed from.
    source: weakref.ref[Layer] | None
    # Python that repeats the job.
    code: str
    settings: Mapping[str, Any]
    metrics: Mapping[str, float] | None
    result: Any
    model: Model
    motion: Motion
    scan: Scan
    # The name of the scan, after which its results are named instead of after the layer.
    name: str
    magnitude: bool
    # The file that a job read the layer from.
    path: str
    # True if the layer has a colormap that needs a colour bar.
    is_map: bool
    # True if the layer is hidden in 3D: it is a 2D picture, or all its slices would be computed.
    flat: bool
    # The exact values, if the layer shows a rough stand-in for them.
    exact: Any
    # The image's axes, and the geometry that the layer had when they were noted.
    axes: Axes
    geometry: Geometry
    # An identifier that the channels of one image share, and the index of this layer's channel.
    channels_of: str
    channel: int


def unwrap(value: Any) -> Any:
    """Return the object behind one of napari's proxies, and any other value as it is.

    napari hands a viewer and its layers to a widget through such proxies.
    """
    return value.__wrapped__ if type(value).__name__.endswith("Proxy") else value


def record_of(layer: Layer | None) -> Record:
    """Return the layer's `Record` itself, or an empty one for None or another plugin's layer."""
    record: Record = {} if layer is None else layer.metadata.get(KEY, {})
    return record


def source_of(layer: Layer) -> Layer | None:
    """Return the layer that this one was computed from, or None if there is none any more."""
    reference = record_of(layer).get("source")
    return None if reference is None else reference()


def path_of(layer: Layer) -> Path | None:
    """Return the absolute path of the file that the layer was read from, if any."""
    name = layer.source.path or record_of(layer).get("path")
    return Path(name).absolute() if name else None


def folder_of(layer: Layer | None) -> Path | None:
    """Return the folder of the layer's file, or else that of its nearest source with a file."""
    while layer is not None:
        if path := path_of(layer):
            return path.parent
        layer = source_of(layer)
    return None


def finest(layer: Layer) -> Source:
    """Return the layer's array at full resolution."""
    return layer.data[0] if getattr(layer, "multiscale", False) else layer.data


def is_picture(layer: Layer) -> bool:
    """True for an Image or Labels layer that can be an input, unlike a map, a mask or atoms."""
    role = record_of(layer).get("role", "image")
    return isinstance(layer, Image | Labels) and role in ("image", "scan")


def channel_layers(layers: Sequence[Layer], layer: Layer) -> list[Layer]:
    """Return those of `layers` that are channels of one image with `layer`, which is among them.

    A layer that is no channel of a larger image gives ``[layer]``.

    For a layer with no record of its channels, they are guessed from how napari splits an image.
    """
    if image := record_of(layer).get("channels_of"):
        # napari copies the record to duplicates, projections and split planes.
        copies: dict[int, list[Layer]] = {}
        for other in layers:
            alike = record_of(other).get("channels_of") == image
            if alike and finest(other).shape == finest(layer).shape:
                copies.setdefault(record_of(other)["channel"], []).append(other)
        if layer not in (twins := copies.get(record_of(layer)["channel"], [])):
            return [layer]
        # Channels with equally many copies are matched in order. Any other gives its original.
        nth = twins.index(layer)
        return [channel[nth if len(channel) == len(twins) else 0] for channel in copies.values()]

    def grid(x: Layer) -> object:
        return finest(x).shape, tuple(x.scale), tuple(x.translate)

    # When napari splits an image, the layers are consecutive, share a grid and differ in colour,
    # and all but the first are additive.
    plain = [x for x in layers if isinstance(x, Image) and not (record_of(x) or x.rgb)]
    images: list[list[Layer]] = []
    for candidate in plain if layer in plain else ():
        last = images[-1] if images else []
        adds = bool(last) and candidate.blending == "additive" and grid(candidate) == grid(last[0])
        if adds and candidate.colormap.name not in [other.colormap.name for other in last]:
            last.append(candidate)
        else:
            images.append([candidate])
    return next((image for image in images if layer in image), [layer])


@dataclass(frozen=True)
class Origin:
    """What new layers inherit from their source layer: its name, geometry and display.

    It is a copy, so a job's thread can use it while the source changes or is deleted.
    """

    name: str | None = None
    geometry: Geometry = field(default_factory=dict)
    # Keywords of an image layer, such as its colormap and contrast limits.
    display: Mapping[str, Any] = field(default_factory=dict)
    # The source's lowest and highest corner in world coordinates, with shape (2, ndim).
    bounds: Any = None
    # The source's arrays, from the finest to the coarsest. It is empty if there is no source.
    levels: Sequence[Source] = ()
    rgb: bool = False
    layer: weakref.ref[Layer] | None = None
    # Entries for the record of every new layer.
    record: Record = field(default_factory=Record)
    # The origin of each source layer, if there are several.
    parts: tuple[Origin, ...] = ()
    # The words that set the run apart from others on the same source. They end each layer's name.
    distinction: str = ""

    @classmethod
    def of(cls, layer: Layer, name: str | None = None) -> Origin:
        """Copy what is needed from `layer`. A `name` replaces that of the layer."""
        layer = unwrap(layer)
        return cls(
            name or record_of(layer).get("name") or layer.name,
            geometry_of_layer(layer),
            {key: getattr(layer, key) for key in _DISPLAY_ATTRIBUTES if isinstance(layer, Image)},
            np.array(layer.extent.world),
            list(layer.data) if getattr(layer, "multiscale", False) else [layer.data],
            bool(getattr(layer, "rgb", False)),
            weakref.ref(layer),
        )

    @classmethod
    def of_layers(cls, layers: Sequence[Layer]) -> Origin:
        """Return the origin of the first layer, with all layers as `parts` if there are several."""
        parts = tuple(map(cls.of, layers))
        return replace(parts[0], parts=parts if len(parts) > 1 else ())

    def placed(self, axes: Axes) -> Origin:
        """Return a copy that takes its geometry and bounds from `axes`.

        It has no `display`, `levels` or `parts`, so the new layers no longer lie on a source's
        pixels.
        """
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
        """Return a copy that also puts the entries of `record` in every new layer's record."""
        return replace(self, record=self.record | record)

    def keywords(self, role: str, title: str, record: Record | None = None) -> dict[str, Any]:
        """Return the keywords "name" and "metadata" for a layer that plays `role` in a result.

        `title` follows the source's name, and `record` has further entries for the layer's record.
        """
        basics: Record = {"role": role, "version": VERSION, "source": self.layer}
        name = ", ".join(filter(None, [f"{self.name or ''} {title}".strip(), self.distinction]))
        return {"name": name or None, "metadata": {KEY: basics | self.record | (record or {})}}

    def image(
        self, data: Any, role: str, title: str, record: Record | None = None, /, **keywords: Any
    ) -> Spec:
        """Describe an image layer of `data` that has exactly the source's geometry.

        `role`, `title` and `record` go to the method `keywords`. Further keywords go to napari.
        """
        noted = self.noting({"geometry": self.geometry}).keywords(role, title, record)
        return data, {"rgb": False, **self.geometry, **noted, **keywords}, "image"

    @property
    def time_axis(self) -> int:
        """The index of a movie's time axis: the one labelled "t" or "time", or else the first."""
        labels = (str(label).lower() for label in self.geometry["axis_labels"])
        return next((at for at, label in enumerate(labels) if label in ("t", "time")), 0)

    def beside(self, shape: Shape, side: int) -> dict[str, Any]:
        """Return geometry keywords that put a picture of `shape` beside the source.

        `side` is 1 for the right and -1 for the left. The picture's longer side becomes as long as
        that of the source's plane. If the source has no `bounds`, there are no keywords.
        """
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
    """Add the layer that `spec` describes, and return it. Call this on the GUI thread.

    Lazy data are sliced in the background, and a flat layer starts hidden in a 3D view. With
    ``select=False``, the selection of layers stays as it was.
    """
    data, keywords, kind = spec
    viewer = unwrap(viewer)
    lazy = is_lazy(data[0] if isinstance(data, list) else data)
    if keywords.get("metadata", {}).get(KEY, {}).get("flat") and viewer.dims.ndisplay == 3:
        keywords = {**keywords, "visible": False}
    # A lazy layer is hidden until it has been added, or napari would slice it on this thread.
    layer = Layer.create(data, {**keywords, "visible": False} if lazy else keywords, kind)
    if lazy and hasattr(viewer, "window"):
        slice_in_background(viewer, layer)
    selected = set(viewer.layers.selection)
    viewer.layers.append(layer)
    layer.visible = keywords.get("visible", True) if lazy else layer.visible
    if not select:
        viewer.layers.selection = selected
    return layer
