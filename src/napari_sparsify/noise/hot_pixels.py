"""Hot and dead pixels. One may also be a point of light, so they stay unless the user says."""

import numpy as np

from ..core.types import Array
from .profile import NoiseProfile

# In deviations of the noise, and in photons. A photomultiplier's pulses reach ten of the first.
_DEVIATIONS, _PHOTONS = 12, 10


def neighbour_extreme(image: Array, extreme: np.ufunc) -> Array:
    """The largest or smallest of each pixel's eight neighbours in its plane."""
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(1, 1), (1, 1)], "reflect")
    sides = extreme(padded[..., :-2], padded[..., 2:])
    rows = extreme(sides, padded[..., 1:-1])
    return np.asarray(extreme(extreme(rows[..., :-2, :], rows[..., 2:, :]), sides[..., 1:-1, :]))


def hot_pixels(image: Array, noise: NoiseProfile | None = None) -> Array:
    """Lone pixels far outside their neighbours' range: further than most, and than `noise` goes."""
    if noise is not None and noise.sigma and not _may_have_any(image, noise):
        return np.zeros(image.shape, bool)
    highest, lowest = neighbour_extreme(image, np.fmax), neighbour_extreme(image, np.fmin)
    excess = np.fmax(image - highest, lowest - image)
    # The factors are not whole, so that integer data never sit exactly on a threshold.
    hot: Array = excess > 3.0137 * (highest - lowest)
    if hot.any():
        hot &= excess > 4.0137 * np.quantile(excess.compress((excess > 0).ravel()), 0.9)
    if noise is not None and noise.sigma:
        hot[hot] = excess[hot] > _reach(noise.deviation_at(highest[hot]), noise)
    return hot


def _reach(deviation: Array, noise: NoiseProfile) -> Array:
    return np.asarray(np.maximum(_DEVIATIONS * deviation, _PHOTONS * max(noise.photon, noise.gain)))


def _may_have_any(image: Array, noise: NoiseProfile) -> bool:
    """A quick look at the steps along the rows, which rules out most images."""
    padded = np.pad(image, [(0, 0)] * (image.ndim - 1) + [(1, 1)], "reflect")
    steps = np.abs(np.diff(padded))
    steps = np.minimum(steps[..., 1:], steps[..., :-1])
    large = ~(steps <= _reach(noise.deviation.min() / 2, noise))
    if np.any(np.diff(noise.deviation) < 0):
        return bool(large.any())
    beside = np.maximum(padded[..., 2:][large], padded[..., :-2][large])
    return not np.all(steps[large] <= _reach(noise.deviation_at(beside), noise))


def mend_hot_pixels(image: Array, noise: NoiseProfile) -> None:
    """Give each the middle of its neighbours' range."""
    middle = neighbour_extreme(image, np.fmax) / 2 + neighbour_extreme(image, np.fmin) / 2
    np.copyto(image, middle, where=hot_pixels(image, noise))
