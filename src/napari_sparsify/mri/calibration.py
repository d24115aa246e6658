"""Finding the fully sampled calibration region of k-space, and recognising regular sampling."""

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

# The smallest usable side of a calibration region, and the largest that is used, in samples.
LEAST_SIDE = 8
_LARGEST_SIDE = 28
# The largest side of ESPIRiT's kernel, in samples.
_LARGEST_KERNEL = 6
# Samples form a lattice if random ones would lie on it with a lower probability than this.
_MAX_LATTICE_CHANCE = 1e-3
# They must also fill this share of the lattice's points, as they do even in a disc of k-space.
_MIN_LATTICE_FILL = 0.7


def peak_of(power: Array, mask: Array) -> Array:
    """Return the index at which k-space is strongest, ignoring lone spikes: usually its centre.

    `power` is each sample's squared magnitude, and has the shape of the sampling `mask`.
    """
    logarithm = np.log(power + 1e-12 * power.max() + 1e-37)
    level = np.where(mask, logarithm - logarithm[mask].min(), 0)
    share = ndimage.uniform_filter(mask.astype(np.float32), 5, mode="constant")
    # This is the mean over the acquired samples. The floor, about one line of the window, holds
    # down a lone sample.
    smooth = ndimage.uniform_filter(level, 5, mode="constant") / np.maximum(share, 0.19)
    return np.array(np.unravel_index(np.argmax(smooth * mask), mask.shape))


def _has_full_box(mask: Array, box: Sequence[int]) -> bool:
    """True if the `mask` has a fully sampled region of the shape `box` anywhere."""
    return all(map(int.__le__, box, mask.shape)) and not patch_sums(~mask, tuple(box)).all()


@dataclass(frozen=True)
class Calibration:
    """The region of k-space from which coil sensitivity maps are estimated.

    Attributes
    ----------
    blocks
        The region's samples, (frames, coils, y, x). A volume's are (frames, coils, z, y, x), where
        x is in image space and has its full length.
    mask
        Which samples were acquired, over the two axes that follow the coils.
    """

    blocks: Array
    mask: Array

    @classmethod
    def within(cls, kspace: Array, mask: Array) -> Calibration | None:
        """Cut the region round the peak out of `kspace` (frames, coils, *grid).

        `mask` (*grid) holds for all frames. Returns None unless the region has a fully sampled
        square of `LEAST_SIDE`. The region is at the grid's centre, unless the peak is over 2
        samples from that. Of a volume, it takes the longest central part of the readout x that
        gives such a square in (z, y).
        """
        if not mask.any():
            return None
        peak = peak_of(energy(kspace[0]).sum(axis=0), mask)
        is_off_centre = np.abs(peak - np.floor_divide(mask.shape, 2)) > 2
        region = _around(np.where(is_off_centre, peak, np.floor_divide(mask.shape, 2)), mask.shape)
        if mask.ndim == 2:
            candidate = cls(kspace[:, :, *region], mask[region])
            return candidate if candidate.side >= LEAST_SIDE else None
        length = mask.shape[2]
        for side in dict.fromkeys(
            min(n, length) for n in (length, _LARGEST_SIDE, 20, 16, 12, LEAST_SIDE)
        ):
            box = (*region[:2], centre_span(length, side))
            candidate = cls(kspace[:, :, *box], np.asarray(mask[box].all(axis=2)))
            if candidate.side >= LEAST_SIDE:
                return cls(to_image(resize(candidate.blocks, (length,)), (-1,)), candidate.mask)
        return None

    @property
    def side(self) -> int:
        """The side in samples of the largest fully sampled square, up to `_LARGEST_SIDE`, or 0.

        A shorter axis of the region does not limit it, if that axis is sampled from end to end.
        """
        sides = range(_LARGEST_SIDE, 0, -1)
        return next(
            (n for n in sides if _has_full_box(self.mask, np.minimum(n, self.mask.shape).tolist())),
            0,
        )

    @property
    def kernel(self) -> Shape:
        """The shape of ESPIRiT's kernel: up to half of the fully sampled length along each axis."""
        least = np.minimum(LEAST_SIDE, self.mask.shape).tolist()
        return tuple(
            next(
                side
                for side in range(_LARGEST_KERNEL, 0, -1)
                if _has_full_box(
                    self.mask, [2 * side if a == axis else n for a, n in enumerate(least)]
                )
            )
            for axis in range(2)
        )

    def plane(self, span: slice) -> Calibration:
        """Return a volume's 2D calibration for this `span` of x, whose planes count as frames."""
        blocks = np.moveaxis(self.blocks[..., span], -1, 0)
        return Calibration(blocks.reshape(-1, *blocks.shape[2:]), self.mask)

    def rows(self, kernel: Shape) -> Array:
        """Return the calibration matrix (windows, coils × kernel) of all fully sampled windows."""
        windows = sliding_window_view(self.blocks, kernel, (2, 3)).transpose(0, 2, 3, 1, 4, 5)
        whole = windows[:, ~patch_sums(~self.mask, kernel)]
        return np.asarray(whole.reshape(-1, np.prod(whole.shape[2:])))


def _around(centre: Array, shape: Shape) -> Region:
    """Return the largest calibration region about `centre`, moved to lie within `shape`."""
    starts = np.clip(
        centre - _LARGEST_SIDE // 2, 0, np.maximum(np.subtract(shape, _LARGEST_SIDE), 0)
    )
    return tuple(slice(int(start), int(start) + _LARGEST_SIDE) for start in starts)


def is_regular(mask: Array) -> bool:
    """True if the `mask` folds the image into sharp copies, which sparsity cannot separate.

    That is so if its point spread function has a peak of over 3/4 of the main one, away from the
    centre.
    """
    # At an odd size, the copy from every second line would fall between two pixels.
    point_spread = np.abs(fft.fftn(mask, [size + size % 2 for size in mask.shape]))
    far = [np.minimum(np.arange(n), n - np.arange(n)) > n // 12 for n in point_spread.shape]
    is_far = np.any(np.broadcast_arrays(*np.ix_(*[f.astype(int) for f in far])), axis=0)
    return bool(point_spread[is_far].max(initial=0) > 0.75 * point_spread.flat[0])


def aliased_copies(mask: Array) -> int:
    """Count the exact copies into which a `mask` folds the image, ignoring its calibration lines.

    The count is 1 unless the samples outside those lines lie on a lattice.
    """
    if mask.ndim == 3:  # drop the readout axis
        mask = min((np.max(mask, axis) for axis in range(3)), key=np.mean)
    dense = ndimage.maximum_filter(ndimage.minimum_filter(mask, 3), 3)
    points = np.argwhere(mask & ~dense)
    if (lines := min(len(np.unique(along)) for along in points.T)) < 2:
        return 1
    # The steps between samples span a lattice. Its cell's area is the GCD of their 2 × 2 minors.
    down, across = np.unique(np.diff(points, axis=0), axis=0).T
    copies = int(np.gcd.reduce(np.outer(down, across) - np.outer(across, down), axis=None))
    cells = np.count_nonzero(~dense[*map(slice, points.min(axis=0), points.max(axis=0) + 1)])
    is_filled = len(points) * copies > _MIN_LATTICE_FILL * cells
    # A few random lines can lie on a lattice too.
    return copies if is_filled and copies ** (1 - lines) < _MAX_LATTICE_CHANCE else 1
