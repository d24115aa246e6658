"""Hot and dead pixels. One may also be a point of light, so they are kept by default."""

import numpy as np

from ..core.types import Array
from .profile import NoiseProfile

# A hot pixel lies so many standard deviations of the noise outside its neighbours' range. A
# photomultiplier's pulses reach ten.
_MIN_Z_SCORE = 12
# It also lies so many photons outside that range.
_MIN_PHOTONS = 10


def neighbour_extreme(image: Array, extreme: np.ufunc) -> Array:
    """Return the largest or smallest of each pixel's eight neighbours in its plane.

    `image` is (..., rows, columns). `extreme` is a function such as `np.fmax` or `np.fmin`.
    """
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(1, 1), (1, 1)], "reflect")
    sides = extreme(padded[..., :-2], padded[..., 2:])
    rows = extreme(sides, padded[..., 1:-1])
    return np.asarray(extreme(extreme(rows[..., :-2, :], rows[..., 2:, :]), sides[..., 1:-1, :]))


def hot_pixels(image: Array, noise: NoiseProfile | None = None) -> Array:
    """Return the mask of lone pixels that lie far outside the range of their eight neighbours.

    `image` is (..., rows, columns). They must lie much further out than most local extremes do, and
    further than the `noise` reaches, if that is given. Dead pixels, which lie below that range,
    count too.
    """
    if noise is not None and noise.sigma and not _may_have_any(image, noise):
        return np.zeros(image.shape, bool)
    highest, lowest = neighbour_extreme(image, np.fmax), neighbour_extreme(image, np.fmin)
    excess = np.fmax(image - highest, lowest - image)
    # The factors are not whole, so that integer data never sit exactly on a threshold.
    hot: Array = excess > 3.0137 * (highest - lowest)
    if hot.any():
        hot &= excess > 4.0137 * np.quantile(excess.compress((excess > 0).ravel()), 0.9)
    if noise is not None and noise.sigma:
        hot[hot] = excess[hot] > _threshold(noise.deviation_at(highest[hot]), noise)
    return hot


def _threshold(deviation: Array, noise: NoiseProfile) -> Array:
    """Return the least distance of a hot pixel from its neighbours' range, in the image's units.

    `deviation` is the noise's standard deviation there, and `noise` gives the size of a photon.
    """
    return np.asarray(
        np.maximum(_MIN_Z_SCORE * deviation, _MIN_PHOTONS * max(noise.photon, noise.gain))
    )


def _may_have_any(image: Array, noise: NoiseProfile) -> bool:
    """Return False if the steps along the rows rule hot pixels out, as they do in most images.

    This is a quick screen for `hot_pixels`: True only means that the full test is needed.
    """
    padded = np.pad(image, [(0, 0)] * (image.ndim - 1) + [(1, 1)], "reflect")
    steps = np.abs(np.diff(padded))
    steps = np.minimum(steps[..., 1:], steps[..., :-1])
    large = ~(steps <= _threshold(noise.deviation.min() / 2, noise))
    if np.any(np.diff(noise.deviation) < 0):
        return bool(large.any())
    beside = np.maximum(padded[..., 2:][large], padded[..., :-2][large])
    return not np.all(steps[large] <= _threshold(noise.deviation_at(beside), noise))


def mend_hot_pixels(image: Array, noise: NoiseProfile) -> None:
    """Replace each hot pixel of `image`, in place, by the middle of its neighbours' range."""
    middle = neighbour_extreme(image, np.fmax) / 2 + neighbour_extreme(image, np.fmin) / 2
    np.copyto(image, middle, where=hot_pixels(image, noise))
