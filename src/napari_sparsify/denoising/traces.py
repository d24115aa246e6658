"""The values along a series at one pixel, or their mean over a mask."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.arrays import as_double, load
from ..core.checks import whole_number
from ..core.errors import InputError, InputTypeError
from ..core.types import Array, Region, Shape, Source


def point_key(shape: Shape, series: int, pixel: Sequence[int], frame: int) -> Region:
    """Check a user's `pixel` and `frame`, and return the key of that point in an array of `shape`.

    `pixel` has an index for every axis but `series`. Negative indices count from the end.
    """
    key = _pixel_key(np.asarray(pixel), (*shape[:series], *shape[series + 1 :]))
    key.insert(series, _span_at("frame", frame, shape[series]))
    return tuple(key)


def trace_region(
    shape: Shape, series: int, where: Sequence[int] | Array, frames: slice
) -> tuple[Region, Array]:
    """Check the arguments of `Denoised.traces`, and return what they select in a movie of `shape`.

    That is the key of a box around the pixels, and a boolean mask of them in that box. The mask
    has every axis but `series`.
    """
    frame_shape = (*shape[:series], *shape[series + 1 :])
    mask = np.asarray(where)
    if not isinstance(frames, slice):
        raise InputTypeError(f"frames must be a slice, such as slice(100, 200), not {frames!r}.")
    if mask.dtype != bool:
        key = _pixel_key(mask, frame_shape)
        mask = np.ones([1] * len(frame_shape), bool)
    elif mask.shape == frame_shape and mask.any():
        key = list(ndimage.find_objects(mask.view(np.uint8))[0])
        mask = mask[tuple(key)]
    else:
        raise InputError(f"The mask must have shape {frame_shape}, and mark at least one pixel.")
    key.insert(series, frames)
    return tuple(key), mask


def mean_trace(movie: Source, series: int, key: Region, mask: Array) -> Array:
    """Return a movie's mean (frames,) over the `key` and `mask` that `trace_region` gave."""
    frames = np.moveaxis(load(movie[key]), series, 0)
    return np.asarray(as_double(frames[:, mask]).mean(axis=1))


def _pixel_key(indices: Array, shape: Shape) -> list[slice]:
    if indices.shape != (len(shape),):
        raise InputError("A pixel needs an index for every axis but the series; a mask is boolean.")
    pairs = zip(indices.tolist(), shape, strict=True)
    return [_span_at("An index", index, size) for index, size in pairs]


def _span_at(name: str, index: int, size: int) -> slice:
    """Check an `index` along an axis of this `size`, and return it as a slice of length 1."""
    start = whole_number(name, index, -size, size - 1) % size
    return slice(start, start + 1)
