"""Rows, columns and frames that were made from their neighbours, and have no noise of their own.

Enlarging by the nearest pixel repeats lines, and a dropped frame is mended by repeating or
interpolating. The originals are filtered alone, and the copies are then made again.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.types import Array

# An image was enlarged if this share of its lines repeat, in every part of it.
_REPEATED = 0.1
# A mended frame departs from its neighbours' mean by under this share of what most frames do.
_MENDED = 0.03
_COMPARED_PIXELS = 4096


def _repeated(block: Array, axis: int) -> Array:
    """Whether each line or frame is the one before it. Blank ones copy nothing."""
    lines = np.moveaxis(block, axis, 0)
    # A few pixels rule most lines out.
    some = lines.reshape(len(lines), -1)[:, :: lines[0].size // 16 + 1]
    found = np.zeros(len(lines), bool)
    for at in np.flatnonzero(~(np.abs(np.diff(some, axis=0)) > 0).any(axis=1)) + 1:
        varies = np.fmax.reduce(lines[at], None) > np.fmin.reduce(lines[at], None)
        found[at] = varies and np.array_equal(lines[at], lines[at - 1], equal_nan=True)
    return found


def _interpolated(frames: Array) -> Array:
    some = frames.reshape(len(frames), -1)[:, :: (frames[0].size // _COMPARED_PIXELS) | 1]
    steps = np.nan_to_num(np.diff(some, axis=0))
    # A few wild pixels, such as a camera's frame counter, must not speak for the frame.
    steps /= np.quantile(np.abs(steps[steps != 0]), 0.99) if steps.any() else 1
    steps *= np.abs(steps).max(axis=0, initial=0) < 100
    bends = np.sum(np.diff(steps, axis=0) ** 2, axis=1)
    moves = np.sum(steps[1:] ** 2, axis=1)
    usual = np.quantile(bends, 0.75) if len(bends) else 0
    return np.pad((bends < _MENDED * usual) & (bends < moves), 1)[: len(frames)]


def enlargement(block: Array) -> float:
    """By how much the planes were enlarged by repeating rows or columns; or 1."""
    found = [1.0]
    for repeated in (_repeated(block, axis) for axis in (-2, -1)):
        if all(_REPEATED < part.mean() < 0.95 for part in np.array_split(repeated, 3)):
            found.append(1 / (1 - float(repeated.mean())))
    return max(found)


@dataclass(frozen=True)
class Copies:
    """For some axes: the places of the originals, and each place's position among those."""

    axes: dict[int, tuple[Array, Array]]

    @classmethod
    def of(cls, block: Array, lines: bool, frames: int | None) -> Copies:
        """Among the block's rows and columns if `lines`, and along its axis of `frames`."""
        axes = {}
        for axis in [-2, -1] * lines + ([] if frames is None else [frames]):
            repeated = copied = _repeated(block, axis)
            if axis == frames:
                copied = repeated | _interpolated(np.moveaxis(block, axis, 0))
            originals = np.flatnonzero(~copied)
            if copied.any() and len(originals) >= (2 if axis == frames else 8):
                sources = np.maximum.accumulate(np.arange(len(copied)) * ~repeated)
                axes[axis] = originals, np.interp(sources, originals, range(len(originals)))
        return cls(axes)

    def dropped(self, block: Array) -> Array:
        for axis, (originals, _) in self.axes.items():
            block = block.take(originals, axis)
        return block

    def originals_of(self, pixels: Array) -> Array:
        """Where (axes, pixels) of a plane or volume lie once the copied lines are dropped."""
        pixels = pixels.copy()
        for axis, (_, places) in self.axes.items():
            pixels[axis] = places.take(pixels[axis], mode="clip")
        return pixels

    def restored(self, block: Array) -> Array:
        for axis, (_, places) in self.axes.items():
            before, after = (block.take(f(places).astype(int), axis) for f in (np.floor, np.ceil))
            shares = (places % 1).reshape(-1, *[1] * (block.ndim - axis % block.ndim - 1))
            block = before + shares * (after - before)
        return block
