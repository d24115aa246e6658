"""Users' arrays: what counts as an image, which axes are which, and bounded reading."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import dask
import dask.array as da
import numpy as np
from dask.base import is_dask_collection

from .checks import whole_number
from .errors import InputError, InputTypeError
from .patches import even_size
from .types import Array, Region, Shape, Source

ChannelAxis: TypeAlias = int | Literal["auto"] | None
_MANY_CHUNKS = 2000


def as_source(image: Any, name: str = "image") -> Source:
    """Unwrap and check an image without reading it."""
    if hasattr(image, "dims") and hasattr(image, "data"):  # xarray
        image = image.data
    elif hasattr(image, "__dataclass_fields__") and hasattr(image, "image"):  # one of our results
        image = image.image
    if isinstance(image, str | bytes) or hasattr(image, "__fspath__"):
        raise InputTypeError(f"{name} must be an array, not a path. Read the file first.")
    if hasattr(image, "as_layer_data_tuple") or hasattr(image, "shapes"):
        raise InputTypeError(
            f"{name} is a napari layer or pyramid. Use submit(viewer, function, layer), or pass "
            "layer.data (layer.data[0] if it is multiscale)."
        )
    if not isinstance(image, np.ndarray) and not is_lazy(image):
        image = np.asarray(image)
    if np.dtype(image.dtype).kind not in "biufc":
        raise InputTypeError(f"{name} must hold numbers, not {image.dtype}.")
    if not all(size > 0 for size in image.shape):
        raise InputError(f"{name} has shape {image.shape}: every axis needs a known size above 0.")
    return image


def is_lazy(image: Any) -> bool:
    """Whether the array lives outside memory: dask, zarr, HDF5 or a memory map."""
    on_disk = isinstance(image, np.memmap) and image.filename is not None
    return on_disk or (hasattr(image, "chunks") and hasattr(image, "dtype"))


def output_dtype(dtype: Any) -> np.dtype[Any]:
    """Single precision, or double for double input."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize == 8 else np.complex128)
    return np.dtype(np.float64 if dtype.kind == "f" and dtype.itemsize >= 8 else np.float32)


def load(part: Source) -> Array:
    """Bring a slice of a source into memory."""
    if is_dask_collection(part):
        scheduler: Any = "synchronous"
        if _held_by_cluster(part):  # such data has to come through it, on its workers too
            from distributed import get_client

            scheduler = get_client().get
        part = part.compute(scheduler=scheduler)
    return np.ma.asarray(part) if isinstance(part, np.ma.MaskedArray) else np.asarray(part)


def read(source: Source, key: Region) -> Array:
    """``source[key]`` in memory, at a cost that does not grow with a dask array's chunk count."""
    many = isinstance(source, da.Array) and source.npartitions > _MANY_CHUNKS
    if not many or _held_by_cluster(source) or isinstance(source._meta, np.ma.MaskedArray):
        return load(source[key])
    # Slicing would make a new graph, and dask would list all its keys again for every read.
    spans, inside = [], []
    for span, sizes in zip(key, source.chunks, strict=True):
        ends = np.cumsum(sizes)
        first, last = np.searchsorted(ends, [span.start, span.stop - 1], "right").tolist()
        spans.append(range(first, last + 1))
        start = span.start - (ends[first] - sizes[first])
        inside.append(slice(start, start + span.stop - span.start))
    keys = np.empty([len(span) for span in spans], object)
    for place in np.ndindex(keys.shape):
        keys[place] = (source.name, *(span[i] for span, i in zip(spans, place, strict=True)))
    chunks = dask.get(source.dask.cull(set(keys.flat)), keys.tolist())
    return np.asarray(da.core.concatenate3(chunks)[tuple(inside)])


def as_dask(source: Source, chunks: Any = None) -> da.Array:
    if isinstance(source, da.Array):
        return source if chunks is None else source.rechunk(chunks)
    # Through a wrapper, dask neither hashes nor copies the array.
    return da.from_array(
        _Unread(source), chunks or "auto", name=False, meta=np.empty(0, source.dtype)
    )


class _Unread:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.shape, self.dtype, self.ndim = source.shape, source.dtype, len(source.shape)

    def __getitem__(self, key: Region) -> Array:
        return np.asarray(self.source[key])


class Cached:
    """A source that keeps its latest reads, and answers from any that contains the request."""

    def __init__(self, source: Source) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self._source = source
        self._reads: deque[tuple[Region, Array]] = deque(maxlen=160)

    def __getitem__(self, key: Region) -> Array:
        for held, values in tuple(self._reads):
            pairs = list(zip(key, held, strict=True))
            if all(old.start <= new.start and new.stop <= old.stop for new, old in pairs):
                return values[tuple(slice(n.start - o.start, n.stop - o.start) for n, o in pairs)]
        values = read(self._source, key)
        self._reads.append((key, values))
        return values


def _held_by_cluster(array: Any) -> bool:
    layers = [layer for layer in array.dask.layers.values() if layer.is_materialized()]
    return any(hasattr(next(iter(layer.values()), None), "client") for layer in layers)


def as_double(values: Array) -> Array:
    """A double-precision copy in which masked and infinite values are NaN."""
    double = np.array(values, np.complex128 if values.dtype.kind == "c" else np.float64, order="C")
    if values.dtype.kind in "fc" or np.ma.is_masked(values):
        double[~np.isfinite(double) | np.ma.getmaskarray(values)] = np.nan
    return double


@dataclass(frozen=True)
class Layout:
    """The role of each axis of an array.

    A *slice* is what one index of the batch axes selects: the patch axes, plus the channel axis
    if that is colour. Channels that are not colour are a batch axis.
    """

    shape: Shape
    axes: tuple[int, ...]
    channel_axis: int | None
    colour: bool

    @classmethod
    def of(
        cls,
        shape: Shape,
        axes: Sequence[int] | None = None,
        channel_axis: ChannelAxis = "auto",
        rgb: bool | None = None,
    ) -> Layout:
        ndim = len(shape)
        if ndim < 2:
            raise InputError(f"An image needs at least two axes; this has shape {shape}.")

        def position(name: str, axis: object) -> int:
            return whole_number(name, axis, -ndim, ndim - 1) % ndim

        if axes is not None and not isinstance(axes, Sequence | np.ndarray):
            raise InputTypeError(f"axes must list two or three axes, such as (1, 2), not {axes!r}.")
        spanned = None if axes is None else sorted(position("axes", axis) for axis in axes)
        if rgb and (ndim < 3 or shape[-1] not in (3, 4)):
            raise InputError(f"rgb=True needs a last axis of 3 or 4, but the shape is {shape}.")
        if isinstance(channel_axis, str) and channel_axis == "auto":
            looks_rgb = ndim > 2 and shape[-1] in (3, 4) and min(shape[-3:-1]) > 30
            colour = looks_rgb and ndim - 1 not in (spanned or ()) if rgb is None else rgb
            channel = ndim - 1 if colour else None
        else:
            channel = None if channel_axis is None else position("channel_axis", channel_axis)
            if rgb and channel != ndim - 1:
                raise InputError("With rgb=True the channels are the last axis: omit channel_axis.")
            colour = channel == ndim - 1 and shape[-1] == 3 if rgb is None else rgb
        if spanned is None:
            spanned = [a for a in range(ndim) if a != channel and shape[a] > 1][-2:]
        elif len(set(spanned)) != len(spanned) or len(spanned) not in (2, 3):
            raise InputError(f"axes must be two or three different axes, not {axes}.")
        elif channel in spanned:
            raise InputError(f"Axis {channel} is both in axes and the channel_axis. Choose one.")
        spanned = [axis for axis in spanned if shape[axis] > 1]
        if len(spanned) < 2:
            raise InputError(
                f"An image of shape {shape} is too small: patches need two axes longer than 1."
            )
        return cls(tuple(int(n) for n in shape), tuple(spanned), channel, colour)

    @property
    def spatial_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def plane_axes(self) -> tuple[int, ...]:
        """The two patch axes that make a frame: the last two, unless one of them is thin."""
        if min(self.spatial_shape[-2:]) >= 16:
            return self.axes[-2:]
        return tuple(sorted(sorted(self.axes, key=lambda axis: self.shape[axis])[-2:]))

    def depth_first(self) -> Layout:
        """The same layout, with slices read so that their last two axes are `plane_axes`."""
        depth = tuple(axis for axis in self.axes if axis not in self.plane_axes)
        return replace(self, axes=depth + self.plane_axes)

    @property
    def batch_axes(self) -> tuple[int, ...]:
        taken = (*self.axes, self.channel_axis) if self.colour else self.axes
        return tuple(axis for axis in range(len(self.shape)) if axis not in taken)

    @property
    def batch_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.batch_axes)

    def channel_of(self, index: Shape) -> int:
        """Which separate channel the slice at `index` belongs to."""
        if self.channel_axis is None or self.colour:
            return 0
        return index[self.batch_axes.index(self.channel_axis)]

    def key(self, index: Shape, region: Region) -> Region:
        """The slices, one an axis, that select `region` of the slice at `index`."""
        key = [slice(0, size) for size in self.shape]
        for axis, place in zip(self.batch_axes, index, strict=True):
            key[axis] = slice(place, place + 1)
        for axis, span in zip(self.axes, region, strict=True):
            key[axis] = span
        return tuple(key)

    def channels_first(self, part: Array) -> Array:
        """A view of ``array[self.key(...)]`` as (channels, *patch axes), without alpha."""
        colour = (len(self.shape) - 1,) if self.colour else ()
        part = part.transpose(*self.batch_axes, *colour, *self.axes)[(0,) * len(self.batch_axes)]
        view: Array = part[:3] if self.colour else part[None]
        return view

    def read(self, source: Source, index: Shape, region: Region) -> Array:
        """Double-precision (channels, *patch axes); NaN wherever there is no valid value."""
        return self.unpack(read(source, self.key(index, region)))

    def unpack(self, part: Source) -> Array:
        return as_double(self.channels_first(load(part)))

    def sample_indices(self, count: int) -> list[Shape]:
        """Up to `count` slices, spread over all batch axes."""
        total = math.prod(self.batch_shape)
        if total <= count:
            return list(np.ndindex(self.batch_shape))
        # Random within even strata: a plain stride could meet one channel only.
        jitter = np.random.default_rng(0).random(count)
        picks = np.unique(((np.arange(count) + jitter) * total / count).astype(np.int64))
        return [tuple(int(i) for i in np.unravel_index(p, self.batch_shape)) for p in picks]

    def sample_regions(self, pixels: int) -> list[Region]:
        """The whole slice, or windows spread over it that hold about `pixels` together."""
        shape = self.spatial_shape
        if math.prod(shape) <= pixels:
            return [tuple(slice(0, size) for size in shape)]
        size = even_size(shape, (256, 256) if len(shape) == 2 else (16, 128, 128))
        grid = tuple(math.ceil(n / side) for n, side in zip(shape, size, strict=True))
        # The central window comes first: it is the likeliest to hold the specimen.
        corners = [tuple((n - side) // 2 for n, side in zip(shape, size, strict=True))]
        cells = Layout(grid, (), None, False).sample_indices(max(pixels // math.prod(size) - 1, 1))
        corners += [tuple(map(min, np.multiply(c, size), np.subtract(shape, size))) for c in cells]
        return [
            tuple(slice(int(c), int(c) + side) for c, side in zip(corner, size, strict=True))
            for corner in dict.fromkeys(corners)
        ]
