"""Summing one frame's values and noise over the pixels of each ROI.

A *group* is those pixels of an ROI that add to one row of the table. "Colours" are the three of an
RGB image, and one for any other. Values are in the image's units. A `Canvas` is the grid on which
all frames are in register. A registered frame covers its own extent there, and a *rim* around that
for pixels that non-rigid motion has moved beyond it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core.types import Array, Region, Shape
from ..motion.warping import Canvas
from ..noise.averaging import variance_inflation, variance_of_patterns
from ..noise.blanks import fill
from ..noise.copies import Copies
from ..noise.profile import NoiseProfile
from ..regions.rois import Rois

# What is summed over an ROI in one frame. All but the first are over the pixels that are seen.
SUMS = (
    "pixels",  # the number of the ROI's pixels
    "seen",  # the number that are in view and have a value
    "raw",
    "denoised",
    "expected",  # the denoised values with a magnitude's noise floor put back
    "changing",  # the raw sum's variance from noise that is new in each frame
    "fixed",  # its variance from the fixed pattern, which all frames share
    "gain",  # the size of a photon, times the factor for noise that pixels share
    "darkest",  # the intensity of the frame's darkest part
    "relit",  # the number of pixels that were corrected for uneven light
)
# These correct a mean for the pixels that its frame does not show.
SUMS_OVER_TIME = (
    "ever_seen",  # the number of pixels that any frame shows
    "time_mean",  # the sum of their means over time
    "time_mean_seen",  # the same sum over the pixels that this frame shows
)
# The quantile of a frame that is taken as its darkest part.
_DARKEST_SHARE = 0.01
# The largest factor by which a value is corrected for uneven light.
_MAX_LIGHT_FACTOR = 2.0


@dataclass(frozen=True)
class SharedNoise:
    """The noise that the pixels of a block have in common, which averaging does not reduce.

    Attributes
    ----------
    profiles
        The noise of each colour.
    covariances
        Each colour's covariance between pixels, as `covariance_of` gives it; None if it is white.
    lines
        The rows and columns that repeat others.
    """

    profiles: Sequence[NoiseProfile]
    covariances: Sequence[Array | None]
    lines: Copies

    def in_groups(self, places: Array, groups: Array, count: int) -> Array:
        """Return three terms (3, colours, groups) of the variance of each group's sum.

        They are the factor on the variance that independent pixels would give, the variance from
        stripes and ripple that change between frames, and that from those which do not. `places`
        (axes, pixels) are the pixels' positions, and `groups` (pixels,) their groups, from 0 up to
        `count`.
        """
        terms = np.tile(np.reshape([1.0, 0, 0], (3, 1, 1)), (len(self.profiles), count))
        patterned = any(profile.patterns or profile.still_patterns for profile in self.profiles)
        correlated = any(covariance is not None for covariance in self.covariances)
        if count and (self.lines.axes or patterned or correlated):
            for group, (members,) in ndimage.value_indices(groups).items():
                pixels = places[:, members]
                mask, counts = _counted(pixels), _counted(self.lines.originals_of(pixels))
                for part, profile in enumerate(self.profiles):
                    terms[:, part, group] = (
                        variance_inflation(counts, self.covariances[part]),
                        variance_of_patterns(mask, profile.patterns),
                        variance_of_patterns(mask, profile.still_patterns),
                    )
        return terms


class FrameSums(NamedTuple):
    """One frame's `sums` (`SUMS`, colours, groups), and the pixels that they came from.

    `raw` (colours, pixels) has the raw values, which are 0 where the mask `seen` is False.
    """

    sums: Array
    raw: Array
    seen: Array


class RoiPixels:
    """The ROIs' pixels in one block, in groups that each add to one row of the table.

    `space` has the numbers of a frame's axes, and `box` the block's spans along them. An ROI has a
    group for each of its planes along the axes that are `separate`.

    Attributes
    ----------
    roi_indices
        (groups,): the index of each group's ROI.
    planes
        Each group's position (groups,), by the number of each separate axis.
    """

    def __init__(
        self, rois: Rois, space: Shape, separate: Shape, box: Region, noise: SharedNoise
    ) -> None:
        sizes = (len(rois.labels), *(rois.axes[axis].size for axis in separate))
        group_ids = np.ravel_multi_index(
            (rois.roi_indices, *(rois.places[a] for a in separate)), sizes, "clip"
        )
        group_ids, self._groups = np.unique(group_ids, return_inverse=True)
        self.roi_indices, *planes = np.unravel_index(group_ids, sizes)
        self.planes = dict(zip(separate, planes, strict=True))
        self._places = np.array([rois.places[a] - s.start for a, s in zip(space, box, strict=True)])
        # Sums values (pixels,) over each group. With no values, it counts the pixels.
        self._total = partial(np.bincount, self._groups, minlength=len(group_ids))
        self._profiles = noise.profiles
        self._noise = noise.in_groups(self._places, self._groups, len(group_ids))

    def summed(
        self, maps: Array, canvas: Canvas | None = None, frame: int = 0, light: Array | None = None
    ) -> FrameSums:
        """Sum one frame over each group of pixels.

        `maps` (4, colours, *axes) are its raw values, denoised values, noise floor and noise
        variance. With a `canvas`, they are first registered as its `frame`. With the logarithm of
        the `light` (colours, *axes), each pixel is scaled to the light at its registered position.

        The maps cover the block's `box`. A pixel is not seen if its raw value is NaN or it has
        moved out of view.
        """
        places, seen = self._places, np.isfinite(maps[0])
        darkest = [_darkest(colour[..., ::3, ::3]) for colour in np.where(seen, maps[1], np.nan)]
        if canvas is not None and canvas.moves:
            # Count the ROIs' places from the corner of this frame's part of the canvas.
            corner = [span.start for span in canvas.view(frame, rim=True)]
            places = places + (canvas.home - corner)[:, None]
            maps = np.stack([registered_pixels(layer, seen, canvas, frame) for layer in maps])
            seen = canvas.with_rim(seen) & canvas.shown(frame)
        nearest = np.clip(places, 0, np.array(seen.shape[1:])[:, None] - 1)
        seen = seen[:, *nearest] & (nearest == places).all(axis=0)
        values = np.where(seen, maps[:, :, *nearest], 0).swapaxes(0, 1)
        is_relit = canvas is not None and light is not None
        if canvas is not None and light is not None:
            change = light[:, *self._places] - canvas.register(light, frame)[:, *nearest]
            factors = np.clip(np.exp(change), 1 / _MAX_LIGHT_FACTOR, _MAX_LIGHT_FACTOR)
            values = values * np.stack([factors, factors, factors, factors**2], axis=1)
        sums = []
        for part, (raw, denoised, floor, variance) in enumerate(values):
            profile = self._profiles[part]
            shared, changing, fixed = self._noise[:, part]
            variance = np.maximum(variance, 0) * shared[self._groups]
            if profile.fixed is not None:
                fixed = fixed + self._total(variance * profile.fixed_share(denoised))
            count = self._total(seen[part])
            intensities = map(self._total, (raw, denoised, denoised + floor))
            gain = count * shared * max(profile.gain, profile.photon)
            variances = self._total(variance) + changing, fixed
            others = gain, count * darkest[part], count * is_relit
            sums.append([self._total(), count, *intensities, *variances, *others])
        return FrameSums(np.array(sums).swapaxes(0, 1), values[:, 0], seen)

    def over_time(self, time_means: Array, seen: Array) -> Array:
        """Return one frame's sums (`SUMS_OVER_TIME`, colours, groups).

        `time_means` (colours, pixels) has each pixel's mean over time, or NaN if no frame shows it.
        `seen` is the mask of the pixels that this frame shows.
        """
        parts = (np.isfinite(time_means), np.nan_to_num(time_means), np.where(seen, time_means, 0))
        return np.array([list(map(self._total, part)) for part in parts])


def registered_pixels(values: Array, seen: Array, canvas: Canvas, frame: int) -> Array:
    """Register one `frame`'s values (colours, *axes). The result is larger by the canvas's rim.

    Pixels that are not `seen` are first filled from their neighbours, so that they do not ring.
    """
    if not values.any():
        return canvas.with_rim(values)
    return canvas.register(np.stack(list(map(fill, values, ~seen))), frame)


def _darkest(values: Array) -> float:
    """Return the `_DARKEST_SHARE` quantile of the finite `values`, or 0 if there are none."""
    if not (known := values[np.isfinite(values)]).size:
        return 0.0
    rank = int(_DARKEST_SHARE * known.size)
    return float(np.partition(known, rank)[rank])


def _counted(places: Array) -> Array:
    """Return how often each pixel of their bounding box is among the `places` (axes, pixels)."""
    places = places - places.min(axis=1, keepdims=True)
    counts = np.zeros(places.max(axis=1) + 1)
    np.add.at(counts, tuple(places), 1)
    return counts
