"""How much of a small, faint lesion a reconstruction keeps, measured with test lesions.

They are sent through the coil maps into the measured samples, and the scan is reconstructed again.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from ..core.algebra import unit_phase
from ..core.types import Array, Shape

# A test lesion's side in pixels, and its contrast with the tissue that it lies in.
_SIDE = 3
_CONTRAST = 0.15
# The distance between lesions in pixels, in 2D and in 3D. Closer lesions would disturb each other
# through aliasing.
_SPACING = {2: 18, 3: 10}
# Pixels below this share of the image's 99th percentile are air, not tissue.
_AIR = 0.1


def detail_kept(image: Array, ndim: int, solve_with: Callable[[Array], Array]) -> Array:
    """Map the share of a test lesion's contrast that comes through, smoothed over a few lesions.

    `image` is the complex reconstruction, with `ndim` encoded axes last. The map has its shape, and
    values from 0 to 1. `solve_with` takes an image to be added to the body, and returns the
    reconstruction of both.
    """
    space, magnitude = tuple(range(-ndim, 0)), np.abs(image)
    unit = magnitude.max() or 1.0
    signs = _lesions(image.shape[-ndim:])
    local = ndimage.uniform_filter(image / unit, _SIDE, axes=space)
    heights = _CONTRAST * np.abs(local) * signs
    change = (np.abs(solve_with(heights * unit_phase(local) * unit)) - magnitude) / unit
    kept, added = (
        ndimage.gaussian_filter(values, 0.6 * _SPACING[ndim], axes=space)
        for values in (change * signs, np.abs(heights))
    )
    return np.asarray(np.clip(kept / np.maximum(added, 1e-20), 0, 1), np.float32)


def tissue_in(image: Array) -> Array:
    """Return a mask of where an `image` (..., y, x) is clearly brighter than the air."""
    magnitude = ndimage.uniform_filter(np.abs(image), _SIDE, axes=(-2, -1))
    return np.asarray(magnitude > _AIR * np.quantile(magnitude, 0.99))


def _lesions(shape: Shape) -> Array:
    """Return an image that is 1 in bright lesions, -1 in dark ones and 0 between them.

    Each lies at random in a cell of a grid, since a regular lattice could fold onto itself.
    """
    rng, signs = np.random.default_rng(0), np.zeros(shape, np.float32)
    cells = np.minimum(_SPACING[len(shape)], shape)
    for corner in np.ndindex(*-(-np.array(shape) // cells)):
        start = corner * cells + rng.integers(np.maximum(cells - 2 * _SIDE, 1))
        signs[*map(slice, start, start + _SIDE)] = rng.choice([-1, 1])
    return signs
