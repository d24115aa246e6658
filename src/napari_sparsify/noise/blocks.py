"""The DCT of small square blocks of some planes, from which noise is measured.

A *band* is a boolean mask over a block's flattened DCT coefficients.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..core.patches import dct_matrix, sample_patches
from ..core.runtime import checkpoint
from ..core.types import Array

# A block's side, in pixels.
BLOCK = 8
# For each of a block's flattened DCT coefficients, the sum of its frequency indices down and
# across, from 0 to 14.
ORDER = np.add.outer(np.arange(BLOCK), np.arange(BLOCK)).ravel()
# The band that holds most of a specimen.
LOW = (ORDER >= 1) & (ORDER <= 5)
# The band of the finest detail, in which horizontal and vertical edges have no power.
HIGH = ORDER >= 8
# A picture stands above the noise if its blocks' means have this many times the variance that noise
# alone would give them.
MIN_PICTURE_VARIANCE = 8


def radii(side: int) -> Array:
    """Return each DCT frequency's distance from zero, as (side²,). 1 is an axis's Nyquist limit."""
    return np.asarray(np.hypot(*np.indices((side, side))).ravel() / side)


@cache
def block_dct(side: int) -> Array:
    """Return the (pixels, frequencies) matrix of a square block's orthonormal DCT. It is cached."""
    return dct_matrix((side, side)).T.astype(np.float32)


@dataclass(frozen=True)
class Blocks:
    """A sample of square blocks, as their mean intensities and squared DCT coefficients.

    `means` is (blocks,) and `energies` is (blocks, frequencies), where the energy at frequency 0
    has no meaning. Blocks overlap, so each is worth only the fraction `independent` of an
    independent one.
    """

    means: Array
    energies: Array
    independent: float

    @classmethod
    def of(
        cls,
        planes: Sequence[Array],
        under: Sequence[Array] | None = None,
        side: int = BLOCK,
        values: int = 2**20,
    ) -> Blocks:
        """Draw blocks of `side` × `side` pixels with no NaN from the (rows, columns) `planes`.

        They hold up to `values` values in all, and there may be none. If the planes are differences
        between frames, `under` has the intensity under each, with NaN in the same places, and gives
        the `means`.
        """
        pixels = sum(np.count_nonzero(~np.isnan(plane)) for plane in planes)
        # The stride is odd, so that blocks fall at every offset from JPEG's grid.
        stride = (side // 2 if pixels > 1024 * side**2 else side // 4) + 1

        def draw(sources: Sequence[Array]) -> Array:
            """Return (blocks, pixels). The seed is fixed, so `under` is cut at the same places."""
            if not (large := [plane for plane in sources if min(plane.shape) >= side]):
                return np.empty((0, side**2), np.float32)
            rng = np.random.default_rng(0)
            return sample_patches(large, (side, side), values // side**2, rng, stride)

        checkpoint()
        blocks = draw(planes)
        means = (blocks if under is None else draw(under)).mean(axis=1, dtype=np.float64)
        blocks -= blocks[:, :1]  # or a large mean's rounding errors would pass for noise
        energies = np.square(blocks @ block_dct(side))
        # Overlapping blocks split the same pixels in other ways, which is worth 50% more pixels.
        return cls(means, energies, min(1.5 * pixels / max(blocks.size, 1), 1.0))

    def __len__(self) -> int:
        return len(self.means)

    def power(self, band: Array) -> Array:
        """Return each block's mean energy in a `band`. For white noise, that is its variance.

        The result is (blocks,) for one band, and (bands, blocks) for a stack of several.
        """
        weights = (band / band.sum(axis=-1, keepdims=True)).astype(np.float32)
        return np.asarray(weights @ self.energies.T, float)

    def by_intensity(self, most: int, least: int = 100) -> list[Array]:
        """Return the blocks' indices in up to `most` bins of intensity, from dark to bright.

        Bins are even on a square-root scale, and are merged until each has `least` blocks. A
        smaller sample gives one bin.
        """
        order = np.argsort(self.means, kind="stable")
        roots = np.sqrt(self.means[order] - self.means[order[0]])
        top = roots[max(len(roots) - least, 0)]
        cuts = [0]
        for cut in np.searchsorted(roots, np.linspace(0, top, most)[1:]):
            if cut - cuts[-1] >= least:
                cuts.append(int(cut))
        return np.split(order, cuts[1:])
