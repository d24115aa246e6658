"""Grain: noise that neighbouring pixels share, after resampling, compression or demosaicing.

Its spectrum is at most that of the flattest blocks, but a dense specimen is in those too. What
tells them apart is the white floor. A detector's noise lies under a specimen, whose spectrum levels
off onto it. Whatever made grain has filtered that floor as well, so the spectrum has a shoulder and
then falls on, or has an empty band.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.types import Array
from .blocks import Blocks, radii
from .profile import NoiseProfile
from .white import measure_level

_LEAST_BLOCKS = 60
# The share of the blocks that count as flat. Fewer hold less of the specimen, and vary more.
_FLATTEST = 0.3
# In Nyquist frequencies. Grain that ends lower is over five pixels wide, as specimens are.
_LEAST_EXTENT = 0.2
# Over the floor's power: grain that is worth removing, and texture that is worth a note.
_FAINTEST, _VISIBLE = 1.5, 2.0
# The spectrum levels off where its slope is under this share of the slope before. The first is for
# mild grain. The second, which is a blur's, is for strong grain, where a mistake costs more.
_LEVELS_OFF = (0.55, 1.05)
# Their fall from zero frequency to where they end. Linear interpolation makes the first.
_MILD, _STRONG = 5.5, 18
# Strong grain needs an empty area: this share of the blocks, with at most so many times the
# grain's power at the lowest frequencies.
_EMPTY_SHARE, _EMPTY_POWER = 0.08, 5.5
# A band is empty if one beyond it has this many times its power.
_EMPTY_BAND = 1.5
# Rounding leaves a floor of its own, which says nothing up to this many times its variance.
_ROUNDING = 2.5
# A picture stands above the grain if its blocks' means vary this many times as much as grain's.
_PICTURE = 8
_LEAST_POWER = 0.002


@dataclass(frozen=True)
class Grain:
    """The noise if all that the flattest blocks share is noise, and what speaks for that."""

    profile: NoiseProfile
    # Whether there is enough of it above the floor to see.
    visible: bool
    # Whether its spectrum is that of filtered noise, with no white floor under it.
    filtered: bool
    # Whether a picture stands above it, whose darkest part has it too.
    in_empty_area: bool


def measure_grain(
    planes: Sequence[Array], under: Sequence[Array] | None, *, flat: bool, rounding: float
) -> Grain | None:
    """None for a flat spectrum. `rounding` is the variance that storing the values added."""
    side, blocks = 16, Blocks.of(planes, under, 16)
    if len(blocks) < _LEAST_BLOCKS or not blocks.energies.any():
        return None
    extent = _extent(_quiet(blocks.energies, side, 1.0))
    if extent < 0.45 and len(wider := Blocks.of(planes, under, 32)) >= _LEAST_BLOCKS:
        side, blocks = 32, wider
        extent = _extent(_quiet(blocks.energies, side, 1.0))
    # The level is measured in blocks of a few grains, at the frequencies where the grain ends.
    small = 8 if extent > 0.6 else 16 if extent > 0.3 else side
    band, judges = radii(small) >= 0.6 * extent, (radii(small) > 0) & (radii(small) < 0.6 * extent)
    narrow = blocks if small == side else Blocks.of(planes, under, small, 2**19)
    level = measure_level(narrow, flat=flat, bands=band[None], judges=judges)
    if level.sigma == 0:
        return None
    variance = level.variance(blocks.means)
    relative = blocks.energies / variance[:, None]
    spectrum = _quiet(relative, side, extent)
    rings = _Rings(spectrum, side)
    floor = rings.at(1.25)
    if rings.at(0.35 * extent) < _FAINTEST * floor:
        return None
    noise = rings.without_specimen(extent)
    shape = noise.reshape(side, side) / noise.mean()
    profile = replace(
        level.scaled(float(np.sqrt(noise.mean()))), spectrum=np.maximum(shape, _LEAST_POWER)
    )

    rise = noise[0] / rings.at(extent)
    needed = np.interp(np.log(rise), np.log([_MILD, _STRONG]), _LEVELS_OFF)
    shoulder = rings.slope(extent, 1.4 * extent) > needed * rings.slope(0.5 * extent, extent)
    falls_on = rings.slope(0.9, 1.3) > needed * rings.slope(0.5, 0.9) > 0
    falls_on |= floor * np.median(variance) < _ROUNDING * rounding
    filtered = (shoulder and falls_on) or rings.dips()

    darkest = blocks.means <= np.quantile(blocks.means, 0.15)
    dark = _Rings(_quiet(relative[darkest], side, extent), side)
    tilts = [
        np.log(own.at(0.6 * extent) / own.at(min(1.5 * extent, 1.25))) for own in (dark, rings)
    ]
    picture = blocks.means.var() * side**2 > _PICTURE * noise[0] * variance.mean()
    emptiest = _Rings(_quiet(relative, side, extent, _EMPTY_SHARE), side)
    empty = rise < _MILD or emptiest.at(0.12 * extent) < _EMPTY_POWER * noise[0]
    return Grain(
        profile,
        visible=bool(rings.at(0.45 * extent) > _VISIBLE * floor),
        filtered=bool(filtered and extent >= _LEAST_EXTENT and noise[0] > _FAINTEST * floor),
        in_empty_area=bool(picture and empty and tilts[0] > tilts[1] / 2),
    )


def _quiet(energies: Array, side: int, extent: float, share: float = _FLATTEST) -> Array:
    """The mean spectrum of the flattest blocks: each half of a chessboard chooses for the other."""
    parity, radius = np.indices((side, side)).sum(axis=0).ravel() % 2, radii(side)
    telling = (radius > 0) & (radius < max(0.5 * extent, 3 / side))
    usual = np.median(energies[:: len(energies) // 300 + 1], axis=0) + 1e-20
    spectrum = np.empty(side**2)
    for half in (0, 1):
        busy = energies @ ((telling & (parity != half)) / usual).astype(np.float32)
        flattest = energies[busy <= np.quantile(busy, share)]
        spectrum[parity == half] = flattest.mean(axis=0)[parity == half]
    spectrum[0] = (spectrum[1] + spectrum[side]) / 2
    return np.asarray(np.maximum(spectrum, 1e-9 * spectrum.max() + 1e-30))


def _extent(spectrum: Array) -> float:
    """The frequency below which the gradient has most of its energy."""
    radius = radii(round(len(spectrum) ** 0.5))
    weights = spectrum * np.minimum(radius, 1) ** 2
    return float(min(np.quantile(radius, 0.8, weights=weights, method="inverted_cdf"), 0.9))


class _Rings:
    """A spectrum's mean against the distance from zero frequency."""

    def __init__(self, spectrum: Array, side: int) -> None:
        self.spectrum, self.side, radius = spectrum, side, radii(side)
        self.radii = np.arange(1, round(1.3 * side) + 1) / side
        self.weights = np.maximum(1.3 - side * np.abs(radius - self.radii[:, None]), 0) * (
            radius > 0
        )
        self.weights /= self.weights.sum(axis=1, keepdims=True)
        self.logs = np.log(self.weights @ spectrum)
        # Against this, the logarithm of a filter's gain is nearly straight, up to the corner.
        along = np.sin(np.pi / 2 * np.arange(side) / side) ** 2
        self.places = self.weights @ np.add.outer(along, along).ravel()

    def at(self, radius: float) -> float:
        return float(np.exp(np.interp(radius, self.radii, self.logs)))

    def slope(self, inner: float, outer: float) -> float:
        near, far = np.interp([inner, outer], self.radii, self.places)
        return float(np.log(self.at(inner) / self.at(outer)) / (far - near + 1e-9))

    def dips(self) -> bool:
        """Whether a fine band is emptier than those on both sides. Medians pass over a lattice."""
        rings = self.weights[(self.radii > 0.7) & (self.radii < 1.2)]
        levels = np.array([np.median(self.spectrum[own > 0]) for own in rings])
        lowest = int(np.argmin(levels[:-2]))
        return bool(min(levels[0], levels[lowest:].max()) > _EMPTY_BAND * levels[lowest])

    def without_specimen(self, extent: float) -> Array:
        """Filtered noise gets ever flatter towards zero. What steepens there is the specimen."""
        logs, least = self.logs.copy(), np.inf
        for ring in reversed(np.flatnonzero(self.radii < 0.8 * extent)):
            least = min(
                least, max(self.slope(self.radii[ring], self.radii[ring] + 0.4 * extent), 0)
            )
            rise = least * (self.places[ring + 1] - self.places[ring])
            logs[ring] = min(logs[ring], logs[ring + 1] + rise)
        square = np.log(self.spectrum).reshape(self.side, self.side)
        smooth = ndimage.gaussian_filter(square, 0.6, mode="nearest").ravel()
        radius = radii(self.side)
        ceiling = np.interp(radius, self.radii, logs)
        return np.exp(
            np.where(
                radius < 0.5 * extent,
                np.minimum(smooth, ceiling),
                smooth + np.interp(radius, self.radii, logs - self.logs),
            )
        )
