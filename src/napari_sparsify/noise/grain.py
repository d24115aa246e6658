"""Grain: noise that neighbouring pixels share, after resampling, compression or demosaicing.

Its spectrum is at most that of the flattest blocks, but a dense specimen is in those too. What
tells them apart is the white floor. A detector's noise lies under a specimen, whose spectrum levels
off onto it. Whatever made grain has filtered that floor as well, so the spectrum rolls off and
goes on falling, or has an empty band.

Frequencies are radial, and in units of the Nyquist frequency. The grain's *extent* is the frequency
at which it ends. Its *rim* is a fixed fraction of that, below which a specimen shows even in flat
blocks. Its *fall* is the ratio of its power at the rim to that at 0.8 times the extent.

A *block* is a small square of pixels, whose DCT gives a spectrum. A *ring* is the DCT coefficients
at about one radial frequency. Powers *relative* to the noise are divided by its variance at the
block's intensity.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.types import Array
from .blocks import BLOCK, MIN_PICTURE_VARIANCE, Blocks, radii
from .profile import NoiseProfile
from .white import measure_band_power

_MIN_BLOCKS = 60
# The fractions of the blocks that count as flattest, emptiest and darkest. Fewer blocks hold less
# of the specimen, and their spectrum varies more.
_FLATTEST = 0.3
_EMPTIEST = 0.08
_DARKEST = 0.15
# Grain with a lower extent is over five pixels wide, as specimens are.
_MIN_EXTENT = 0.2
# The rim, as a fraction of the extent.
_RIM = 0.6
# Grain is worth removing if it has this many times the power of the noise under it,
_MIN_GRAIN_POWER = 1.5
# and texture is visible if it has this many times.
_VISIBLE_POWER = 3.0
# Interpolation makes a fall of up to this.
_MILD_FALL = 1.9
# This fall is a blur's, or a specimen's. So each of the next three limits has two values: one for a
# mild fall, and a stricter one for a strong fall.
_STRONG_FALL = 2.45
# The spectrum levels off where its slope is under this fraction of the slope before.
_MIN_SLOPE_RATIO = (0.5, 0.95)
# Grain is everywhere if, just beyond the rim, the upper quartile of the blocks' power is at most so
# many times the lower one.
_MAX_QUARTILE_RATIO = (2.15, 1.5)
# Wide grain has few coefficients there, so its power varies more by chance. The ratio's logarithm
# may be this number over the rim's frequency, up to the limit for a mild fall.
_CHANCE_SPREAD = 0.15
# An area is empty with up to this many times the grain's power at the lowest frequencies.
_MAX_EMPTY_POWER = (7.5, 5.0)
# A band is empty if bands on both sides of it have this many times its power.
_MIN_DIP = 1.5
# Inside the rim, grain may have up to so many times the power of its levelled spectrum,
_MAX_COARSE_FACTOR = 3.0
# at frequencies where ordinary blocks have no more than this times the power of the emptiest.
_MAX_USUAL_POWER = 1.25
# After a strong fall, only this fraction of the levelled spectrum is taken as noise there.
_MIN_COARSE_FACTOR = 0.3
# A block is weighted by its noise's variance, up to this many times the median.
_MAX_WEIGHT = 6
# The lowest power in a profile's spectrum, whose mean is 1.
_MIN_POWER = 0.002
# The spectrum's corner is empty if it has less power than this.
_EMPTY_CORNER_POWER = 0.01


@dataclass(frozen=True)
class Grain:
    """Grain that was measured, and the evidence that it is noise and not the specimen.

    `profile` is the noise, with its spectrum, if all that the flattest blocks share is noise.
    """

    profile: NoiseProfile
    # Whether its spectrum is that of filtered noise, with no white floor under it.
    filtered: bool
    # Whether a picture stands above the grain, and the picture's darkest part has the grain too.
    in_empty_area: bool

    @property
    def has_empty_corner(self) -> bool:
        """True if the highest frequencies have almost no power: no noise was added afterwards."""
        spectrum = self.profile.spectrum
        return (
            self.filtered and spectrum is not None and bool(spectrum[-1, -1] < _EMPTY_CORNER_POWER)
        )


def measure_grain(
    planes: Sequence[Array],
    under: Sequence[Array] | None,
    *,
    flat: bool,
    over: NoiseProfile | None = None,
) -> Grain | None:
    """Return the grain in `planes` (rows, columns), in their units, or None if they show none.

    Missing pixels are NaN. If the planes are changes between frames, `under` has the intensity
    under each. If `flat`, the grain has one level at all intensities. `over` is the white floor, if
    the grain is to be sought on top of one. The evidence that it is noise must then come from
    elsewhere.
    """
    # A series has enough blocks however small its frames are.
    side = BLOCK if under is not None and min(planes[0].shape) < 2 * BLOCK else 2 * BLOCK
    blocks = Blocks.of(planes, under, side)
    if len(blocks) < _MIN_BLOCKS or not blocks.energies.any():
        return None
    extent = _extent(blocks, over_floor=over is not None)
    rim = _RIM * extent
    level = _level_of_grain(planes, under, side, extent, flat)
    # In one image, the floor shows better than the specimen's edges how noise follows intensity.
    level = over if over is not None and under is None else level
    if level.sigma == 0:
        return None

    # The spectra are relative to that level, so that dark and bright blocks can be pooled.
    variance = level.variance(blocks.means)
    relative = blocks.energies / variance[:, None]
    # Compression empties the high frequencies where the noise is weak, and matters least.
    weights = np.minimum(variance, _MAX_WEIGHT * np.median(variance))
    flattest = _Spectrum.of(relative, extent, _FLATTEST, weights)
    emptiest, usual = (_Spectrum.of(relative, extent, share) for share in (_EMPTIEST, 0.6))
    # The white floor is read near the spectrum's corner, which lies at √2.
    floor = flattest.at(1.25)
    visible = emptiest.at(_MIN_EXTENT) > _VISIBLE_POWER * floor
    if not visible and flattest.at(rim / 2) < _MIN_GRAIN_POWER * floor:
        return None

    levelled = flattest.levelled(extent)
    fall = flattest.at(rim) / flattest.at(0.8 * extent)
    # This is over 1 if a picture stands above the grain.
    picture = blocks.means.var() * side**2 / (levelled[0] * variance.mean()) / MIN_PICTURE_VARIANCE
    # This is the emptiest blocks' power at the lowest frequencies, over the grain's.
    coarsest = emptiest.at(rim / 5) / levelled.max()
    # Inside the rim the specimen shows, so the noise rises only where most blocks are alike.
    alike = usual.rings < _MAX_USUAL_POWER * emptiest.rings
    rings = np.where(alike, flattest.rings, flattest.at(rim))
    rings = np.maximum.accumulate(rings[::-1])[::-1]
    rings = np.minimum(rings, _coarse_factor(picture, coarsest, fall) * levelled)
    spectrum = flattest.capped(rings, rim)
    shape = np.maximum(spectrum / spectrum.mean(), _MIN_POWER).reshape(side, side)

    filtered = (
        extent >= _MIN_EXTENT
        and rings[0] > _MIN_GRAIN_POWER * floor
        and (_has_no_floor(flattest, extent, fall) or flattest.dips())
    )
    if not (filtered or visible):
        return None
    # No specimen has an empty band, and none has more power in its fine detail than in its coarse.
    under_picture = picture > 1 or flattest.at(rim / 3) < flattest.at(rim)
    in_empty_area = (
        (flattest.dips() or (under_picture and _is_everywhere(relative, side, rim, fall)))
        and coarsest < _for_fall(fall, _MAX_EMPTY_POWER)
        and _is_in_darkest_blocks(relative, blocks.means, flattest, extent)
    )
    profile = replace(level.scaled(float(np.sqrt(spectrum.mean()))), spectrum=shape)
    return Grain(profile, filtered=bool(filtered), in_empty_area=bool(in_empty_area))


def _level_of_grain(
    planes: Sequence[Array], under: Sequence[Array] | None, side: int, extent: float, flat: bool
) -> NoiseProfile:
    """Measure the power around the grain's `extent` against intensity, as a profile.

    It only shows how the grain follows intensity: the caller scales it to the whole spectrum.
    `side` is the blocks' side in pixels, and fine grain gets smaller blocks. The other arguments
    are as for `measure_grain`.
    """
    side = BLOCK if extent > 0.6 else side
    band = radii(side) >= max(extent / 2, 1.5 / side)
    blocks = Blocks.of(planes, under, side, 2**19)
    return measure_band_power(blocks, flat=flat, band=band, select_by=~band & (radii(side) > 0))


def _for_fall(fall: float, limits: tuple[float, float]) -> np.float64:
    """Interpolate a limit between its values for a mild and for a strong `fall`."""
    return np.float64(np.interp(fall, (_MILD_FALL, _STRONG_FALL), limits))


def _coarse_factor(picture: float, coarsest: float, fall: float) -> np.float64:
    """Return how many times the levelled spectrum may count as noise inside the rim.

    `picture` is over 1 if a picture stands above the grain. `coarsest` is the emptiest blocks'
    power at the lowest frequencies, over the grain's.
    """
    factor = np.float64(np.clip(picture / _MAX_COARSE_FACTOR, 1, _MAX_COARSE_FACTOR))
    if coarsest > _VISIBLE_POWER:
        # The specimen shows even in the emptiest blocks, so a strong fall is partly the specimen's.
        return min(factor, _for_fall(fall, (_MAX_COARSE_FACTOR, _MIN_COARSE_FACTOR)))
    return factor


def _has_no_floor(spectrum: _Spectrum, extent: float, fall: float) -> bool:
    """True if the spectrum levels off neither just beyond its extent nor towards its corner."""
    ratio = _for_fall(fall, _MIN_SLOPE_RATIO)
    rolls_off = spectrum.slope(extent, 1.4 * extent) > ratio * spectrum.slope(extent / 2, extent)
    falls_on = spectrum.slope(0.9, 1.3) > ratio * spectrum.slope(0.5, 0.9) > 0
    return bool(rolls_off and falls_on)


def _is_everywhere(energies: Array, side: int, rim: float, fall: float) -> bool:
    """True if most blocks have about the same power just beyond the rim.

    `energies` (blocks, frequencies) are relative to the noise, for blocks of this `side`.
    """
    power = energies[:, (radii(side) > rim) & (radii(side) < 2 * rim)].mean(axis=1)
    by_chance = np.exp(_CHANCE_SPREAD / rim)
    ratio = np.clip(by_chance, _for_fall(fall, _MAX_QUARTILE_RATIO), _MAX_QUARTILE_RATIO[0])
    return bool(np.quantile(power, 0.75) < ratio * np.quantile(power, 0.25))


def _is_in_darkest_blocks(
    energies: Array, means: Array, flattest: _Spectrum, extent: float
) -> bool:
    """True if the darkest blocks' log power drops at least half as far as the flattest blocks'.

    The drop is from the rim to beyond the `extent`. `energies` (blocks, frequencies) are relative
    to the noise, and `means` (blocks,) are the blocks' intensities.
    """
    darkest = _Spectrum.of(energies[means <= np.quantile(means, _DARKEST)], extent, 0.5)
    inner, outer = _RIM * extent, min(1.5 * extent, 1.25)
    drops = [np.log(spectrum.at(inner) / spectrum.at(outer)) for spectrum in (darkest, flattest)]
    return bool(drops[0] > drops[1] / 2)


def flattest_spectrum(planes: Sequence[Array], variances: Sequence[Array]) -> Array | None:
    """Return the (16, 16) DCT power of the flattest blocks, over the noise's variance in them.

    `planes` are (rows, columns) with NaN for missing pixels, and `variances` are their pixels'
    variances. All the power counts, with none set aside as the specimen's. Returns None if there
    are too few blocks.
    """
    blocks = Blocks.of(planes, variances, 16)
    if len(blocks) < _MIN_BLOCKS or not blocks.energies.any():
        return None
    relative = blocks.energies / np.maximum(blocks.means, 1e-12)[:, None]
    return _Spectrum.of(relative, _extent(blocks, over_floor=False), _FLATTEST).values.reshape(
        16, 16
    )


def _extent(blocks: Blocks, over_floor: bool) -> float:
    """Return the frequency below which the flattest blocks' gradient has 80% of its energy.

    If `over_floor`, only the power above the white floor counts.
    """
    spectrum = _Spectrum.of(blocks.energies, 1.0, _FLATTEST)
    radius = radii(spectrum.side)
    above = spectrum.values - over_floor * _MIN_GRAIN_POWER * spectrum.at(1.1)
    weights = np.maximum(above, 0) * np.minimum(radius, 1) ** 2 + 1e-30
    return float(min(np.quantile(radius, 0.8, weights=weights, method="inverted_cdf"), 0.9))


class _Spectrum:
    """The power `values` at a block's flattened frequencies, and their means in rings around zero.

    `rings` has those means, and `radii` each ring's frequency.
    """

    def __init__(self, values: Array) -> None:
        self.values = values
        self.side = round(len(values) ** 0.5)
        self.radii = np.arange(1, round(1.3 * self.side) + 1) / self.side
        radius = radii(self.side)
        near = np.maximum(1.3 - self.side * np.abs(radius - self.radii[:, None]), 0) * (radius > 0)
        self._ring_masks = near > 0
        weights = near / near.sum(axis=1, keepdims=True)
        self.rings = weights @ values
        # Against sin² of the frequency, a filter's log gain is nearly straight up to the corner.
        along = np.sin(np.pi / 2 * np.arange(self.side) / self.side) ** 2
        self._abscissae = weights @ np.add.outer(along, along).ravel()

    @classmethod
    def of(
        cls, energies: Array, extent: float, share: float, weights: Array | None = None
    ) -> _Spectrum:
        """Return the mean spectrum of the flattest `share` of `energies` (blocks, frequencies).

        The frequencies are split like a chessboard. Each half is averaged over the blocks that are
        flattest by the other half, so that the choice does not bias it. `weights` are the blocks'.
        """
        side = round(energies.shape[1] ** 0.5)
        weights = np.ones(len(energies), np.float32) if weights is None else weights
        parity = np.indices((side, side)).sum(axis=0).ravel() % 2
        radius = radii(side)
        coarse = (radius > 0) & (radius < max(0.5 * extent, 3 / side))
        usual = np.median(energies[:: len(energies) // 200 + 1, coarse], axis=0) + 1e-20
        values = np.empty(side**2)
        for half in (0, 1):
            activity = energies[:, coarse] @ ((parity[coarse] != half) / usual)
            chosen = weights * (
                activity <= np.quantile(activity, share, weights=weights, method="inverted_cdf")
            )
            values[parity == half] = (chosen / chosen.sum() @ energies)[parity == half]
        values[0] = (values[1] + values[side]) / 2
        return cls(np.maximum(values, 1e-9 * values.max() + 1e-30))

    def at(self, radius: float) -> float:
        """Return the power at a radial frequency."""
        return float(np.exp(np.interp(radius, self.radii, np.log(self.rings))))

    def slope(self, inner: float, outer: float) -> float:
        """Return how steeply the log power falls from the frequency `inner` to `outer`.

        It is positive for a fall, and is per unit of `_abscissae`, not of frequency.
        """
        near, far = np.interp([inner, outer], self.radii, self._abscissae)
        return float(np.log(self.at(inner) / self.at(outer)) / (far - near + 1e-9))

    def dips(self) -> bool:
        """True if the spectrum has an empty band: a high ring with less power than both sides.

        Each ring counts by its median, which ignores the peaks of a lattice.
        """
        fine = self._ring_masks[(self.radii > 0.7) & (self.radii < 1.2)]
        levels = np.array([np.median(self.values[ring]) for ring in fine])
        lowest = int(np.argmin(levels[:-2]))
        return bool(min(levels[0], levels[lowest:].max()) > _MIN_DIP * levels[lowest])

    def levelled(self, extent: float) -> Array:
        """Return `rings` without the specimen's power inside the rim.

        Filtered noise gets ever flatter towards frequency 0, so no ring may rise more steeply than
        those outside it.
        """
        rings = self.rings.copy()
        least = np.inf
        for at in reversed(np.flatnonzero(self.radii < _RIM * extent)):
            least = min(least, max(self.slope(self.radii[at], self.radii[at] + 0.4 * extent), 0))
            rise = np.exp(least * (self._abscissae[at + 1] - self._abscissae[at]))
            rings[at] = min(rings[at], rings[at + 1] * rise)
        return np.asarray(rings)

    def capped(self, rings: Array, rim: float) -> Array:
        """Return `values` slightly smoothed, and inside the `rim` no higher than these `rings`."""
        square = self.values.reshape(self.side, self.side)
        smooth = ndimage.gaussian_filter(square, 0.5, mode="nearest").ravel()
        inner = np.minimum(smooth, np.interp(radii(self.side), self.radii, rings))
        return np.where(radii(self.side) < rim, inner, smooth)
