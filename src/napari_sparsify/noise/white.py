"""White and shot noise: the floor of the spectrum, against intensity.

A detector adds its noise last, so that it has the same power at every frequency, while a
specimen's falls. Blocks are chosen for flatness by some of their coefficients and measured by
others, so that the choice does not bias the measurement (Ponomarenko et al., 2007).
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.algebra import smoothstep
from ..core.types import Array
from .blocks import BLOCK, HIGH, LOW, ORDER, Blocks
from .profile import NoiseProfile

# Ever narrower corners of the spectrum: less of the specimen, and fewer values to measure.
_CORNERS = np.array([least <= ORDER for least in (8, 9, 10, 11, 12, 13)])
# Straight edges and gratings put their energy on the axes, and none in the corners.
_MIDDLE = (ORDER >= 5) & (ORDER <= 7) & np.indices((BLOCK, BLOCK)).all(axis=0).ravel()
# Shares of the corner's power that are texture. Between the first two the floor gets so uncertain,
# and the gain so small, that the texture is taken off several times over.
_UNSURE, _MOST_TEXTURE = (0.15, 0.4), 0.8
# In standard errors. More keeps to the wide corners, and takes more fine texture for noise.
_CONFIDENCE = 2.0
# An amplifier takes this much off the finest noise, with no specimen to blame.
_TILT = 0.08
# How far a bin's variance may lie from a level or a line, beyond chance, and still be on it.
_TOLERANCE = 0.1


def measure_level(blocks: Blocks, *, flat: bool, fit: bool = True) -> NoiseProfile:
    """The floor, against intensity unless it is `flat`.

    With `fit`, a constant or a straight line stands for the measured variances if it can.
    """
    if not blocks.power(HIGH).any():
        return NoiseProfile.white(0.0)
    (low, middle), powers = blocks.power(np.array([LOW, _MIDDLE])), blocks.power(_CORNERS)
    bins = blocks.by_intensity(1 if flat else 16)
    flattest = [
        _flattest(own, low + middle * np.median(low / (middle + 1e-30)) / 2) for own in bins
    ]
    counts = np.array([len(own) for own in flattest])
    table = np.array([powers[:, own].mean(axis=1) for own in flattest]) + 1e-30
    errors = np.sqrt(2 / blocks.independent / np.outer(counts, _CORNERS.sum(axis=1)))
    # The corner is chosen for all bins together.
    pooled = np.average(table / table[:, :1], axis=0, weights=counts)
    chosen = _widest(pooled, np.sum(errors**-2, axis=0) ** -0.5)
    variance, error = table[:, chosen], errors[:, chosen]
    leak = _leak(bins, middle, powers)[chosen]
    excess = np.maximum([middle[own].mean() for own in flattest] / variance - 1, 0)
    texture = np.minimum(excess * leak / (1 - leak), _MOST_TEXTURE)
    # Chance in one bin would be magnified below, so its neighbours must have the texture too.
    texture = np.minimum(texture, ndimage.uniform_filter1d(texture, 3, mode="nearest"))
    variance *= (1 - texture) * (1 - texture * smoothstep(texture, _UNSURE)) ** 2
    return _profile(blocks, flattest, variance, error, fit)


def level_in(
    blocks: Blocks, *, flat: bool, band: Array = HIGH, judges: Array = LOW
) -> NoiseProfile:
    """The power of the flattest blocks in a `band`, where there is no floor or no time for one."""
    if not (power := blocks.power(band)).any():
        return NoiseProfile.white(0.0)
    busy = blocks.power(judges)
    flattest = [_flattest(own, busy) for own in blocks.by_intensity(1 if flat else 16)]
    intensity, variance = (
        np.array([a[own].mean() for own in flattest]) for a in (blocks.means, power)
    )
    error = np.sqrt(2 / blocks.independent / band.sum() / [len(own) for own in flattest])
    return _profile(blocks, flattest, at_most_linear(intensity, variance, error), error, True)


def _flattest(members: Array, busy: Array) -> Array:
    return np.asarray(members[busy[members] <= 2 * np.quantile(busy[members], 0.1)])


def _leak(bins: list[Array], middle: Array, corners: Array) -> Array:
    """For each corner, the power that comes with a unit of the specimen's at middle frequencies.

    Optics make this nearly zero for a microscope; in a sharp photograph it is about 0.4.
    """
    gained = np.zeros(len(corners) + 1)
    for own in bins:
        ranked = np.vstack([middle, corners])[:, own[np.argsort(middle[own], kind="stable")]]
        calm, busy = (
            np.median(half, axis=1)
            for half in (ranked[:, : len(own) // 2 + 1], ranked[:, len(own) // 2 :])
        )
        gained += len(own) * (busy - calm) / (busy[0] + 1e-30)
    return np.asarray(np.clip(gained[1:] / (gained[0] + 1e-30), 0, 0.5))


def _profile(
    blocks: Blocks, flattest: list[Array], variance: Array, error: Array, fit: bool
) -> NoiseProfile:
    if variance.max() < 1e-25:
        return NoiseProfile.white(0.0)
    intensity = np.array([blocks.means[own].mean() for own in flattest])
    variance = np.maximum(variance, 1e-3 * np.average(variance, weights=error**-2))
    if fit and (fitted := _simplest_fit(intensity, variance, error)) is not None:
        variance = fitted
    if np.ptp(variance) == 0:
        return NoiseProfile.white(float(np.sqrt(variance[0])), float(blocks.means.mean()))
    curve = NoiseProfile(1.0, intensity, np.sqrt(variance))
    sigma = float(np.sqrt(curve.variance(blocks.means).mean()))
    return NoiseProfile(sigma, intensity, curve.deviation)


def _widest(powers: Array, errors: Array) -> int:
    """The first band that no narrower one is clearly below."""
    return int(np.argmax(powers <= np.min(powers * (1 + _TILT + _CONFIDENCE * errors))))


def at_most_linear(intensity: Array, variance: Array, error: Array) -> Array:
    """The bins' `variance`, less what grows faster with `intensity` than shot noise does.

    That is the specimen's texture. `error` is each variance's relative standard error.
    """
    allowed, above = 1 + _TOLERANCE + _CONFIDENCE * error, intensity - intensity[0]
    gains = (variance * allowed - variance[0] / allowed[0])[1:] / (above[1:] + 1e-30)
    steepest = np.minimum.accumulate(np.maximum(gains, 0))
    return np.asarray(np.minimum(variance, variance[0] * allowed + np.r_[0, steepest] * above))


def _simplest_fit(intensity: Array, variance: Array, error: Array) -> Array | None:
    """Read noise is constant and shot noise linear. Texture only adds, so bins may lie above."""
    allowed = _TOLERANCE + _CONFIDENCE * error
    unit = np.average(variance, weights=error**-2)
    for degree in range(min(len(variance), 2)):
        terms, used = np.vander(intensity - intensity.mean(), degree + 1), np.ones(len(error), bool)
        # Weights from the bins' own variances would favour those that chance made low.
        fitted = (
            np.convolve(np.pad(variance, 1, "edge"), np.ones(3) / 3, "valid") if degree else unit
        )
        for _ in range(len(used)):
            weights = used * unit / fitted / (error + _TOLERANCE / 4)
            solution = np.linalg.lstsq(terms * weights[:, None], variance * weights)[0]
            fitted = np.maximum(terms @ solution, variance.min() / 2)
            departure = np.log(variance / fitted) / allowed
            if (departure * used).max() <= 1 or used.sum() == degree + 1:
                break
            used[np.argmax(departure * used)] = False
        # The brightest bin is no outlier to a constant: it is where shot noise shows.
        covered = np.average(used, weights=error**-2) > 0.6 and (used.all() if degree else used[-1])
        if covered and departure.min() > -1:
            return np.asarray(fitted)
    return None


def measure_between_neighbours(planes: Sequence[Array]) -> NoiseProfile:
    """White noise, from adjacent valid pixels, where missing ones leave no whole blocks."""
    steps = np.concatenate(
        [np.abs(np.diff(p, axis=axis)).ravel() for p in planes for axis in (0, 1)]
    )
    steps = steps[np.isfinite(steps)]
    if len(steps) == 0:
        return NoiseProfile.white(0.0)
    # Differences within three deviations hold nearly all of the noise, and few of the edges.
    rough = np.mean(steps) * np.sqrt(np.pi / 2)
    for _ in range(3):
        rough = np.sqrt(np.mean(steps[steps <= 3 * rough] ** 2))
    return NoiseProfile.white(float(rough / np.sqrt(2)))
