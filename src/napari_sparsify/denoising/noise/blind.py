"""Measuring noise with no ground truth, from the DCT of small blocks.

Blocks are chosen for flatness by some of their coefficients and measured by others, so that the
choice does not bias the measurement.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...core.patches import dct_matrix, patch_sums, sample_patches
from ...core.runtime import checkpoint
from ...core.types import Array
from .profile import NoiseProfile

BLOCK = 8
_SPECTRUM_BLOCK = 16
_ORDER = np.add.outer(np.arange(BLOCK), np.arange(BLOCK)).ravel()
LOW, HIGH = (_ORDER >= 1) & (_ORDER <= 5), _ORDER >= 8
_MIDDLE = (_ORDER == 6) | (_ORDER == 7)
# Distance from zero frequency, where 1 is the Nyquist frequency along one axis.
_RADIUS = np.hypot(*np.indices((_SPECTRUM_BLOCK,) * 2)) / _SPECTRUM_BLOCK


@dataclass(frozen=True)
class Evidence:
    """Planes that hold noise, NaN where there is none, and the intensity under each."""

    noisy: Sequence[Array]
    intensity: Sequence[Array]

    @property
    def pixels(self) -> int:
        return sum(plane.size for plane in self.noisy)

    def blocks(self, side: int, count: int) -> tuple[Array, Array]:
        """The mean intensity of up to `count` blocks, and their squared DCT coefficients."""
        patch = (side, side)
        stride = side // 2 if self.pixels > 256 * side**2 / 4 else min(side // 2, 4)

        def draw(planes: Sequence[Array]) -> Array:
            return sample_patches(planes, patch, count, np.random.default_rng(0), stride)

        checkpoint()
        blocks = draw(self.noisy)
        means = blocks.mean(axis=1, dtype=np.float64)
        blocks -= blocks[:, :1]
        if self.intensity is not self.noisy:
            means = draw(self.intensity).mean(axis=1, dtype=np.float64)
        return means, ((blocks @ dct_matrix(patch).T.astype(np.float32)) ** 2).astype(np.float64)


def measure_level(
    evidence: Evidence, *, flat: bool, white: bool, count: int = 24000
) -> NoiseProfile:
    """The level of the noise at high frequencies, against intensity unless `flat`.

    Noise known to be nearly `white` can be told from fine texture, whose spectrum falls.
    """
    means, energies = evidence.blocks(BLOCK, count)
    if len(means) == 0:
        return NoiseProfile.white(0.0)
    low, middle, high = (energies[:, band].mean(axis=1) for band in (LOW, _MIDDLE, HIGH))
    bins = _intensity_bins(means, 1 if flat else 16)
    flattest = [members[low[members] <= 2 * np.quantile(low[members], 0.1)] for members in bins]
    intensity, variance, falling = (
        np.array([values[kept].mean() for kept in flattest]) for values in (means, high, middle)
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
    excused = ~pure & (departure > 0)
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


def _intensity_bins(means: Array, most: int, least_blocks: int = 100) -> list[Array]:
    """Bins that are even on a square-root scale, merged until each holds enough blocks."""
    order = np.argsort(means, kind="stable")
    roots = np.sqrt(means[order] - means[order[0]])
    top = roots[max(len(roots) - least_blocks, 0)]
    cuts = [0]
    for cut in np.searchsorted(roots, np.linspace(0, top, most)[1:]):
        if cut - cuts[-1] >= least_blocks and len(roots) - cut >= least_blocks // 2:
            cuts.append(int(cut))
    return np.split(order, cuts[1:])


def measure_noise(evidence: Evidence, *, flat: bool) -> NoiseProfile:
    """The level and the spectrum. The noise is white unless there is clear evidence against it."""
    level = measure_level(evidence, flat=flat, white=False)
    if level.sigma == 0 or any(min(plane.shape) < 2 * _SPECTRUM_BLOCK for plane in evidence.noisy):
        return measure_level(evidence, flat=flat, white=True)
    means, energies = evidence.blocks(_SPECTRUM_BLOCK, 6000)
    energies /= level.variance(means)[:, None]
    energies = energies[energies[:, 1:].any(axis=1)]
    if len(energies) < 150:
        return measure_level(evidence, flat=flat, white=True)
    quiet = _quiet_spectrum(energies, 0.5)
    signal_free = evidence.intensity is not evidence.noisy
    spectrum = _free_spectrum(quiet, energies, signal_free)
    if spectrum is None:
        quiet = _quiet_spectrum(energies, 2)
        spectrum = _separable_spectrum(quiet, energies, evidence.pixels)
    if spectrum is None:
        return measure_level(evidence, flat=flat, white=True)
    spectrum = np.maximum(spectrum / spectrum.mean(), 0.02)
    gain = float(np.sqrt(_band(quiet, 0.5, 2) / _band(spectrum, 0.5, 2)))
    return NoiseProfile(level.sigma * gain, level.intensity, level.deviation * gain, spectrum)


def _band(spectrum: Array, low: float, high: float) -> float:
    return float(spectrum[(low <= _RADIUS) & (high > _RADIUS)].mean()) + 1e-30


def _quiet_spectrum(energies: Array, reach: float) -> Array:
    """The mean spectrum of the flattest blocks: each half of a checkerboard picks for the other."""
    parity = np.indices(_RADIUS.shape).sum(axis=0).ravel() % 2
    telling = ((_RADIUS > 0) & (reach > _RADIUS)).ravel()
    usual = np.median(energies, axis=0) + 1e-9
    spectrum = np.empty(_RADIUS.size)
    for half in (0, 1):
        judges = telling & (parity != half)
        score = (energies[:, judges] / usual[judges]).mean(axis=1)
        flattest = energies[score <= np.quantile(score, 0.3)]
        spectrum[parity == half] = flattest[:, parity == half].mean(axis=0)
    spectrum = spectrum.reshape(_RADIUS.shape)
    spectrum[0, 0] = (spectrum[0, 1] + spectrum[1, 0]) / 2
    return np.maximum(spectrum, 1e-9)


def _free_spectrum(quiet: Array, energies: Array, signal_free: bool) -> Array | None:
    """The measured spectrum, if it is that of strongly correlated noise and not of the specimen."""
    middle = (_RADIUS >= 0.3) & (_RADIUS < 0.55)
    level = _band(quiet, 0.3, 0.55)
    no_white_floor = _band(quiet, 0.6, 0.75) / _band(quiet, 1.0, 2)
    same_everywhere = np.quantile(energies[:, middle.ravel()].mean(axis=1), 0.75) / level
    short_range = _band(quiet, 0.1, 0.25) / level
    if no_white_floor < 2.5 or same_everywhere > 1.7 or short_range > (30 if signal_free else 8):
        return None
    # Below this frequency the specimen outweighs the noise even in flat blocks: extrapolate.
    inner, outer = _band(quiet, 0.2, 0.27), _band(quiet, 0.27, 0.35)
    decay = np.clip(1.4 * np.log(inner / outer) / 0.075, 0, 10)
    # The further the next band lies above that trend, the more of the trend is specimen too.
    decay *= min(inner * np.exp(decay * 0.11) / _band(quiet, 0.1, 0.15), 1) ** 3
    ceiling = (1.5 if signal_free else 1.0) * outer * np.exp(decay * (0.31 - _RADIUS))
    smooth = np.exp(ndimage.gaussian_filter(np.log(quiet), 0.6, mode="nearest"))
    return np.where(_RADIUS < 0.31, np.minimum(smooth, ceiling), smooth)


def _separable_spectrum(quiet: Array, energies: Array, pixels: int) -> Array | None:
    """Weak correlation along each axis, read where the other axis's frequency excludes signal."""
    n = len(quiet)
    # Fine texture tilts the spectrum too, but unlike noise it is not the same everywhere.
    high = energies[:, _RADIUS.ravel() >= 0.55].mean(axis=1)
    if np.quantile(high, 0.75) > 1.3 * _band(quiet, 0.55, 2):
        return None
    waves = np.cos(np.outer(np.pi * np.arange(n) / n, [0, 1, 2]))
    factors = []
    for profile in (quiet[:, -5:].mean(axis=1), quiet[-5:].mean(axis=0)):
        # Frequency zero is left out: straight edges put their energy there.
        fit = np.linalg.lstsq(waves[1:], np.log(profile[1:]))[0]
        factors.append(
            np.exp(waves @ fit)
            if 0.04 + 2.5 / np.sqrt(min(len(energies), pixels / 64)) < abs(fit[1]) < 1.5
            else np.ones(n)
        )
    spectrum = np.outer(*factors)
    return None if np.all(spectrum == 1) else spectrum
