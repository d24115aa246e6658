"""From a window of a series as the user has it, to the motion of its frames."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from scipy import fft

from ..core.arrays import read
from ..core.executor import offloaded, spread
from ..core.resampling import resampled
from ..core.runtime import portion
from ..core.scratch import Scratch
from ..core.slices import components_first, slice_key, spread_over, whole
from ..core.types import Array, Region, Shape
from ..noise.blanks import borders, fill, unlit
from ..noise.hot_pixels import hot_pixels, neighbour_extreme
from ..noise.patterns import patterns_in
from ..noise.profile import Patterns
from ..series.registration import band_passed, estimate_motion, nodes_for, reduced_shape
from .stack import Stack

_MOST_CHANNELS = 4
_VALUES_AT_ONCE = 2**21
# Beyond these quantiles lie spikes, which would outweigh the scene.
_ORDINARY = (1e-4, 1 - 1e-4)


def no_motion(shape: Shape, frames: int) -> Array:
    return np.zeros((frames, len(shape), *nodes_for(shape)), np.float32)


def motion_in(
    stack: Stack, patterns: Mapping[Shape, Patterns], frames: slice
) -> tuple[Array, Array]:
    """The fields of some frames, and a small copy of their scene at rest.

    `patterns` has the stripes and ripple to ignore, by the index of each channel of one slice.
    """
    shape, indices = stack.axes.spanned_shape[1:], spread_over(list(patterns), _MOST_CHANNELS)
    sides, count = reduced_shape(shape), frames.stop - frames.start
    copies = Scratch((count, len(indices), *sides), np.float32)
    times = np.unique(np.linspace(frames.start, frames.stop - 1, 4).astype(int)).tolist()
    middle = (*(slice(n // 2, n // 2 + 1) for n in shape[:-2]), *whole(shape[-2:]))
    ranges = [
        _ordinary([_grey(stack, index, (slice(t, t + 1), *middle)) for t in times])
        for index in indices
    ]
    depth = max(_VALUES_AT_ONCE // math.prod(shape[-2:]), 1)

    def reduced(index: Shape, ends: tuple[float, float, bool], run: slice) -> Array:
        low, high, has_hot_pixels = ends
        slabs = [(slice(at, min(at + depth, shape[0])),) for at in range(0, shape[0], depth)]
        parts = []
        for slab in slabs if len(shape) == 3 else [()]:
            planes = _grey(stack, index, (run, *slab, *whole(shape[-2:])))
            # What registration leaves at the edges moves while the scene stays.
            edges = borders(planes)
            gaps = ~np.isfinite(planes) | (edges & ~unlit(planes, edges))
            if has_hot_pixels:
                planes = np.clip(
                    planes, neighbour_extreme(planes, np.fmin), neighbour_extreme(planes, np.fmax)
                )
            planes = ((np.clip(planes, low, high) - low) / (high - low or 1)).astype(np.float32)
            for at in map(tuple, np.argwhere(gaps.any(axis=(-2, -1)))):
                planes[at] = fill(planes[at], gaps[at])
            if own := patterns[index].scaled(1 / (high - low or 1)):
                planes -= patterns_in(planes, gaps, own)
            parts.append(band_passed(resampled(planes, sides[-2:])))
        small = np.concatenate(parts, axis=1)
        if small.shape[1] == sides[0]:
            return small
        return np.asarray(
            fft.idct(fft.dct(small, axis=1, norm="forward"), n=sides[0], axis=1, norm="forward")
        )

    def copy(own: slice) -> None:
        run = slice(frames.start + own.start, min(frames.start + own.stop, frames.stop))
        found = [reduced(index, ends, run) for index, ends in zip(indices, ranges, strict=True)]
        copies[own] = np.stack(found, axis=1)

    length = max(_VALUES_AT_ONCE // math.prod(shape), 1)
    runs = [slice(at, at + length) for at in range(0, count, length)]
    with portion(0.35):
        list(spread(offloaded(copy), runs, 20 * min(length, count) * math.prod(shape)))
    with portion(0.65):
        return estimate_motion(copies, shape)


def _ordinary(planes: list[Array]) -> tuple[float, float, bool]:
    """The range of the values, and whether hot pixels would hold every frame in its place."""
    values = np.where(np.isfinite(planes), planes, np.nan)
    if np.isnan(values).all():
        return 0.0, 0.0, False
    hot = hot_pixels(values)
    low, high = np.nanquantile(values[~hot], _ORDINARY).tolist()
    return low, high, bool(hot.all(axis=0).any())


def _grey(stack: Stack, index: Shape, region: Region) -> Array:
    raw = components_first(stack.axes, read(stack.source, slice_key(stack.axes, index, region)))
    values = np.ma.filled(raw.astype(np.result_type(raw.dtype, np.float32)), np.nan)
    values = np.abs(values) if stack.is_complex else values
    return np.asarray(values[0] if len(values) == 1 else values.mean(axis=0))
