"""What a camera's electronics add to a whole frame: an offset for each row or column, and ripple.

A specimen has lines and gratings too. A pattern is told from them by being as strong in every part
of the frame, dark or bright, and not much stronger than the noise. Offsets are on every line and
at every frequency; ripple is one frequency with no harmonics, laid over a stronger picture.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from ...core.algebra import MEDIAN_SQUARE, ramp
from ...core.types import Array

_LEAST_SIDE = 48
# In deviations of the other noise. A weaker pattern costs less than removing it would.
_WEAKEST, _STRONGEST = 0.1, 4.0
_PARTS = 3
# A peak of the spectrum over its surroundings. Chance gives up to 14.
_LEAST_PEAK = 30
_MOST_WAVES = 3
_LONGEST_PERIOD = 40
# In pixels: the window within which ripple keeps its amplitude and phase.
_WAVE_WINDOW = 48


@dataclass(frozen=True)
class Patterns:
    """The deviation of the rows' and columns' offsets, and each wave of ripple.

    A wave is its cycles a pixel down and across, and its amplitude.
    """

    rows: float = 0.0
    columns: float = 0.0
    waves: tuple[tuple[float, float, float], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.rows or self.columns or self.waves)

    def scaled(self, factor: float) -> Patterns:
        waves = tuple((down, across, height * factor) for down, across, height in self.waves)
        return Patterns(self.rows * factor, self.columns * factor, waves)

    @property
    def variance(self) -> float:
        return self.rows**2 + self.columns**2 + sum(wave[2] ** 2 / 2 for wave in self.waves)

    def describe(self) -> list[str]:
        lines = {"row": self.rows, "column": self.columns}
        return [f"{name} stripes of {size:.2g}" for name, size in lines.items() if size] + [
            f"ripple of {height:.2g} every {1 / np.hypot(down, across):.1f} pixels"
            for down, across, height in self.waves
        ]

    def in_planes(self, image: Array, missing: Array, still: Array | None = None) -> Array:
        """The patterns as each plane has them. Its `missing` pixels are filled in.

        Frames show theirs better without the `still` picture, which is their mean.
        """
        if still is not None:
            fixed = self.in_planes(still, np.logical_and.reduce(missing))
            return np.asarray(fixed + self.in_planes(image - still, missing))
        found = np.zeros_like(image)
        for at in np.ndindex(image.shape[:-2]) if min(image.shape[-2:]) >= _LEAST_SIDE else ():
            plane, own, valid = image[at], found[at], ~missing[at]
            if not valid[::4, ::4].any():
                continue
            for *frequency, height in self.waves:
                own += _Wave(plane - own, valid, np.array(frequency)).fitted(2 * height)
            if self.columns:
                own += _column_offsets(plane - own, valid, self.columns)
            if self.rows:
                own += _column_offsets((plane - own).T, valid.T, self.rows)[:, None]
        return found


def find_patterns(planes: Sequence[Array], missing: Sequence[Array]) -> Patterns:
    """What most of the planes clearly have."""
    found = [_in_plane(plane, ~gaps) for plane, gaps in zip(planes, missing, strict=True)]
    rows, columns = np.quantile([(own.rows, own.columns) for own in found], 0.5, 0, method="lower")
    waves = sorted((own.waves for own in found), key=len)[(len(found) - 1) // 2]
    return Patterns(float(rows), float(columns), waves)


def _in_plane(plane: Array, valid: Array) -> Patterns:
    if min(plane.shape) < _LEAST_SIDE or valid.mean() < 0.3:
        return Patterns()
    found = Patterns(waves=_find_waves(plane, valid))
    if found:
        plane = plane - found.in_planes(plane, ~valid)
    return replace(found, rows=_stripes(plane.T, valid.T), columns=_stripes(plane, valid))


def _weights(departure: Array, valid: Array) -> Array:
    """Quiet places count for more."""
    energy = ndimage.uniform_filter(departure**2, 9)
    return np.asarray(valid / (energy + 0.1 * np.median(energy[::4, ::4][valid[::4, ::4]]) + 1e-20))


def _column_means(values: Array, weights: Array) -> Array:
    return np.asarray((weights * values).sum(axis=0) / (weights.sum(axis=0) + 1e-20))


def _stripes(plane: Array, valid: Array) -> float:
    """The deviation of the columns' offsets, or 0."""
    curvature = np.diff(plane, 2) / np.float32(np.sqrt(6))
    # Quiet pixels count for more: by their neighbours along the column, which share its offset.
    along = np.diff(curvature, axis=0) ** 2 / 2
    noise = np.median(along[::3, ::3][valid[1::3, 2::3]]) / MEDIAN_SQUARE
    if noise == 0:
        return 0.0
    weights = valid[:, 1:-1] / (1 + (curvature / np.float32(4 * np.sqrt(noise))) ** 2)
    pieces = zip(*(np.array_split(own, _PARTS) for own in (curvature, weights)), strict=True)
    means = np.array([_column_means(*piece) for piece in pieces])
    used = means.all(axis=0)
    if used.sum() < _LEAST_SIDE / 2:
        return 0.0
    means = means[:, used]
    count = means.shape[1]
    # Medians, so that neither a few lines nor a few frequencies count.
    transfer = np.sin(np.pi / 2 * np.arange(count) / count)[count // 2 :] ** 2 * 4 / np.sqrt(6)
    waves = fft.dct(means * np.hanning(count) / np.sqrt(0.375), norm="ortho")[:, count // 2 :]
    for parts in (means, waves / transfer):
        others = np.roll(parts, 1, axis=0)
        same, apart = (np.median((parts + sign * others) ** 2, axis=1) for sign in (1, -1))
        if np.any(same < apart * (1 + 22 / np.sqrt(count))):
            return 0.0
    if np.median(same - apart) / 4 / MEDIAN_SQUARE < _WEAKEST**2 * noise:
        return 0.0
    offsets = _integrated(_column_means(np.diff(plane), valid[:, 1:]))[len(plane.T) // 5 :]
    powers = [np.median(band**2) for band in np.array_split(offsets, _PARTS)]
    if powers[0] > min(powers) * np.exp(0.5 + 14 / np.sqrt(len(offsets))):
        return 0.0  # lines that are wider than a pixel
    deviation = np.sqrt(np.median(offsets[len(offsets) // 6 :] ** 2) / MEDIAN_SQUARE)
    rough = np.mean(np.diff(plane, axis=0) ** 2) / 2
    return float(deviation) if deviation < _STRONGEST * np.sqrt(rough) else 0.0


def _integrated(steps: Array) -> Array:
    """The DCT of the values that these steps lie between."""
    return np.asarray(fft.dct(np.r_[0, np.cumsum(steps)], norm="ortho"))


def _column_offsets(plane: Array, valid: Array, deviation: float) -> Array:
    steps, valid = np.diff(plane), valid[:, 1:] & valid[:, :-1]
    if not valid[::4, ::4].any():
        return np.zeros(plane.shape[1], np.float32)
    departure = steps - _column_means(steps, valid)
    weights = _weights(departure, valid)
    # What the other noise alone gives each column's mean.
    chance = np.median(((weights * departure) ** 2).sum(0) / (weights.sum(0) ** 2 + 1e-30)) / 2
    steps = _column_means(steps, weights)
    # A step that offsets cannot explain is a line or an edge of the specimen.
    steps *= np.clip(5 - np.abs(steps) / (np.sqrt(2) * deviation), 0, 1)
    waves = _integrated(steps)
    waves[0] = 0
    # A plane that has no stripes loses nothing.
    own = np.median(waves[len(waves) // 3 :] ** 2) / MEDIAN_SQUARE
    variance = deviation**2 * ramp(own / (chance + deviation**2 / 8), (1.3, 2.6))
    # Wiener's gain, where all that a frequency has beyond the pattern's share is the specimen.
    power = ndimage.gaussian_filter1d(np.minimum(waves**2, (9 * deviation) ** 2), 6)
    power = np.maximum(np.maximum(power, waves**2 / 9) / 1.3, deviation**2)
    return np.asarray(fft.idct(waves * variance / power, norm="ortho"))


class _Wave:
    """One frequency's amplitude and phase, from place to place in a plane."""

    def __init__(self, plane: Array, valid: Array, frequency: Array) -> None:
        self.frequency = frequency
        width = 1 / (np.pi * np.hypot(*frequency))
        gain = 1 - np.prod([_blur_gain(width, own) for own in frequency])
        self.under = ndimage.gaussian_filter(plane, width)
        self.detail = (plane - self.under) / gain
        self.carriers = [
            np.exp(2j * np.pi * own * np.arange(size)).astype(np.complex64)
            for own, size in zip(frequency, plane.shape, strict=True)
        ]
        # A wave that alternates from pixel to pixel is its own mirror image.
        self.factor = 1 if np.all(np.abs(np.sin(2 * np.pi * frequency)) < 0.02) else 2
        self.weights = valid.astype(np.float32)
        self.rest = self.detail - self.fitted(np.inf)
        self.weights = _weights(self.rest, valid)

    def amplitudes(self, down: Array, across: Array, within: Array | float = 1.0) -> Array:
        """Complex, in the windows that are the products of a row of each."""
        weights = self.weights * within
        rows, columns = (w * c.conj() for w, c in zip((down, across), self.carriers, strict=True))
        total = rows @ (weights * self.detail) @ columns.T
        return np.asarray(self.factor * total / (down @ weights @ across.T + 1e-20))

    def fitted(self, most: float) -> Array:
        down, across = (_windows(size, _WAVE_WINDOW) for size in self.detail.shape)
        amplitudes = self.amplitudes(down, across)
        amplitudes *= np.minimum(most / (np.abs(amplitudes) + 1e-20), 1)
        rows, columns = (
            w / w.sum(axis=0) * c for w, c in zip((down, across), self.carriers, strict=True)
        )
        return np.asarray((rows.T @ amplitudes @ columns).real, np.float32)

    def ripple(self) -> float:
        """The amplitude, if it is the same everywhere and small beside the picture; else 0."""
        down, across = (_windows(size, size / _PARTS / 2) for size in self.detail.shape)
        heights = np.abs(self.amplitudes(down, across))
        height = float(np.median(heights))
        # Light that is cast in stripes is stronger where the specimen is brighter.
        smooth = ndimage.uniform_filter(self.under, max(round(2 / np.hypot(*self.frequency)), 5))
        dark = smooth < np.median(smooth)
        sides = [np.median(np.abs(self.amplitudes(down, across, own))) for own in (dark, ~dark)]
        even = heights.min() > 0.6 * height and max(sides) < 1.35 * min(sides)
        small = _WEAKEST < height / (self.rest.std() + 1e-20) < _STRONGEST * np.sqrt(2)
        return height if even and small and smooth.std() > 0.4 * height else 0.0


def _blur_gain(width: float, frequency: float) -> float:
    impulse = np.zeros(2 * round(4 * width) + 3)
    impulse[len(impulse) // 2] = 1
    offsets = np.arange(len(impulse)) - len(impulse) // 2
    return float(
        ndimage.gaussian_filter1d(impulse, width) @ np.cos(2 * np.pi * frequency * offsets)
    )


def _windows(size: int, width: float) -> Array:
    """Gaussian windows along an axis, one a row, `width` apart."""
    centres = np.linspace(0, size - 1, round(size / width) + 1)
    return np.asarray(
        np.exp(-0.5 * ((np.arange(size) - centres[:, None]) / (0.7 * width)) ** 2), "f4"
    )


def _find_waves(plane: Array, valid: Array) -> tuple[tuple[float, float, float], ...]:
    peaks = _peaks(plane)
    if len(peaks) > _MOST_WAVES:
        return ()

    def is_multiple(high: Array, low: Array) -> bool:
        apart = [(high - n * low + 0.5) % 1 - 0.5 for n in (-3, -2, 2, 3)]
        return high is not low and bool(np.any(np.all(np.abs(apart) * plane.shape < 2, axis=1)))

    pure = [f for f in peaks if not any(is_multiple(f, g) or is_multiple(g, f) for g in peaks)]
    waves = [(float(f[0]), float(f[1]), _Wave(plane, valid, f).ripple()) for f in pure]
    return tuple(wave for wave in waves if wave[2])


def _peaks(plane: Array) -> list[Array]:
    """The frequencies that stand far above those around them, strongest first."""
    window = np.outer(*(np.hanning(size).astype(np.float32) for size in plane.shape))
    power = np.abs(fft.fft2((plane - plane.mean()) * window)) ** 2
    places = np.argwhere(
        (power > 0.5 * _LEAST_PEAK * np.minimum(*(_beside(power, axis) for axis in (0, 1))))[
            :, : plane.shape[1] // 2 + 1
        ]
    )
    found: list[Array] = []
    for place in places[np.argsort(-power[tuple(places.T)], kind="stable")][:60]:
        around = power[
            np.ix_(
                *((at + np.arange(-12, 13)) % n for at, n in zip(place, plane.shape, strict=True))
            )
        ]
        lines = (around[:, 12], around[12])
        # A row's or a column's offsets raise a whole line of the spectrum.
        floor = max(np.median(own) for own in (around, *lines)) / np.log(2)
        if around[12, 12] < max(_LEAST_PEAK * floor, around[10:15, 10:15].max()):
            continue
        before, peak, after = np.log(np.array(lines)[:, 11:14].T + 1e-30)
        shift = (after - before) / (2 * (2 * peak - before - after) + 1e-9)
        frequency = ((place + shift) / plane.shape + 0.5) % 1 - 0.5
        mirrored = any(
            np.all(np.abs((frequency + f + 0.5) % 1 - 0.5) * plane.shape < 1) for f in found
        )
        if np.hypot(*frequency) > 1 / _LONGEST_PERIOD and not mirrored:
            found.append(frequency)
    return found


def _beside(power: Array, axis: int) -> Array:
    return np.asarray(sum(np.roll(power, shift, axis) for shift in (-6, -4, 4, 6)) / 4)
