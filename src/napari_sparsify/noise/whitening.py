"""Making one component's noise white, on the coarsest grid that holds the specimen.

Noise that was enlarged has next to nothing at high frequencies, and lone photons are nothing like
Gaussian until several are pooled. Both are filtered better, and sooner, on a coarser grid.

`grid_scale` is that grid's size in eighths of the image's, along rows and columns.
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
# A coarse grid has at least so many pixels along each axis.
_MIN_GRID_SIDE = 32
# The grid may leave out the frequencies at which the noise's power has fallen to this fraction.
_FADED_POWER = 0.45
# A series brings out detail far below one frame's noise, so only empty frequencies are left out.
_FADED_POWER_IN_SERIES = 0.02
# The specimen's energy that may be lost with those frequencies, as a fraction of the noise's.
_MAX_LOST_ENERGY = 0.03
# The noise may have this many times its measured power, without counting as the specimen.
_NOISE_MARGIN = 1.15
# A pixel of the coarse grid should hold so many photons.
_ENOUGH_PHOTONS = 0.4
# So many frames of a series count as one more picture towards those photons.
_FRAMES_PER_PICTURE = 20
# Where photons are few, noise has longer tails than its variance tells. So this fraction of a
# photon's squared size is added to the variance.
_PHOTON_ALLOWANCE = 0.1
# Pooling shortens the tails enough for a plane's patches, but not for a volume's narrower ones.
_POOLED_ALLOWANCE = 0.009
# Whitening takes each frequency to have at least this fraction of the mean power.
_MIN_POWER = 0.12
# Measuring in blocks smooths a spectrum's roll-off, so whitening takes it as this many times wider.
_SPECTRUM_STRETCH = 1.1
# Detail that the grid leaves out is kept where it has this many times the noise's energy,
_MIN_DETAIL_ENERGY = 5
# in a window whose side is so many pixels.
_DETAIL_WINDOW = 5


@dataclass(frozen=True)
class Whitener:
    """Moves planes whose noise is `profile` to and from a coarse grid, and whitens them there.

    `grid_scale` is the grid's size in eighths of the image's, along rows and columns. All arrays
    are (..., rows, columns), in the profile's units.
    """

    profile: NoiseProfile
    grid_scale: Shape = FULL_GRID

    def on_grid(self, image: Array) -> Array:
        """Resize a mask or a smooth map to the coarse grid, by taking the nearest pixel."""
        return nearest(self._padded(image), self.shape(image.shape))

    def shape(self, shape: Shape) -> Shape:
        """Return the (rows, columns) of the coarse grid for an image of `shape`.

        A coarsened axis is first padded to a multiple of 8 pixels.
        """
        return coarse_shape(self._padded_shape(shape), self.grid_scale)

    def coarse(self, image: Array) -> Array:
        """Resample the planes to the coarse grid, keeping the frequencies that it can hold."""
        return resampled(self._padded(image), self.shape(image.shape))

    def intensity(self, coarse: Array) -> Array:
        """Estimate the intensity that sets the noise's variance, at each pixel of `coarse`.

        It is a blurred copy, or `coarse` itself if the noise does not depend on intensity.
        """
        if len(self.profile.intensity) == 1:
            return coarse
        width = 1.2 if self.profile.photon else 1.5
        return np.asarray(ndimage.gaussian_filter(coarse, width, axes=PLANE))

    def noise_beyond(self, image: Array, coarse: Array) -> Array:
        """Return the noise in the detail that an `image` has and its `coarse` version leaves out.

        The result has the image's shape. Detail that is far stronger than the noise is not in it.
        `coarse` is ``self.coarse(image)``.
        """
        detail = image - self.enlarged(coarse, image.shape)
        return self._noise_in(detail, self.profile.variance(self.intensity(coarse)))

    def allowance(self, volume: bool) -> float:
        """Return a variance to add on the grid, for the long tails of noise with few photons.

        `volume` says whether the filter's patches span three spatial axes. The result is in the
        profile's units, squared, and is 0 without shot noise.
        """
        profile = self.profile
        area = math.prod(self.grid_scale) / 64
        pooled = profile.photon and area < 1 and not volume
        share = _POOLED_ALLOWANCE if pooled else _PHOTON_ALLOWANCE
        return area * share * max(profile.gain, profile.photon) ** 2

    def enlarged(self, coarse: Array, shape: Shape) -> Array:
        """Resample planes from the coarse grid to an image of `shape`: the reverse of `coarse`."""
        return resampled(coarse, self._padded_shape(shape))[..., : shape[-2], : shape[-1]]

    def off_grid(self, coarse: Array, shape: Shape) -> Array:
        """Resize a mask or a map on the grid to an image of `shape`: the reverse of `on_grid`."""
        return nearest(coarse, self._padded_shape(shape))[..., : shape[-2], : shape[-1]]

    def _padded_shape(self, shape: Shape) -> Shape:
        """Round coarsened axes up to multiples of 8, so that all blocks share one coarse grid."""
        sizes = zip(shape[-2:], self.grid_scale, strict=True)
        return tuple(size if eighths == 8 else size + -size % 8 for size, eighths in sizes)

    def _padded(self, image: Array) -> Array:
        """Mirror the planes' last rows and columns out to `_padded_shape`."""
        spare = np.subtract(self._padded_shape(image.shape), image.shape[-2:])
        if not spare.any():
            return image
        return np.pad(image, [(0, 0)] * (image.ndim - 2) + [(0, n) for n in spare], "symmetric")

    def shaped(self, image: Array, exponent: float) -> Array:
        """Filter planes on the grid by the noise's power spectrum raised to `exponent`.

        An exponent of -0.5 makes their noise white, with the variance that the profile gives a
        pixel of the image. 0.5 undoes that.
        """
        area = math.prod(self.grid_scale) / 64
        rows, columns = image.shape[-2:]
        if self.profile.spectrum is None:
            return image if area == 1 else image * np.float32(area**exponent)
        power = self.profile.power(
            rows, columns, [eighths / _SPECTRUM_STRETCH for eighths in self.grid_scale]
        )
        power = np.maximum(power, _MIN_POWER * power.mean()) * np.float32(area)
        return np.asarray(fft.idctn(fft.dctn(image, axes=PLANE) * power**exponent, axes=PLANE))

    def _noise_in(self, detail: Array, variance: Array) -> Array:
        """Return the part of full-size `detail` that noise explains. `variance` is on the grid."""
        kept = self.profile.power(16, 16, self.grid_scale).mean() * math.prod(self.grid_scale) / 64
        expected = self.off_grid(variance, detail.shape) * np.float32(max(1 - kept, 0.1))
        expected += 2 * (self.profile.photon / _DETAIL_WINDOW) ** 2
        energy = ndimage.uniform_filter(detail**2, _DETAIL_WINDOW, axes=PLANE)
        return np.asarray(
            detail * np.minimum(_MIN_DETAIL_ENERGY * expected / np.maximum(energy, 1e-20), 1) ** 2
        )


def choose_grid(profile: NoiseProfile, planes: Sequence[Array], frames: int = 1) -> Shape:
    """Return the `grid_scale` of the coarsest grid that suits the noise and holds the specimen.

    `planes` (rows, columns) are a sample of the image with no NaN, in the units of `profile`.
    `frames` is the length of the series, or 1 for a single image. The result is `FULL_GRID` if no
    coarser one will do.
    """
    eighths = np.ceil(8 * _MIN_GRID_SIDE / np.array(planes[0].shape))
    if profile.photon and profile.gain:
        photons = profile.sigma**2 / profile.gain / profile.photon
        needed = [
            round(8 * np.sqrt(photons * max(frames / _FRAMES_PER_PICTURE, 1) / _ENOUGH_PHOTONS))
        ] * 2
    else:
        power = profile.power(64, 64)
        faded = _FADED_POWER_IN_SERIES if frames > 1 else _FADED_POWER
        marginals = [np.average(power, axis, power.mean(1 - axis)) for axis in (1, 0)]
        needed = [
            (np.flatnonzero(marginal > faded * np.average(marginal, weights=marginal))[-1] + 4) // 8
            for marginal in marginals
        ]
    eighths = np.maximum(eighths, needed)
    if eighths.min() >= 8:
        return FULL_GRID
    specimen = np.mean([_specimen_by_frequency(profile, plane) for plane in planes], axis=0)
    while eighths.min() < 8:
        rows, columns = grid_scale = np.minimum(eighths, 8).astype(int)
        if specimen.sum() - specimen[:rows, :columns].sum() < _MAX_LOST_ENERGY:
            return tuple(grid_scale.tolist())
        eighths += 1
    return FULL_GRID


def _specimen_by_frequency(profile: NoiseProfile, plane: Array) -> Array:
    """Return a plane's energy beyond the noise's, as (8, 8) sums over eighths of its frequencies.

    The unit is the noise's whole energy.
    """
    variance = profile.variance(ndimage.uniform_filter(plane, 5)).mean()
    power = fft.dctn(plane, norm="ortho") ** 2 / variance - _NOISE_MARGIN * profile.power(
        *plane.shape
    )
    for axis, size in enumerate(plane.shape):
        power = np.add.reduceat(power, np.arange(8) * size // 8, axis)
    return np.asarray(power / plane.size)
