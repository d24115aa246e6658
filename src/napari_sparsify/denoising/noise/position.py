"""Noise whose level varies from place to place: after shading correction, stitching or warping."""

import numpy as np
from scipy import ndimage

from ...core.patches import dct_matrix, gather_patches, patch_grid, patch_sums
from ...core.types import PLANE, Array
from .evidence import BLOCK, ORDER

_STRIDE = BLOCK // 2
_DOWN, _ACROSS = (index.ravel() for index in np.indices((BLOCK, BLOCK)))
# Noise has the same power in all of these. A gradient of light is left out with the lowest orders.
_PARTS = np.stack(
    [
        (ORDER >= 2) & (ORDER <= 4),
        (ORDER >= 5) & (ORDER <= 8) & (_DOWN > _ACROSS + 1),
        (ORDER >= 5) & (ORDER <= 8) & (_ACROSS > _DOWN + 1),
        (ORDER >= 5) & (ORDER <= 9) & (np.abs(_DOWN - _ACROSS) <= 1),
        (ORDER >= 10) | ((ORDER == 9) & (np.abs(_DOWN - _ACROSS) > 1)),
    ]
).astype(np.float32)
_SIZES = _PARTS.sum(axis=1)
# Bartlett's statistic for the parts' powers: four blocks of white noise in five stay under this.
_MOST_UNEQUAL = 6.5
# In steps of the blocks. The wide window stands in where the narrow one has few blocks of noise.
_NARROW, _WIDE = 2.0, 7.0
_FEW = 0.08
# The deviation of the level's logarithm from which it counts as varying.
LEAST_SPREAD = 0.15
_APART = 4
# Where there seems to be most noise: its low frequencies' excess over its high ones', and the share
# of blocks that are white.
_MOST_TILT, _LEAST_WHITE = 1.15, 0.45


def _block_powers(values: Array, variance: Array, gaps: Array) -> tuple[Array, Array]:
    """Each block's power in each part over the expected one, and whether it is white noise."""
    patch, on_grid = (BLOCK, BLOCK), (slice(None, None, _STRIDE),) * 2
    columns = gather_patches(values, patch, _STRIDE)
    energies = _PARTS @ np.square(dct_matrix(patch).astype(np.float32) @ (columns - columns[:1]))
    powers = energies.reshape(len(_PARTS), *patch_grid(values.shape, patch, _STRIDE))
    powers *= BLOCK**2 / patch_sums(variance, patch)[on_grid] / _SIZES[:, None, None]
    powers += 1e-12
    pooled = np.average(powers, axis=0, weights=_SIZES)
    white = np.tensordot(_SIZES, np.log(pooled / powers), 1) < _MOST_UNEQUAL
    return powers, (white & (pooled > 1e-3) & ~patch_sums(gaps, patch)[on_grid]).astype(np.float32)


def _level(powers: Array) -> Array:
    return np.asarray(np.average(powers[1:], axis=0, weights=_SIZES[1:]))


def _smooth_level(level: Array, white: Array) -> Array:
    smooth = np.ones_like(level)
    for width in (_WIDE, _NARROW):
        total, count = ndimage.gaussian_filter(np.stack([level, white]), width, axes=PLANE)
        few = _FEW * (_NARROW / width) ** 2
        smooth = (total + few * smooth) / (count + few)
    return smooth


def local_level(values: Array, variance: Array, untouched: Array) -> Array:
    """The variance of the white noise in each plane of `values`, over `variance`."""
    found = np.empty_like(variance)
    for at in np.ndindex(values.shape[:-2]):
        powers, white = _block_powers(values[at], variance[at], untouched[at])
        level = _level(powers)
        centre = (BLOCK - 1) / 2 / _STRIDE
        smooth = _smooth_level(level * white, white)
        ndimage.affine_transform(
            smooth, [1 / _STRIDE] * 2, -centre, output=found[at], order=1, mode="nearest"
        )
    return found


def spread_of_level(values: Array, variance: Array, gaps: Array) -> tuple[float, float]:
    """How far the logarithm of a plane's level varies beyond chance, and the mean level."""
    powers, white = _block_powers(values, variance, gaps)
    if white.mean() < 0.15:
        return 0.0, 1.0
    logarithms = np.log([_level(powers), powers[0], powers[-1]]) * white
    logarithms -= white * logarithms.sum(axis=(1, 2), keepdims=True) / white.sum()
    # Blocks that lie apart share the level, and nothing of their chance errors.
    shared = [
        np.tensordot(a[:, _APART:], a[0, :-_APART]) / max(np.sum(w[_APART:] * w[:-_APART]), 100)
        for a, w in ((logarithms, white), (logarithms.mT, white.T))
    ]
    spread, lowest, highest = np.mean(shared, axis=0)
    smooth = _smooth_level(_level(powers) * white, white)
    loud = smooth > np.quantile(smooth, 0.75)
    # Fine texture looks like more noise, but is stronger at the lower frequencies.
    if lowest > _MOST_TILT * highest or white[loud].mean() < _LEAST_WHITE:
        return 0.0, 1.0
    return float(np.sqrt(max(spread, 0))), float(smooth.mean())
