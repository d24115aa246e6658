"""An array with its axes, and making one of whatever a user passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from .arrays import as_dask, as_source, is_lazy
from .axes import Axes, Axis, Channel
from .errors import InputError
from .libraries import da
from .types import Array, Shape, Source


@dataclass(frozen=True, eq=False, repr=False)
class Image(NDArrayOperatorsMixin):
    """An array that knows its axes. It acts as its `data`, and arithmetic keeps the axes.

    Attributes
    ----------
    data
        A NumPy array, or a dask array that is read as it is needed.
    axes
        The `Axes` of `data`.
    name
        Its name, such as that of its file or layer. It may be empty.
    coarser
        The lower-resolution levels of a multiscale image, as arrays, from finest to coarsest.
    settings
        The settings that were saved with it, if it is a result of this package.
    scan
        The MRI `Scan`, with its k-space, that it shows, if any.
    magnitude
        Whether its file says that the values are an MRI scan's magnitudes.
    notes
        Sentences on anything in its file that was left out or is in doubt.
    reconstruction
        The MRI `Reconstruction` that it is or was made from, if any.
    """

    data: Source
    axes: Axes
    name: str = ""
    coarser: tuple[Source, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    scan: Any = None
    magnitude: bool = False
    notes: tuple[str, ...] = ()
    reconstruction: Any = None

    @property
    def shape(self) -> Shape:
        """The shape of `data`."""
        return tuple(self.data.shape)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "data":
            raise AttributeError(name)
        return getattr(self.data, name)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        """Follow NumPy, for which an array of several values is neither true nor false."""
        return bool(self.data)

    def __getitem__(self, key: Any) -> Any:
        """Return ``data[key]``: a plain array, with no axes."""
        return self.data[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(np.asarray(self.data), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Apply a NumPy ufunc to the data. A result of the same shape is an `Image` again.

        It keeps the axes and the name, but not the settings, scan, notes or coarser levels.
        """
        # ``image -= 1`` makes a new image, and leaves the file's or layer's pixels as they are.
        if any(isinstance(out, Image) for out in options.get("out", ())):
            del options["out"]
        plain = [value.data if isinstance(value, Image) else value for value in inputs]
        values = getattr(ufunc, method)(*plain, **options)
        if "out" in options or getattr(values, "shape", None) != self.shape:
            return values
        # An MRI magnitude that is only scaled by a number keeps its Rician noise floor.
        scaled = ufunc is np.multiply or (ufunc is np.divide and inputs[0] is self)
        magnitude = self.magnitude and scaled and any(np.ndim(operand) == 0 for operand in plain)
        return Image(values, self.axes, self.name, magnitude=magnitude and values.dtype.kind != "c")

    def astype(self, dtype: DTypeLike, **options: Any) -> Image:
        """Return the image converted to `dtype`, with the same axes and name."""
        return Image(
            self.data.astype(dtype, **options), self.axes, self.name, magnitude=self.magnitude
        )

    def __repr__(self) -> str:
        return f"Image({self.name!r}, {self.data.dtype}, {self.axes})"


# The converters that `as_image` tries, to which the file formats add. Each returns an image for
# the objects that it knows, and otherwise None.
ADAPTERS: list[Callable[[Any], Image | None]] = []


def as_image(value: Any, name: str = "image") -> Image:
    """Return an array, `Image`, result, `DataArray`, OME-Zarr group or file as an `Image`.

    A plain array gets unnamed axes. `name` is what error messages call the argument.
    """
    if isinstance(getattr(value, "axes", None), Axes) and not isinstance(value, Image):
        settings = getattr(value, "saved_settings", {})
        origin = getattr(value, "reconstruction", None)
        value = Image(value.image, value.axes, settings=settings, reconstruction=origin)
    elif hasattr(value, "dims") and hasattr(value, "coords"):
        value = Image(value.data, _axes_of_data_array(value), str(value.name or ""))
    value = next(filter(lambda image: image is not None, (a(value) for a in ADAPTERS)), value)
    if isinstance(value, Image):
        return replace(value, data=as_source(value.data, name))
    source = as_source(value, name)
    return Image(source, Axes.unnamed(source.shape))


def in_grey(image: Image) -> Image:
    """Return the float32 mean of a colour image's red, green and blue. Others are unchanged."""
    if not image.axes.colour:
        return image
    values = image[..., :3].mean(axis=-1, dtype=np.float32)
    return Image(values, image.axes.picked(range(len(image.axes) - 1)), image.name)


def stack_channels(images: Sequence[Image]) -> Image:
    """Stack images as the channels of one image. A single image is returned as it is.

    They must have the same shape, steps and origin, and no channel or colour axis. The new axis
    goes at the first one's `channel_place`, and the name is the words that all their names share.
    """
    first, *others = images
    if not others:
        return first
    grids = [[(a.size, a.step, a.unit, a.origin) for a in image.axes] for image in images]
    for image, grid in zip(images, grids, strict=True):
        if image.axes.having("channel", "colour"):
            raise InputError(f"{image.name!r} has channels of its own. Take it by itself.")
        if grid != grids[0]:
            raise InputError(
                f"{first.name!r} and {image.name!r} differ in shape, scale or position, so they "
                "are not channels of one image. Take them one at a time."
            )
    place = first.axes.channel_place
    channels = tuple((*image.axes.channels, Channel(image.name))[0] for image in images)
    axes = first.axes.inserted(place, Axis.named("c", len(images)))
    spanned = tuple(axis + (axis >= place) for axis in first.axes.spanned)
    parts = [image.data for image in images]
    lazy = any(map(is_lazy, parts))
    data = da.stack(list(map(as_dask, parts)), place) if lazy else np.stack(parts, place)
    words = [image.name.split() for image in images]
    name = " ".join(word for word in words[0] if all(word in name_words for name_words in words))
    axes = replace(axes, channels=channels, spanned=spanned)
    return Image(
        data, axes, name, settings=first.settings, magnitude=all(i.magnitude for i in images)
    )


def _axes_of_data_array(array: Any) -> Axes:
    """Return the axes that the dimensions and coordinates of an xarray `DataArray` describe.

    Coordinates that merely count from 0 give no step. Dates and durations become seconds, and a
    channel axis's coordinates become the channels' names. A scalar coordinate for a depth or a time
    becomes an omitted axis, unless it is 0.
    """
    channels: list[Channel] = []

    def axis_of(name: Any, size: int) -> Axis:
        axis = Axis.named(str(name), size)
        if name not in array.coords:
            return axis
        coordinate = array.coords[name]
        values = np.atleast_1d(coordinate.values)
        unit = coordinate.attrs.get("units", coordinate.attrs.get("unit"))
        is_index = unit is None and np.array_equal(values, np.arange(size))
        if axis.role == "channel" and not is_index:
            channels[:] = [Channel(str(value)) for value in values]
        elif values.dtype.kind in "mM":
            since = values - values[0] if values.dtype.kind == "M" else values
            return Axis.at(str(name), since / np.timedelta64(1, "s"), "s")
        elif values.dtype.kind in "iuf" and not is_index:
            return Axis.at(str(name), values, unit and str(unit))
        return axis

    scalars = [axis_of(name, 1) for name, values in array.coords.items() if values.ndim == 0]
    items = [axis_of(name, size) for name, size in zip(array.dims, array.shape, strict=True)]
    present = {axis.role for axis in items}
    omitted = [a for a in scalars if a.origin and a.role in {"z", "series"} - present]
    return Axes.of(items, channels, omitted=tuple(omitted))
