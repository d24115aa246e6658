"""Reading frames into the downsampled, band-pass filtered copies in which motion is estimated."""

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
# The least and the most planes from which a channel's range and the line offset are measured.
_SAMPLED_PLANES = (4, 32)
# In pixels: the standard deviation of the blur over gaps that have been filled.
_FILL_BLUR = 3
# Values beyond these quantiles are spikes, and are clipped.
_RANGE_QUANTILES = (1e-4, 1 - 1e-4)


@dataclass(frozen=True)
class _Channel:
    """One slice of a series, the range of its values, and whether it has hot pixels.

    `source` is the whole array with these `axes`, and `index` is the slice's position along its
    batch axes. `_surveyed` fills in the rest.
    """

    source: Source
    axes: Axes
    index: Shape
    low: float = 0.0
    high: float = 0.0
    has_hot_pixels: bool = False

    def grey(self, region: Region) -> Array:
        """Read a `region` (frames, *axes) as real values: magnitudes, or the mean of colours."""
        raw = components_first(
            self.axes, read(self.source, slice_key(self.axes, self.index, region))
        )
        values = np.ma.filled(raw.astype(np.result_type(raw.dtype, np.float32)), np.nan)
        values = np.abs(values) if np.iscomplexobj(values) else values
        return np.asarray(values[0] if len(values) == 1 else values.mean(axis=0))

    def tidied(self, planes: Array) -> Array:
        """Scale planes from 0 to 1, fill their gaps, and clip their hot pixels.

        Hot pixels stay with the detector, and would hold every frame in its place.
        """
        # The blank borders of an earlier registration move while the scene stays.
        gaps = np.isinf(planes) | unmeasured(planes)
        if self.has_hot_pixels:
            planes = np.clip(
                planes, *(neighbour_extreme(planes, extreme) for extreme in (np.fmin, np.fmax))
            )
        planes = (np.clip(planes, self.low, self.high) - self.low) / (self.high - self.low or 1)
        planes = np.asarray(planes, np.float32)
        for at in map(tuple, np.argwhere(gaps.any(axis=(-2, -1)))):
            # Filling draws the noise at a mask's edge out into streaks, which would seem to move.
            smooth = ndimage.gaussian_filter(fill(planes[at], gaps[at]), _FILL_BLUR)
            planes[at] = np.where(gaps[at], smooth, planes[at])
        return planes

    def copies(self, run: slice, line_offset: float) -> Array:
        """Return the copies (frames, *axes) of the frames in the slice `run`.

        `line_offset`, by which a full frame's odd rows lie further along than its even ones, is
        undone first.
        """
        shape = self.axes.spanned_shape[1:]
        sides = reduced_shape(shape)
        depth = max(_VALUES_AT_ONCE // math.prod(shape[-2:]), 1)
        slabs = [(slice(at, min(at + depth, shape[0])),) for at in range(0, shape[0], depth)]
        parts = []
        for slab in slabs if len(shape) == 3 else [()]:
            planes = self.tidied(self.grey((run, *slab, *whole(shape[-2:]))))
            parts.append(reduced(with_odd_rows_shifted(planes, line_offset), sides[-2:]))
        return detail_of(_thinned(np.concatenate(parts, axis=1), sides))


def reduced_copies_of(
    source: Source, axes: Axes, indices: Sequence[Shape], frames: slice
) -> tuple[Scratch, float]:
    """Return the copies of some `frames` of a series, and their line offset in the frames' pixels.

    `source` is the whole array with these `axes`, and `indices` are those of the slices that are
    its channels. At most four of them are used. The copies are (frames, channels, *axes), with the
    `reduced_shape` of a frame, and the line offset is undone in them.
    """
    shape, count = axes.spanned_shape[1:], frames.stop - frames.start
    surveys = [
        _surveyed(_Channel(source, axes, at), frames)
        for at in sample_items(indices, _MOST_CHANNELS)
    ]
    channels, planes = zip(*surveys, strict=True)
    line_offset = line_offset_of(np.concatenate(planes))
    sides = reduced_shape(shape)
    copies = Scratch((count, len(channels), *sides), np.float32)

    def copy(span: slice) -> None:
        run = slice(frames.start + span.start, min(frames.start + span.stop, frames.stop))
        copies[span] = np.stack([c.copies(run, line_offset) for c in channels], axis=1)

    length = max(_VALUES_AT_ONCE // math.prod(shape), 1)
    runs = [slice(at, at + length) for at in range(0, count, length)]
    list(spread(offloaded(copy), runs, 20 * min(length, count) * math.prod(shape)))
    return copies, line_offset


def weights_of(mask: Array) -> Array:
    """Downsample a `mask` of one frame's shape to weights for a copy's pixels, with soft edges."""
    sides = reduced_shape(mask.shape)
    return np.asarray(_thinned(reduced(mask[None], sides[-2:], 1.0), sides)[0])


def _surveyed(channel: _Channel, frames: slice) -> tuple[_Channel, Array]:
    """Measure a channel's range and look for hot pixels, in the middle planes of some `frames`.

    Returns the channel with those filled in, and the `tidied` planes (planes, rows, columns).
    """
    shape = channel.axes.spanned_shape[1:]
    count = np.clip(_VALUES_AT_ONCE // 2 // math.prod(shape[-2:]), *_SAMPLED_PLANES)
    times = np.unique(np.linspace(frames.start, frames.stop - 1, count).astype(int)).tolist()
    middle = (*(slice(n // 2, n // 2 + 1) for n in shape[:-2]), *whole(shape[-2:]))
    planes = np.stack([channel.grey((slice(t, t + 1), *middle)).reshape(shape[-2:]) for t in times])
    values = np.where(np.isfinite(planes), planes, np.nan)
    if not np.isnan(values).all():
        hot = hot_pixels(values)
        low, high = np.nanquantile(values[~hot], _RANGE_QUANTILES).tolist()
        has_hot_pixels = bool(np.any(hot.mean(axis=0) > 0.75))
        channel = replace(channel, low=low, high=high, has_hot_pixels=has_hot_pixels)
    return channel, channel.tidied(planes)


def _thinned(small: Array, sides: Shape) -> Array:
    """Downsample volumes (frames, planes, rows, columns) to ``sides[0]`` planes.

    Frames that are single planes with these `sides` are returned as they are.
    """
    if small.shape[1] == sides[0]:
        return small
    return np.asarray(np.einsum("az,tzyx->tayx", reducing(small.shape[1], sides[0]), small))
