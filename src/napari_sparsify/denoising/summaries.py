"""Pictures of a whole series at rest, to draw ROIs on or to segment."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import along_axis, as_double, read
from ..core.runtime import steps
from ..core.slices import whole
from ..core.types import Array, Source
from ..motion.motion import Motion

_VALUES_AT_ONCE = 2**23


class Summaries(NamedTuple):
    """Each has the series's shape without its frames."""

    mean: Array
    maximum: Array
    activity: Array


def summaries_of(registered: Source, series: int, motion: Motion | None) -> Summaries:
    """Over the frames that were placed and that show each pixel. It reads a few at a time."""
    shape, frames = tuple(registered.shape), registered.shape[series]
    length = max(_VALUES_AT_ONCE * frames // int(np.prod(shape)), 1)
    sums = np.zeros((3, *shape[:series], 1, *shape[series + 1 :]))
    highest, first = np.full(sums.shape[1:], np.nan), None
    for start in steps(range(0, frames, length)):
        run = slice(start, min(start + length, frames))
        values = as_double(read(registered, along_axis(whole(shape), series, run)))
        values = np.abs(values) if np.iscomplexobj(values) else values
        # Squares about a typical value keep their precision on a large offset.
        first = np.nan_to_num(values.take([0], series)) if first is None else first
        counted = np.isfinite(values) & (True if motion is None else motion.shows(run))
        changes = np.where(counted, values - first, 0)
        sums += [own.sum(series, keepdims=True) for own in (counted, changes, changes**2)]
        peaks = np.fmax.reduce(np.where(counted, values, np.nan), series, keepdims=True)
        highest = np.fmax(highest, peaks)
    mean, square = sums[1:] / np.where(sums[0], sums[0], np.nan)
    found = first + mean, highest, np.sqrt(np.maximum(square - mean**2, 0))
    dtype = np.finfo(registered.dtype).dtype
    return Summaries(*(image.squeeze(series).astype(dtype) for image in found))
