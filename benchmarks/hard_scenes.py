"""Scenes that mislead a registration, each with cells whose true traces are known."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, signal

FRAMES, SIDE, MARGIN = 80, 128, 24
_WIDE = SIDE + 2 * MARGIN
_Y, _X = np.indices((_WIDE, _WIDE))
_VIEW = np.s_[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


class Scene(NamedTuple):
    """Photons at rest with a margin, the ROIs, and the light that the optics let through."""

    specimen: np.ndarray
    labels: np.ndarray
    optics: np.ndarray | float = 1.0


def _texture(rng: np.random.Generator, width: float) -> np.ndarray:
    values = ndimage.gaussian_filter(rng.normal(size=(_WIDE, _WIDE)), width)
    return values / values.std()


def _cells(rng: np.random.Generator, count: int, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """Like discs that fire now and then, and their labels."""
    grid = MARGIN + 28 + 18 * np.argwhere(np.ones((5, 5)))
    places = rng.permutation(grid)[:count] + rng.integers(-3, 4, (count, 2))
    discs = np.array([np.hypot(_Y - y, _X - x) < 5 for y, x in places], float)
    traces = signal.lfilter([1], [1, -0.85], rng.random((FRAMES, count)) < 0.06, axis=0)
    shapes = ndimage.gaussian_filter(discs, blur, axes=(1, 2))
    labels = np.tensordot(1 + np.arange(count), discs, 1).astype(int)
    return np.tensordot(traces, shapes, 1), labels[_VIEW]


def sparse(rng: np.random.Generator) -> Scene:
    """Two or three like cells, which are dark between their transients, on next to nothing."""
    cells, labels = _cells(rng, int(rng.integers(2, 4)), 1)
    return Scene(0.5 + 0.075 * _texture(rng, 2) + 8 * cells, labels)


def periodic(rng: np.random.Generator) -> Scene:
    """A lattice with a few sites that light up."""
    period, turn = rng.uniform(7, 12), np.exp(1j * rng.uniform(0, np.pi))
    places = (_X + 1j * _Y) * turn * np.pi / period
    lattice = (np.cos(places.real) * np.cos(places.imag)) ** 4
    cells, labels = _cells(rng, 4, 1)
    return Scene(2 + 10 * lattice * (1 + cells), labels)


def one_photon(rng: np.random.Generator) -> Scene:
    """Faint vessels and blurred cells on a bright haze, behind a lens with a rim and dust."""
    vessels = ndimage.gaussian_filter(np.exp(-((_texture(rng, 7) / 0.15) ** 2)), 1)
    cells, labels = _cells(rng, 8, 2)
    radius = np.hypot(_Y - _WIDE / 2, _X - _WIDE / 2) / (SIDE / 2)
    optics = 0.57 ** (radius**2) * (0.15 + 0.85 * ndimage.gaussian_filter(1.0 * (radius < 0.95), 2))
    for y, x in MARGIN + SIDE * rng.uniform(0.2, 0.8, (3, 2)):
        optics *= 1 - 0.2 * np.exp(-((_Y - y) ** 2 + (_X - x) ** 2) / 12)
    return Scene(2000 * (1 - 0.06 * vessels + 0.05 * cells), labels, optics[_VIEW])


def dim(rng: np.random.Generator) -> Scene:
    """Firing cells in a neuropil, at a third of a photon a pixel."""
    cells, labels = _cells(rng, 16, 1)
    return Scene(0.25 * np.exp(0.4 * _texture(rng, 2)) + 0.6 * cells, labels)


SCENES = {"sparse": sparse, "periodic": periodic, "one-photon": one_photon, "dim": dim}


def shifted(frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """By sinc interpolation, and less a margin, so that things enter and leave at the edges."""
    spectra = map(ndimage.fourier_shift, fft.fft2(frames), shifts)
    return np.array([fft.ifft2(spectrum).real for spectrum in spectra])[_VIEW]


def shaking(rng: np.random.Generator, frames: int, size: float) -> np.ndarray:
    """Shifts (frames, 2) with this RMS along each axis, whose median is 0."""
    shifts = ndimage.gaussian_filter1d(rng.normal(size=(frames, 2)), 1, axis=0)
    return size * (shifts - np.median(shifts, axis=0)) / shifts.std()


def recorded(scene: Scene, shifts: np.ndarray) -> np.ndarray:
    """The mean photons of each frame."""
    return shifted(scene.specimen, shifts).clip(0) * scene.optics
