"""What noise is measured from: the DCT of small blocks, at any scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.grids import coarse_shape, nearest, resampled
from ...core.patches import dct_matrix, sample_patches
from ...core.runtime import checkpoint
from ...core.types import Array
from .defects import fill

BLOCK = 8
ORDER = np.add.outer(np.arange(BLOCK), np.arange(BLOCK)).ravel()
LOW, HIGH = (ORDER >= 1) & (ORDER <= 5), ORDER >= 8


def radii(side: int) -> Array:
    """Each DCT frequency's distance from zero, where 1 is the highest along one axis."""
    return np.asarray(np.hypot(*np.indices((side, side))) / side)


@dataclass(frozen=True)
class Evidence:
    """Planes that hold noise, NaN where there is none. Up to `count` blocks are looked at.

    If the planes are differences between two, `intensity` has what lay under each.
    """

    noisy: Sequence[Array]
    intensity: Sequence[Array] | None = None
    count: int = 16000

    @property
    def pixels(self) -> int:
        return sum(plane.size for plane in self.noisy)

    @property
    def side(self) -> int:
        return int(min(min(plane.shape) for plane in self.noisy))

    @cached_property
    def blocks(self) -> tuple[Array, Array]:
        return self.blocks_of(BLOCK, self.count)

    def blocks_of(self, side: int, count: int) -> tuple[Array, Array]:
        """The mean intensity of up to `count` blocks, and their squared DCT coefficients."""
        patch = (side, side)
        # Odd, so that blocks fall in every way on JPEG's grid, or on pixels that were doubled.
        stride = (side // 2 if self.pixels > 1024 * side**2 else side // 4) + 1

        def draw(planes: Sequence[Array]) -> Array:
            return sample_patches(planes, patch, count, np.random.default_rng(0), stride)

        checkpoint()
        blocks = draw(self.noisy)
        under = blocks if self.intensity is None else draw(self.intensity)
        means = under.mean(axis=1, dtype=np.float64)
        blocks -= blocks[:, :1]
        return means, np.square(blocks @ dct_matrix(patch).T.astype(np.float32))

    def coarser(self, eighths: int) -> Evidence:
        """The same with only the lowest `eighths` of the frequencies along each axis."""
        if eighths == 8:
            return self

        def shrunk(plane: Array) -> Array:
            missing, shape = np.isnan(plane), coarse_shape(plane.shape, (eighths, eighths))
            coarse = resampled(fill(plane, missing), shape)
            return np.where(nearest(missing, shape), np.nan, coarse) if missing.any() else coarse

        under = None if self.intensity is None else list(map(shrunk, self.intensity))
        return replace(self, noisy=list(map(shrunk, self.noisy)), intensity=under)
