"""Users' arrays: checking them, reading parts of them, and arithmetic on regions."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from .errors import InputError, InputTypeError
from .libraries import da, dask, is_dask
from .types import Array, Region, Shape, Source

# A dask array with more chunks than this is too slow to slice or rechunk through dask itself.
MANY_CHUNKS = 2000
# How many reads `Cached` keeps: enough for all the regions of one sample of an image.
_CACHED_READS = 160


def as_source(image: Any, name: str = "image") -> Source:
    """Return the array in a result, `Image`, `DataArray` or array-like. A lazy one is not read.

    Paths, napari layers, empty arrays and arrays of anything but numbers are refused, with a
    message that calls the argument `name`.
    """
    if hasattr(image, "__dataclass_fields__") and hasattr(image, "image"):  # one of our results
        image = image.image
    elif hasattr(image, "data") and (hasattr(image, "dims") or hasattr(image, "coarser")):
        image = image.data  # a DataArray or an Image
    if isinstance(image, str | bytes) or hasattr(image, "__fspath__"):
        raise InputTypeError(f"{name} must be an array, not a path. Open it with read_image.")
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
    """True if the array lives outside memory: dask, zarr, HDF5 or a memory map."""
    on_disk = isinstance(image, np.memmap) and image.filename is not None
    return on_disk or (hasattr(image, "chunks") and hasattr(image, "dtype"))


def output_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the type of the result for an input of this `dtype`.

    Complex input gives a complex type, and any other a float. It has double precision only if the
    input does, so all integers give float32.
    """
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize == 8 else np.complex128)
    return np.dtype(np.float64 if dtype.kind == "f" and dtype.itemsize >= 8 else np.float32)


def load(part: Source) -> Array:
    """Return a source, or a part of one, as a NumPy array. A masked array keeps its mask.

    A dask array is computed on this thread alone, unless its data are held by a cluster.
    """
    if hasattr(part, "__dask_graph__") and dask.is_dask_collection(part):
        scheduler: Any = "synchronous"
        if _held_by_cluster(part):  # only the cluster can supply these, even on its own workers
            from distributed import get_client

            scheduler = get_client().get
        part = part.compute(scheduler=scheduler)
    return np.ma.asarray(part) if isinstance(part, np.ma.MaskedArray) else np.asarray(part)


def read(source: Source, key: Region) -> Array:
    """Return ``source[key]`` in memory, at a cost that does not grow with a dask array's chunks.

    `key` has a slice with a start and a stop for every axis.
    """
    many = is_dask(source) and source.npartitions > MANY_CHUNKS
    if not many or _held_by_cluster(source) or isinstance(source._meta, np.ma.MaskedArray):
        return load(source[key])
    # Slicing would make a new graph, and dask would list all its keys again for every read.
    spans = []
    for span, sizes in zip(key, source.chunks, strict=True):
        ends = np.cumsum(sizes)
        first, last = np.searchsorted(ends, [span.start, span.stop - 1], "right").tolist()
        starts = {n: int(ends[n] - sizes[n]) for n in range(first, last + 1)}
        spans.append([(n, slice(max(span.start - s, 0), span.stop - s)) for n, s in starts.items()])
    # Each chunk is cropped as soon as it is read, so that a small window through many frames does
    # not keep all their chunks in memory.
    keys, cuts = np.empty([len(span) for span in spans], object), {}
    for place in np.ndindex(keys.shape):
        numbers, inside = zip(*(span[i] for span, i in zip(spans, place, strict=True)), strict=True)
        keys[place] = (f"cut-{source.name}", *numbers)
        cuts[keys[place]] = (da.chunk.getitem, (source.name, *numbers), inside)
    graph = source.dask.cull({chunk for _, chunk, _ in cuts.values()})
    return np.asarray(da.core.concatenate3(dask.get({**graph, **cuts}, keys.tolist())))


def as_dask(source: Source, chunks: Any = None) -> da.Array:
    """Return the source as a dask array, without reading it, and with these `chunks` if given.

    `chunks` takes any form that dask's ``rechunk`` does.
    """
    if is_dask(source):
        return source if chunks is None else source.rechunk(chunks)
    # Through a wrapper, dask neither hashes nor copies the array.
    return da.from_array(
        _OpaqueSource(source), chunks or "auto", name=False, meta=np.empty(0, source.dtype)
    )


class _OpaqueSource:
    """Shows dask only a source's shape, type and slicing."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.shape, self.dtype, self.ndim = source.shape, source.dtype, len(source.shape)

    def __getitem__(self, key: Region) -> Array:
        return np.asarray(self.source[key])


def region_shape(key: Region) -> Shape:
    """Return the shape of what a region selects."""
    return tuple(span.stop - span.start for span in key)


def along_axis(key: Region, axis: int, span: slice) -> Region:
    """Return `key` with its slice along `axis` replaced by `span`."""
    return (*key[:axis], span, *key[axis + 1 :])


def contains(outer: Region, inner: Region) -> bool:
    """True if the region `inner` lies wholly inside `outer`."""
    return all(o.start <= i.start and i.stop <= o.stop for o, i in zip(outer, inner, strict=True))


def overlap(first: Region, second: Region) -> Region:
    """Return the intersection of two regions, or ``()`` if they do not meet."""
    pairs = zip(first, second, strict=True)
    both = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    return both if all(span.start < span.stop for span in both) else ()


def relative_region(inner: Region, outer: Region) -> Region:
    """Return the region that selects ``array[inner]`` from ``array[outer]``."""
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(i.start - o.start, i.stop - o.start) for i, o in pairs)


class Cached:
    """A source that keeps its latest reads, and serves a request from any that contains it.

    Its keys are regions. Treat the values as read-only, since they are what it keeps.
    """

    def __init__(self, source: Source) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self._source = source
        self._reads: deque[tuple[Region, Array]] = deque(maxlen=_CACHED_READS)

    def __getitem__(self, key: Region) -> Array:
        for held, values in tuple(self._reads):
            if contains(held, key):
                return values[relative_region(key, held)]
        values = read(self._source, key)
        self._reads.append((key, values))
        return values


def _held_by_cluster(array: Any) -> bool:
    """True if a dask array's graph holds futures, as it does once it is persisted on a cluster."""
    layers = [layer for layer in array.dask.layers.values() if layer.is_materialized()]
    return any(hasattr(next(iter(layer.values()), None), "client") for layer in layers)


def as_double(values: Array) -> Array:
    """Return a C-ordered copy in double precision, in which masked and infinite values are NaN."""
    double = np.array(values, np.complex128 if values.dtype.kind == "c" else np.float64, order="C")
    if values.dtype.kind in "fc" or np.ma.is_masked(values):
        double[~np.isfinite(double) | np.ma.getmaskarray(values)] = np.nan
    return double
