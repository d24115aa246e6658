"""What an MRI image should look like: the steps that remove aliasing from its patches.

They work on real planes. Less its smooth phase an image is nearly real, and then one half of
k-space tells of the other; its imaginary part is kept too, so a rough phase is not lost.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ..core.overlap import filter_patches
from ..core.runtime import parallel_map
from ..core.types import Array
from ..models.groups import Grouping, Groups, aggregate_groups, combination_weights
from ..models.transforms import threshold_step
from .fourier import unit_phase

PATCH = (6, 6)
_GROUPING = Grouping(patch=(5, 5), size=24, step=(5, 5), radius=(8, 8))
_PHASE_BANDWIDTH = 0.025  # cycles a pixel
_OFFSETS = ((0, 0), (1, 1), (0, 1), (1, 0))


def smooth_phase(images: Array) -> Array:
    rows, columns = (fft.fftfreq(n).astype(np.float32) for n in images.shape[1:])
    window = np.exp(-(rows[:, None] ** 2 + columns**2) / (2 * _PHASE_BANDWIDTH**2))
    return unit_phase(fft.ifft2(fft.fft2(images) * window))


def adapt_transform(
    transform: Array, plane: Array, threshold: float, rng: np.random.Generator
) -> Array:
    """One step of (P2) on a sample of the plane's patches."""
    windows = sliding_window_view(plane, PATCH)
    corners = tuple(rng.integers(size, size=4000) for size in windows.shape[:2])
    return threshold_step(transform, windows[corners].reshape(4000, -1), 1.5 * threshold)


def shrink_patches(planes: Array, transform: Array, threshold: float, turn: int) -> Array:
    """Shrink the coefficients of every second patch, wrapping round. `turn` moves their grid."""
    matrix, floor = transform.astype(np.float32), np.float32(0.6 * threshold**2)

    def estimate(columns: list[Array], _: Array) -> tuple[Array, Array]:
        coefficients, gains = matrix @ columns[0], columns[0]
        # gain = max(1 - floor / c^2, 0), without temporaries
        np.maximum(np.square(coefficients, out=gains), floor, out=gains)
        np.subtract(1, np.divide(floor, gains, out=gains), out=gains)
        weights = 1 / (1 + gains.sum(axis=0))
        coefficients *= gains
        coefficients *= weights
        return matrix.T @ coefficients, weights

    top, left = _OFFSETS[turn % 4]
    padded = np.pad(planes, [(0, 0), (4 + top, 6 - top), (4 + left, 6 - left)], "wrap")
    shrunk = parallel_map(
        lambda plane: filter_patches([plane], None, PATCH, estimate, 2, 2**17), padded
    )
    return np.stack(list(shrunk))[:, 4 + top : top - 6, 4 + left : left - 6]


def combine_similar_patches(planes: Array, level: float, turn: int) -> Array:
    """Filter groups of similar patches as if they held noise of `level`. Planes share filters."""
    noise_energy = math.prod(_GROUPING.patch) * level**2

    def estimate(groups: Groups) -> tuple[list[Array], list[Array]]:
        patches = [groups.patches(plane) for plane in planes]
        theta, weights = combination_weights(np.concatenate(patches, axis=2), noise_energy)
        theta *= weights[..., None]
        return [groups.add_patches(theta @ own) for own in patches], [groups.add_values(weights)]

    sums, weights = aggregate_groups(planes[0], _GROUPING, (2 * turn + turn // 3, turn), estimate)
    return np.asarray(sums / weights)
