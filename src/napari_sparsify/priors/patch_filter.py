"""Filtering all overlapping patches of an image and averaging the estimates."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..core.patches import (
    add_patches,
    bands,
    gather_patches,
    patch_grid,
    patch_sums,
    spread_over_patches,
)
from ..core.runtime import parallel_map
from ..core.types import Array, Region, Shape

# A patch filter takes each image's patches as (pixels in a patch, patches), and the noise's mean
# variance in each patch, or one number for all. It returns the estimated patches, already
# multiplied by their weights, and those weights (patches,).
PatchFilter = Callable[[list[Array], Array], tuple[Array, Array]]


def filter_patches(
    images: list[Array],
    variance: Array,
    patch: Shape,
    estimate: PatchFilter,
    stride: int = 1,
    values_per_band: int = 2**18,
    shifts: Sequence[Shape] = (),
) -> Array:
    """Estimate the patches of an image, and return the weighted average of the estimates.

    Parameters
    ----------
    images
        The image to filter (*axes), and then any others of its shape that `estimate` needs.
    variance
        The noise's variance at each pixel, or one number for all.
    patch
        The shape of a patch.
    estimate
        The filter, which is called on several threads, each time for one *band*: a box of
        neighbouring patches.
    stride
        The distance between patches in pixels. The image is mirrored where they overhang it.
    values_per_band
        The most values that the patches of one band may hold, so that they fit the CPU's cache.
    shifts
        If given, the patches lie on several grids, each of which begins so many pixels before the
        image along each axis. They must differ from each other, and be less than `stride`.
    """
    is_uniform = np.ndim(variance) == 0
    shifts = shifts or [(0,) * len(patch)]
    before, sizes = np.max(shifts, axis=0), np.array(images[0].shape)
    # Each grid covers a region of the padded image, which ends where its last patch does.
    covers: list[Region] = []
    for shift in shifts:
        stops = before + sizes + (patch - sizes - shift) % stride
        covers.append(tuple(map(slice, (before - shift).tolist(), stops.tolist())))
    after = np.max([[span.stop for span in cover] for cover in covers], axis=0) - before - sizes
    if before.any() or after.any():
        margins = np.transpose([before, after])
        images = [np.pad(image, margins, "symmetric") for image in images]
        variance = variance if is_uniform else np.pad(variance, margins, "symmetric")
    shape = images[0].shape
    noise = variance if is_uniform else patch_sums(variance, patch) / math.prod(patch)
    # A piece is one band of one grid: the grid's pixels and patches within the padded image, and
    # then the band's patches and pixels within those.
    pieces: list[tuple[Region, ...]] = []
    for cover in covers:
        spans = zip(cover, patch, strict=True)
        corners = tuple(slice(s.start, s.stop - side + 1, stride) for s, side in spans)
        grid = patch_grid(images[0][cover].shape, patch, stride)
        grid_bands = bands(grid, patch, stride, values_per_band // math.prod(patch))
        pieces += [(cover, corners, *band) for band in grid_bands]

    def filter_band(piece: tuple[Region, ...]) -> tuple[Array, Array]:
        """Return the sum of a band's weighted estimates at its pixels, and its patches' weights."""
        cover, corners, box, pixels = piece
        parts = [image[cover][pixels] for image in images]
        columns = [gather_patches(part, patch, stride) for part in parts]
        estimates, weights = estimate(columns, noise if is_uniform else noise[corners][box].ravel())
        band = add_patches(estimates, parts[0].shape, patch, stride)
        return band, weights.reshape(patch_grid(band.shape, patch, stride))

    total = np.zeros(shape, images[0].dtype)
    patch_weights = np.zeros(patch_grid(shape, patch), np.float32)
    filtered = parallel_map(filter_band, pieces)
    for (cover, corners, box, pixels), (band, weights) in zip(pieces, filtered, strict=True):
        total[cover][pixels] += band
        patch_weights[corners][box] = weights
    inside = tuple(map(slice, before, before + sizes))
    return np.asarray(total[inside] / spread_over_patches(patch_weights, patch)[inside])
