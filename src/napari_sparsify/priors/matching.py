"""Finding the patches that are most like each reference patch."""

import math
from collections.abc import Sequence
from functools import lru_cache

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
    n, pixels = image.ndim, math.prod(patch)
    # A plane for each pixel of a patch, so that a window's candidates are a matrix's columns.
    planes = sliding_window_view(image, patch).transpose(*range(n, 2 * n), *range(n))
    half_norms = patch_sums(image * image, patch) / 2
    grid = half_norms.shape
    count = min(count, math.prod(min(r + 1, size) for r, size in zip(radius, grid, strict=True)))
    found, starts, shapes = [], [], []
    for own in references:
        window = tuple(
            slice(max(int(c[0]) - r, 0), int(c[-1]) + r + 1)
            for c, r in zip(own, radius, strict=True)
        )
        norms = half_norms[window]
        # With two more rows, the product is half the squared distance.
        candidates = np.empty((pixels + 2, norms.size), np.float32)
        candidates[:pixels].reshape(*patch, *norms.shape)[...] = planes[
            (*[slice(None)] * n, *window)
        ]
        candidates[pixels], candidates[pixels + 1] = norms.ravel(), 1
        selves = own[0] - window[0].start
        for corners, span, size in zip(own[1:], window[1:], norms.shape[1:], strict=True):
            selves = (selves[:, None] * size + (corners - span.start)).ravel()
        probes = -candidates.T[selves]
        probes[:, pixels + 1], probes[:, pixels] = -probes[:, pixels], 1
        # Positive floats sort as their bits do. With each candidate's number in the lowest bits,
        # a plain partition finds the nearest, at a fraction of argpartition's cost.
        number_bits = (1 << norms.size.bit_length()) - 1
        keys = (probes @ candidates).view(np.int32)
        keys &= 0x7FFFFFFF ^ number_bits
        keys |= _numbers(norms.size)
        keys[_numbers(len(selves)), selves] = selves | ~number_bits
        keys.partition(count - 1, axis=1)
        found.append(keys[:, :count] & number_bits)
        starts.append([span.start for span in window])
        shapes.append(norms.shape)
    numbers, repeats = np.sort(np.concatenate(found)), list(map(len, found))
    nearest = []
    for start, size in zip(
        *(np.repeat(own, repeats, 0).T[::-1] for own in (starts, shapes)), strict=True
    ):
        numbers, place = np.divmod(numbers, size[:, None].astype(np.int32))
        nearest.append(place + start[:, None])
    return tuple(nearest[::-1])


@lru_cache(maxsize=256)
def _numbers(count: int) -> Array:
    return np.arange(count, dtype=np.int32)
