"""Finding the patches that are most like each reference patch."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.patches import boxes, even_size, patch_grid, patch_sums
from ..core.types import Array, Shape

# More distances do not fit the cache, and fewer leave threads waiting for the interpreter's lock.
_DISTANCES_AT_ONCE = 2**18


class PatchTable:
    """Gathers the same patches from any image of this `shape`.

    `corners` say which patches, of the shape `patch`. They are an array of any shape, of flat
    indices into the grid of patches at a stride of 1.
    """

    def __init__(self, shape: Shape, patch: Shape, corners: Array) -> None:
        grid = patch_grid(shape, patch)
        first, rest = np.divmod(corners, math.prod(grid[1:]))
        self._patch = patch
        # Each patch's index into the `runs` that `take` makes.
        self._runs = rest * shape[0] + first

    def take(self, image: Array) -> Array:
        """Return a float32 copy of the `image`'s patches, (*corners.shape, pixels in a patch)."""
        patch = self._patch
        # The image is first copied into strips, which are as long as its first axis and a patch
        # wide along the others. In a strip, each patch is one contiguous run of memory.
        # Both copies move a whole row or patch as one `np.void` item, of 4 bytes a pixel, which is
        # several times faster than moving it pixel by pixel.
        image = np.ascontiguousarray(image, np.float32)
        grid, steps = patch_grid(image.shape, patch), image.strides
        shape, strides = (*grid[1:], len(image), *patch[1:-1]), (*steps[1:], *steps[:-1])
        strips = np.ndarray(shape, (np.void, 4 * patch[-1]), image, 0, strides).copy()
        step, size = 4 * math.prod(patch[1:]), 4 * math.prod(patch)
        count = (strips.nbytes - size) // step + 1
        runs = np.ndarray((count,), (np.void, size), strips, 0, (step,))
        return np.asarray(runs[self._runs].view(np.float32).reshape(*self._runs.shape, -1))


def nearest_patches(
    image: Array, patch: Shape, starts: Array, extent: Shape, references: Array, count: int
) -> Array:
    """Find the `count` patches of `image` that are nearest to each reference, in squared distance.

    Positions are in the grid of patches at a stride of 1. The search windows begin at `starts`
    (axes, windows) and span `extent` positions. `references` (axes, windows, references) are the
    positions of the patches that share each window, and lie within it.

    Returns (windows, references, count) flat indices into the grid, in ascending order. Every
    group includes its reference.
    """
    n, size = image.ndim, math.prod(extent)
    # Half a squared distance is |a|^2 / 2 + |b|^2 / 2 - a.b, whose last term is a matrix product.
    # Without the image's offset, those terms lose less to rounding when they cancel.
    image = image - np.median(image[(slice(None, None, 4),) * n])
    half_norms = patch_sums(image * image, patch) / 2
    candidate_norms = sliding_window_view(half_norms, extent)[*starts].reshape(-1, 1, size)
    reference_norms = half_norms[*references][..., None]
    probes = -sliding_window_view(image, patch)[*references].reshape(*references.shape[1:], -1)
    self_numbers = np.ravel_multi_index(tuple(references - starts[..., None]), extent)[..., None]
    # Each window is a view (pixels along the first axis, *patch[1:], *extent[1:]). Its patches are
    # unfolded along all axes but the first, which `_dot_products` does without a copy.
    unfolded = sliding_window_view(image, patch[1:], tuple(range(1, n)))
    windows = sliding_window_view(
        unfolded, (extent[0] + patch[0] - 1, *extent[1:]), tuple(range(n))
    )
    windows = np.moveaxis(windows, 2 * n - 1, n)
    # Positive floats sort as their bits do when those are read as integers. With each candidate's
    # number written into the lowest bits, a plain partition finds the nearest candidates at a
    # fraction of argpartition's cost.
    numbers = np.arange(size, dtype=np.int32)
    number_bits = (1 << size.bit_length()) - 1
    nearest = np.empty((*references.shape[1:], count), np.int32)
    chunk_size = max(_DISTANCES_AT_ONCE // (size * references.shape[2]), 1)
    for (chunk,) in boxes(starts.shape[1:], even_size(starts.shape[1:], [chunk_size])):
        half_distances = _dot_products(probes[chunk], windows[*starts[:, chunk]], extent)
        half_distances += candidate_norms[chunk]
        half_distances += reference_norms[chunk]
        keys = half_distances.view(np.int32)
        # The sign bit is cleared too, since rounding can make a distance slightly negative.
        keys &= 0x7FFFFFFF ^ number_bits
        keys |= numbers
        # The reference itself gets a negative key, so it is always among the nearest.
        np.put_along_axis(keys, self_numbers[chunk], self_numbers[chunk] | ~number_bits, 2)
        keys.partition(count - 1)
        nearest[chunk] = keys[..., :count]
    # The candidates' numbers within a window become flat indices into the grid.
    places = np.ravel_multi_index(tuple(np.indices(extent)), half_norms.shape).ravel()
    firsts = np.ravel_multi_index(tuple(starts), half_norms.shape)
    return np.asarray(places[np.sort(nearest & number_bits)] + firsts[:, None, None])


def _dot_products(probes: Array, windows: Array, extent: Shape) -> Array:
    """Return the dot products of each window's `probes` with all the patches in that window.

    `probes` are (windows, probes, pixels in a patch), and the result is (windows, probes, patches).
    `windows` are (windows, pixels along the first axis, *patch[1:], *extent[1:]), and `extent` is
    the number of patch positions in a window along each axis.
    """
    windows = np.ascontiguousarray(windows, np.float32)
    count, n_probes, pixels = probes.shape
    columns = math.prod(extent[1:])
    # The patches at one position along the first axis are the columns of a matrix. It overlaps the
    # next position's matrix in memory, so all of them are views of `windows`.
    strides = (*windows.strides[:2], columns * windows.itemsize, windows.itemsize)
    matrices: Array = np.ndarray((count, extent[0], pixels, columns), "f4", windows, 0, strides)
    products = np.empty((count, n_probes, extent[0], columns), np.float32)
    np.matmul(probes[:, None], matrices, out=products.swapaxes(1, 2))
    return products.reshape(count, n_probes, -1)
