"""Keeping the total intensity of each neighbourhood, which filters that follow the data do not."""

from functools import lru_cache

import numpy as np

from ..core.types import PLANE, Array, Shape
from .conditioner import Conditioner

# In the image's pixels, but no fewer than so many of the filters' grid.
_WINDOW = 45
_WINDOW_ON_GRID = (13, 13)
# Of that window's spectrum. The later ones pass under 1%.
_LOBES = 3


def without_flux(valid: Array, conditioner: Conditioner, removed: Array) -> Array:
    """What a filter `removed` from (components, *axes), less its local mean over `valid` pixels."""
    stripes = [f for p in conditioner.profiles for f in p.findings if f.kind == "stripes"]
    # Filters would take a part of stripes that are all to stay for noise.
    if stripes and not any(finding.reason for finding in stripes):
        removed = removed.copy()
        for axis in PLANE:
            count = np.maximum(valid.sum(axis, keepdims=True), 1)
            removed -= valid * removed.sum(axis, keepdims=True) / count
    window = tuple(max(side | 1, _WINDOW) for side in conditioner.reach(_WINDOW_ON_GRID))
    return np.asarray(removed - _local_mean(removed, valid, window))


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
