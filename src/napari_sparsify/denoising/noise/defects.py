"""Pixels that hold no ordinary noise: missing, hot, padded or saturated."""

import numpy as np
from scipy import ndimage

from ...core.patches import patch_sums, spread_over_patches
from ...core.types import Array


def _neighbour_extreme(image: Array, extreme: np.ufunc) -> Array:
    """The largest or smallest of each pixel's eight neighbours in its plane."""
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(1, 1), (1, 1)], "reflect")
    sides = extreme(padded[..., :-2], padded[..., 2:])
    rows = extreme(sides, padded[..., 1:-1])
    return np.asarray(extreme(extreme(rows[..., :-2, :], rows[..., 2:, :]), sides[..., 1:-1, :]))


def hot_pixels(image: Array, photon: float = 0.0) -> Array:
    """Lone pixels far outside their neighbours' range: further than most, or than a `photon`."""
    highest, lowest = _neighbour_extreme(image, np.fmax), _neighbour_extreme(image, np.fmin)
    excess = np.fmax(image - highest, lowest - image)
    # The factors are not whole, so that integer data never sit exactly on a threshold.
    hot: Array = excess > 3.0137 * (highest - lowest)
    if hot.any():
        usual = np.quantile(excess.compress((excess > 0).ravel()), 0.9)
        hot &= excess > max(4.0137 * usual, 10 * photon)
    return hot


def plateaus(image: Array, side: int) -> Array:
    """Pixels inside a square of `side` whose values are all the same."""
    if min(image.shape[-2:]) < side:
        return np.zeros(image.shape, bool)
    depth = (1,) * (image.ndim - 2)
    varies = patch_sums(image[..., 1:] != image[..., :-1], (*depth, side, side - 1))
    if varies.all():
        return np.zeros(image.shape, bool)
    varies |= patch_sums(image[..., 1:, :] != image[..., :-1, :], (*depth, side - 1, side))
    return spread_over_patches(~varies, (*depth, side, side))


def is_drawing(plane: Array) -> bool:
    """Whether the plane is flat areas and their edges, like a mask: noise leaves lone extremes."""
    changes = np.count_nonzero(np.abs(np.diff(plane)) > 0)
    if changes > 0.3 * plane.size:
        return False
    peaks = np.count_nonzero(plane > _neighbour_extreme(plane, np.fmax))
    return bool(peaks <= 0.004 * changes)


def fill(image: Array, missing: Array) -> Array:
    """Replace the missing pixels by a smooth continuation of those around them."""
    if not missing.any():
        return image
    if missing.all():
        return np.zeros_like(image)
    weight = ndimage.gaussian_filter((~missing).astype(image.dtype), 1.5)
    total = ndimage.gaussian_filter(np.where(missing, 0, image), 1.5)
    reached = weight > 0.05
    smooth = total / np.maximum(weight, 1e-30)
    if not reached[missing].all():
        nearest = ndimage.distance_transform_edt(
            missing & ~reached, return_distances=False, return_indices=True
        )
        smooth = smooth[tuple(nearest)]
    return np.where(missing, smooth, image)
