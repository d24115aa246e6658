"""Grain: noise that neighbouring pixels share, after resampling, compression or demosaicing.

Its spectrum is at most that of the flattest blocks, but a dense specimen is in those too. What
tells them apart is the white floor. A detector's noise lies under a specimen, whose spectrum levels
off onto it. Whatever made grain has filtered that floor as well, so the spectrum rolls off and
goes on falling, or has an empty band.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.types import Array
from .blocks import BLOCK, PICTURE, Blocks, radii
from .profile import NoiseProfile
from .white import level_in

_LEAST_BLOCKS = 60
# Shares of the blocks. Fewer hold less of the specimen, and vary more.
_FLATTEST, _EMPTIEST, _DARKEST = 0.3, 0.08, 0.15
# In Nyquist frequencies. Grain that ends lower is over five pixels wide, as specimens are.
_LEAST_EXTENT = 0.2
# The share of that frequency below which a specimen shows even in flat blocks.
_RIM = 0.6
# Over the power of the noise under it: grain that is worth removing, and texture that shows.
_FAINTEST, _VISIBLE = 1.5, 3.0
# The fall of the spectrum just beyond the rim. Interpolation makes up to the first. The second is
# a blur's, or a specimen's, so each of the next three limits has a stricter value for it.
_MILD, _STRONG = 1.9, 2.45
# The spectrum levels off where its slope is under this share of the slope before.
_LEVELS_OFF = (0.5, 0.95)
# Beyond the rim, the upper quartile of the blocks has at most so many times the lower one's power.
_BUSIEST = (2.15, 1.5)
# An area is empty with up to this many times the grain's power at the lowest frequencies.
_EMPTY = (7.5, 5.0)
# A band is empty if one beyond it has this many times its power.
_EMPTY_BAND = 1.5
# Coarse grain may have so many times the power of the fine, if ordinary blocks have no more than
# the second times that of the emptiest.
_MOST_COARSE, _EVEN = 3.0, 1.25
# Where the spectrum falls strongly, this share of its coarse part is taken as noise.
_LEAST_COARSE = 0.3
# A block counts for as much as its noise, up to this many times the usual.
_LOUDEST = 6
_LEAST_POWER, _EMPTY_CORNER = 0.002, 0.01


@dataclass(frozen=True)
class Grain:
    """The noise if all that the flattest blocks share is noise, and what speaks for that."""

    profile: NoiseProfile
    # Whether its spectrum is that of filtered noise, with no white floor under it.
    filtered: bool
    # Whether a picture stands above it, whose darkest part has it too.
    in_empty_area: bool

    @property
    def has_empty_corner(self) -> bool:
        """Whether the finest frequencies have next to nothing: no noise was added afterwards."""
        spectrum = self.profile.spectrum
        return self.filtered and spectrum is not None and bool(spectrum[-1, -1] < _EMPTY_CORNER)


def measure_grain(
    planes: Sequence[Array],
    under: Sequence[Array] | None,
    *,
    flat: bool,
    over: NoiseProfile | None = None,
) -> Grain | None:
    """The grain in `planes` (rows, columns), in their units; None if there is none to see.

    For changes between frames, `under` has the intensity under each. If `flat`, it has one level.
    It is sought `over` a white floor if that is given, which takes evidence from elsewhere.
    """
    # A series has enough blocks however small its frames are.
    side = BLOCK if under is not None and min(planes[0].shape) < 2 * BLOCK else 2 * BLOCK
    blocks, over_floor = Blocks.of(planes, under, side), over is not None
    if len(blocks) < _LEAST_BLOCKS or not blocks.energies.any():
        return None
    extent = _extent(blocks, over_floor)
    # The level is measured in blocks of a few grains, at the frequencies where the grain ends.
    small = BLOCK if extent > 0.6 else side
    band, narrow = (
        radii(small) >= max(extent / 2, 1.5 / small),
        Blocks.of(planes, under, small, 2**19),
    )
    level = level_in(narrow, flat=flat, band=band, judges=~band & (radii(small) > 0))
    # In one image, the floor shows better than the specimen's edges how noise follows intensity.
    level = over if over is not None and under is None else level
    if level.sigma == 0:
        return None
    variance = level.variance(blocks.means)
    relative = blocks.energies / variance[:, None]
    # Compression empties the high frequencies where the noise is weak, and matters least.
    quiet = _Spectrum.of(
        relative, extent, _FLATTEST, np.minimum(variance, _LOUDEST * np.median(variance))
    )
    floor, rim = quiet.at(1.25), _RIM * extent
    emptiest, usual = (_Spectrum.of(relative, extent, share) for share in (_EMPTIEST, 0.6))
    visible = emptiest.at(_LEAST_EXTENT) > _VISIBLE * floor
    if not visible and quiet.at(rim / 2) < _FAINTEST * floor:
        return None
    dark = _Spectrum.of(relative[blocks.means <= np.quantile(blocks.means, _DARKEST)], extent, 0.5)

    # Inside the rim the specimen shows, so the noise rises only where most blocks are alike.
    levelled, fall = quiet.levelled(extent), quiet.at(rim) / quiet.at(0.8 * extent)
    picture = blocks.means.var() * side**2 / (levelled[0] * variance.mean()) / PICTURE
    even = np.where(usual.rings < _EVEN * emptiest.rings, quiet.rings, quiet.at(rim))
    coarsest = emptiest.at(rim / 5) / levelled.max()
    most = np.clip(picture / _MOST_COARSE, 1, _MOST_COARSE)
    if coarsest > _VISIBLE:
        # The specimen shows even in the emptiest blocks, so a strong fall is partly its own.
        most = min(most, np.interp(fall, (_MILD, _STRONG), (_MOST_COARSE, _LEAST_COARSE)))
    rings = np.minimum(np.maximum.accumulate(even[::-1])[::-1], most * levelled)
    smooth = ndimage.gaussian_filter(quiet.values.reshape(side, side), 0.5, mode="nearest").ravel()
    inner = np.minimum(smooth, np.interp(radii(side), quiet.radii, rings))
    spectrum = np.where(radii(side) < rim, inner, smooth)
    shape = np.maximum(spectrum / spectrum.mean(), _LEAST_POWER).reshape(side, side)

    limits = (_LEVELS_OFF, _BUSIEST, _EMPTY)
    needed, busiest, emptiness = (np.interp(fall, (_MILD, _STRONG), own) for own in limits)
    rolls_off = quiet.slope(extent, 1.4 * extent) > needed * quiet.slope(extent / 2, extent)
    falls_on = quiet.slope(0.9, 1.3) > needed * quiet.slope(0.5, 0.9) > 0
    filtered = extent >= _LEAST_EXTENT and rings[0] > _FAINTEST * floor
    filtered = filtered and ((rolls_off and falls_on) or quiet.dips())
    if not (filtered or visible):
        return None

    tilts = [np.log(own.at(rim) / own.at(min(1.5 * extent, 1.25))) for own in (dark, quiet)]
    beyond = relative[:, (radii(side) > rim) & (radii(side) < 2 * rim)].mean(axis=1)
    everywhere = np.quantile(beyond, 0.75) < busiest * np.quantile(beyond, 0.25)
    # No specimen has an empty band, and none has more power in its fine detail than in its coarse.
    under_picture = picture > 1 or quiet.at(rim / 3) < quiet.at(rim)
    as_noise = quiet.dips() or (under_picture and everywhere)
    return Grain(
        replace(level.scaled(float(np.sqrt(spectrum.mean()))), spectrum=shape),
        filtered=bool(filtered),
        in_empty_area=bool(as_noise and coarsest < emptiness and tilts[0] > tilts[1] / 2),
    )


def flattest_spectrum(planes: Sequence[Array], variances: Sequence[Array]) -> Array | None:
    """All the power in the flattest blocks, over the variance there. None if there are too few."""
    blocks = Blocks.of(planes, variances, 16)
    if len(blocks) < _LEAST_BLOCKS or not blocks.energies.any():
        return None
    relative = blocks.energies / np.maximum(blocks.means, 1e-12)[:, None]
    return _Spectrum.of(relative, _extent(blocks, False), _FLATTEST).values.reshape(16, 16)


def _extent(blocks: Blocks, over_floor: bool) -> float:
    """The frequency below which the flattest blocks' gradient has most of its energy."""
    spectrum = _Spectrum.of(blocks.energies, 1.0, _FLATTEST)
    radius = radii(spectrum.side)
    above = spectrum.values - over_floor * _FAINTEST * spectrum.at(1.1)
    weights = np.maximum(above, 0) * np.minimum(radius, 1) ** 2 + 1e-30
    return float(min(np.quantile(radius, 0.8, weights=weights, method="inverted_cdf"), 0.9))


class _Spectrum:
    """Its `values` at a block's frequencies, and their mean in `rings` around zero."""

    def __init__(self, values: Array) -> None:
        self.values, self.side = values, round(len(values) ** 0.5)
        radius, self.radii = radii(self.side), np.arange(1, round(1.3 * self.side) + 1) / self.side
        near = np.maximum(1.3 - self.side * np.abs(radius - self.radii[:, None]), 0) * (radius > 0)
        self._members, weights = near > 0, near / near.sum(axis=1, keepdims=True)
        self.rings = weights @ values
        # Against this, the logarithm of a filter's gain is nearly straight, up to the corner.
        along = np.sin(np.pi / 2 * np.arange(self.side) / self.side) ** 2
        self._places = weights @ np.add.outer(along, along).ravel()

    @classmethod
    def of(
        cls, energies: Array, extent: float, share: float, weights: Array | None = None
    ) -> _Spectrum:
        """Of the flattest `share` of blocks: each half of a chessboard chooses for the other."""
        side = round(energies.shape[1] ** 0.5)
        weights = np.ones(len(energies), np.float32) if weights is None else weights
        parity, radius = np.indices((side, side)).sum(axis=0).ravel() % 2, radii(side)
        telling = (radius > 0) & (radius < max(0.5 * extent, 3 / side))
        usual = np.median(energies[:: len(energies) // 200 + 1, telling], axis=0) + 1e-20
        values = np.empty(side**2)
        for half in (0, 1):
            busy = energies[:, telling] @ ((parity[telling] != half) / usual)
            flat = weights * (
                busy <= np.quantile(busy, share, weights=weights, method="inverted_cdf")
            )
            values[parity == half] = (flat / flat.sum() @ energies)[parity == half]
        values[0] = (values[1] + values[side]) / 2
        return cls(np.maximum(values, 1e-9 * values.max() + 1e-30))

    def at(self, radius: float) -> float:
        return float(np.exp(np.interp(radius, self.radii, np.log(self.rings))))

    def slope(self, inner: float, outer: float) -> float:
        near, far = np.interp([inner, outer], self.radii, self._places)
        return float(np.log(self.at(inner) / self.at(outer)) / (far - near + 1e-9))

    def dips(self) -> bool:
        """Whether a fine band is emptier than those on both sides. Medians pass over a lattice."""
        fine = self._members[(self.radii > 0.7) & (self.radii < 1.2)]
        levels = np.array([np.median(self.values[ring]) for ring in fine])
        lowest = int(np.argmin(levels[:-2]))
        return bool(min(levels[0], levels[lowest:].max()) > _EMPTY_BAND * levels[lowest])

    def levelled(self, extent: float) -> Array:
        """The rings without the specimen: filtered noise gets ever flatter towards zero."""
        rings, least = self.rings.copy(), np.inf
        for at in reversed(np.flatnonzero(self.radii < _RIM * extent)):
            least = min(least, max(self.slope(self.radii[at], self.radii[at] + 0.4 * extent), 0))
            rise = np.exp(least * (self._places[at + 1] - self._places[at]))
            rings[at] = min(rings[at], rings[at + 1] * rise)
        return np.asarray(rings)
