"""Summary images of a registered series, to draw ROIs on or to segment."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import along_axis, as_double, read
from ..core.runtime import steps
from ..core.slices import whole
from ..core.types import Array, Source
from ..motion.motion import Motion

_VALUES_AT_ONCE = 2**23


class Summaries(NamedTuple):
    """Each pixel's mean, maximum and standard deviation (`activity`) over a series.

    Each image has the series's shape without its axis of frames.
    """

    mean: Array
    maximum: Array
    activity: Array


def summaries_of(registered: Source, series: int, motion: Motion | None) -> Summaries:
    """Summarise a `registered` movie along the axis `series`, reading a few frames at a time.

    With a `motion`, only the frames that `Motion.shows` at a pixel count for it. A pixel with no
    such frame is NaN. Complex values are summarised by their magnitudes.
    """
    shape, frames = tuple(registered.shape), registered.shape[series]
    length = max(_VALUES_AT_ONCE * frames // int(np.prod(shape)), 1)
    sums = np.zeros((3, *shape[:series], 1, *shape[series + 1 :]))
    highest = np.full(sums.shape[1:], np.nan)
    offset = None
    for start in steps(range(0, frames, length)):
        run = slice(start, min(start + length, frames))
        values = as_double(read(registered, along_axis(whole(shape), series, run)))
        values = np.abs(values) if np.iscomplexobj(values) else values
        # The first frame is subtracted, so that squares keep their precision on a large offset.
        offset = np.nan_to_num(values.take([0], series)) if offset is None else offset
        counted = np.isfinite(values) & (True if motion is None else motion.shows(run))
        changes = np.where(counted, values - offset, 0)
        sums += [term.sum(series, keepdims=True) for term in (counted, changes, changes**2)]
        peaks = np.fmax.reduce(np.where(counted, values, np.nan), series, keepdims=True)
        highest = np.fmax(highest, peaks)
    mean, square = sums[1:] / np.where(sums[0], sums[0], np.nan)
    images = offset + mean, highest, np.sqrt(np.maximum(square - mean**2, 0))
    dtype = np.finfo(np.result_type(registered.dtype, np.float32)).dtype
    return Summaries(*(image.squeeze(series).astype(dtype) for image in images))
