"""Keeping the total intensity (flux) of each neighbourhood, which adaptive filters do not.

Stripes and waves that are to stay are kept in the same way: what was removed may hold none of them.
"""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from ..core.slices import sample_indices
from ..core.types import PLANE, Array, Shape
from ..noise.ripple import spectral_peaks
from .conditioner import Conditioner

# The side of a neighbourhood is this many of the image's pixels, but no fewer than so many pixels
# of the filters' grid.
_WINDOW = 45
_WINDOW_ON_GRID = (13, 13)
# So many lobes of that window's spectrum are kept. The later ones pass under 1%.
_LOBES = 3
# These allow for three phases of five orientations, as in structured illumination, and their
# harmonics.
_PLANES_SEARCHED = 15
_MOST_WAVES = 10
# A wave has this many times the power of the frequencies around it. Chance reaches that now and
# then, but a false wave keeps only four values of a plane's noise.
_LEAST_PEAK = 17


def without_flux(valid: Array, conditioner: Conditioner, removed: Array) -> Array:
    """Return what a filter `removed`, less its local mean over the `valid` pixels.

    `removed` is the filter's input minus its output, so that mean stays in the result. Both arrays
    are (components, *axes), and `removed` must be 0 outside the mask `valid`. If stripes are to
    stay, the means of rows and columns are subtracted too.
    """
    # The filters take a part of any stripes for noise, even if all of them are to stay.
    if conditioner.keeps("stripes"):
        removed = removed.copy()
        for axis in PLANE:
            count = np.maximum(valid.sum(axis, keepdims=True), 1)
            removed -= valid * removed.sum(axis, keepdims=True) / count
    window = tuple(max(side | 1, _WINDOW) for side in conditioner.reach(_WINDOW_ON_GRID))
    return np.asarray(removed - _local_mean(removed, valid, window))


def without_waves(noisy: Array, valid: Array, removed: Array) -> Array:
    """Return what a filter `removed` from `noisy`, less any plane waves that it holds.

    All arrays are (components, *axes), and the waves are fitted to the `valid` pixels. In each
    plane, a wave has one part of constant amplitude and one in proportion to the image, which is
    how structured illumination shows. Planes share their frequencies, as each alone may miss one.
    """
    shape = noisy.shape[-2:]
    masks, rest = valid.reshape(-1, *shape), removed.reshape(-1, *shape).copy()
    pictures = ndimage.gaussian_filter(noisy.reshape(rest.shape) - rest, 1, axes=PLANE)
    pictures -= np.quantile(pictures, 0.1, axis=PLANE, keepdims=True)
    frequencies: list[Array] = []
    for (number,) in sample_indices((len(rest),), _PLANES_SEARCHED):
        weighted = rest[number] * pictures[number], rest[number]
        for new in (peak for plane in weighted for peak in spectral_peaks(plane, _LEAST_PEAK)):
            apart = (np.abs(new - sign * old) * shape for old in frequencies for sign in (1, -1))
            if len(frequencies) < _MOST_WAVES and all(bins.max() > 1 for bins in apart):
                frequencies.append(new)
    if not frequencies:
        return removed
    angles = (
        2 * np.pi * np.tensordot(frequencies, np.indices(shape), 1).reshape(len(frequencies), -1)
    )
    carriers = np.vstack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    for picture, mask, left in zip(pictures, masks, rest, strict=True):
        waves = np.vstack([carriers, carriers * picture.ravel()]) * mask.ravel()
        amounts = np.linalg.lstsq((waves @ waves.T).astype(float), waves @ left.ravel())[0]
        left -= (amounts @ waves).reshape(shape)
    return rest.reshape(removed.shape)


def _local_mean(values: Array, valid: Array, window: Shape) -> Array:
    """Return the tent-weighted mean of each plane around each pixel, over the `valid` pixels.

    The weights are those of two running means with the sides `window`, (rows, columns). Outside the
    mask `valid`, the `values` must be 0, and so is the result.
    """
    (down, rows), (across, columns) = map(_tent_blur, values.shape[-2:], window)

    def blur(image: Array) -> Array:
        return np.asarray(down.T @ (rows @ image @ columns.T) @ across)

    if valid.all():
        return blur(values)
    return np.asarray(valid * blur(values) / np.maximum(blur(valid.astype(np.float32)), 1e-3))


@lru_cache(maxsize=16)
def _tent_blur(size: int, side: int) -> tuple[Array, Array]:
    """Return two factors of the blur that two running means of `side` make on an axis of `size`.

    Both are (cosines, size): the few cosines that pass, and the same times their gains. The blur's
    matrix is ``first.T @ second``.
    """
    orders = np.arange(min(_LOBES * 2 * size // side + 1, size))
    cosines = np.cos(np.pi * np.outer(orders, np.arange(size) + 0.5) / size)
    gains = (np.sinc(orders * side / 2 / size) / np.sinc(orders / 2 / size)) ** 2
    weights = gains * np.where(orders, 2, 1) / size
    return cosines.astype(np.float32), (weights[:, None] * cosines).astype(np.float32)
