"""Taking a layer as an image with its axes, and as an argument of a call."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from napari import layers as napari_layers
from napari.layers import Labels, Layer, Shapes
from skimage.draw import polygon2mask

from ..app.inputs import Input, Later, snapshot
from ..core.arrays import is_lazy
from ..core.axes import Axes, Channel
from ..core.axis_options import resolve_axes, with_role
from ..core.errors import InputError, InputTypeError
from ..core.image import Image, stack_channels
from ..core.types import Array, Shape
from ..io.formats import format_of, read_scenes
from ..io.scenes import hex_colour
from .geometry import as_shown, geometry_of_layer
from .layers import finest, record_of, unwrap
from .shapes import areas_on


def axes_of(layer: Layer) -> Axes:
    """Return the layer's axes: those of its file or result, with any changes made on the layer.

    A layer from another reader gets the axes of its file if Sparsify can read those, and unnamed
    ones otherwise.
    """
    shape, record = tuple(finest(layer).shape), record_of(layer)
    known, before = record.get("axes"), record.get("geometry")
    if known is None or len(known) != len(shape):
        known, before = _axes_in_file(layer.source.path, shape) or Axes.unnamed(shape), None
    elif known.shape != shape:
        known = Axes.of(known.resized(shape).items, known.channels)
    last = len(shape) - 1
    if (rgb := getattr(layer, "rgb", False)) != known.colour:
        known = with_role(known, last, "colour" if rgb else "unknown")
    return as_shown(known, before, geometry_of_layer(layer))


def _axes_in_file(name: str | None, shape: Shape) -> Axes | None:
    """Return the axes of the image of this `shape` in the file `name`, or None if unknown."""
    if name is None or not (path := Path(name)).exists():
        return None
    return _axes_by_shape(path, path.stat().st_mtime_ns).get(shape)


@lru_cache(maxsize=16)
def _axes_by_shape(path: Path, _changed_at: int) -> dict[Shape, Axes]:
    """Return the axes of a file's scenes, which are its separate images, by their shapes.

    `_changed_at` only invalidates the cache.
    """
    try:
        scenes = [s for s in read_scenes(path) if not s.refusal] if format_of(path) else []
    except (InputError, OSError, ImportError, MemoryError):
        return {}  # another reader has opened the pixels, which are usable with no axes
    alike = [[other for other in scenes if other.image.shape == s.image.shape] for s in scenes]
    # Other readers open the first scene. A later scene is identified only if its shape is unique.
    identified = [
        s for s, same in zip(scenes, alike, strict=True) if len(same) == 1 or s is scenes[0]
    ]
    return {scene.image.shape: scene.image.axes for scene in identified}


def image_of(layer: Layer) -> Image:
    """Return an Image or Labels layer as an `Image` at full resolution, without copying pixels.

    If the layer shows a quick stand-in for a lazy result, the image has the exact values.
    """
    if not isinstance(layer, napari_layers.Image | Labels):
        raise InputTypeError(f"{layer.name!r} is a {type(layer).__name__} layer. Choose an image.")
    record, axes = record_of(layer), axes_of(layer)
    settings = record.get("settings", {})
    return Image(
        record.get("exact", finest(layer)),  # a rough layer is only for looking at
        axes,
        layer.name,
        settings=settings,
        scan=record.get("scan"),
        magnitude=record.get("magnitude", False),
        reconstruction=_reconstruction_in(record.get("result"), finest(layer).shape),
    )


def _reconstruction_in(result: Any, shape: Shape) -> Any:
    """Return the reconstruction behind `result`, if a layer of `shape` shows all its pixels."""
    rebuilt = getattr(result, "reconstruction", None)
    return rebuilt if rebuilt is not None and rebuilt.image.size == math.prod(shape) else None


def as_channel(layer: Layer) -> Image:
    """Return the layer's image as one channel, named and coloured as the user has set the layer.

    A Labels layer, or an image that has several channels, is returned as by `image_of`.
    """
    image = image_of(layer)
    if len(image.axes.channels) > 1 or not hasattr(layer, "gamma"):
        return image
    channel = Channel(layer.name, hex_colour(*255 * layer.colormap.colors[-1, :3]))
    for known in image.axes.channels:
        name = known.name if known.name in layer.name else layer.name
        plain = known.colour is None and channel.colour == "#FFFFFF"
        channel = replace(known, name=name, colour=None if plain else channel.colour)
    return replace(image, axes=replace(image.axes, channels=(channel,)))


def image_of_layers(layers: Sequence[Layer]) -> Callable[[], Image]:
    """Read the layers' state now, and return a function that joins them as channels.

    The function may be called on any thread.
    """
    return partial(stack_channels, list(map(as_channel if len(layers) > 1 else image_of, layers)))


@dataclass(frozen=True)
class LayerInput(Input):
    """A layer as an argument of a call.

    `axis_names` overrides the roles of its axes. `among_others` is True if it was given in a list
    of several layers, so that it keeps its name and colour as a channel.
    """

    layer: Layer
    axis_names: str | None = None
    among_others: bool = False

    @property
    def name(self) -> str:
        return str(self.layer.name)

    @property
    def code(self) -> str:
        return f"viewer.layers[{self.name!r}]"

    def image(self) -> Callable[[], Image]:
        image = as_channel(self.layer) if self.among_others else image_of(self.layer)
        if self.axis_names is not None:
            image = replace(image, axes=resolve_axes(image.axes, axis_names=self.axis_names))
        return snapshot(image)

    def model(self) -> Later:
        if (model := record_of(self.layer).get("model")) is None:
            raise InputError(f"The layer {self.name!r} holds no model. Choose a layer of atoms.")
        return lambda: model

    def motion(self) -> Later:
        if (motion := record_of(self.layer).get("motion")) is None:
            raise InputError(f"The layer {self.name!r} holds no motion. Choose one from Register.")
        return lambda: motion

    def anything(self) -> Later:
        """Take a layer of atoms as its `Model`, and any other as an `Image`."""
        return self.model() if "model" in record_of(self.layer) else self.image()

    def region(self, source: Input) -> Later:
        """Return what gives a mask on `source`. Shapes give one 2D mask, for all slices."""
        region = self.layer
        if not isinstance(region, Shapes) or not isinstance(source, LayerInput):
            return super().region(source)
        target = source.layer
        outlines = [corners for corners, _ in areas_on(region, target)]
        return partial(_filled, finest(target).shape[: target.ndim][-2:], outlines)


def edition_of(layer: Layer) -> object:
    """Return checksums that change when a Labels layer is painted or a Shapes layer is edited.

    Edits of any other layer, or of lazy labels, are not noticed.
    """
    if not isinstance(layer, Shapes | Labels):
        return []
    parts = layer.data if isinstance(layer, Shapes) else [finest(layer)]
    return [is_lazy(part) or zlib.crc32(np.ascontiguousarray(part).data) for part in parts]


def with_inputs(value: Any, axis_names: str | None = None) -> Any:
    """Return an argument with a `LayerInput` in place of each layer, also inside a list.

    `axis_names` overrides the roles of those layers' axes. A tuple that holds layers becomes a
    list.
    """
    value = unwrap(value)
    if isinstance(value, list | tuple) and any(isinstance(unwrap(x), Layer) for x in value):
        items = [with_inputs(item, axis_names) for item in value]
        several = len(items) > 1
        return [replace(x, among_others=several) if isinstance(x, LayerInput) else x for x in items]
    return LayerInput(value, axis_names) if isinstance(value, Layer) else value


def _filled(shape: Shape, outlines: Sequence[Array]) -> Array:
    """Return a boolean mask of `shape` that is True inside any of the `outlines`.

    Each is (corners, 2), in rows and columns.
    """
    mask = np.zeros(shape, bool)
    for outline in outlines:
        mask |= polygon2mask(shape, outline)
    return mask
