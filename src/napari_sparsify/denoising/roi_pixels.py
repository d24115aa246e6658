"""Summing one frame's values and noise over the pixels of each ROI."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core.types import Array, Region, Shape
from ..motion.warping import Canvas
from ..noise.averaging import sharing, variance_of_patterns
from ..noise.blanks import fill
from ..noise.copies import Copies
from ..noise.profile import NoiseProfile
from ..regions.rois import Rois

# What is summed over an ROI's pixels. `expected` is the result with a magnitude's floor put back.
# `changing` and `lasting` are the sum's variance from noise that each frame has anew, and from
# what all share. `gain` is the size of a photon, and `darkest` what the frame's darkest part reads.
# `relit` counts the pixels that were corrected for uneven light.
SUMS = (
    *("pixels", "seen", "raw", "denoised", "expected"),
    *("changing", "lasting", "gain", "darkest", "relit"),
)
# Where a frame hides some pixels: how many any frame shows, the sum of their means over time, and
# that sum for the ones that this frame shows.
SUMS_OVER_TIME = ("known", "usual", "usual_seen")
_DARKEST_SHARE = 0.01
# The largest factor by which a value is corrected for the light.
_MOST_RELIT = 2.0


@dataclass(frozen=True)
class SharedNoise:
    """Each colour's noise in a box, its covariance between pixels, and the lines that repeat."""

    profiles: Sequence[NoiseProfile]
    covariances: Sequence[Array | None]
    lines: Copies

    def in_groups(self, places: Array, groups: Array, count: int) -> Array:
        """(3, colours, groups): how much pixels share, and the variance of each pattern."""
        found = np.tile(np.reshape([1.0, 0, 0], (3, 1, 1)), (len(self.profiles), count))
        patterned = any(own.patterns or own.still_patterns for own in self.profiles)
        if self.lines.axes or patterned or any(own is not None for own in self.covariances):
            for group, (members,) in ndimage.value_indices(groups).items() if count else ():
                own = places[:, members]
                mask, counts = _counted(own), _counted(self.lines.originals_of(own))
                for part, profile in enumerate(self.profiles):
                    found[:, part, group] = (
                        sharing(counts, self.covariances[part]),
                        variance_of_patterns(mask, profile.patterns),
                        variance_of_patterns(mask, profile.still_patterns),
                    )
        return found


class FrameSums(NamedTuple):
    """`sums` are (`SUMS`, colours, groups). The others are (colours, pixels)."""

    sums: Array
    raw: Array
    seen: Array


class RoiPixels:
    """The ROIs' pixels in a `box` of the axes of `space`, in groups that each add to one row.

    Each group has its ROI in `roi_indices`, and in `planes` its place along the axes `apart`.
    """

    def __init__(
        self, rois: Rois, space: Shape, apart: Shape, box: Region, noise: SharedNoise
    ) -> None:
        sizes = (len(rois.labels), *(rois.axes[axis].size for axis in apart))
        names = np.ravel_multi_index(
            (rois.roi_indices, *(rois.places[a] for a in apart)), sizes, "clip"
        )
        names, self._groups = np.unique(names, return_inverse=True)
        self.roi_indices, *planes = np.unravel_index(names, sizes)
        self.planes = dict(zip(apart, planes, strict=True))
        self._places = np.array([rois.places[a] - s.start for a, s in zip(space, box, strict=True)])
        self._profiles = noise.profiles
        self._noise = noise.in_groups(self._places, self._groups, len(names))

    def summed(
        self, maps: Array, canvas: Canvas | None = None, frame: int = 0, light: Array | None = None
    ) -> FrameSums:
        """Of a frame's raw and denoised values, floor and variance.

        With the logarithm of the `light` (colours, *axes), each pixel is lit as it is at rest.
        """
        places, seen = self._places, np.isfinite(maps[0])
        darkest = [_darkest(frame[..., ::3, ::3]) for frame in np.where(seen, maps[1], np.nan)]
        if canvas is not None and canvas.moves:
            corner = [span.start for span in canvas.view(frame, rim=True)]
            places = places + (canvas.home - corner)[:, None]
            maps = np.stack([registered_pixels(own, seen, canvas, frame) for own in maps])
            seen = canvas.with_rim(seen) & canvas.shown(frame)
        nearest = np.clip(places, 0, np.array(seen.shape[1:])[:, None] - 1)
        seen = seen[:, *nearest] & (nearest == places).all(axis=0)
        values = np.where(seen, maps[:, :, *nearest], 0).swapaxes(0, 1)
        if canvas is not None and light is not None:
            change = light[:, *self._places] - canvas.register(light, frame)[:, *nearest]
            factors = np.clip(np.exp(change), 1 / _MOST_RELIT, _MOST_RELIT)
            values = values * np.stack([factors, factors, factors, factors**2], axis=1)
        total, found = partial(np.bincount, self._groups, minlength=len(self.roi_indices)), []
        for part, (raw, denoised, floor, variance) in enumerate(values):
            profile, (shared, changing, lasting) = self._profiles[part], self._noise[:, part]
            variance = np.maximum(variance, 0) * shared[self._groups]
            if profile.fixed is not None:
                lasting = lasting + total(variance * profile.fixed_share(denoised))
            count, means = total(seen[part]), map(total, (raw, denoised, denoised + floor))
            gain = count * shared * max(profile.gain, profile.photon)
            errors = total(variance) + changing, lasting
            others = gain, count * darkest[part], count * (light is not None)
            found.append([total(), count, *means, *errors, *others])
        return FrameSums(np.array(found).swapaxes(0, 1), values[:, 0], seen)

    def over_time(self, usual: Array, seen: Array) -> Array:
        """(`SUMS_OVER_TIME`, colours, groups), for each pixel's `usual` value or NaN."""
        parts = (np.isfinite(usual), np.nan_to_num(usual), np.where(seen, usual, 0))
        total = partial(np.bincount, self._groups, minlength=len(self.roi_indices))
        return np.array([list(map(total, own)) for own in parts])


def registered_pixels(values: Array, seen: Array, canvas: Canvas, frame: int) -> Array:
    if not values.any():
        return canvas.with_rim(values)
    return canvas.register(np.stack(list(map(fill, values, ~seen))), frame)


def _darkest(values: Array) -> float:
    if not (known := values[np.isfinite(values)]).size:
        return 0.0
    rank = int(_DARKEST_SHARE * known.size)
    return float(np.partition(known, rank)[rank])


def _counted(places: Array) -> Array:
    """How often each pixel of their bounding box is among the places (axes, pixels)."""
    places = places - places.min(axis=1, keepdims=True)
    counts = np.zeros(places.max(axis=1) + 1)
    np.add.at(counts, tuple(places), 1)
    return counts
