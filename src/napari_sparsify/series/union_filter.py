"""Denoising frames with a union of space-time transforms, clip by clip."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..core.runtime import steps
from ..core.types import Array, Shape
from ..models.union import Union
from ..priors.lapped import window_starts
from .clips import Clip, PatchGrid, taper

# In deviations of the noise. A cosine that the union does not model stays if it is above this.
_THRESHOLD = 3.8


@dataclass(frozen=True)
class Spacing:
    """Patches lie every `stride` pixels, and each frame is in about so many `clips`."""

    stride: int
    clips: int

    def hop(self, length: int) -> int:
        """The frames from one clip of this `length` to the next."""
        return max(length // self.clips, 1)

    def clip_starts(self, frames: int, length: int) -> Array:
        """The first frame of each clip of a series.

        The first and last frames lie in one clip only, whose grid of patches would show there. So
        those clips are repeated, on other grids.
        """
        starts, more = window_starts(frames, length, self.hop(length)), self.clips - 1
        return np.pad(starts, (more, more * (len(starts) > 1)), "edge")


DENSE = Spacing(3, 3)
SPARSE = Spacing(4, 2)


@dataclass(frozen=True)
class Filtered:
    """What a union made of some frames. All but the first are (frames, *axes).

    Attributes
    ----------
    removed
        (components, frames, *axes): what it takes for noise.
    kept
        The share of the noise's variance that stays, as a mean over the components.
    reached
        False at the few pixels that lie on no clip's paths, or were not seen.
    labels
        The class of the nearest patch of the first component.
    """

    removed: Array
    kept: Array
    reached: Array
    labels: Array


def filtered(
    union: Union, values: Array, variance: Array, origin: Shape, starts: Array, spacing: Spacing
) -> Filtered:
    """Filter (components, frames, *axes), which lie at `origin` in a series, frames first.

    The noise's `variance` is negative where nothing was seen. Clips begin at the frames `starts`
    of the series.
    """
    length, shape = min(union.patch_shape[0], values.shape[1]), values.shape[1:]
    removed, labels = np.zeros_like(values), np.zeros(shape, np.uint8)
    weights, kept = np.zeros((2, *shape), np.float32)
    whole_window = taper(length).reshape(-1, *[1] * (len(shape) - 1))
    hop, stride = spacing.hop(length), min(spacing.stride, *union.patch_shape[1:])
    repeats = np.arange(len(starts)) - np.searchsorted(starts, starts)
    for start, repeat in steps(list(zip(starts.tolist(), repeats.tolist(), strict=True))):
        frames = slice(start - origin[0], start - origin[0] + length)
        window = whole_window / np.float32(np.count_nonzero(starts == start))
        clip = Clip.of(values[:, frames], variance[:, frames], union.follows_motion)
        # Each clip's grid is a pixel off the last one's, so that together they are denser.
        corner = tuple(at + start // hop + repeat for at in origin[1:])
        grid = PatchGrid(union.patch_shape, clip.seen.shape, stride, corner)
        shares, classes = [], []
        for total, noisy, deviation in zip(removed, clip.values, clip.deviation, strict=True):
            cosines = grid.cosines(noisy)
            share, chosen = _shrink(union, cosines)
            total[frames] += clip.in_place((noisy - grid.rebuilt(cosines)) * (deviation * window))
            shares.append(share)
            classes.append(chosen)
        weights[frames] += clip.in_place(window)
        kept[frames] += clip.in_place(window * grid.spread(np.mean(shares, axis=0)))
        first = 0 if start == starts[0] else frames.start + (length - hop) // 2
        labels[first : frames.stop] = grid.nearest(classes[0])
    reached = weights > 0
    weights[~reached] = 1
    removed /= weights
    return Filtered(removed, kept / weights, reached, labels)


def _shrink(union: Union, cosines: Array) -> tuple[Array, Array]:
    """Denoise (values of a patch, patches) in place. Returns their shares of noise and classes."""
    modelled, labels = union.classes.denoised(cosines[union.rows].T)
    cosines[union.rows] = 0
    # The few other cosines that stand out are sharp edges, or events too rare to have a class.
    places = np.flatnonzero(np.abs(cosines) > _THRESHOLD)
    clear = cosines.flat[places]
    cosines[:] = 0
    cosines.flat[places] = clear * (1 - (_THRESHOLD / clear) ** 4)
    cosines[union.rows] = modelled.T
    others = np.bincount(places % len(labels), minlength=len(labels))
    # Choosing a class counts as keeping one more coefficient.
    kept = union.classes.gains.sum(axis=1)[labels] + 1 + others.astype(np.float32)
    return kept / math.prod(union.patch_shape), labels
