"""Keeping the total intensity of each neighbourhood, which filters that follow the data do not.

Stripes and waves that are to stay are kept in the same way: what was removed may hold none of them.
"""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from ..core.slices import sample_indices
from ..core.types import PLANE, Array, Shape
from ..noise.ripple import spectral_peaks
from .conditioner import Conditioner

# In the image's pixels, but no fewer than so many of the filters' grid.
_WINDOW = 45
_WINDOW_ON_GRID = (13, 13)
# Of that window's spectrum. The later ones pass under 1%.
_LOBES = 3
# Three phases of five orientations, as in structured illumination, and their harmonics.
_PLANES_SEARCHED = 15
_MOST_WAVES = 10
# Chance reaches this now and then, but a false wave keeps only four values of a plane's noise.
_LEAST_PEAK = 17


def without_flux(valid: Array, conditioner: Conditioner, removed: Array) -> Array:
    """What a filter `removed` from (components, *axes), less its local mean over `valid` pixels."""
    # Filters would take a part of stripes that are all to stay for noise.
    if conditioner.keeps("stripes"):
        removed = removed.copy()
        for axis in PLANE:
            count = np.maximum(valid.sum(axis, keepdims=True), 1)
            removed -= valid * removed.sum(axis, keepdims=True) / count
    window = tuple(max(side | 1, _WINDOW) for side in conditioner.reach(_WINDOW_ON_GRID))
    return np.asarray(removed - _local_mean(removed, valid, window))


def without_waves(noisy: Array, valid: Array, removed: Array) -> Array:
    """What a filter `removed` from `noisy` (components, *axes), less any waves in that.

    A wave is fitted to each plane at an even height and in proportion to the picture, which is how
    structured illumination shows. Planes share their frequencies, as each alone may miss one.
    """
    shape = noisy.shape[-2:]
    masks, rest = valid.reshape(-1, *shape), removed.reshape(-1, *shape).copy()
    pictures = ndimage.gaussian_filter(noisy.reshape(rest.shape) - rest, 1, axes=PLANE)
    pictures -= np.quantile(pictures, 0.1, axis=PLANE, keepdims=True)
    found: list[Array] = []
    for (number,) in sample_indices((len(rest),), _PLANES_SEARCHED):
        weighted = rest[number] * pictures[number], rest[number]
        for new in (peak for plane in weighted for peak in spectral_peaks(plane, _LEAST_PEAK)):
            apart = (np.abs(new - sign * old) * shape for old in found for sign in (1, -1))
            if len(found) < _MOST_WAVES and all(bins.max() > 1 for bins in apart):
                found.append(new)
    if not found:
        return removed
    angles = 2 * np.pi * np.tensordot(found, np.indices(shape), 1).reshape(len(found), -1)
    carriers = np.vstack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    for picture, mask, left in zip(pictures, masks, rest, strict=True):
        waves = np.vstack([carriers, carriers * picture.ravel()]) * mask.ravel()
        amounts = np.linalg.lstsq((waves @ waves.T).astype(float), waves @ left.ravel())[0]
        left -= (amounts @ waves).reshape(shape)
    return rest.reshape(removed.shape)


def _local_mean(values: Array, valid: Array, window: Shape) -> Array:
    (down, rows), (across, columns) = map(_tent_blur, values.shape[-2:], window)

    def blur(image: Array) -> Array:
        return np.asarray(down.T @ (rows @ image @ columns.T) @ across)

    if valid.all():
        return blur(values)
    return np.asarray(valid * blur(values) / np.maximum(blur(valid.astype(np.float32)), 1e-3))


@lru_cache(maxsize=16)
def _tent_blur(size: int, side: int) -> tuple[Array, Array]:
    """Two running means of `side` in turn, as the few cosines that pass, and those weighted."""
    orders = np.arange(min(_LOBES * 2 * size // side + 1, size))
    cosines = np.cos(np.pi * np.outer(orders, np.arange(size) + 0.5) / size)
    gains = (np.sinc(orders * side / 2 / size) / np.sinc(orders / 2 / size)) ** 2
    weights = gains * np.where(orders, 2, 1) / size
    return cosines.astype(np.float32), (weights[:, None] * cosines).astype(np.float32)
