"""Rigid shifts between band-passed copies of frames, by cross-correlation."""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy import fft

from ..core.algebra import row_energy
from ..core.types import Array, Shape

# Along no shorter axis is motion looked for.
LEAST_MOVING = 8
# The share of a copy's frequencies that its noise fills.
_IN_BAND = 0.5
# Of a frame's side.
_FURTHEST = 0.42
# In deviations of the correlation that chance gives: a match, and a reason to jump to another.
MATCHES, _JUMPS = 5.0, 3.0
# A frame that matches less than this share as well as most shows another scene: the first share
# near its place, and the second from `_FAR` of its side, where a few spots may match by chance.
_SAME_SCENE, _FAR = (0.3, 0.6), (0.04, 0.12)


def spectra_of(frames: Array) -> Array:
    """Of (frames, channels, *axes), faded at the edges, which stay where they are."""
    fade = functools.reduce(np.multiply.outer, map(_fade, frames.shape[2:])).astype(np.float32)
    return np.asarray(fft.fftn(frames * fade, axes=range(2, frames.ndim)))


def _fade(size: int) -> Array:
    """A Tukey window over a tenth of each end. Importing SciPy's takes every worker a second."""
    places = np.arange(1, size + 1) / (size + 1)
    inwards = np.minimum(places, places[::-1]) / 0.1 if size >= LEAST_MOVING else np.ones(size)
    return np.asarray(np.sin(np.pi / 2 * np.minimum(inwards, 1)) ** 2)


def matches(spectra: Array, template: Array) -> tuple[Array, Array, Array]:
    """Each frame's shift; and in deviations of chance, its match there and with no shift."""
    count, sides = len(spectra), spectra.shape[2:]
    axes = tuple(range(1, len(sides) + 1))
    cross = (spectra * template.conj()).sum(axis=1)
    maps = fft.irfftn(cross[..., : sides[-1] // 2 + 1], sides, axes)
    energies = [row_energy(own.reshape(-1, spectra[0].size)) for own in (spectra, template)]
    chance = np.sqrt(energies[0].astype(float) * energies[1] / (_IN_BAND * spectra[0].size))
    maps /= (chance / math.prod(sides) + 1e-30).astype(np.float32).reshape(-1, *[1] * len(sides))
    lags = [fft.fftfreq(n, 1 / n).astype(int) for n in sides]
    far = [np.abs(own) / len(own) for own in lags]
    # Among the like peaks of a regular pattern, the nearest wins.
    near = [(1 - own) * (own <= _FURTHEST * (len(own) >= LEAST_MOVING)) for own in far]
    allowed = functools.reduce(np.multiply.outer, near).astype(np.float32)
    best = np.unravel_index((maps * allowed).reshape(count, -1).argmax(axis=1), sides)
    frames = np.arange(count)
    peaks, shifts = maps[frames, *best], np.zeros((count, len(sides)), np.float32)
    for axis in np.flatnonzero(np.array(sides) >= LEAST_MOVING):
        before, after = (
            maps[frames, *best[:axis], (best[axis] + step) % sides[axis], *best[axis + 1 :]]
            for step in (-1, 1)
        )
        between = (after - before) / np.maximum(2 * (2 * peaks - before - after), 1e-9)
        shifts[:, axis] = lags[axis][best[axis]] + np.clip(between, -0.5, 0.5)
    return shifts, peaks, np.abs(maps.reshape(count, -1)[:, 0])


def rigid_template(sample: Array) -> Array:
    """The spectrum of the frames' aligned mean, grown from those that are most like the rest."""
    spectra, rows = spectra_of(sample), sample.reshape(len(sample), -1)
    alike = rows @ rows.T
    alike /= np.sqrt(np.outer(alike.diagonal(), alike.diagonal())) + 1e-30
    members = np.argsort(-alike, axis=1, kind="stable")[:, : max(len(rows) // 8, 1)]
    used = np.zeros(len(rows), bool)
    used[members[np.take_along_axis(alike, members, 1).sum(axis=1).argmax()]] = True
    aligned = spectra
    for _ in range(3):
        own = aligned * used.reshape(-1, *[1] * (sample.ndim - 1))
        # A frame's own noise would hold it where it is.
        shifts, peaks, unmoved = matches(spectra, own.sum(axis=0) - own * (used.sum() > 1))
        shifts, used = credible(shifts, peaks, unmoved, sample.shape[2:])
        if not used.any():
            return np.asarray(own.sum(axis=0))
        shifts -= np.median(shifts[used], axis=0)
        aligned = _shifted_back(spectra, shifts)
    return np.asarray(aligned[used].sum(axis=0))


def credible(shifts: Array, peaks: Array, unmoved: Array, sides: Shape) -> tuple[Array, Array]:
    """The shifts, and which frames have one. A regular pattern matches in many places."""
    distances = np.abs(shifts) / sides
    share = np.interp(distances.max(axis=1), _FAR, _SAME_SCENE) * np.prod(1 - distances, axis=1)
    known = peaks > np.maximum(MATCHES, share * np.quantile(peaks, 0.8))
    jumps = (np.abs(shifts).max(axis=1) > 1) & (peaks - unmoved < _JUMPS)
    return shifts * (known & ~jumps)[:, None], known


def _shifted_back(spectra: Array, shifts: Array) -> Array:
    for axis, n in enumerate(spectra.shape[2:]):
        turns = np.exp(2j * np.pi * np.outer(shifts[:, axis], fft.fftfreq(n))).astype(np.complex64)
        spectra = spectra * turns.reshape(
            len(shifts), *[1] * (axis + 1), n, *[1] * (spectra.ndim - axis - 3)
        )
    return spectra
