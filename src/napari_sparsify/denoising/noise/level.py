"""Measuring the noise's level against intensity, with no ground truth.

Blocks are chosen for flatness by some of their coefficients and measured by others, so that the
choice does not bias the measurement.
"""

from collections.abc import Sequence

import numpy as np

from ...core.patches import patch_sums
from ...core.types import Array
from .evidence import BLOCK, HIGH, LOW, ORDER, Evidence
from .profile import NoiseProfile

# Straight edges and gratings put their energy on the axes, and none at the high frequencies.
_MIDDLE = ((ORDER == 6) | (ORDER == 7)) & np.indices((BLOCK, BLOCK)).all(axis=0).ravel()
# Where even the flattest blocks have this many times the power at low frequencies, they are edges.
_NO_FLAT_BLOCK = 4


def measure_level(
    evidence: Evidence, *, flat: bool, white: bool, band: Array = HIGH
) -> NoiseProfile:
    """The level of the noise in a `band` of high frequencies, against intensity unless `flat`.

    Noise known to be nearly `white` can be told from fine texture, whose spectrum falls.
    """
    means, energies = evidence.blocks
    if len(means) == 0:
        return NoiseProfile.white(0.0)
    parts = np.array([LOW & ~band, _MIDDLE, band], np.float32)
    low, middle, high = (parts / parts.sum(axis=1, keepdims=True) @ energies.T).astype(float)
    bins = intensity_bins(means, 1 if flat else 16)
    flattest = [members[low[members] <= 2 * np.quantile(low[members], 0.1)] for members in bins]
    intensity, variance, falling, shape = (
        np.array([values[kept].mean() for kept in flattest])
        for values in (means, high, middle, low)
    )
    weight = np.array([len(kept) for kept in flattest])
    if not variance.any():
        return NoiseProfile.white(0.0)
    # What chance allows each bin, given that neighbouring blocks overlap.
    chance = 1.2 / np.sqrt(weight)
    pure = np.ones(len(bins), bool)
    if white:
        # Brighter blocks are noisier in every band, which must not be taken for texture.
        usual = NoiseProfile(1.0, intensity, np.sqrt(variance + 1e-3 * variance.max())).variance(
            means
        )
        leak = _texture_leak(bins, low / usual, middle / usual, high / usual)
        texture = np.maximum(falling - variance, 0) * leak / (1 - leak)
        pure = texture <= 0.04 * variance
        # Where bins without texture exist, a textured one is not corrected to below them.
        least = np.interp(intensity, intensity[pure], variance[pure]) if pure.any() else 0
        variance = np.maximum(variance - texture, np.clip(least, variance / 25, variance))
        # Noise does not fall with intensity, so a textured bin cannot be above a brighter one.
        ceiling = np.minimum.accumulate((variance * (1 + chance))[::-1])[::-1]
        variance = np.where(pure, variance, np.minimum(variance, ceiling))
    pooled = np.average(variance, weights=weight)
    typical = np.quantile(variance, 0.5, weights=weight, method="inverted_cdf") + 1e-30
    departure = np.log(np.maximum(variance / typical, 1e-9))
    agrees = np.abs(departure) < np.log(1.1) + chance
    # Textured bins above the rest are excused, but for the brightest: that may be shot noise.
    excused = (~pure | (white & (shape > _NO_FLAT_BLOCK * variance))) & (departure > 0)
    if agrees[-1] and np.all(agrees | excused) and weight[agrees].sum() > 0.6 * weight.sum():
        return NoiseProfile.white(
            float(np.sqrt(np.average(variance[agrees], weights=weight[agrees]))),
            float(means.mean()),
        )
    deviation = np.sqrt(np.maximum(variance, 1e-3 * pooled))
    curve = NoiseProfile(1.0, intensity, deviation)
    return NoiseProfile(float(np.sqrt(curve.variance(means).mean())), intensity, deviation)


def has_whole_blocks(planes: Sequence[Array]) -> bool:
    """Whether missing pixels leave enough blocks to measure: over a few percent, they do not."""
    whole = sum(np.count_nonzero(~patch_sums(np.isnan(plane), (BLOCK, BLOCK))) for plane in planes)
    return bool(whole > 0.05 * sum(np.count_nonzero(~np.isnan(plane)) for plane in planes))


def measure_between_neighbours(planes: Sequence[Array]) -> NoiseProfile:
    """White noise, from the smaller differences between adjacent valid pixels."""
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


def _texture_leak(bins: list[Array], low: Array, middle: Array, high: Array) -> float:
    """How much high-frequency energy comes with a unit of the specimen's at middle frequencies.

    Optics make this nearly zero for a microscope; in a sharp photograph it is about 0.4.
    """
    gained = np.zeros(2)
    for members in bins:
        ranked = members[np.argsort(low[members], kind="stable")]
        flat, busy = ranked[: len(ranked) // 2 + 1], ranked[len(ranked) // 2 :]
        rise = np.array([np.median(band[busy]) - np.median(band[flat]) for band in (high, middle)])
        gained += len(members) * rise / (np.median(middle[members]) + 1e-30)
    return float(np.clip(gained[0] / max(gained[1], 0.05 * len(low)), 0, 0.5))


def intensity_bins(means: Array, most: int, least_blocks: int = 100) -> list[Array]:
    """Bins that are even on a square-root scale, merged until each holds enough blocks."""
    order = np.argsort(means, kind="stable")
    roots = np.sqrt(means[order] - means[order[0]])
    top = roots[max(len(roots) - least_blocks, 0)]
    cuts = [0]
    for cut in np.searchsorted(roots, np.linspace(0, top, most)[1:]):
        if cut - cuts[-1] >= least_blocks and len(roots) - cut >= least_blocks // 2:
            cuts.append(int(cut))
    return np.split(order, cuts[1:])
