"""Making one component's noise white, on the coarsest grid that holds the specimen.

Noise that was enlarged has next to nothing at high frequencies, and lone photons are nothing like
Gaussian until several are pooled. Both are filtered better, and sooner, on a coarser grid.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ..core.resampling import coarse_shape, nearest, resampled
from ..core.types import PLANE, Array, Shape
from .profile import NoiseProfile

FULL_GRID = (8, 8)
_LEAST_SIDE = 32
# Frequencies may be left out from where the noise's power has fallen to this share. A series
# brings out detail far below one frame's noise, so only what is empty goes.
_FADED, _FADED_IN_SERIES = 0.45, 0.02
# The specimen's energy that may go with them, as a share of the noise's.
_NEGLIGIBLE = 0.03
# The noise may be this many times what was measured, without counting as the specimen.
_NOISE_MARGIN = 1.15
# Photons in a pixel of the coarse grid.
_ENOUGH_PHOTONS = 0.4
# So many frames of a series count as one more picture towards those.
_FRAMES_A_PICTURE = 20
# Photons come in lumps: where they are few, noise has longer tails than its variance tells.
# Pooling shortens them enough for a plane's patches, but not for a volume's narrower ones.
_PHOTON_ALLOWANCE, _POOLED_ALLOWANCE = 0.1, 0.009
# Whitening raises no frequency further than from this share of the mean power.
_LEAST_POWER = 0.12
# Blocks smooth the roll-off of a spectrum, so whitening takes it for this much wider.
_WIDER = 1.1
# What the grid leaves out stays where its energy, in a window, is this many times the noise's.
_SIGNIFICANT, _WINDOW = 5, 5


@dataclass(frozen=True)
class Whitener:
    """For planes whose noise is `profile`, on a grid of `grid_scale` eighths of their sides."""

    profile: NoiseProfile
    grid_scale: Shape = FULL_GRID

    def on_grid(self, image: Array) -> Array:
        """A mask or a smooth map, by the nearest pixel."""
        return nearest(self._padded(image), self.shape(image.shape))

    def shape(self, shape: Shape) -> Shape:
        return coarse_shape(self._padded_shape(shape), self.grid_scale)

    def coarse(self, image: Array) -> Array:
        """The planes on the grid, with the frequencies that it holds."""
        return resampled(self._padded(image), self.shape(image.shape))

    def intensity(self, coarse: Array) -> Array:
        """The intensity under each value on the grid, as far as it sets the noise's variance."""
        if len(self.profile.intensity) == 1:
            return coarse
        width = 1.2 if self.profile.photon else 1.5
        return np.asarray(ndimage.gaussian_filter(coarse, width, axes=PLANE))

    def noise_beyond(self, image: Array, coarse: Array) -> Array:
        """The noise of an image that its `coarse` version leaves out."""
        detail = image - self.enlarged(coarse, image.shape)
        return self._noise_in(detail, self.profile.variance(self.intensity(coarse)))

    def allowance(self, volume: bool) -> float:
        """A variance to add for the long tails that few photons have."""
        profile, area = self.profile, math.prod(self.grid_scale) / 64
        pooled = profile.photon and area < 1 and not volume
        share = _POOLED_ALLOWANCE if pooled else _PHOTON_ALLOWANCE
        return area * share * max(profile.gain, profile.photon) ** 2

    def enlarged(self, coarse: Array, shape: Shape) -> Array:
        return resampled(coarse, self._padded_shape(shape))[..., : shape[-2], : shape[-1]]

    def off_grid(self, coarse: Array, shape: Shape) -> Array:
        """The inverse of `on_grid`."""
        return nearest(coarse, self._padded_shape(shape))[..., : shape[-2], : shape[-1]]

    def _padded_shape(self, shape: Shape) -> Shape:
        """In whole cells of 8 pixels, so that every block of an image has the same coarse grid."""
        sizes = zip(shape[-2:], self.grid_scale, strict=True)
        return tuple(size if own == 8 else size + -size % 8 for size, own in sizes)

    def _padded(self, image: Array) -> Array:
        spare = np.subtract(self._padded_shape(image.shape), image.shape[-2:])
        if not spare.any():
            return image
        return np.pad(image, [(0, 0)] * (image.ndim - 2) + [(0, n) for n in spare], "symmetric")

    def shaped(self, image: Array, exponent: float) -> Array:
        """Planes on the grid, times the noise's spectrum to the `exponent`: -0.5 whitens them."""
        area, (rows, columns) = math.prod(self.grid_scale) / 64, image.shape[-2:]
        if self.profile.spectrum is None:
            return image if area == 1 else image * np.float32(area**exponent)
        power = self.profile.power(rows, columns, [own / _WIDER for own in self.grid_scale])
        power = np.maximum(power, _LEAST_POWER * power.mean()) * np.float32(area)
        return np.asarray(fft.idctn(fft.dctn(image, axes=PLANE) * power**exponent, axes=PLANE))

    def _noise_in(self, detail: Array, variance: Array) -> Array:
        kept = self.profile.power(16, 16, self.grid_scale).mean() * math.prod(self.grid_scale) / 64
        expected = self.off_grid(variance, detail.shape) * np.float32(max(1 - kept, 0.1))
        expected += 2 * (self.profile.photon / _WINDOW) ** 2
        energy = ndimage.uniform_filter(detail**2, _WINDOW, axes=PLANE)
        return np.asarray(
            detail * np.minimum(_SIGNIFICANT * expected / np.maximum(energy, 1e-20), 1) ** 2
        )


def choose_grid(profile: NoiseProfile, planes: Sequence[Array], frames: int = 1) -> Shape:
    """The `grid_scale` for a series of `frames`, of which `planes` are a sample with no gaps."""
    least = np.ceil(8 * _LEAST_SIDE / np.array(planes[0].shape))
    if profile.photon and profile.gain:
        photons = profile.sigma**2 / profile.gain / profile.photon
        needed = [
            round(8 * np.sqrt(photons * max(frames / _FRAMES_A_PICTURE, 1) / _ENOUGH_PHOTONS))
        ] * 2
    else:
        power = profile.power(64, 64)
        faded = _FADED_IN_SERIES if frames > 1 else _FADED
        along = [np.average(power, axis, power.mean(1 - axis)) for axis in (1, 0)]
        needed = [
            (np.flatnonzero(own > faded * np.average(own, weights=own))[-1] + 4) // 8
            for own in along
        ]
    least = np.maximum(least, needed)
    if least.min() >= 8:
        return FULL_GRID
    specimen = np.mean([_specimen_by_frequency(profile, plane) for plane in planes], axis=0)
    while least.min() < 8:
        rows, columns = grid_scale = np.minimum(least, 8).astype(int)
        if specimen.sum() - specimen[:rows, :columns].sum() < _NEGLIGIBLE:
            return tuple(grid_scale.tolist())
        least += 1
    return FULL_GRID


def _specimen_by_frequency(profile: NoiseProfile, plane: Array) -> Array:
    """A plane's energy beyond the noise's, as a share of all of that, in 8 by 8 cells."""
    variance = profile.variance(ndimage.uniform_filter(plane, 5)).mean()
    power = fft.dctn(plane, norm="ortho") ** 2 / variance - _NOISE_MARGIN * profile.power(
        *plane.shape
    )
    for axis, size in enumerate(plane.shape):
        power = np.add.reduceat(power, np.arange(8) * size // 8, axis)
    return np.asarray(power / plane.size)
