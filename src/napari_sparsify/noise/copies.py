"""Rows, columns and frames that were made from their neighbours, and so have no new noise.

Enlarging by the nearest pixel repeats lines, and a dropped frame is mended by repeating or
interpolating. The originals are filtered alone, and the copies are then made again. A *block* here
is any part of an image or a series, with rows and columns last.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.types import Array

# An image was enlarged if this fraction of its lines repeat, in every part of it.
_MIN_REPEATED = 0.1
# A frame was interpolated if its squared distance from its neighbours' mean is under this fraction
# of the upper quartile over all frames.
_MAX_INTERPOLATION_ERROR = 0.03
_COMPARED_PIXELS = 4096


def _repeated(block: Array, axis: int) -> Array:
    """Return whether each line or frame along `axis` equals the one before, and is not constant."""
    lines = np.moveaxis(block, axis, 0)
    # A few pixels rule most lines out.
    sample = lines.reshape(len(lines), -1)[:, :: lines[0].size // 16 + 1]
    repeated = np.zeros(len(lines), bool)
    for at in np.flatnonzero(~(np.abs(np.diff(sample, axis=0)) > 0).any(axis=1)) + 1:
        varies = np.fmax.reduce(lines[at], None) > np.fmin.reduce(lines[at], None)
        repeated[at] = varies and np.array_equal(lines[at], lines[at - 1], equal_nan=True)
    return repeated


def _interpolated(frames: Array) -> Array:
    """Return whether each of the `frames` (frames, *axes) is the mean of the two beside it."""
    sample = frames.reshape(len(frames), -1)[:, :: (frames[0].size // _COMPARED_PIXELS) | 1]
    steps = np.nan_to_num(np.diff(sample, axis=0))
    # A few outlying pixels, such as a camera's frame counter, must not decide for the frame.
    steps /= np.quantile(np.abs(steps[steps != 0]), 0.99) if steps.any() else 1
    steps *= np.abs(steps).max(axis=0, initial=0) < 100
    bends = np.sum(np.diff(steps, axis=0) ** 2, axis=1)
    moves = np.sum(steps[1:] ** 2, axis=1)
    usual = np.quantile(bends, 0.75) if len(bends) else 0
    return np.pad((bends < _MAX_INTERPOLATION_ERROR * usual) & (bends < moves), 1)[: len(frames)]


def enlargement(block: Array) -> float:
    """Return the factor by which `block` (..., rows, columns) was enlarged by repeating lines.

    It is the larger of the factors along rows and columns, and 1 if the block was not enlarged.
    """
    factors = [1.0]
    for repeated in (_repeated(block, axis) for axis in (-2, -1)):
        if all(_MIN_REPEATED < part.mean() < 0.95 for part in np.array_split(repeated, 3)):
            factors.append(1 / (1 - float(repeated.mean())))
    return max(factors)


@dataclass(frozen=True)
class Copies:
    """The copied rows, columns and frames of a block, to drop them and to make them again.

    `axes` has an entry for each axis with copies: the indices of the originals, and for every index
    along the axis its position among those originals, which is fractional for an interpolated
    frame.
    """

    axes: dict[int, tuple[Array, Array]]

    @classmethod
    def of(cls, block: Array, lines: bool, frames: int | None) -> Copies:
        """Find the copies in `block` (..., rows, columns).

        Rows and columns are searched if `lines`. `frames` is the number of the axis to search for
        repeated and interpolated frames, or None. An axis is left out if fewer than 8 original
        lines, or 2 original frames, would remain.
        """
        axes = {}
        for axis in ([-2, -1] if lines else []) + ([] if frames is None else [frames]):
            repeated = copied = _repeated(block, axis)
            if axis == frames:
                copied = repeated | _interpolated(np.moveaxis(block, axis, 0))
            originals = np.flatnonzero(~copied)
            if copied.any() and len(originals) >= (2 if axis == frames else 8):
                sources = np.maximum.accumulate(np.arange(len(copied)) * ~repeated)
                axes[axis] = originals, np.interp(sources, originals, range(len(originals)))
        return cls(axes)

    def dropped(self, block: Array) -> Array:
        """Return the `block` without its copies."""
        for axis, (originals, _) in self.axes.items():
            block = block.take(originals, axis)
        return block

    def originals_of(self, pixels: Array) -> Array:
        """Convert integer coordinates (axes, pixels) in the block to those in the `dropped` block.

        A pixel of a copied line gets the coordinates of its original.
        """
        pixels = pixels.copy()
        for axis, (_, places) in self.axes.items():
            pixels[axis] = places.take(pixels[axis], mode="clip")
        return pixels

    def restored(self, block: Array) -> Array:
        """Return a `block` of originals with the copies made again: the reverse of `dropped`."""
        for axis, (_, places) in self.axes.items():
            before, after = (block.take(f(places).astype(int), axis) for f in (np.floor, np.ceil))
            shares = (places % 1).reshape(-1, *[1] * (block.ndim - axis % block.ndim - 1))
            block = before + shares * (after - before)
        return block
