"""White and shot noise: the floor of the spectrum, against intensity.

A detector adds its noise last, so that it has the same power at every frequency, while a
specimen's falls. Blocks are chosen for flatness by some of their coefficients and measured by
others, so that the choice does not bias the measurement (Ponomarenko et al., 2007).

*Blocks* are small squares of pixels, and a *bin* is the blocks of about one intensity. A *corner*
is a block's DCT coefficients above some frequency. *Texture* is the specimen's fine detail.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.algebra import smoothstep
from ..core.types import Array
from .blocks import BLOCK, HIGH, LOW, ORDER, Blocks
from .profile import NoiseProfile

# Ever narrower corners of the spectrum. Each has less of the specimen, and fewer values to measure.
_CORNERS = np.array([least <= ORDER for least in (8, 9, 10, 11, 12, 13)])
# The middle frequencies leave out the axes: straight edges and gratings put their energy there, and
# none in the corners.
_MIDDLE = (ORDER >= 5) & (ORDER <= 7) & np.indices((BLOCK, BLOCK)).all(axis=0).ravel()
# As texture makes up between these fractions of the corner's power, the floor gets so uncertain,
# and the gain from denoising so small, that the texture is subtracted several times over.
_UNSURE_TEXTURE = (0.15, 0.4)
# At most this fraction of the corner's power is taken as texture.
_MAX_TEXTURE = 0.8
# A difference counts from so many standard errors. A higher value keeps to the wide corners, and
# takes more fine texture for noise.
_Z_SCORE = 2.0
# An amplifier takes this fraction off the power of the finest noise, even with no specimen.
_AMPLIFIER_LOSS = 0.08
# A bin's variance may lie this fraction from a constant or a line, beyond chance, and be on it.
_TOLERANCE = 0.1


def measure_level(blocks: Blocks, *, flat: bool, fit: bool = True) -> NoiseProfile:
    """Measure the white noise in `blocks` against intensity, or as one level if `flat`.

    The estimate is the floor of their spectrum, less the specimen's texture. With `fit`, the
    variances of the intensity bins are replaced by a constant or a straight line if one fits them.
    `sigma` is 0 if there is no noise.
    """
    if not blocks.power(HIGH).any():
        return NoiseProfile.white(0.0)
    low, middle = blocks.power(np.array([LOW, _MIDDLE]))
    powers = blocks.power(_CORNERS)
    bins = blocks.by_intensity(1 if flat else 16)
    # Texture shows at low and middle frequencies. The middle ones get half the low ones' say.
    activity = low + middle * np.median(low / (middle + 1e-30)) / 2
    flattest = [_flattest_of(members, activity) for members in bins]
    counts = np.array([len(members) for members in flattest])
    # The power and its relative standard error are (bins, corners).
    table = np.array([powers[:, members].mean(axis=1) for members in flattest]) + 1e-30
    # Blocks overlap, so only the share `independent` of their coefficients count.
    errors = np.sqrt(2 / blocks.independent / np.outer(counts, _CORNERS.sum(axis=1)))
    # The corner is chosen for all bins together.
    pooled = np.average(table / table[:, :1], axis=0, weights=counts)
    chosen = _widest_clean_corner(pooled, np.sum(errors**-2, axis=0) ** -0.5)
    variance, error = table[:, chosen], errors[:, chosen]
    leak = _texture_leak(bins, middle, powers)[chosen]
    excess = np.maximum([middle[members].mean() for members in flattest] / variance - 1, 0)
    texture = np.minimum(excess * leak / (1 - leak), _MAX_TEXTURE)
    # Chance in one bin would be magnified below, so its neighbours must have the texture too.
    texture = np.minimum(texture, ndimage.uniform_filter1d(texture, 3, mode="nearest"))
    variance *= (1 - texture) * (1 - texture * smoothstep(texture, _UNSURE_TEXTURE)) ** 2
    return _profile_of_bins(blocks, flattest, variance, error, fit)


def measure_band_power(
    blocks: Blocks, *, flat: bool, band: Array = HIGH, select_by: Array = LOW
) -> NoiseProfile:
    """Measure the flattest blocks' power in a `band`, against intensity unless `flat`.

    Blocks are flat if they have little power in the band `select_by`. Unlike `measure_level`, this
    does not look for a floor: it serves where the spectrum has none, or where speed matters. Both
    bands are masks over a block's flattened DCT coefficients. The profile's variance is that power.
    """
    if not (power := blocks.power(band)).any():
        return NoiseProfile.white(0.0)
    activity = blocks.power(select_by)
    flattest = [
        _flattest_of(members, activity) for members in blocks.by_intensity(1 if flat else 16)
    ]
    intensity, variance = (
        np.array([a[members].mean() for members in flattest]) for a in (blocks.means, power)
    )
    error = np.sqrt(2 / blocks.independent / band.sum() / [len(members) for members in flattest])
    return _profile_of_bins(
        blocks, flattest, at_most_linear(intensity, variance, error), error, True
    )


def _flattest_of(members: Array, activity: Array) -> Array:
    """Return the indices in `members` whose `activity` is at most twice their lowest decile.

    `activity` (blocks,) is each block's power at the frequencies where a specimen shows.
    """
    return np.asarray(members[activity[members] <= 2 * np.quantile(activity[members], 0.1)])


def _texture_leak(bins: list[Array], middle: Array, corners: Array) -> Array:
    """Return the specimen's power in each corner, per unit of its power at middle frequencies.

    `bins` have the indices of their blocks, whose powers are `middle` (blocks,) and `corners`
    (corners, blocks). The result is (corners,), from 0 to 0.5. Optics make it nearly zero for a
    microscope; in a sharp photograph it is about 0.4.
    """
    gained = np.zeros(len(corners) + 1)
    for members in bins:
        ranked = np.vstack([middle, corners])[
            :, members[np.argsort(middle[members], kind="stable")]
        ]
        calm, busy = (
            np.median(half, axis=1)
            for half in (ranked[:, : len(members) // 2 + 1], ranked[:, len(members) // 2 :])
        )
        gained += len(members) * (busy - calm) / (busy[0] + 1e-30)
    return np.asarray(np.clip(gained[1:] / (gained[0] + 1e-30), 0, 0.5))


def _profile_of_bins(
    blocks: Blocks, flattest: list[Array], variance: Array, error: Array, fit: bool
) -> NoiseProfile:
    """Return the profile for bins with these `flattest` blocks, variances and relative errors.

    `flattest` has each bin's indices into `blocks`, and `variance` and `error` are (bins,). With
    `fit`, a constant or a straight line replaces the variances if one fits them.
    """
    if variance.max() < 1e-25:
        return NoiseProfile.white(0.0)
    intensity = np.array([blocks.means[members].mean() for members in flattest])
    variance = np.maximum(variance, 1e-3 * np.average(variance, weights=error**-2))
    if fit and (fitted := _simplest_fit(intensity, variance, error)) is not None:
        variance = fitted
    if np.ptp(variance) == 0:
        return NoiseProfile.white(float(np.sqrt(variance[0])), float(blocks.means.mean()))
    curve = NoiseProfile(1.0, intensity, np.sqrt(variance))
    sigma = float(np.sqrt(curve.variance(blocks.means).mean()))
    return NoiseProfile(sigma, intensity, curve.deviation)


def _widest_clean_corner(powers: Array, errors: Array) -> int:
    """Return the index of the widest corner whose power is not clearly above any other's.

    `powers` and their relative standard `errors` are (corners,), with the widest corner first.
    """
    return int(np.argmax(powers <= np.min(powers * (1 + _AMPLIFIER_LOSS + _Z_SCORE * errors))))


def at_most_linear(intensity: Array, variance: Array, error: Array) -> Array:
    """Return the bins' `variance`, less what grows faster with `intensity` than shot noise does.

    That excess is the specimen's texture. All arrays are (bins,), from dark to bright, and `error`
    is each variance's relative standard error.
    """
    allowed = 1 + _TOLERANCE + _Z_SCORE * error
    above = intensity - intensity[0]
    gains = (variance * allowed - variance[0] / allowed[0])[1:] / (above[1:] + 1e-30)
    steepest = np.minimum.accumulate(np.maximum(gains, 0))
    return np.asarray(np.minimum(variance, variance[0] * allowed + np.r_[0, steepest] * above))


def _simplest_fit(intensity: Array, variance: Array, error: Array) -> Array | None:
    """Return the bins' variances on a constant or else a straight line, or None if neither fits.

    Read noise is constant and shot noise is linear. Texture only adds, so some bins may lie above
    the fit. The arguments are as for `at_most_linear`.
    """
    allowed = _TOLERANCE + _Z_SCORE * error
    unit = np.average(variance, weights=error**-2)
    for degree in range(min(len(variance), 2)):
        terms = np.vander(intensity - intensity.mean(), degree + 1)
        used = np.ones(len(error), bool)
        # Weighting each bin by its measured variance would favour those that chance made low.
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
    """Measure one level of white noise from the differences between adjacent valid pixels.

    This serves where the NaN in `planes` (rows, columns) leave no whole blocks.
    """
    steps = np.concatenate(
        [np.abs(np.diff(p, axis=axis)).ravel() for p in planes for axis in (0, 1)]
    )
    steps = steps[np.isfinite(steps)]
    if len(steps) == 0:
        return NoiseProfile.white(0.0)
    # Differences within three standard deviations hold nearly all the noise, and few of the edges.
    spread = np.mean(steps) * np.sqrt(np.pi / 2)
    for _ in range(3):
        spread = np.sqrt(np.mean(steps[steps <= 3 * spread] ** 2))
    return NoiseProfile.white(float(spread / np.sqrt(2)))
