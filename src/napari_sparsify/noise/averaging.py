"""How much noise is left in the sum over a region, where its pixels share some of it.

Denoising removes no more grain than it is sure of, so a profile's spectrum errs low. An error bar
must not, so the covariance between pixels is measured again here.

*Grain* is noise that neighbouring pixels share, as after resampling or compression.
"""

from __future__ import annotations

import functools

import numpy as np
from scipy import fft

from ..core.slices import planes_of
from ..core.types import PLANE, Array
from .grain import flattest_spectrum, measure_grain
from .profile import NoiseProfile, Patterns


def _has_grain(profile: NoiseProfile) -> bool:
    """True if grain is removed, or was seen and kept in an image whose pixels do not repeat."""
    seen = any(finding.kind == "grain" for finding in profile.findings)
    return profile.spectrum is not None or (seen and profile.repeats == 1)


def covariance_in_series(profile: NoiseProfile, frames: Array, variance: Array) -> Array | None:
    """Return the noise's covariance between pixels, as `covariance_of` does, for a series.

    It is measured from the differences between registered `frames` (frames, *axes), whether or not
    their grain was removed. `variance` is the noise's at each of their values, and both are NaN
    where a pixel is missing. The profile's spectrum is used instead if `frames_needed` is 0, or if
    the frames are too small to measure.
    """
    if not frames_needed(profile):
        return covariance_of(profile.spectrum)
    lag = len(profile.lags) + 1
    usual = (variance[lag:] + variance[:-lag]) / 2
    unit = np.nanmax(usual, initial=0) or 1
    changes = (frames[lag:] - frames[:-lag]) / np.sqrt(2 * unit)
    spectrum = flattest_spectrum(
        *(planes_of([stack.astype("f4")]) for stack in (changes, usual / unit))
    )
    return covariance_of(profile.spectrum if spectrum is None else spectrum)


def frames_needed(profile: NoiseProfile) -> int:
    """Return how many frames `covariance_in_series` should get, or 0 if the profile is enough."""
    return len(profile.lags) + 16 if _has_grain(profile) and profile.repeats == 1 else 0


def covariance_in_image(profile: NoiseProfile, image: Array, variance: Array) -> Array | None:
    """Return the noise's covariance between pixels, as `covariance_of` does, for a single image.

    `image` (..., rows, columns) is not denoised, and `variance` is its noise's at each pixel. The
    profile's spectrum is used if it has one. Otherwise grain that was kept is measured again, and
    counts as noise if no white noise lies under it.
    """
    spectrum = profile.spectrum
    if spectrum is None and _has_grain(profile) and (usual := np.nanmean(variance)) > 0:
        planes = planes_of([((image - np.nanmean(image)) / np.sqrt(usual)).astype(np.float32)])
        grain = measure_grain(planes, None, flat=True)
        if grain and grain.filtered and grain.profile.spectrum is not None:
            spectrum = grain.profile.spectrum * grain.profile.sigma**2
    return covariance_of(spectrum)


def covariance_of(spectrum: Array | None) -> Array | None:
    """Return the covariance between pixels, for noise with this relative DCT power `spectrum`.

    Element ``[i, j]`` is for pixels that are `i` rows and `j` columns apart, up to half the
    spectrum's side, and the unit is a pixel's variance. None stands for white noise, in both the
    argument and the result.
    """
    if spectrum is None:
        return None
    down, across = map(_powers_to_covariances, spectrum.shape)
    return np.asarray(down @ spectrum @ across.T)


@functools.cache
def _powers_to_covariances(side: int) -> Array:
    """Return the matrix from DCT powers along an axis to covariances up to half a block apart."""
    cosines = fft.dct(np.eye(side), axis=0, norm="ortho")
    apart = np.abs(np.subtract.outer(range(side), range(side)))
    powers = [np.diag(cosines @ (apart == at) @ cosines.T) for at in range(side // 2 + 1)]
    return np.linalg.pinv(np.transpose(powers))


def variance_inflation(counts: Array, covariance: Array | None) -> float:
    """Return the variance of a sum of pixels, over the variance that independent ones would give.

    `counts` (*planes, rows, columns) says how often each pixel is in the sum: 0 or 1, or more in an
    image that was enlarged by repeating pixels and is given here without the repeats. `covariance`
    is from `covariance_of`. Planes are taken to have independent noise.
    """
    if covariance is None:
        return float(np.square(counts).sum() / counts.sum())
    shape = np.add(counts.shape[-2:], np.multiply(covariance.shape, 2)).tolist()
    pairs = fft.irfft2(np.abs(fft.rfft2(counts, shape, PLANE)) ** 2, shape, PLANE)
    down, across = np.ix_(*(np.arange(1 - side, side) for side in covariance.shape))
    total = np.sum(pairs[..., down, across] * covariance[np.abs(down), np.abs(across)])
    return max(float(total / counts.sum()), 0.0)


def variance_of_patterns(mask: Array, patterns: Patterns) -> float:
    """Return the variance that stripes, bands and ripple add to the sum over a region.

    `mask` (*planes, rows, columns) is 1 in the region. Ripple has a random phase, and each plane
    has independent patterns.
    """
    variance = patterns.rows**2 * np.square(mask.sum(axis=-1)).sum()
    variance += patterns.columns**2 * np.square(mask.sum(axis=-2)).sum()
    if (size := patterns.bands[0]) > 0:
        apart = np.abs(np.subtract.outer(*[np.arange(mask.shape[-2])] * 2))
        # This Gaussian correlation has the bands' width, as `measure_bands` defines it.
        shared = np.exp(-np.pi / 2 * (apart / patterns.bands[1]) ** 2)
        rows = mask.sum(axis=-1)
        variance += size**2 * np.sum(rows @ shared * rows)
    for down, across, height in patterns.waves:
        rows, columns = (
            np.exp(2j * np.pi * cycles * np.arange(size))
            for cycles, size in zip((down, across), mask.shape[-2:], strict=True)
        )
        variance += height**2 / 2 * np.square(np.abs(rows @ mask @ columns)).sum()
    return float(variance)
