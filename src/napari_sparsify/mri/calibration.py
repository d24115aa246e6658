"""The fully sampled part of k-space from which coil maps are found, wherever it lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from ..core.algebra import energy
from ..core.patches import patch_sums
from ..core.types import Array, Region, Shape
from .fourier import centre_span, resize, to_image

LEAST_SIDE = 8
SIDE = 28
_KERNEL = 6
# A lattice is less likely than this to be chance, and has this share of its samples even in a disc.
_CHANCE = 1e-3
_FILLED = 0.7


def peak_of(power: Array, mask: Array) -> Array:
    """Where k-space is strongest, whatever lone spikes it has. Mostly that is its centre."""
    logarithm = np.log(power + 1e-12 * power.max() + 1e-37)
    level = np.where(mask, logarithm - logarithm[mask].min(), 0)
    share = ndimage.uniform_filter(mask.astype(np.float32), 5, mode="constant")
    smooth = ndimage.uniform_filter(level, 5, mode="constant") / np.maximum(share, 0.19)
    return np.array(np.unravel_index(np.argmax(smooth * mask), mask.shape))


def _holds(mask: Array, box: Sequence[int]) -> bool:
    return all(map(int.__le__, box, mask.shape)) and not patch_sums(~mask, tuple(box)).all()


@dataclass(frozen=True)
class Calibration:
    """`blocks` (frames, coils, y, x) of k-space, and which of their samples were acquired.

    A volume's blocks have one more axis, x, which is transformed and whole.
    """

    blocks: Array
    mask: Array

    @classmethod
    def within(cls, kspace: Array, mask: Array) -> Calibration | None:
        """From (frames, coils, *grid) with one mask for all, if it has a large enough block."""
        if not mask.any():
            return None
        peak = peak_of(energy(kspace[0]).sum(axis=0), mask)
        off = np.abs(peak - np.floor_divide(mask.shape, 2)) > 2
        region = _around(np.where(off, peak, np.floor_divide(mask.shape, 2)), mask.shape)
        if mask.ndim == 2:
            found = cls(kspace[:, :, *region], mask[region])
            return found if found.side >= LEAST_SIDE else None
        length = mask.shape[2]
        for side in dict.fromkeys(min(n, length) for n in (length, SIDE, 20, 16, 12, LEAST_SIDE)):
            box = (*region[:2], centre_span(length, side))
            if (
                found := cls(kspace[:, :, *box], np.asarray(mask[box].all(axis=2)))
            ).side >= LEAST_SIDE:
                return cls(to_image(resize(found.blocks, (length,)), (-1,)), found.mask)
        return None

    @property
    def side(self) -> int:
        """Of the largest square that is fully sampled. A shorter axis counts as whole."""
        sides = range(SIDE, 0, -1)
        return next(
            (n for n in sides if _holds(self.mask, np.minimum(n, self.mask.shape).tolist())), 0
        )

    @property
    def kernel(self) -> Shape:
        """Along each axis, half of what is fully sampled there."""
        least = np.minimum(LEAST_SIDE, self.mask.shape).tolist()
        return tuple(
            next(
                side
                for side in range(_KERNEL, 0, -1)
                if _holds(self.mask, [2 * side if a == axis else n for a, n in enumerate(least)])
            )
            for axis in range(2)
        )

    def plane(self, span: slice) -> Calibration:
        """Of a volume: these places along x, as further frames."""
        blocks = np.moveaxis(self.blocks[..., span], -1, 0)
        return Calibration(blocks.reshape(-1, *blocks.shape[2:]), self.mask)

    def rows(self, kernel: Shape) -> Array:
        """Every fully sampled window of every frame, as (windows, coils × kernel)."""
        windows = sliding_window_view(self.blocks, kernel, (2, 3)).transpose(0, 2, 3, 1, 4, 5)
        whole = windows[:, ~patch_sums(~self.mask, kernel)]
        return np.asarray(whole.reshape(-1, np.prod(whole.shape[2:])))


def _around(centre: Array, shape: Shape) -> Region:
    starts = np.clip(centre - SIDE // 2, 0, np.maximum(np.subtract(shape, SIDE), 0))
    return tuple(slice(int(start), int(start) + SIDE) for start in starts)


def is_regular(mask: Array) -> bool:
    """Whether undersampling folds the image into exact copies, which sparsity cannot tell apart."""
    # At an odd size, the copy from every second line would fall between two pixels.
    spread = np.abs(fft.fftn(mask, [size + size % 2 for size in mask.shape]))
    far = [np.minimum(np.arange(n), n - np.arange(n)) > n // 12 for n in spread.shape]
    copies = np.any(np.broadcast_arrays(*np.ix_(*[f.astype(int) for f in far])), axis=0)
    return bool(spread[copies].max(initial=0) > 0.75 * spread.flat[0])


def copies_under(mask: Array) -> int:
    """Into how many exact copies a mask folds the image outside its calibration lines.

    It is 1 unless the samples there lie on a lattice.
    """
    if mask.ndim == 3:  # less the readout
        mask = min((np.max(mask, axis) for axis in range(3)), key=np.mean)
    dense = ndimage.maximum_filter(ndimage.minimum_filter(mask, 3), 3)
    points = np.argwhere(mask & ~dense)
    if (lines := min(len(np.unique(along)) for along in points.T)) < 2:
        return 1
    # The cell of the lattice that the steps between samples span, by the minors of those steps.
    down, across = np.unique(np.diff(points, axis=0), axis=0).T
    copies = int(np.gcd.reduce(np.outer(down, across) - np.outer(across, down), axis=None))
    cells = np.count_nonzero(~dense[*map(slice, points.min(axis=0), points.max(axis=0) + 1)])
    is_filled = len(points) * copies > _FILLED * cells
    # A few random lines can lie on a lattice too.
    return copies if is_filled and copies ** (1 - lines) < _CHANCE else 1
