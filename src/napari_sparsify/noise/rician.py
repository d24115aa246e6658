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

# True magnitudes, in deviations of the noise, at which the means are tabulated.
_SIGNALS = np.r_[np.linspace(0, 6, 121), np.geomspace(6.1, 300, 60)]
_COILS = np.geomspace(1, 64, 100)
# Near the floor, magnitudes have at most this share of the deviation that bright tissue has.
_QUIETER = 0.87
# Air is level in windows of so many pixels, and is this share of the image and of its edge.
_WINDOW, _LEAST_AIR, _LEAST_EDGE = 7, 0.05, 0.25
# A root sum of squares has a higher floor than one coil. Less than this many may be chance.
_SEVERAL_COILS = 1.35
# Air is at most this many times the floor that tissue's noise gives: in a series, and in one image.
_BRIGHTEST_AIR = (1.05, 1.3)


def _means(signals: Array | float, coils: Array | float) -> Array:
    """Of the non-central chi distribution, for parts with a deviation of 1."""
    scale = np.sqrt(2) * special.poch(coils, 0.5)
    return np.asarray(scale * special.hyp1f1(-0.5, coils, -np.square(signals) / 2))


def _deviations(signals: Array | float, coils: Array | float) -> Array:
    return np.asarray(np.sqrt(2 * coils + np.square(signals) - _means(signals, coils) ** 2))


def as_magnitude(
    profile: NoiseProfile,
    planes: Sequence[Array],
    blocks: Blocks | None = None,
    clip: Array | None = None,
) -> NoiseProfile:
    """The profile with its `coils`, and the curve that magnitudes have, which texture cannot bend.

    `blocks` are those that it was measured in, and `clip` a series's (frames, *axes).
    """
    smooth = [_smooth(plane) for plane in planes]
    if any((own < -profile.sigma).mean() > 0.01 for own in smooth):
        raise InputError(
            "The image has negative areas, so it is no magnitude. Pass magnitude=False."
        )
    curve = profile
    if blocks is not None and profile.spectrum is None:
        curve = measure_level(blocks, flat=False, fit=False)
    air = _air(planes, smooth, float(curve.deviation.min()))
    coils = _coils_along(clip, profile) if air is None else _coils_in(*air, curve)
    # Near the floor, a mean and a deviation fit many levels. Brighter tissue settles it.
    deviations = _deviations(_SIGNALS, coils)
    ratios = _means(_SIGNALS, coils) / deviations
    sigmas = curve.deviation / np.interp(curve.intensity / curve.deviation, ratios, deviations)
    sigma = float(np.median(sigmas[len(sigmas) // 2 :]))
    # Air has no texture, so it has the last word unless it is brighter than that level allows.
    if air is not None and air[0] < _BRIGHTEST_AIR[clip is None] * sigma * _means(0, coils):
        sigma = air[0] / float(_means(0, coils)) if air[0] < 1.1 * ratios[0] * air[1] else sigma
    signals = np.array([0, 1, 1.5, 2, 3, 4, 6, 12, 300]) * coils**0.25
    intensity, deviation = sigma * _means(signals, coils), sigma * _deviations(signals, coils)
    found = replace(profile, intensity=intensity, deviation=deviation, coils=coils)
    if profile.fixed is not None:
        found = replace(found, fixed=np.interp(intensity, profile.intensity, profile.fixed))
    values = np.concatenate([own[np.isfinite(own)][::5] for own in smooth])
    return replace(
        found, sigma=float(np.sqrt(found.variance(values).mean())) if values.size else sigma
    )


def without_floor(means: Array, sigma: Array, noise: NoiseProfile) -> Array:
    """The true magnitudes that have these `means`, where each complex part has noise of `sigma`."""

    def excess(coils: float) -> Array:
        known = _means(_SIGNALS, coils)
        return np.asarray(np.interp(means / sigma, known, known - _SIGNALS))

    return np.asarray(np.maximum(means - _floor(excess, sigma, noise), 0))


def with_floor(signals: Array, sigma: Array, noise: NoiseProfile) -> Array:
    """The mean magnitudes of these true `signals`: the reverse of `without_floor`."""

    def excess(coils: float) -> Array:
        return np.asarray(np.interp(signals / sigma, _SIGNALS, _means(_SIGNALS, coils) - _SIGNALS))

    return signals + _floor(excess, sigma, noise)


def _floor(excess: Callable[[float], Array], sigma: Array, noise: NoiseProfile) -> Array:
    """Noise that parallel imaging adds is shared by the coils, so it has the floor of one."""
    if noise.coils <= 1:
        return np.asarray(sigma * excess(1))
    independent = np.minimum(noise.deviation[-1] / sigma, 1) ** 2
    return np.asarray(sigma * (independent * excess(noise.coils) + (1 - independent) * excess(1)))


def _smooth(plane: Array, window: int = _WINDOW) -> Array:
    """NaN near pixels that are missing, or were set to 0 as the background of a masked image is."""
    blank = np.isnan(plane) | (ndimage.maximum_filter(plane, 3) == 0)
    smooth = ndimage.uniform_filter(np.nan_to_num(plane), window)
    return np.where(ndimage.maximum_filter(blank, window), np.nan, smooth)


def _air(
    planes: Sequence[Array], smooth: Sequence[Array], deviation: float
) -> tuple[float, float] | None:
    """The mean and deviation of the darkest area, if that is wide, level and at the edge."""
    values, levels = (np.concatenate([p.ravel() for p in own]) for own in (planes, smooth))
    edges = np.concatenate([np.r_[own[0], own[-1], own[:, 0], own[:, -1]] for own in smooth])
    if np.isnan(levels).all():
        return None
    level = float(np.nanquantile(levels, 0.02))
    for _ in range(4):
        dark = values[np.abs(levels - level) < 0.8 * deviation]
        if dark.size < _LEAST_AIR * np.count_nonzero(~np.isnan(levels)):
            return None
        level, deviation = float(dark.mean()), float(dark.std())
    at_edge = np.mean(np.abs(edges - level) < deviation) > _LEAST_EDGE
    return (level, deviation) if deviation and at_edge else None


def _coils_in(level: float, deviation: float, curve: NoiseProfile) -> float:
    """Dim tissue looks like the air of several coils, but has as much noise as bright tissue."""
    coils = float(np.interp(level / deviation, _means(0, _COILS) / _deviations(0, _COILS), _COILS))
    bright = curve.deviation[curve.intensity > 1.5 * level]
    quieter = len(bright) > 0 and deviation < _QUIETER * np.median(bright)
    return coils if quieter and _SEVERAL_COILS <= coils < _COILS[-1] else 1.0


def _coils_along(clip: Array | None, profile: NoiseProfile) -> float:
    """With no air: from how much less the darkest area varies than the bright tissue beside it."""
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
    # Tissue also changes of itself, but hardly in its finest detail.
    finest = np.diff(np.diff(changes, axis=-1), axis=-2) ** 2 / 4
    finest /= profile.power(BLOCK, BLOCK).ravel()[HIGH].mean()
    sigma = np.sqrt(min(np.mean(changes[:, near] ** 2), np.nanmean(finest[:, near[:, 1:, 1:]])))
    mean, deviation = means[dark].mean() / sigma, np.sqrt(np.mean(changes[:, dark] ** 2)) / sigma
    # Too many coils would erase dim tissue, so half a standard error goes to the other side.
    deviation *= 1 + 0.5 / np.sqrt(dark.sum() * len(changes))
    possible = _COILS[(_means(0, _COILS) <= mean) | (_COILS == 1)]
    expected = [np.interp(mean, _means(_SIGNALS, n), _deviations(_SIGNALS, n)) for n in possible]
    coils = np.interp(-deviation, np.negative(expected), possible)
    return float(coils) if deviation < _QUIETER * expected[0] else 1.0
