"""Ripple: a few pure frequencies over the whole frame, from a power supply or a scanner.

In one frame a lattice or fringes look the same, so ripple is noise only in a series: where its
phase changes while the scene stays, and it is as strong in the dark as in the light.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from ..core.types import PLANE, Array
from .stripes import quiet_weights

# A peak of the spectrum over its surroundings. Chance gives up to 14.
_LEAST_PEAK = 30
_MOST_WAVES = 3
_LONGEST_PERIOD = 40
# In pixels: the window within which ripple keeps its amplitude and phase.
_WINDOW = 48
# Amplitudes are alike within the first factor from place to place, and within the second in dark
# and bright parts. Structured illumination is in proportion to the specimen.
_EVEN, _ALIKE = 1.7, 1.25
# Or within less where the scene is fainter than that, down to what chance does.
_CHANCE = 1.03
# The scene stays if it shifts by under this share of what the wave does.
_STAYS = 0.3
# In radians a frame. A grating that only fades or flickers keeps its phase.
_LEAST_TURN = 0.2


class Wave:
    """One frequency's amplitude and phase, from place to place in a plane."""

    def __init__(self, plane: Array, valid: Array, frequency: Sequence[float]) -> None:
        self.frequency = own = np.array(frequency)
        width = max(1 / (np.pi * math.hypot(*own)), 1)
        gain = 1 - math.exp(-2 * (np.pi * width * math.hypot(*own)) ** 2)
        self.detail = (plane - ndimage.gaussian_filter(plane, width)) / gain
        self.carriers = [
            np.exp(2j * np.pi * part * np.arange(size)).astype(np.complex64)
            for part, size in zip(own, plane.shape, strict=True)
        ]
        # A wave that alternates from pixel to pixel is its own mirror image.
        self.factor = 1 if np.all(np.abs(np.sin(2 * np.pi * own)) < 0.02) else 2
        self.weights = valid.astype(np.float32)
        self.weights = quiet_weights(self.detail - self.fitted(np.inf), valid)

    def amplitudes(self, down: Array, across: Array, within: Array | float = 1.0) -> Array:
        """Complex, in the windows that are the products of a row of each."""
        weights = self.weights * within
        rows, columns = (w * c.conj() for w, c in zip((down, across), self.carriers, strict=True))
        total = rows @ (weights * self.detail) @ columns.T
        return np.asarray(self.factor * total / (down @ weights @ across.T + 1e-20))

    def fitted(self, most: float) -> Array:
        """The wave as the plane has it, with an amplitude of up to `most`."""
        down, across = (_windows(size, _WINDOW) for size in self.detail.shape)
        amplitudes = self.amplitudes(down, across)
        amplitudes *= np.minimum(most / (np.abs(amplitudes) + 1e-20), 1)
        rows, columns = (
            w / w.sum(axis=0) * c for w, c in zip((down, across), self.carriers, strict=True)
        )
        return np.asarray((rows.T @ amplitudes @ columns).real, np.float32)

    def heights(self, within: Array | float = 1.0) -> Array:
        down, across = (_windows(size, max(size / 6, 16)) for size in self.detail.shape)
        return np.abs(self.amplitudes(down, across, within))


def find_waves(plane: Array, valid: Array) -> tuple[tuple[float, float, float], ...]:
    """Pure frequencies that cover the plane, each with its amplitude."""
    # Edges have all frequencies, and would hide a peak.
    detail = plane - ndimage.uniform_filter(plane, 5)
    peaks = spectral_peaks(detail * np.sqrt(quiet_weights(detail, valid)))
    if len(peaks) > _MOST_WAVES:
        return ()
    heights = [Wave(plane, valid, f.tolist()).heights() for f in peaks]
    return tuple(
        (float(f[0]), float(f[1]), float(np.median(own)))
        for f, own in zip(peaks, heights, strict=True)
        if np.median(own) < _EVEN * own.min()
    )


def rolls(frames: Array, valid: Array, frequency: Sequence[float]) -> bool:
    """Whether a wave that differs between these frames lies over a scene that has no part in it."""
    own_waves = [Wave(frame, valid, frequency) for frame in frames]
    scenes = frames - np.array([wave.fitted(np.inf) for wave in own_waves])
    scenes = ndimage.gaussian_filter(scenes, 2, axes=PLANE)
    scene, changes = scenes.mean(axis=0), np.diff(frames, axis=0)
    dark = scene < np.median(scene)
    waves = [Wave(change, valid, frequency) for change in changes]
    sides = [np.mean([np.median(wave.heights(own)) for wave in waves]) for own in (dark, ~dark)]
    # Light in proportion to the scene shows only if the scene has contrast; a shift, likewise.
    if max(sides) > _ALIKE * min(sides) or scene.std() < 0.2 * np.mean(sides):
        return False
    dim, bright = (np.median(scene[own]) for own in (dark, ~dark))
    if dim > 0 and sides[1] > sides[0] * max(np.sqrt(bright / dim), _CHANCE):
        return False
    inner = np.s_[:, 8:-8, 8:-8]
    terms = np.array([*np.gradient(scene), scene, np.ones_like(scene)])[inner].reshape(4, -1)
    shifts = np.linalg.lstsq(terms.T, np.diff(scenes, axis=0)[inner].reshape(len(changes), -1).T)[0]
    whole = [np.ones((1, size), np.float32) for size in scene.shape]
    phasors = np.ravel([wave.amplitudes(*whole) for wave in own_waves])
    turns = np.abs(np.angle(phasors[1:] * phasors[:-1].conj())).mean()
    by_shifts = 2 * np.pi * np.abs(np.array(frequency) @ shifts[:2]).mean()
    return bool(turns > max(_LEAST_TURN, by_shifts / _STAYS))


def _windows(size: int, width: float) -> Array:
    """Gaussian windows along an axis, one a row, `width` apart."""
    centres = np.linspace(0, size - 1, round(size / width) + 1)
    return np.asarray(
        np.exp(-0.5 * ((np.arange(size) - centres[:, None]) / (0.7 * width)) ** 2), "f4"
    )


def spectral_peaks(plane: Array, least: float = _LEAST_PEAK) -> list[Array]:
    """Frequencies, in cycles a pixel, with `least` times the power around them. Strongest first."""
    window = np.outer(*(np.hanning(size).astype(np.float32) for size in plane.shape))
    power = np.abs(fft.fft2((plane - plane.mean()) * window)) ** 2
    down, across = (sum(np.roll(power, n, axis) for n in (-6, -4, 4, 6)) / 4 for axis in (0, 1))
    places = np.argwhere((power > least / 2 * np.minimum(down, across))[:, : len(power.T) // 2 + 1])
    found: list[Array] = []
    for place in places[np.argsort(-power[tuple(places.T)], kind="stable")][:60]:
        spans = ((at + np.arange(-12, 13)) % n for at, n in zip(place, plane.shape, strict=True))
        around = power[np.ix_(*spans)]
        lines = (around[:, 12], around[12])
        # A row's or a column's offsets raise a whole line of the spectrum.
        floor = max(np.median(own) for own in (around, *lines)) / np.log(2)
        if around[12, 12] < max(least * floor, around[10:15, 10:15].max()):
            continue
        before, peak, after = np.log(np.array(lines)[:, 11:14].T + 1e-30)
        shift = (after - before) / (2 * (2 * peak - before - after) + 1e-9)
        frequency = ((place + shift) / plane.shape + 0.5) % 1 - 0.5
        mirrored = any(
            np.all(np.abs((frequency + f + 0.5) % 1 - 0.5) * plane.shape < 1) for f in found
        )
        # Within a few bins of zero, the picture itself is a peak.
        fine = np.hypot(*frequency) > max(1 / _LONGEST_PERIOD, 4 / min(plane.shape))
        if fine and not mirrored:
            found.append(frequency)
    return found
