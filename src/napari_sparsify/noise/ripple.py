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

# A peak of the spectrum has this many times the power of its surroundings. Chance gives up to 14.
_MIN_PEAK = 30
_MAX_WAVES = 3
# The longest period of ripple, in pixels.
_MAX_PERIOD = 40
# Ripple keeps its amplitude and phase within a window of so many pixels.
_WINDOW = 48
# A wave covers the plane if its median amplitude is within this factor of its lowest.
_MAX_UNEVENNESS = 1.7
# Ripple's amplitudes in dark and bright parts are within this factor of each other. Structured
# illumination is in proportion to the specimen.
_MAX_DARK_BRIGHT_RATIO = 1.25
# In a scene of low contrast that limit is tighter, down to this factor, which chance gives.
_CHANCE_RATIO = 1.03
# The scene stays in place if it shifts by under this fraction of what the wave does.
_MAX_SCENE_SHIFT = 0.3
# Ripple's phase changes by at least so many radians per frame. A grating that only fades or
# flickers keeps its phase.
_MIN_PHASE_STEP = 0.2


class Wave:
    """One frequency's amplitude and phase, from place to place in a plane.

    `plane` is (rows, columns) with no NaN, and `valid` marks its measured pixels. `frequency` is in
    cycles per pixel, down and across.
    """

    def __init__(self, plane: Array, valid: Array, frequency: Sequence[float]) -> None:
        cycles = np.array(frequency)
        width = max(1 / (np.pi * math.hypot(*cycles)), 1)
        gain = 1 - math.exp(-2 * (np.pi * width * math.hypot(*cycles)) ** 2)
        # The plane is high-pass filtered, with a gain of 1 at this frequency.
        self.detail = (plane - ndimage.gaussian_filter(plane, width)) / gain
        self.carriers = [
            np.exp(2j * np.pi * part * np.arange(size)).astype(np.complex64)
            for part, size in zip(cycles, plane.shape, strict=True)
        ]
        # A wave that alternates from pixel to pixel is its own mirror image.
        self.factor = 1 if np.all(np.abs(np.sin(2 * np.pi * cycles)) < 0.02) else 2
        # A first fit with even weights shows where the specimen is busy, which then counts less.
        self.weights = valid.astype(np.float32)
        self.weights = quiet_weights(self.detail - self.fitted(np.inf), valid)

    def amplitudes(self, down: Array, across: Array, within: Array | float = 1.0) -> Array:
        """Return the wave's complex amplitude in each window, as (windows down, windows across).

        Each window is the outer product of a row of `down` (windows, rows) and a row of `across`
        (windows, columns). Only the pixels in the mask `within` count. The amplitude's magnitude is
        in the plane's units, and its angle is the phase of a cosine at the plane's first pixel.
        """
        weights = self.weights * within
        rows, columns = (w * c.conj() for w, c in zip((down, across), self.carriers, strict=True))
        total = rows @ (weights * self.detail) @ columns.T
        return np.asarray(self.factor * total / (down @ weights @ across.T + 1e-20))

    def fitted(self, most: float) -> Array:
        """Return the fitted wave as (rows, columns), with its amplitude limited to `most`."""
        down, across = (_windows(size, _WINDOW) for size in self.detail.shape)
        amplitudes = self.amplitudes(down, across)
        amplitudes *= np.minimum(most / (np.abs(amplitudes) + 1e-20), 1)
        rows, columns = (
            w / w.sum(axis=0) * c for w, c in zip((down, across), self.carriers, strict=True)
        )
        return np.asarray((rows.T @ amplitudes @ columns).real, np.float32)

    def heights(self, within: Array | float = 1.0) -> Array:
        """Return the magnitude of `amplitudes` in up to 7 × 7 windows, from the pixels `within`."""
        down, across = (_windows(size, max(size / 6, 16)) for size in self.detail.shape)
        return np.abs(self.amplitudes(down, across, within))


def find_waves(plane: Array, valid: Array) -> tuple[tuple[float, float, float], ...]:
    """Return the pure frequencies that cover a plane, as `Patterns.waves` has them.

    Each is (cycles per pixel down, cycles per pixel across, amplitude). `plane` is (rows, columns)
    with no NaN, and `valid` marks its measured pixels. A plane with more than three peaks in its
    spectrum gives none.
    """
    # Edges have all frequencies, and would hide a peak.
    detail = plane - ndimage.uniform_filter(plane, 5)
    peaks = spectral_peaks(detail * np.sqrt(quiet_weights(detail, valid)))
    if len(peaks) > _MAX_WAVES:
        return ()
    heights = [Wave(plane, valid, f.tolist()).heights() for f in peaks]
    return tuple(
        (float(f[0]), float(f[1]), float(np.median(local)))
        for f, local in zip(peaks, heights, strict=True)
        if np.median(local) < _MAX_UNEVENNESS * local.min()
    )


def rolls(frames: Array, valid: Array, frequency: Sequence[float]) -> bool:
    """True if a wave shifts between `frames` while the scene stays, and is as strong in the dark.

    That is the evidence that it is ripple and not the specimen. `frames` are (frames, rows,
    columns), with no NaN and with 0 for darkness. `valid` and `frequency` are as for `Wave`.
    """
    frame_waves = [Wave(frame, valid, frequency) for frame in frames]
    scenes = frames - np.array([wave.fitted(np.inf) for wave in frame_waves])
    scenes = ndimage.gaussian_filter(scenes, 2, axes=PLANE)
    scene = scenes.mean(axis=0)
    changes = np.diff(frames, axis=0)
    dark = scene < np.median(scene)
    waves = [Wave(change, valid, frequency) for change in changes]
    heights = [np.mean([np.median(wave.heights(part)) for wave in waves]) for part in (dark, ~dark)]
    # Without contrast in the scene, neither light in proportion to it nor its shift would show.
    if max(heights) > _MAX_DARK_BRIGHT_RATIO * min(heights) or scene.std() < 0.2 * np.mean(heights):
        return False
    dim, bright = (np.median(scene[part]) for part in (dark, ~dark))
    if dim > 0 and heights[1] > heights[0] * max(np.sqrt(bright / dim), _CHANCE_RATIO):
        return False
    # The wave's phase must change by more than the scene's shifts explain.
    inner = np.s_[:, 8:-8, 8:-8]
    terms = np.array([*np.gradient(scene), scene, np.ones_like(scene)])[inner].reshape(4, -1)
    shifts = np.linalg.lstsq(terms.T, np.diff(scenes, axis=0)[inner].reshape(len(changes), -1).T)[0]
    whole = [np.ones((1, size), np.float32) for size in scene.shape]
    phasors = np.ravel([wave.amplitudes(*whole) for wave in frame_waves])
    phase_step = np.abs(np.angle(phasors[1:] * phasors[:-1].conj())).mean()
    by_shifts = 2 * np.pi * np.abs(np.array(frequency) @ shifts[:2]).mean()
    return bool(phase_step > max(_MIN_PHASE_STEP, by_shifts / _MAX_SCENE_SHIFT))


def _windows(size: int, width: float) -> Array:
    """Return (windows, size) Gaussian windows along an axis, about `width` pixels apart."""
    centres = np.linspace(0, size - 1, round(size / width) + 1)
    return np.asarray(
        np.exp(-0.5 * ((np.arange(size) - centres[:, None]) / (0.7 * width)) ** 2), "f4"
    )


def spectral_peaks(plane: Array, least: float = _MIN_PEAK) -> list[Array]:
    """Return the frequencies at which a plane has `least` times the power of those around them.

    `plane` is (rows, columns), with no NaN. Each frequency is (down, across) in cycles per pixel,
    and the strongest is first. Periods over 40 pixels, or over a quarter of the plane, are left
    out.
    """
    window = np.outer(*(np.hanning(size).astype(np.float32) for size in plane.shape))
    power = np.abs(fft.fft2((plane - plane.mean()) * window)) ** 2
    down, across = (sum(np.roll(power, n, axis) for n in (-6, -4, 4, 6)) / 4 for axis in (0, 1))
    places = np.argwhere((power > least / 2 * np.minimum(down, across))[:, : len(power.T) // 2 + 1])
    places = places[np.argsort(-power[tuple(places.T)], kind="stable")][:60]
    rows, columns = (places.T[..., None] + np.arange(-12, 13)) % np.reshape(plane.shape, (2, 1, 1))
    # These are 25 × 25 bins for each candidate, which is at [12, 12].
    around = power[rows[:, :, None], columns[:, None]]
    lines = np.stack([around[:, :, 12], around[:, 12]], axis=1)
    # A row's or a column's offsets raise a whole line of the spectrum.
    floors = np.maximum(np.median(around.reshape(-1, 25**2), 1), np.median(lines, 2).max(axis=1))
    needed = np.maximum(least * floors / np.log(2), around[:, 10:15, 10:15].max(axis=(1, 2)))
    is_peak = around[:, 12, 12] >= needed
    peaks: list[Array] = []
    for place, through in zip(places[is_peak], lines[is_peak], strict=True):
        # A parabola through the log power places the peak between the bins.
        before, peak, after = np.log(through[:, 11:14].T + 1e-30)
        shift = (after - before) / (2 * (2 * peak - before - after) + 1e-9)
        frequency = ((place + shift) / plane.shape + 0.5) % 1 - 0.5
        mirrored = any(
            np.all(np.abs((frequency + f + 0.5) % 1 - 0.5) * plane.shape < 1) for f in peaks
        )
        # Within a few bins of zero, the picture itself is a peak.
        fine = np.hypot(*frequency) > max(1 / _MAX_PERIOD, 4 / min(plane.shape))
        if fine and not mirrored:
            peaks.append(frequency)
    return peaks
