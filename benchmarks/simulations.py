"""Simulated movies of things that real recordings have, each as its clean and its noisy frames."""

import numpy as np
from scipy import ndimage, signal

SIDE = 128


def with_shot_noise(clean: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Photons, and read noise of 0.3 of a photon."""
    return np.float32(clean), np.float32(rng.normal(rng.poisson(clean), 0.3))


def spots(places: np.ndarray, peaks: np.ndarray | float, width: float) -> np.ndarray:
    """A frame with a Gaussian at each of the `places` (spots, 2)."""
    down, across = np.exp(-0.5 * ((np.arange(SIDE) - places.T[..., None]) / width) ** 2)
    return (down.T * peaks) @ across


def fibre(rng: np.random.Generator, length: int) -> np.ndarray:
    """Points (points, 2), two to a pixel, on a gently bending line somewhere in the frame."""
    turns = ndimage.gaussian_filter1d(rng.normal(0, 0.06, 2 * length), 8)
    heading = np.exp(1j * (rng.uniform(0, 2 * np.pi) + turns.cumsum()))
    path = heading.cumsum() / 2
    path += complex(*rng.uniform(0, SIDE, 2)) - path.mean()
    return np.column_stack([path.real, path.imag])


def backdrop(picture: np.ndarray, blur: float, mean: float, side: int = SIDE) -> np.ndarray:
    """The middle of a picture, blurred and scaled to so many photons."""
    top, left = (np.array(picture.shape) - side) // 2
    part = ndimage.gaussian_filter(picture, blur)[top : top + side, left : left + side]
    return part * mean / part.mean()


def dendrites(picture: np.ndarray, frames: int = 2000) -> tuple[np.ndarray, np.ndarray]:
    """270 thin processes that cross and fire each by itself, at about one photon a pixel."""
    rng, count = np.random.default_rng(1), 270
    shapes = [
        spots(fibre(rng, rng.integers(10, 60)), 0.22 * rng.lognormal(0, 0.4), 0.9)
        for _ in range(count)
    ]
    spikes = rng.binomial(1, 0.015, (frames, count)) * rng.lognormal(0, 0.6, (frames, count))
    activity = 0.1 + signal.lfilter([1.5], [1, -0.85], spikes, axis=0)
    return with_shot_noise(backdrop(picture, 0.8, 0.5) + np.tensordot(activity, shapes, 1), rng)


def live_cell(picture: np.ndarray, frames: int = 400) -> tuple[np.ndarray, np.ndarray]:
    """18 filaments that sway and 54 vesicles that run and jiggle, at three photons a pixel."""
    rng, vesicles = np.random.default_rng(2), 54
    filaments = np.array([fibre(rng, 70) for _ in range(18)])
    sway = ndimage.gaussian_filter(rng.normal(size=(frames, *filaments.shape)), (6, 0, 25, 0))
    filaments = (filaments + 1.8 * sway / sway.std()).reshape(frames, -1, 2)
    runs = ndimage.gaussian_filter1d(rng.normal(size=(frames, vesicles, 2)), 8, axis=0)
    steps = rng.normal(runs / runs.std() * rng.random((vesicles, 1)), 0.25)
    # A vesicle that leaves the frame comes back on the other side.
    places = (rng.uniform(0, SIDE, (vesicles, 2)) + steps.cumsum(axis=0)) % (SIDE + 10) - 5
    peaks = rng.lognormal(np.log(5), 0.3, vesicles)
    clean = [
        spots(a, 0.6, 1.2) + spots(b, peaks, 1.3) for a, b in zip(filaments, places, strict=True)
    ]
    return with_shot_noise(backdrop(picture, 3, 2) + clean, rng)


def flowing(picture: np.ndarray, frames: int = 400) -> tuple[np.ndarray, np.ndarray]:
    """Tissue that kneads to and fro by 0.4 pixels a frame, at three photons a pixel."""
    rng, margin = np.random.default_rng(3), 32
    tissue = backdrop(picture, 0.7, 3, SIDE + 2 * margin)
    nodes = ndimage.gaussian_filter(
        rng.normal(size=(frames, 2, 16, 16)), (10, 0, 3, 3), mode="wrap"
    )
    nodes *= 0.4 / np.diff(nodes, axis=0).std()
    grid = margin + np.indices((SIDE, SIDE))
    fields = (ndimage.zoom(field, (1, SIDE / 16, SIDE / 16)) for field in nodes)
    clean = [ndimage.map_coordinates(tissue, grid + field, mode="reflect") for field in fields]
    return with_shot_noise(np.clip(clean, 0, None), rng)


def diffusing(frames: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """25 beads on random walks of 0.52 pixels a step, whose peaks are 1.8 times the noise."""
    rng = np.random.default_rng(4)
    starts = 16 + 24 * np.argwhere(np.ones((5, 5)))
    walks = starts + rng.normal(0, 0.52, (frames, *starts.shape)).cumsum(axis=0)
    clean = np.float32([spots(places, 1.0, 2) for places in walks])
    return clean, np.float32(rng.normal(clean, 0.55))


def slow_rise(seed: int, frames: int = 700) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A cell that only brightens, from 6 to 6.8 photons a pixel. Also returns its mask."""
    cell = np.hypot(*(np.indices((32, 32)) - 15)) < 4
    clean = np.where(cell, np.linspace(6, 6.8, frames)[:, None, None], 2)
    return clean, np.random.default_rng(seed).poisson(clean), cell
