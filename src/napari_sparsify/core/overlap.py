"""Filtering all overlapping patches of an image and averaging the estimates."""

import math
from collections.abc import Callable

import numpy as np

from .patches import add_patches, bands, gather_patches, patch_grid, patch_sums, spread_over_patches
from .runtime import parallel_map
from .types import Array, Region, Shape

# Takes the patches of each image, one a column, and each patch's mean noise variance.
# Returns the estimates times their weights, and the weights.
PatchFilter = Callable[[list[Array], Array], tuple[Array, Array]]


def filter_patches(
    images: list[Array],
    variance: Array,
    patch: Shape,
    estimate: PatchFilter,
    stride: int = 1,
    values_per_band: int = 2**18,
) -> Array:
    """The weighted average of every patch's estimate, computed band by band.

    `variance` is the noise's at each pixel, or one number for all.
    """
    even = np.ndim(variance) == 0
    inside = tuple(slice(0, size) for size in images[0].shape)
    spare = [(0, (side - span.stop) % stride) for span, side in zip(inside, patch, strict=True)]
    if np.any(spare):
        images = [np.pad(image, spare, "symmetric") for image in images]
        variance = variance if even else np.pad(variance, spare, "symmetric")
    shape, on_grid = images[0].shape, (slice(None, None, stride),) * len(patch)
    grid = patch_grid(shape, patch, stride)
    noise = variance if even else patch_sums(variance, patch)[on_grid] / math.prod(patch)
    pieces = bands(grid, patch, stride, values_per_band // math.prod(patch))

    def filter_band(piece: tuple[Region, Region]) -> tuple[Array, Array]:
        box, pixels = piece
        columns = [gather_patches(image[pixels], patch, stride) for image in images]
        estimates, weights = estimate(columns, noise if even else noise[box].ravel())
        band = add_patches(estimates, images[0][pixels].shape, patch, stride)
        return band, weights.reshape(patch_grid(band.shape, patch, stride))

    total = np.zeros(shape, images[0].dtype)
    patch_weights = np.zeros(patch_grid(shape, patch), np.float32)
    filtered = parallel_map(filter_band, pieces)
    for (box, pixels), (band, weights) in zip(pieces, filtered, strict=True):
        total[pixels] += band
        patch_weights[on_grid][box] = weights
    return (total / spread_over_patches(patch_weights, patch))[inside]
