"""What noise is measured from: the DCT of small blocks of some planes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..core.patches import dct_matrix, sample_patches
from ..core.runtime import checkpoint
from ..core.types import Array

BLOCK = 8
ORDER = np.add.outer(np.arange(BLOCK), np.arange(BLOCK)).ravel()
# A specimen is mostly in the first. Straight edges put nothing in the second.
LOW, HIGH = (ORDER >= 1) & (ORDER <= 5), ORDER >= 8
# A picture stands above the noise if its blocks' means vary this many times as much as noise's.
PICTURE = 8


def radii(side: int) -> Array:
    """Each DCT frequency's distance from zero, where 1 is the Nyquist frequency of one axis."""
    return np.asarray(np.hypot(*np.indices((side, side))).ravel() / side)


@cache
def block_dct(side: int) -> Array:
    return dct_matrix((side, side)).T.astype(np.float32)


@dataclass(frozen=True)
class Blocks:
    """Each block's mean intensity, and its squared DCT coefficients.

    Blocks overlap, so each is worth only a share of an `independent` one.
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
        """Blocks with no NaN, that hold up to so many `values` together.

        If the planes are differences between frames, `under` has the intensity that lay under each.
        """
        pixels = sum(np.count_nonzero(~np.isnan(plane)) for plane in planes)
        # Odd, so that blocks fall in every way on JPEG's grid.
        stride = (side // 2 if pixels > 1024 * side**2 else side // 4) + 1

        def draw(own: Sequence[Array]) -> Array:
            if not (own := [plane for plane in own if min(plane.shape) >= side]):
                return np.empty((0, side**2), np.float32)
            rng = np.random.default_rng(0)
            return sample_patches(own, (side, side), values // side**2, rng, stride)

        checkpoint()
        blocks = draw(planes)
        means = (blocks if under is None else draw(under)).mean(axis=1, dtype=np.float64)
        blocks -= blocks[:, :1]
        energies = np.square(blocks @ block_dct(side))
        # Overlapping blocks split the same pixels in other ways, which is worth half as many again.
        return cls(means, energies, min(1.5 * pixels / max(blocks.size, 1), 1.0))

    def __len__(self) -> int:
        return len(self.means)

    def power(self, band: Array) -> Array:
        """Each block's mean energy in a band of frequencies, or in each of several."""
        weights = (band / band.sum(axis=-1, keepdims=True)).astype(np.float32)
        return np.asarray(weights @ self.energies.T, float)

    def by_intensity(self, most: int, least: int = 100) -> list[Array]:
        """Bins that are even on a square-root scale, merged until each has `least` blocks."""
        order = np.argsort(self.means, kind="stable")
        roots = np.sqrt(self.means[order] - self.means[order[0]])
        top = roots[max(len(roots) - least, 0)]
        cuts = [0]
        for cut in np.searchsorted(roots, np.linspace(0, top, most)[1:]):
            if cut - cuts[-1] >= least and len(roots) - cut >= least // 2:
                cuts.append(int(cut))
        return np.split(order, cuts[1:])
