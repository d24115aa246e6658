"""From frames as the user has them to the copies in which their motion is looked for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.arrays import read
from ..core.axes import Axes
from ..core.executor import offloaded, spread
from ..core.scratch import Scratch
from ..core.slices import components_first, sample_items, slice_key, whole
from ..core.types import Array, Region, Shape, Source
from ..noise.blanks import fill, unmeasured
from ..noise.hot_pixels import hot_pixels, neighbour_extreme
from .copies import detail_of, reduced, reduced_shape, reducing
from .lines import line_offset_of
from .warping import with_odd_rows_shifted

_MOST_CHANNELS = 4
_VALUES_AT_ONCE = 2**21
# The planes that show a channel's range and its line offset: at least, and at most.
_SAMPLED_PLANES = (4, 32)
# In pixels.
_FILL_BLUR = 3
# Beyond these quantiles lie spikes.
_ORDINARY = (1e-4, 1 - 1e-4)


@dataclass(frozen=True)
class _Channel:
    """One slice of a series, the range of its values, and whether it has hot pixels."""

    source: Source
    axes: Axes
    index: Shape
    low: float = 0.0
    high: float = 0.0
    has_hot_pixels: bool = False

    def grey(self, region: Region) -> Array:
        raw = components_first(
            self.axes, read(self.source, slice_key(self.axes, self.index, region))
        )
        values = np.ma.filled(raw.astype(np.result_type(raw.dtype, np.float32)), np.nan)
        values = np.abs(values) if np.iscomplexobj(values) else values
        return np.asarray(values[0] if len(values) == 1 else values.mean(axis=0))

    def tidied(self, planes: Array) -> Array:
        """From 0 to 1, with no gaps, and without what would hold every frame in its place."""
        # What registration leaves at the edges moves while the scene stays.
        gaps = np.isinf(planes) | unmeasured(planes)
        if self.has_hot_pixels:
            planes = np.clip(
                planes, *(neighbour_extreme(planes, way) for way in (np.fmin, np.fmax))
            )
        planes = (np.clip(planes, self.low, self.high) - self.low) / (self.high - self.low or 1)
        planes = np.asarray(planes, np.float32)
        for at in map(tuple, np.argwhere(gaps.any(axis=(-2, -1)))):
            # Filling draws the noise at a mask's edge out into streaks, which would seem to move.
            smooth = ndimage.gaussian_filter(fill(planes[at], gaps[at]), _FILL_BLUR)
            planes[at] = np.where(gaps[at], smooth, planes[at])
        return planes

    def copies(self, run: slice, line_offset: float) -> Array:
        shape = self.axes.spanned_shape[1:]
        sides, depth = reduced_shape(shape), max(_VALUES_AT_ONCE // math.prod(shape[-2:]), 1)
        slabs = [(slice(at, min(at + depth, shape[0])),) for at in range(0, shape[0], depth)]
        parts = []
        for slab in slabs if len(shape) == 3 else [()]:
            planes = self.tidied(self.grey((run, *slab, *whole(shape[-2:]))))
            parts.append(reduced(with_odd_rows_shifted(planes, line_offset), sides[-2:]))
        return detail_of(_thinned(np.concatenate(parts, axis=1), sides))


def copies_of(
    source: Source, axes: Axes, indices: Sequence[Shape], frames: slice
) -> tuple[Scratch, float]:
    """The copies (frames, channels, *axes) of some `frames` of a series, and its line offset.

    `indices` are those of its channels.
    """
    shape, count = axes.spanned_shape[1:], frames.stop - frames.start
    surveys = [
        _surveyed(_Channel(source, axes, at), frames)
        for at in sample_items(indices, _MOST_CHANNELS)
    ]
    channels, planes = zip(*surveys, strict=True)
    line_offset, sides = line_offset_of(np.concatenate(planes)), reduced_shape(shape)
    copies = Scratch((count, len(channels), *sides), np.float32)

    def copy(own: slice) -> None:
        run = slice(frames.start + own.start, min(frames.start + own.stop, frames.stop))
        copies[own] = np.stack([c.copies(run, line_offset) for c in channels], axis=1)

    length = max(_VALUES_AT_ONCE // math.prod(shape), 1)
    runs = [slice(at, at + length) for at in range(0, count, length)]
    list(spread(offloaded(copy), runs, 20 * min(length, count) * math.prod(shape)))
    return copies, line_offset


def weights_of(mask: Array) -> Array:
    """A `mask` of one frame's shape, on a copy's pixels and with soft edges."""
    sides = reduced_shape(mask.shape)
    return np.asarray(_thinned(reduced(mask[None], sides[-2:], 1.0), sides)[0])


def _surveyed(channel: _Channel, frames: slice) -> tuple[_Channel, Array]:
    """With its range and its hot pixels known; and the middle planes that have shown those."""
    shape = channel.axes.spanned_shape[1:]
    count = np.clip(_VALUES_AT_ONCE // 2 // math.prod(shape[-2:]), *_SAMPLED_PLANES)
    times = np.unique(np.linspace(frames.start, frames.stop - 1, count).astype(int)).tolist()
    middle = (*(slice(n // 2, n // 2 + 1) for n in shape[:-2]), *whole(shape[-2:]))
    planes = np.stack([channel.grey((slice(t, t + 1), *middle)).reshape(shape[-2:]) for t in times])
    values = np.where(np.isfinite(planes), planes, np.nan)
    if not np.isnan(values).all():
        hot = hot_pixels(values)
        low, high = np.nanquantile(values[~hot], _ORDINARY).tolist()
        has_hot_pixels = bool(np.any(hot.mean(axis=0) > 0.75))
        channel = replace(channel, low=low, high=high, has_hot_pixels=has_hot_pixels)
    return channel, channel.tidied(planes)


def _thinned(small: Array, sides: Shape) -> Array:
    """Volumes (frames, planes, rows, columns) with as many planes as these `sides` have."""
    if small.shape[1] == sides[0]:
        return small
    return np.asarray(np.einsum("az,tzyx->tayx", reducing(small.shape[1], sides[0]), small))
