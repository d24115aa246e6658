"""Measuring how the noise's power varies with frequency, scale by scale.

Noise starts white. Enlarging, registering, compressing or demosaicing then takes out its higher
frequencies, which leaves a shoulder in the spectrum: level before it, and ever steeper beyond. A
specimen's spectrum is steepest near zero, and its energy follows the picture from place to place.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from ...core.types import Array
from .bands import BAND, LEAST_BLOCKS, Band, bands_of
from .evidence import Evidence, radii
from .level import measure_level
from .profile import NoiseProfile

_SIDE = 16
_RADIUS = radii(_SIDE)
_COARSEST_SHOULDER = 2
# Falls of a band, in octaves: one that tells filtered noise from white, one beyond the shoulder,
# and one that only interpolation leaves.
_LEAST_FALL, _STEEP, _CLIFF = 0.35, 2.0, 2.5
# How far a band may follow the picture and be mostly noise, or nothing else.
_MOSTLY_NOISE, _ONLY_NOISE = 0.45, 0.14
# The same, summed over the bands that are taken for noise before the shoulder.
_MOST_DOUBT = 0.19
# Rounding leaves a floor of its own, which says nothing up to this many times its variance.
_ROUNDING = 2.5
_LEAST_POWER = 0.002


def measure_noise(evidence: Evidence, *, flat: bool, rounding: float = 0.0) -> NoiseProfile:
    """The level and the spectrum. The noise is white unless there is clear evidence against it.

    `rounding` is the variance that storing the values added.
    """
    found = None
    if evidence.side >= 2 * _SIDE:
        found = _filtered(evidence, flat, _ROUNDING * rounding) or _nearly_white(evidence, flat)
    return found or measure_level(evidence, flat=flat, white=True)


def _filtered(evidence: Evidence, flat: bool, rounding: float) -> NoiseProfile | None:
    """Noise with a shoulder in its spectrum, if the image has such."""
    bands = bands_of(evidence)
    if not (slope := _up_to_shoulder(bands, rounding)):
        return None
    shoulder = slope[-1]
    # Enlarging leaves echoes of the picture beyond the shoulder, and no texture has such a cliff.
    cliff = shoulder.next_fall > _CLIFF and shoulder.follows_picture < _ONLY_NOISE
    near = [shoulder] if cliff else [band for band in slope if band.fall < 1.5 * _STEEP]
    follows = max(band.follows_picture for band in near)
    # A sharp picture falls steadily, and a shoulder ever faster.
    steady = shoulder.fall > 0.7 * _STEEP and shoulder.next_fall < 1.1 * shoulder.fall
    if shoulder.fall < _LEAST_FALL / 2 or steady or follows > _MOSTLY_NOISE:
        return None
    found = _shaped(evidence, _bands_of_noise(shoulder, bands), flat)
    if found is None or shoulder.eighths >= 6 or evidence.intensity is not None:
        return found
    # Coarse grain may be all that the specimen is.
    if follows < _ONLY_NOISE and _has_picture(shoulder.evidence):
        return found
    spread = np.mean([np.nanvar(p) for p in shoulder.evidence.noisy if np.isfinite(p).any()])
    return found if spread > 2 * found.sigma**2 and follows < 0.75 * _MOSTLY_NOISE else None


def _up_to_shoulder(bands: Iterator[Band], rounding: float) -> list[Band]:
    """The bands from the finest to the first that is fairly level noise; none if there is none."""
    slope: list[Band] = []
    for band in bands:
        if band.eighths < _COARSEST_SHOULDER:
            break
        if band.power <= rounding:
            continue
        # Over a floor of white noise a specimen's spectrum levels off. Filtered noise falls on.
        levels_off = band.next_fall < max(_LEAST_FALL, 0.7 * min(band.fall, 1.5 * _STEEP))
        if not slope and levels_off and band.power > rounding * 2**band.next_fall:
            break
        slope.append(band)
        if band.fall < _STEEP and band.follows_picture < _MOSTLY_NOISE:
            return slope
        if band.fall < 0.75 * _STEEP:
            break
    return []


def _bands_of_noise(shoulder: Band, coarser: Iterator[Band]) -> list[Band]:
    """From the shoulder on, until the spectrum steepens again or begins to follow the picture."""
    found, doubt = [shoulder], 0.0
    for band in coarser:
        doubt += max(band.follows_picture, 0)
        flattens = band.fall < found[-1].fall - 0.45 and band.follows_picture < _MOSTLY_NOISE
        goes_on = band.fall < min(own.fall for own in found) + 0.25 and doubt < _MOST_DOUBT
        if not (flattens or goes_on):
            break
        found.append(band)
    return found


def _has_picture(evidence: Evidence) -> bool:
    """Whether anything rises above the shoulder. If not, the grain may be all that there is."""
    plane = max(evidence.noisy, key=lambda own: np.count_nonzero(np.isfinite(own)))
    power = fft.dctn(np.nan_to_num(plane - np.nanmean(plane))) ** 2
    radius = np.hypot(*np.ix_(*(np.arange(size) / size for size in power.shape)))
    lowest = (radius > 0) & (radius < max(0.06, 3 / min(power.shape)))
    return bool(power[lowest].mean() > 2.5 * power[(radius > 0.1) & (radius < 0.25)].mean())


def _shaped(evidence: Evidence, bands: list[Band], flat: bool) -> NoiseProfile | None:
    last = bands[-1]
    # Past the shoulder, the noise in bright places need not follow that in dark ones.
    inner = [bands[0], *(band for band in bands[1:2] if band.eighths > _COARSEST_SHOULDER)][-1]
    level = measure_level(inner.evidence, flat=flat, white=False, band=BAND)
    # Below this frequency the specimen shows even in flat blocks.
    hole = 0.52 * last.eighths / 8
    spectrum = None
    for factor in (1, 2, 4):
        if (quiet := _quiet_spectrum(evidence.coarser(8 // factor), level)) is None:
            break
        quiet = np.exp(ndimage.gaussian_filter(np.log(quiet * factor**2), 0.6, mode="nearest"))
        spectrum = quiet if spectrum is None else _joined(spectrum, quiet)
        if hole * factor > 0.3:
            break
    if spectrum is None:
        return None
    radius, hole = radii(len(spectrum)), max(hole, 3 / len(spectrum))
    inside = _separable(spectrum, (radius >= hole) & (radius < 2.3 * hole))
    # The more the rim follows the picture, the less of the rise towards the middle is noise.
    rim = np.quantile(spectrum[(radius >= hole) & (radius < 1.25 * hole)], 0.8)
    trust = np.clip(1 - 5 * last.follows_picture, 0.2, 1)
    inside = np.minimum(inside, rim * np.minimum(inside / rim, 2) ** trust)
    return _with_spectrum(level, np.where(radius < hole, np.minimum(spectrum, inside), spectrum))


def _joined(fine: Array, coarse: Array) -> Array:
    """A spectrum at twice the resolution, whose lowest frequencies were measured again."""
    side = 2 * len(fine)
    logarithm = ndimage.affine_transform(
        np.log(fine), [0.5] * 2, 0, (side, side), None, 1, "nearest"
    )
    logarithm[:_SIDE, :_SIDE] = np.log(coarse)
    return np.asarray(np.exp(logarithm))


def _separable(spectrum: Array, known: Array) -> Array:
    """The product of a factor for each axis that fits the `known` part, and so reaches the rest."""
    side = len(spectrum)
    rows, columns = np.nonzero(known)
    terms = np.hstack([np.eye(side)[rows], np.eye(side)[columns]])
    weights = np.sqrt(spectrum[known] / spectrum[known].max())
    fit = np.linalg.lstsq(terms * weights[:, None], np.log(spectrum[known]) * weights)[0]
    return np.asarray(np.exp(np.add.outer(fit[:side], fit[side:])))


def _nearly_white(evidence: Evidence, flat: bool) -> NoiseProfile | None:
    """Weak correlation along each axis, read where the other axis's frequency excludes signal."""
    level = measure_level(evidence, flat=flat, white=False)
    if level.sigma == 0:
        return None
    energies, _ = _relative_energies(evidence, level)
    if len(energies) < LEAST_BLOCKS:
        return None
    quiet, upper = _flattest(energies, 2), _RADIUS >= 0.55
    # Fine texture tilts the spectrum too, but unlike noise it is not the same everywhere.
    if np.quantile(energies[:, upper.ravel()].mean(axis=1), 0.75) > 1.3 * quiet[upper].mean():
        return None
    waves = np.cos(np.outer(np.pi * np.arange(_SIDE) / _SIDE, [0, 1, 2]))
    chance = 0.04 + 2.5 / np.sqrt(min(len(energies), evidence.pixels / 64))
    factors = []
    for profile in (quiet[:, -5:].mean(axis=1), quiet[-5:].mean(axis=0)):
        # Frequency zero is left out: straight edges put their energy there.
        fit = np.linalg.lstsq(waves[1:], np.log(profile[1:]))[0]
        factors.append(np.exp(waves @ fit) if chance < abs(fit[1]) < 1.5 else np.ones(_SIDE))
    spectrum = np.outer(*factors)
    if np.all(spectrum == 1):
        return None
    return _with_spectrum(level, spectrum * quiet[upper].mean() / spectrum[upper].mean())


def _with_spectrum(level: NoiseProfile, spectrum: Array) -> NoiseProfile:
    relative = np.maximum(spectrum / spectrum.mean(), _LEAST_POWER)
    return replace(level.scaled(float(np.sqrt(spectrum.mean()))), spectrum=relative)


def _relative_energies(evidence: Evidence, level: NoiseProfile) -> tuple[Array, Array]:
    """The energies of blocks over their noise's variance, and that variance."""
    means, energies = evidence.blocks_of(_SIDE, 4000)
    used = energies[:, 1:].any(axis=1)
    variance = level.variance(means[used])
    return energies[used] / variance[:, None], variance


def _quiet_spectrum(evidence: Evidence, level: NoiseProfile) -> Array | None:
    if evidence.side < 2 * _SIDE or level.sigma == 0:
        return None
    energies, variance = _relative_energies(evidence, level)
    if len(energies) < LEAST_BLOCKS:
        return None
    # Compression empties the high frequencies where the noise is weak, and matters least.
    quiet, loud = _flattest(energies, 0.5), _flattest(energies, 0.5, variance)
    return np.where(_RADIUS > 0.6, np.maximum(quiet, loud), quiet)


def _flattest(energies: Array, reach: float, weights: Array | None = None) -> Array:
    """The mean spectrum of the flattest blocks: each half of a checkerboard picks for the other."""
    weights = np.ones(len(energies)) if weights is None else weights
    parity = np.indices(_RADIUS.shape).sum(axis=0).ravel() % 2
    telling = ((_RADIUS > 0) & (reach > _RADIUS)).ravel()
    usual = np.median(energies[:: len(energies) // 400 + 1], axis=0) + 1e-9
    spectrum: Array = np.empty(_RADIUS.size)
    for half in (0, 1):
        score = energies @ ((telling & (parity != half)) / usual)
        share = weights * (score <= np.quantile(score, 0.3, weights=weights, method="inverted_cdf"))
        spectrum[parity == half] = ((share / share.sum()).astype("f4") @ energies)[parity == half]
    spectrum = spectrum.reshape(_RADIUS.shape)
    spectrum[0, 0] = (spectrum[0, 1] + spectrum[1, 0]) / 2
    return np.maximum(spectrum, 1e-9)
