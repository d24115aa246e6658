"""Data that the tests make."""

import numpy as np
from scipy import ndimage, signal
from skimage import data

from napari_sparsify.mri.fourier import to_kspace
from napari_sparsify.mri.scan import Scan


def picture(side=96):
    return data.camera()[90 : 90 + side, 190 : 190 + side].astype(float)


def noisy(image, sigma=15, seed=0):
    return np.random.default_rng(seed).normal(image, sigma)


def rms(values):
    return float(np.sqrt(np.mean(np.abs(values) ** 2)))


def complex_normal(shape, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1]).astype(np.complex64)


def phantom(rows=64, columns=64):
    """An off-centre body with detail and a smooth phase, so that flips and shifts show."""
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    image = 0.6 * (y**2 / 0.7 + x**2 / 0.5 < 1) + 0.4 * ((y - 0.3) ** 2 + (x + 0.2) ** 2 < 0.05)
    image -= 0.3 * ((np.abs(y + 0.35) < 0.15) & (np.abs(x - 0.15) < 0.25))
    return image * np.exp(0.5j * (x + y**2))


def coil_maps(shape, count=4):
    """Smooth maps whose root sum of squares is 1."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    places = 1.7 * np.exp(2j * np.pi * (np.arange(count) + 0.3) / count)
    maps = 1 / (x + 1j * y - places[:, None, None])
    return maps / np.linalg.norm(maps, axis=0)


def coil_kspace(image, count=4):
    return to_kspace(coil_maps(image.shape[-2:], count) * image[..., None, :, :]).astype("c8")


def along_spokes(samples, points, shape):
    """A scan of samples (coils, shots, samples) at points (shots, samples, 2)."""
    names, mask = ("coil", "shot", "sample"), np.ones((1, 1, 1), bool)
    return Scan.named(samples, mask, names, trajectory=points[None], matrix=shape)


def firing(frames=100):
    """Photons from nine cells that fire on a still background, and each cell's mask."""
    rng, (y, x) = np.random.default_rng(4), np.indices((48, 48))
    cells = [np.hypot(y - row, x - column) < 4.5 for row in (9, 24, 39) for column in (9, 24, 39)]
    traces = 2 + signal.lfilter([4], [1, -0.88], rng.random((9, frames)) < 0.03)
    shapes = ndimage.gaussian_filter(np.array(cells, float), (0, 0.7, 0.7))
    background = 1 + ndimage.gaussian_filter(picture(48), 1) / 150
    return background + np.tensordot(traces.T, shapes, 1), cells


def field(width, side=128, seed=7):
    """A smooth random field with a deviation of 1."""
    values = ndimage.gaussian_filter(noisy(np.zeros((side, side)), 1, seed), width)
    return values / values.std()


def cells(side=192):
    """Soft blobs on a dark background, with a mean of 1."""
    scene = 0.15 + ndimage.gaussian_filter((field(5, side) > 0.8) * 1.0, 1.2)
    return scene / scene.mean()


def shot(scene, seed=0):
    return np.random.default_rng(seed).poisson(scene).astype(float)


def magnitudes(clean, sigma, coils=1):
    parts = noisy(np.stack([clean / np.sqrt(coils), 0 * clean] * coils), sigma)
    return np.sqrt(np.sum(parts**2, axis=0))


def _lattice(side):
    y, x = np.indices((side, side))
    angles = 0.3 + np.arange(3) * np.pi / 3
    return sum(np.cos(0.8 * (x * np.cos(a) + y * np.sin(a))) for a in angles) + field(14, side)


# Specimens that fill the field, by their side.
TEXTURES = {
    "ribosomes": lambda side: field(0.9, side),
    "ribosomes in cells": lambda side: field(1.2, side) + 2 * field(9, side, 2),
    "speckle": lambda side: field(1.3, side) ** 2 + field(1.3, side, 8) ** 2,
    "spots": lambda side: ndimage.gaussian_filter((field(0, side) > 1.6) * 1.0, 1),
    "walls": lambda side: np.exp(-((field(2.5, side) / 0.4) ** 2)),
    "grass": lambda side: data.grass()[:side, :side] * 1.0,
    "gravel": lambda side: data.gravel()[:side, :side] * 1.0,
    "lattice": _lattice,
    "bands": lambda side: np.tile(field(0.8, side)[:, :1], side),
}


def photons_of(texture, contrast, side=128):
    """So many photons that the texture's deviation is `contrast` times the shot noise's."""
    values = TEXTURES[texture](side)
    values = (values - values.min()) / values.std() + 0.5
    return values * values.mean() * contrast**2


def shaken(frames, shifts, margin=8):
    """Frames moved by `shifts`, less a margin, so that the scene enters and leaves at the edges."""
    moved = [
        ndimage.shift(frame, own, mode="reflect") for frame, own in zip(frames, shifts, strict=True)
    ]
    return np.clip(moved, 0, None)[(slice(None), *[slice(margin, -margin)] * len(shifts[0]))]


def tremor(frames, size=2.0, axes=2):
    shifts = ndimage.gaussian_filter1d(
        np.random.default_rng(1).normal(size=(frames, axes)), 1, axis=0
    )
    return size * (shifts - np.median(shifts, axis=0)) / shifts.std()


def cortex(frames=60, side=80):
    """Photons from firing cells on a textured background."""
    cells = np.tile(firing(frames)[0], (1, 2, 2))[:, :side, :side]
    return cells + 2 * np.exp(0.5 * field(2, side))
