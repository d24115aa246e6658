"""Denoising frames with a union of space-time transforms, clip by clip.

A *clip* is as many consecutive frames as a patch is long, and a patch's *cosines* are its DCT
coefficients. The union has several *classes*, each with a transform of the strongest cosines, and
every patch is filtered by the class that suits it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..core.runtime import steps
from ..core.types import Array, Shape
from ..models.union import Union
from ..priors.lapped import window_starts
from .clips import Clip, PatchGrid, taper

# A cosine that the union does not model stays if it exceeds so many standard deviations of the
# noise.
_THRESHOLD = 3.8


@dataclass(frozen=True)
class Spacing:
    """How densely a union is applied.

    Patches lie every `stride` pixels, and each frame is in about so many `clips`.
    """

    stride: int
    clips: int

    def hop(self, length: int) -> int:
        """Return the number of frames between the starts of clips of this `length`."""
        return max(length // self.clips, 1)

    def clip_starts(self, frames: int, length: int) -> Array:
        """Return the first frame of each clip of this `length`, in a series of so many `frames`.

        The first and last frames lie in one clip only, whose grid of patches would show there. So
        those clips are listed several times, and `filtered` gives each repeat another grid.
        """
        starts = window_starts(frames, length, self.hop(length))
        repeats = self.clips - 1
        return np.pad(starts, (repeats, repeats if len(starts) > 1 else 0), "edge")


DENSE = Spacing(stride=3, clips=3)
SPARSE = Spacing(stride=4, clips=2)


@dataclass(frozen=True)
class Filtered:
    """The result of filtering some frames with a union.

    Attributes
    ----------
    removed
        (components, frames, *axes): what the filter takes for noise. The estimate is the values
        less this.
    kept
        (frames, *axes): the share of the noise's variance that stays, averaged over the components.
    reached
        (frames, *axes): false at the few pixels that lie on no clip's paths, or are out of view.
    labels
        (frames, *axes): the class of the nearest patch of the first component.
    """

    removed: Array
    kept: Array
    reached: Array
    labels: Array


def filtered(
    union: Union, values: Array, variance: Array, origin: Shape, starts: Array, spacing: Spacing
) -> Filtered:
    """Filter `values` (components, frames, *axes), a box of a series, with `union`.

    The noise's `variance` has the same shape, and is negative where a pixel is out of view.
    `origin` is the box's position in the series, frames first. `starts` are the clips' first frames
    in the series, from `Spacing.clip_starts`, and the box must hold those clips.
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
            total[frames] += clip.scattered((noisy - grid.rebuilt(cosines)) * (deviation * window))
            shares.append(share)
            classes.append(chosen)
        weights[frames] += clip.scattered(window)
        kept[frames] += clip.scattered(window * grid.spread(np.mean(shares, axis=0)))
        first = 0 if start == starts[0] else frames.start + (length - hop) // 2
        labels[first : frames.stop] = grid.nearest(classes[0])
    reached = weights > 0
    weights[~reached] = 1
    removed /= weights
    return Filtered(removed, kept / weights, reached, labels)


def _shrink(union: Union, cosines: Array) -> tuple[Array, Array]:
    """Denoise `cosines` (cosines, patches), which have unit noise, in place.

    Returns the share of the noise's variance that each patch keeps, and the number of its class.
    Both are (patches,).
    """
    modelled, labels = union.classes.denoised(cosines[union.rows].T)
    cosines[union.rows] = 0
    # The few other cosines that stand out are sharp edges, or events too rare to have a class.
    places = np.flatnonzero(np.abs(cosines) > _THRESHOLD)
    large = cosines.flat[places]
    cosines[:] = 0
    cosines.flat[places] = large * (1 - (_THRESHOLD / large) ** 4)
    cosines[union.rows] = modelled.T
    unmodelled = np.bincount(places % len(labels), minlength=len(labels))
    # Choosing a class counts as keeping one more coefficient.
    kept = union.classes.gains.sum(axis=1)[labels] + 1 + unmodelled.astype(np.float32)
    return kept / math.prod(union.patch_shape), labels
