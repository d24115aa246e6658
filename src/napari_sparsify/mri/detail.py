"""How much of a small, faint lesion a reconstruction keeps, measured with test lesions.

They are sent through the coil maps into the measured samples, and the scan is reconstructed again.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from ..core.algebra import unit_phase
from ..core.types import Array, Shape

# A test lesion's side in pixels, and its contrast with the tissue that it lies in.
SIDE = 3
CONTRAST = 0.15
# In pixels, by the axes of the image. Closer lesions would disturb each other through aliasing.
_APART = {2: 18, 3: 10}
# Of the image's bright level: what is dimmer is no tissue.
_AIR = 0.1


def detail_kept(image: Array, ndim: int, solve_with: Callable[[Array], Array]) -> Array:
    """The share of a test lesion's contrast that comes through, smoothed over a few lesions.

    `image` is complex, with `ndim` encoded axes last. `solve_with` takes an image to be added to
    the body, and gives the reconstruction of both.
    """
    space, magnitude = tuple(range(-ndim, 0)), np.abs(image)
    unit = magnitude.max() or 1.0
    signs = _lesions(image.shape[-ndim:])
    local = ndimage.uniform_filter(image / unit, SIDE, axes=space)
    heights = CONTRAST * np.abs(local) * signs
    found = (np.abs(solve_with(heights * unit_phase(local) * unit)) - magnitude) / unit
    kept, added = (
        ndimage.gaussian_filter(values, 0.6 * _APART[ndim], axes=space)
        for values in (found * signs, np.abs(heights))
    )
    return np.asarray(np.clip(kept / np.maximum(added, 1e-20), 0, 1), np.float32)


def tissue_in(image: Array) -> Array:
    """Where a reconstruction's magnitude stands clear of the air."""
    magnitude = ndimage.uniform_filter(np.abs(image), SIDE, axes=(-2, -1))
    return np.asarray(magnitude > _AIR * np.quantile(magnitude, 0.99))


def _lesions(shape: Shape) -> Array:
    """1 in bright lesions, -1 in dark ones and 0 between. Each lies at random in a cell of a grid,
    since a regular lattice could fold onto itself."""
    rng, signs = np.random.default_rng(0), np.zeros(shape, np.float32)
    cells = np.minimum(_APART[len(shape)], shape)
    for corner in np.ndindex(*-(-np.array(shape) // cells)):
        start = corner * cells + rng.integers(np.maximum(cells - 2 * SIDE, 1))
        signs[*map(slice, start, start + SIDE)] = rng.choice([-1, 1])
    return signs
