"""The floor under a magnitude image: noise in its real and imaginary parts only ever adds to it.

The floor follows from the noise's level and the number of coils (Koay and Basser, 2006). The level
comes from the noise itself, and the coils from real air or along a series. Dark tissue alone says
nothing, since it looks like the floor of more coils.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from ..core.errors import InputError
from ..core.types import Array
from .blocks import BLOCK, HIGH, Blocks
from .profile import NoiseProfile
from .white import measure_level

# The true magnitudes, in standard deviations of the noise, at which the means are tabulated.
_SIGNALS = np.r_[np.linspace(0, 6, 121), np.geomspace(6.1, 300, 60)]
# The numbers of coils that are tried.
_COILS = np.geomspace(1, 64, 100)
# Near the floor, magnitudes have at most this fraction of bright tissue's standard deviation.
_MAX_STD_RATIO = 0.87
# Air has a constant mean in windows whose side is so many pixels,
_AIR_WINDOW = 7
# and covers at least these fractions of the image and of its edge.
_MIN_AIR_AREA = 0.05
_MIN_AIR_EDGE = 0.25
# A root sum of squares has a higher floor than one coil. An estimate under this may be chance.
_MIN_SEVERAL_COILS = 1.35
# Air is at most this many times as bright as the floor that tissue's noise gives.
_BRIGHTEST_AIR = 1.3
_BRIGHTEST_AIR_IN_SERIES = 1.05


def _chi_mean(signals: Array | float, coils: Array | float) -> Array:
    """Return the mean magnitude for these true `signals`, from the non-central chi distribution.

    The unit is the noise's standard deviation in each coil's real or imaginary part. `signals` and
    `coils` broadcast against each other, and the number of coils need not be whole.
    """
    scale = np.sqrt(2) * special.poch(coils, 0.5)
    return np.asarray(scale * special.hyp1f1(-0.5, coils, -np.square(signals) / 2))


def _chi_std(signals: Array | float, coils: Array | float) -> Array:
    """Return the magnitudes' standard deviation, in the same unit as `_chi_mean`."""
    return np.asarray(np.sqrt(2 * coils + np.square(signals) - _chi_mean(signals, coils) ** 2))


def as_magnitude(
    profile: NoiseProfile,
    planes: Sequence[Array],
    blocks: Blocks | None = None,
    clip: Array | None = None,
) -> NoiseProfile:
    """Return the profile with its number of `coils`, and the theoretical curve of magnitudes.

    Texture cannot bend that curve, as it can a measured one. `planes` (rows, columns) are a sample
    of the image, `blocks` are those in which the profile was measured, and `clip` is (frames,
    *axes) of a series. All are in the profile's units, with 0 for no signal. Raises `InputError` if
    the image has negative areas.

    The result's last `deviation`, that of bright tissue, is the standard deviation of a coil's real
    or imaginary part. Its `sigma` is the magnitudes' own, as an RMS over the planes.
    """
    smooth = [_smooth(plane) for plane in planes]
    if any((smoothed < -profile.sigma).mean() > 0.01 for smoothed in smooth):
        raise InputError(
            "The image has negative areas, so it is no magnitude. Pass magnitude=False."
        )
    curve = profile
    if blocks is not None and profile.spectrum is None:
        curve = measure_level(blocks, flat=False, fit=False)
    air = _find_air(planes, smooth, float(curve.deviation.min()))
    coils = _coils_from_series(clip, profile) if air is None else _coils_from_air(*air, curve)
    # Near the floor, a mean and a standard deviation fit many levels, so brighter tissue decides.
    deviations = _chi_std(_SIGNALS, coils)
    ratios = _chi_mean(_SIGNALS, coils) / deviations
    sigmas = curve.deviation / np.interp(curve.intensity / curve.deviation, ratios, deviations)
    sigma = float(np.median(sigmas[len(sigmas) // 2 :]))
    # Air has no texture, so it overrules the tissue unless it is brighter than that level allows.
    if air is not None:
        air_mean, air_std = air
        floor = float(_chi_mean(0, coils))
        brightest = _BRIGHTEST_AIR if clip is None else _BRIGHTEST_AIR_IN_SERIES
        if air_mean < brightest * sigma * floor and air_mean < 1.1 * ratios[0] * air_std:
            sigma = air_mean / floor
    signals = np.array([0, 1, 1.5, 2, 3, 4, 6, 12, 300]) * coils**0.25
    intensity, deviation = sigma * _chi_mean(signals, coils), sigma * _chi_std(signals, coils)
    result = replace(profile, intensity=intensity, deviation=deviation, coils=coils)
    if profile.fixed is not None:
        result = replace(result, fixed=np.interp(intensity, profile.intensity, profile.fixed))
    values = np.concatenate([smoothed[np.isfinite(smoothed)][::5] for smoothed in smooth])
    return replace(
        result, sigma=float(np.sqrt(result.variance(values).mean())) if values.size else sigma
    )


def without_floor(means: Array, sigma: Array, noise: NoiseProfile) -> Array:
    """Return the true magnitudes whose noisy magnitudes have these `means`. None is below 0.

    `sigma` is the standard deviation of the real or imaginary part's noise at each pixel, in the
    same units. `noise` gives the number of coils.
    """

    def excess(coils: float) -> Array:
        """Return the bias of each mean for so many `coils`, in units of `sigma`."""
        known = _chi_mean(_SIGNALS, coils)
        return np.asarray(np.interp(means / sigma, known, known - _SIGNALS))

    return np.asarray(np.maximum(means - _floor(excess, sigma, noise), 0))


def with_floor(signals: Array, sigma: Array, noise: NoiseProfile) -> Array:
    """Return the mean noisy magnitudes of these true `signals`: the reverse of `without_floor`."""

    def excess(coils: float) -> Array:
        """Return the bias at each signal for so many `coils`, in units of `sigma`."""
        return np.asarray(
            np.interp(signals / sigma, _SIGNALS, _chi_mean(_SIGNALS, coils) - _SIGNALS)
        )

    return signals + _floor(excess, sigma, noise)


def _floor(excess: Callable[[float], Array], sigma: Array, noise: NoiseProfile) -> Array:
    """Return the bias of the magnitudes, in the units of `sigma`: mean less true magnitude.

    ``excess(coils)`` is that bias for a number of coils, divided by `sigma`. Where `sigma` exceeds
    the level in `noise`, the extra variance has the bias of one coil.
    """
    if noise.coils <= 1:
        return np.asarray(sigma * excess(1))
    # Noise that parallel imaging adds is shared by the coils, so it has the floor of one coil.
    independent = np.minimum(noise.deviation[-1] / sigma, 1) ** 2
    return np.asarray(sigma * (independent * excess(noise.coils) + (1 - independent) * excess(1)))


def _smooth(plane: Array, window: int = _AIR_WINDOW) -> Array:
    """Return the plane's mean in squares of `window` pixels.

    It is NaN near missing pixels, and near a background that was masked to 0.
    """
    blank = np.isnan(plane) | (ndimage.maximum_filter(plane, 3) == 0)
    smooth = ndimage.uniform_filter(np.nan_to_num(plane), window)
    return np.where(ndimage.maximum_filter(blank, window), np.nan, smooth)


def _find_air(
    planes: Sequence[Array], smooth: Sequence[Array], deviation: float
) -> tuple[float, float] | None:
    """Return the mean and standard deviation of the darkest area, if it is air, or else None.

    Air is wide, even and at the image's edge. `smooth` has the `_smooth` of each plane, and
    `deviation` is a first guess at air's standard deviation.
    """
    values, levels = (np.concatenate([p.ravel() for p in group]) for group in (planes, smooth))
    edges = np.concatenate([np.r_[p[0], p[-1], p[:, 0], p[:, -1]] for p in smooth])
    if np.isnan(levels).all():
        return None
    level = float(np.nanquantile(levels, 0.02))
    for _ in range(4):
        dark = values[np.abs(levels - level) < 0.8 * deviation]
        if dark.size < _MIN_AIR_AREA * np.count_nonzero(~np.isnan(levels)):
            return None
        level, deviation = float(dark.mean()), float(dark.std())
    at_edge = np.mean(np.abs(edges - level) < deviation) > _MIN_AIR_EDGE
    return (level, deviation) if deviation and at_edge else None


def _coils_from_air(level: float, deviation: float, curve: NoiseProfile) -> float:
    """Estimate the number of coils from the air's mean `level` over its standard `deviation`.

    Dim tissue looks like the air of several coils, but has as much noise as bright tissue has on
    the measured `curve`. The result is then 1, as it is if the estimate is near 1 or implausibly
    high. It need not be a whole number.
    """
    coils = float(np.interp(level / deviation, _chi_mean(0, _COILS) / _chi_std(0, _COILS), _COILS))
    bright = curve.deviation[curve.intensity > 1.5 * level]
    quieter = len(bright) > 0 and deviation < _MAX_STD_RATIO * np.median(bright)
    return coils if quieter and _MIN_SEVERAL_COILS <= coils < _COILS[-1] else 1.0


def _coils_from_series(clip: Array | None, profile: NoiseProfile) -> float:
    """Estimate the number of coils where there is no air, or return 1 if that is not possible.

    The evidence is how much less the darkest area varies between the frames of `clip` than the
    bright tissue beside it.
    """
    if clip is None:
        return 1.0
    means = clip.mean(axis=0).reshape(-1, *clip.shape[-2:])
    changes = np.diff(clip, axis=0).reshape(-1, *means.shape) / np.sqrt(2)
    smooth = np.array([_smooth(mean, 3) for mean in means])
    if np.isnan(smooth).all():
        return 1.0
    level = np.nanquantile(smooth, 0.02)
    dark = ndimage.binary_opening(smooth < level + profile.sigma / 2, np.ones((1, 3, 3), bool))
    near = ndimage.maximum_filter(dark, (1, 13, 13)) & (smooth > 2 * level)
    if min(dark.sum(), near.sum()) * len(changes) < 1000:
        return 1.0
    # Tissue really changes between frames too, but hardly in its finest detail.
    finest = np.diff(np.diff(changes, axis=-1), axis=-2) ** 2 / 4
    # Correlated noise has less than its share of power at those high frequencies.
    finest /= profile.power(BLOCK, BLOCK).ravel()[HIGH].mean()
    sigma = np.sqrt(min(np.mean(changes[:, near] ** 2), np.nanmean(finest[:, near[:, 1:, 1:]])))
    mean = means[dark].mean() / sigma
    deviation = np.sqrt(np.mean(changes[:, dark] ** 2)) / sigma
    # Too many coils would erase dim tissue, so the estimate errs low by half a standard error.
    deviation *= 1 + 0.5 / np.sqrt(dark.sum() * len(changes))
    possible = _COILS[(_chi_mean(0, _COILS) <= mean) | (_COILS == 1)]
    expected = [np.interp(mean, _chi_mean(_SIGNALS, n), _chi_std(_SIGNALS, n)) for n in possible]
    coils = np.interp(-deviation, np.negative(expected), possible)
    return float(coils) if deviation < _MAX_STD_RATIO * expected[0] else 1.0
