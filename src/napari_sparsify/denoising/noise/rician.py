"""The floor under a magnitude image: noise in its real and imaginary parts only ever adds to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from ...core.errors import InputError
from ...core.types import Array
from .evidence import Evidence
from .level import measure_level
from .profile import NoiseProfile

# True magnitudes, in deviations of the noise, at which the means are tabulated.
_SIGNALS = np.r_[np.linspace(0, 6, 121), np.geomspace(6.1, 300, 60)]
_COILS = np.geomspace(1, 64, 100)
# Empty background has at most this share of the deviation that bright tissue has.
_EMPTY = 0.85
_WINDOW, _LEAST_BACKGROUND = 7, 0.05
# A root sum of squares has a higher floor than one coil. Less than this many may be chance.
_SEVERAL_COILS = 1.35


def _means(signals: Array | float, coils: Array | float) -> Array:
    """Of the non-central chi distribution, for parts with a deviation of 1."""
    scale = np.sqrt(2) * special.poch(coils, 0.5)
    return np.asarray(scale * special.hyp1f1(-0.5, coils, -np.square(signals) / 2))


def _deviations(signals: Array | float, coils: Array | float) -> Array:
    return np.asarray(np.sqrt(2 * coils + np.square(signals) - _means(signals, coils) ** 2))


def _smooth(plane: Array) -> Array:
    """NaN where a pixel is missing, or was set to 0 as the background of a masked image is."""
    blank = np.isnan(plane) | (ndimage.maximum_filter(plane, 3) == 0)
    smooth = ndimage.uniform_filter(np.nan_to_num(plane), _WINDOW)
    return np.where(ndimage.maximum_filter(blank, _WINDOW), np.nan, smooth)


def _background(planes: Sequence[Array], deviation: float) -> tuple[float, float] | None:
    """The mean and deviation of the darkest area, if that is wide and level."""
    values, smooth = (
        np.concatenate([p.ravel() for p in own]) for own in (planes, map(_smooth, planes))
    )
    if np.isnan(smooth).all():
        return None
    level = float(np.nanquantile(smooth, 0.02))
    for _ in range(4):
        dark = values[np.abs(smooth - level) < 0.8 * deviation]
        if dark.size < _LEAST_BACKGROUND * np.count_nonzero(~np.isnan(smooth)):
            return None
        level, deviation = float(dark.mean()), float(dark.std())
    return (level, deviation) if deviation else None


def _noisier_when_bright(planes: Sequence[Array], profile: NoiseProfile, level: float) -> bool:
    if profile.spectrum is None:  # its curve may have been flattened, as if that were texture
        units = [(plane / level).astype(np.float32) for plane in planes]
        profile = measure_level(Evidence(units), flat=False, white=False).rescaled(level)
    bright = profile.deviation[profile.intensity > 1.5 * level]
    return len(bright) > 0 and bool(profile.deviation[0] < _EMPTY * np.median(bright))


@dataclass(frozen=True)
class Floor:
    """`sigma` is the deviation of each part of each of the `coils`."""

    sigma: float
    coils: float = 1.0

    @classmethod
    def measure(cls, profile: NoiseProfile, planes: Sequence[Array]) -> Floor:
        """From the background, if the planes have one; else from the noise in their tissue."""
        if any((_smooth(plane) < -profile.sigma).mean() > 0.01 for plane in planes):
            raise InputError(
                "The image has negative areas, so it is no magnitude. Pass magnitude=False."
            )
        if background := _background(planes, float(profile.deviation.min())):
            level, deviation = background
            ratios = _means(0, _COILS) / _deviations(0, _COILS)
            coils = float(np.interp(level / deviation, ratios, _COILS))
            if coils < _SEVERAL_COILS and level / deviation > 0.85 * ratios[0]:
                return cls(level / float(_means(0, 1)))
            # Dim tissue looks the same, but for having as much noise as bright tissue.
            if _SEVERAL_COILS <= coils < _COILS[-1] and _noisier_when_bright(
                planes, profile, level
            ):
                return cls(level / float(_means(0, coils)), coils)
        deviations = _deviations(_SIGNALS, 1)
        ratios = profile.intensity / profile.deviation
        sigmas = profile.deviation / np.interp(ratios, _means(_SIGNALS, 1) / deviations, deviations)
        return cls(float(np.median(sigmas[len(sigmas) // 2 :])))

    def with_curve(self, profile: NoiseProfile, planes: Sequence[Array]) -> NoiseProfile:
        """The profile with the level that magnitudes have, which texture cannot mislead."""
        signals = np.array([0, 1, 1.5, 2, 3, 4, 6, 12, 300]) * self.coils**0.25
        intensity = self.sigma * _means(signals, self.coils)
        curve = replace(
            profile, intensity=intensity, deviation=self.sigma * _deviations(signals, self.coils)
        )
        if profile.fixed is not None:
            curve = replace(curve, fixed=np.interp(intensity, profile.intensity, profile.fixed))
        variance = np.nanmean([np.nanmean(curve.variance(_smooth(plane))) for plane in planes])
        return replace(curve, sigma=float(np.sqrt(variance)))

    def removed(self, means: Array) -> Array:
        """The true magnitudes that have these means."""
        known = _means(_SIGNALS, self.coils)
        excess: Array = np.interp(means / self.sigma, known, known - _SIGNALS)
        return np.asarray(np.maximum(means - self.sigma * excess, 0))

    def added(self, signals: Array) -> Array:
        excess = _means(_SIGNALS, self.coils) - _SIGNALS
        return np.asarray(signals + self.sigma * np.interp(signals / self.sigma, _SIGNALS, excess))
