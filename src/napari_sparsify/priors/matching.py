"""Finding the patches that are most like each reference patch."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.patches import patch_grid, patch_sums
from ..core.types import Array, Shape


class PatchTable:
    """An image laid out so that every patch is one run of memory, and cheap to pick."""

    def __init__(self, image: Array, patch: Shape) -> None:
        n = image.ndim
        # Unfolding all axes but the first costs a fraction of the full patch matrix.
        strips = sliding_window_view(image, patch[1:], tuple(range(1, n)))
        strips = np.ascontiguousarray(np.moveaxis(strips, 0, n - 1))
        self._size = math.prod(patch)
        self._runs: Array = np.ndarray(
            patch_grid(image.shape, patch),
            np.dtype((np.void, self._size * image.itemsize)),
            strips,
            strides=(strips.strides[n - 1], *strips.strides[: n - 1]),
        )

    def take(self, corners: Sequence[Array | slice]) -> Array:
        """A copy of the patches at `corners`, with their pixels along a new last axis."""
        picked = np.array(self._runs[tuple(corners)], order="C", copy=None)
        return picked.view(np.float32).reshape(*picked.shape, self._size)


def nearest_patches(
    image: Array, patch: Shape, references: Sequence[Sequence[Array]], radius: Shape, count: int
) -> tuple[Array, ...]:
    """The corners, (references, count) for each axis, of each reference's nearest patches.

    Each entry of `references` has a run of positions for each axis. The references on that grid
    share a search window, so that one matrix product gives all their distances. Every group
    includes its reference.
    """
    image = image - np.median(image[(slice(None, None, 4),) * image.ndim])
    table = PatchTable(image, patch)
    half_norms = patch_sums(image * image, patch) / 2
    grid = half_norms.shape
    count = min(count, math.prod(min(r + 1, n) for r, n in zip(radius, grid, strict=True)))
    found = []
    for own in references:
        window = tuple(
            slice(max(c[0] - r, 0), c[-1] + r + 1) for c, r in zip(own, radius, strict=True)
        )
        norms = half_norms[window]
        candidates = table.take(window).reshape(norms.size, -1)
        inside = np.ix_(*(c - span.start for c, span in zip(own, window, strict=True)))
        selves = np.ravel_multi_index(inside, norms.shape).ravel()
        distances = candidates[selves] @ candidates.T
        np.subtract(norms.ravel(), distances, out=distances)
        distances += norms.ravel()[selves, None]
        # Positive floats sort as their bits do. With each candidate's number in the lowest bits,
        # a plain partition finds the nearest, at a fraction of argpartition's cost.
        number_bits = (1 << norms.size.bit_length()) - 1
        keys = distances.view(np.int32)
        keys &= 0x7FFFFFFF ^ number_bits
        keys |= np.arange(norms.size, dtype=np.int32)
        keys[np.arange(len(selves)), selves] = selves | ~number_bits
        keys.partition(count - 1, axis=1)
        nearest = np.unravel_index(np.sort(keys[:, :count] & number_bits), norms.shape)
        found.append([c + span.start for c, span in zip(nearest, window, strict=True)])
    return tuple(np.concatenate(axis) for axis in zip(*found, strict=True))
