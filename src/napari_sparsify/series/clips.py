"""Cutting a clip into patches, and rebuilding it from them.

A *clip* is a run of as many frames as a patch is long. A patch's *cosines* are its DCT
coefficients.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..core.patches import add_patches, dct_matrix, gather_patches, patch_grid
from ..core.resampling import blurred
from ..core.types import Array, Shape
from .trajectories import Paths, mean_in_view, paths_through

# Standard deviations of Gaussians, in pixels. A clip's mean is blurred by the first to give its
# background, and by the second to lower the noise in its gradients.
_BACKGROUND_BLUR = 8.0
_GRADIENT_BLUR = 0.6
# A patch's estimate is worst at its edges, so a Kaiser window gives those less weight.
_KAISER_BETA = 2.6
# In pixels. Following motion needs room for gradients along each axis of a plane.
_MIN_SIDE_TO_FOLLOW = 8


@dataclass(frozen=True)
class Clip:
    """A few frames, made ready for a union: aligned, less their background, and with unit noise.

    Attributes
    ----------
    values
        (components, frames, *axes). They lie along the `paths`, if there are any.
    deviation
        (components, 1, *axes): the noise's standard deviation, by which the values were divided.
    seen
        (frames, *axes): false where a pixel was out of view. A mean of other frames stands in.
    paths
        The paths of what moves, or None if the clip does not follow motion.
    """

    values: Array
    deviation: Array
    seen: Array
    paths: Paths | None

    @classmethod
    def of(cls, values: Array, variance: Array, follows_motion: bool) -> Clip:
        """Make a clip of `values` and their noise's `variance`, both (components, frames, *axes).

        The variance is negative where a pixel is out of view, as `Scene.read_marked` gives it. A
        single frame, or a very small one, does not follow motion even if that is asked for.
        """
        paths = None
        seen = variance[0] > 0
        variance = np.abs(variance)
        if follows_motion and len(seen) > 1 and min(seen.shape[-2:]) >= _MIN_SIDE_TO_FOLLOW:
            paths = paths_through(
                values[0] / np.sqrt(blurred(variance[0].mean(axis=0), _BACKGROUND_BLUR))
            )
            values, variance = paths.gathered(values), paths.gathered(variance)
            seen = paths.gathered(seen) & paths.in_view
            mean = mean_in_view(values, paths.in_view, axis=1)
            values = np.where(paths.in_view, values, mean)
        else:
            mean = values.mean(axis=1, keepdims=True)
        values = values - blurred(mean, _BACKGROUND_BLUR)
        if paths is not None:
            values += paths.shortfall(blurred(mean, _GRADIENT_BLUR)) * seen
        # Each path has one noise level. That of a single frame would rise and fall with its noise.
        deviation = np.sqrt(variance.mean(axis=1, keepdims=True))
        return cls(values / deviation, deviation, seen, paths)

    def scattered(self, values: Array) -> Array:
        """Move `values` (frames, *axes) from the paths back to the pixels that they came from.

        Values that were not `seen` are left out, and those whose paths meet at a pixel are summed.
        The result has the same shape.
        """
        values = values * self.seen
        return values if self.paths is None else self.paths.scattered(values)


def taper(side: int) -> Array:
    """Return the weights (side,) of a patch's estimate along one of its axes."""
    return np.kaiser(side, _KAISER_BETA).astype(np.float32)


@dataclass(frozen=True)
class PatchGrid:
    """Patches of the shape `patch`, every `stride` pixels of a clip of `shape`.

    Both shapes have the frames first, and a patch spans all frames of the clip. The clip's first
    pixel is at `origin` in the whole frame, to which the grid is fixed, and `origin` has no entry
    for the frames. Where patches jut out, the clip is mirrored.
    """

    patch: Shape
    shape: Shape
    stride: int
    origin: Shape

    @functools.cached_property
    def _margins(self) -> list[tuple[int, int]]:
        """The padding (before, after) of each axis, frames first, that makes whole patches fit."""
        margins = [(0, self.patch[0] - self.shape[0])]
        for size, side, start in zip(self.shape[1:], self.patch[1:], self.origin, strict=True):
            before = start % self.stride if size > side else 0
            margins.append((before, max(side - size, (side - size - before) % self.stride)))
        return margins

    @property
    def _padded(self) -> Shape:
        """The shape of one frame with its margins."""
        return tuple(n + sum(margin) for n, margin in zip(self.shape, self._margins, strict=True))[
            1:
        ]

    @property
    def _inside(self) -> tuple[slice, ...]:
        """The box of the clip within the padded clip, frames first."""
        return tuple(slice(a, a + n) for n, (a, _) in zip(self.shape, self._margins, strict=True))

    def cosines(self, values: Array) -> Array:
        """Return the DCT of every patch of `values` (frames, *axes), as (cosines, patches)."""
        in_time, in_space, _ = _transforms(self.patch)
        planes = np.tensordot(in_time, np.pad(values, self._margins, "symmetric"), 1)
        count = math.prod(patch_grid(self._padded, self.patch[1:], self.stride))
        coefficients = np.empty((len(planes), len(in_space), count), np.float32)
        for plane, rows in zip(planes, coefficients, strict=True):
            np.matmul(in_space, gather_patches(plane, self.patch[1:], self.stride), out=rows)
        return coefficients.reshape(-1, count)

    def rebuilt(self, cosines: Array) -> Array:
        """Return the clip (frames, *axes) whose patches have these `cosines` (cosines, patches).

        This inverts `cosines`. Each pixel is a weighted mean of the patches that cover it.
        """
        in_time, in_space, window = _transforms(self.patch)
        tapered = in_space.T * window
        planes = [self._added(tapered @ rows) for rows in np.split(cosines, len(in_time))]
        return np.tensordot(in_time.T[: self.shape[0]], planes / self._cover, 1)

    def spread(self, by_patch: Array) -> Array:
        """Return a map (*axes) of the values `by_patch` (patches,), averaged as in `rebuilt`."""
        return np.asarray(self._added(_transforms(self.patch)[2] * by_patch) / self._cover)

    def nearest(self, by_patch: Array) -> Array:
        """Return a map (*axes) that has, of the values `by_patch`, that of the nearest patch."""
        counts = patch_grid(self._padded, self.patch[1:], self.stride)
        places = (
            np.clip((2 * np.r_[span] + 1 - side + self.stride) // (2 * self.stride), 0, count - 1)
            for span, side, count in zip(self._inside[1:], self.patch[1:], counts, strict=True)
        )
        return np.asarray(by_patch.reshape(counts)[np.ix_(*places)])

    def _added(self, columns: Array) -> Array:
        """Sum one frame's patches (pixels of a patch, patches) at their places, to give (*axes)."""
        return add_patches(columns, self._padded, self.patch[1:], self.stride)[self._inside[1:]]

    @functools.cached_property
    def _cover(self) -> Array:
        """The sum of the tapers of all patches at each pixel."""
        count = math.prod(patch_grid(self._padded, self.patch[1:], self.stride))
        return self._added(_transforms(self.patch)[2].repeat(count, axis=1))


@functools.lru_cache(maxsize=16)
def _transforms(patch: Shape) -> tuple[Array, Array, Array]:
    """Return a patch's DCT matrices in time and in space, and its taper in space as a column."""
    window = functools.reduce(np.multiply.outer, map(taper, patch[1:])).reshape(-1, 1)
    return (
        dct_matrix(patch[:1]).astype(np.float32),
        dct_matrix(patch[1:]).astype(np.float32),
        window,
    )
