"""Finding the patches that are most like each reference patch."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.patches import boxes, even_size, patch_grid, patch_sums
from ..core.types import Array, Shape

# Of distances. More leave the cache, and fewer leave threads waiting for the interpreter.
_VALUES_AT_ONCE = 2**18


class PatchTable:
    """Picks the patches at `corners`, flat indices into the grid, from images of one shape."""

    def __init__(self, shape: Shape, patch: Shape, corners: Array) -> None:
        grid = patch_grid(shape, patch)
        first, rest = np.divmod(corners, math.prod(grid[1:]))
        self._patch, self._runs = patch, rest * shape[0] + first

    def take(self, image: Array) -> Array:
        """A copy, with each patch's pixels along a new last axis."""
        patch = self._patch
        # With all other axes unfolded, and the first inside them, a patch is one run of memory.
        # Moving a row as one item is several times faster than pixel by pixel.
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
    """The `count` nearest patches to each reference, as flat indices into the grid of patches.

    Search windows of one `extent` begin at `starts`, (axes, windows). The `references` that share
    each are (axes, windows, references). Every group includes its reference.
    """
    n, size = image.ndim, math.prod(extent)
    image = image - np.median(image[(slice(None, None, 4),) * n])
    half_norms = patch_sums(image * image, patch) / 2
    norms = sliding_window_view(half_norms, extent)[*starts].reshape(-1, 1, size)
    own_norms = half_norms[*references][..., None]
    probes = -sliding_window_view(image, patch)[*references].reshape(*references.shape[1:], -1)
    selves = np.ravel_multi_index(tuple(references - starts[..., None]), extent)[..., None]
    # A window is unfolded along all axes but the first: (first, *patch[1:], *extent[1:]).
    unfolded = sliding_window_view(image, patch[1:], tuple(range(1, n)))
    windows = sliding_window_view(
        unfolded, (extent[0] + patch[0] - 1, *extent[1:]), tuple(range(n))
    )
    windows = np.moveaxis(windows, 2 * n - 1, n)
    # Positive floats sort as their bits do. With each candidate's number in the lowest bits,
    # a plain partition finds the nearest, at a fraction of argpartition's cost.
    numbers, number_bits = np.arange(size, dtype=np.int32), (1 << size.bit_length()) - 1
    found = np.empty((*references.shape[1:], count), np.int32)
    together = max(_VALUES_AT_ONCE // (size * references.shape[2]), 1)
    for (some,) in boxes(starts.shape[1:], even_size(starts.shape[1:], [together])):
        half_distances = _products(probes[some], windows[*starts[:, some]], extent)
        half_distances += norms[some]
        half_distances += own_norms[some]
        keys = half_distances.view(np.int32)
        keys &= 0x7FFFFFFF ^ number_bits
        keys |= numbers
        np.put_along_axis(keys, selves[some], selves[some] | ~number_bits, 2)
        keys.partition(count - 1)
        found[some] = keys[..., :count]
    places = np.ravel_multi_index(tuple(np.indices(extent)), half_norms.shape).ravel()
    firsts = np.ravel_multi_index(tuple(starts), half_norms.shape)
    return np.asarray(places[np.sort(found & number_bits)] + firsts[:, None, None])


def _products(probes: Array, windows: Array, extent: Shape) -> Array:
    """Of each window's probes with all its patches: (windows, probes, patches)."""
    windows = np.ascontiguousarray(windows, np.float32)
    (count, each, pixels), columns = probes.shape, math.prod(extent[1:])
    # The patches at one position along the first axis are a matrix, which overlaps the next.
    strides = (*windows.strides[:2], columns * windows.itemsize, windows.itemsize)
    matrices: Array = np.ndarray((count, extent[0], pixels, columns), "f4", windows, 0, strides)
    products = np.empty((count, each, extent[0], columns), np.float32)
    np.matmul(probes[:, None], matrices, out=products.swapaxes(1, 2))
    return products.reshape(count, each, -1)
