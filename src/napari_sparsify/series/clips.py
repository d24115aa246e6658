"""A clip is as many frames as a patch is long. It is cut into patches, and rebuilt from them."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..core.patches import add_patches, dct_matrix, gather_patches, patch_grid
from ..core.resampling import blurred
from ..core.types import Array, Shape
from .trajectories import Paths, mean_in_view, paths_through

# In pixels: the blur that gives a clip's background, and the one that quiets its mean's slopes.
_BACKGROUND, _SLOPES = 8.0, 0.6
# Kaiser's β. A patch's estimate is worst at its edges, so those count for less.
_TAPER = 2.6
# Following needs room for slopes along each axis of a plane.
_LEAST_FOLLOWED = 8


@dataclass(frozen=True)
class Clip:
    """`values` (components, frames, *axes) are less their background, and have noise of 1.

    They were divided by `deviation`, (components, 1, *axes), and lie along the `paths`, if there
    are any. Where they were not `seen`, (frames, *axes), they hold a mean of other frames.
    """

    values: Array
    deviation: Array
    seen: Array
    paths: Paths | None

    @classmethod
    def of(cls, values: Array, variance: Array, follows_motion: bool) -> Clip:
        """From (components, frames, *axes). The `variance` is negative where nothing was seen."""
        paths, seen, variance = None, variance[0] > 0, np.abs(variance)
        if follows_motion and len(seen) > 1 and min(seen.shape[-2:]) >= _LEAST_FOLLOWED:
            paths = paths_through(
                values[0] / np.sqrt(blurred(variance[0].mean(axis=0), _BACKGROUND))
            )
            values, variance = paths.gathered(values), paths.gathered(variance)
            seen = paths.gathered(seen) & paths.in_view
            mean = mean_in_view(values, paths.in_view, axis=1)
            values = np.where(paths.in_view, values, mean)
        else:
            mean = values.mean(axis=1, keepdims=True)
        values = values - blurred(mean, _BACKGROUND)
        if paths is not None:
            values += paths.shortfall(blurred(mean, _SLOPES)) * seen
        # One level along each path. A frame's own would rise and fall with its noise.
        deviation = np.sqrt(variance.mean(axis=1, keepdims=True))
        return cls(values / deviation, deviation, seen, paths)

    def in_place(self, values: Array) -> Array:
        """What was seen of (frames, *axes), summed at the pixels that it came from."""
        values = values * self.seen
        return values if self.paths is None else self.paths.scattered(values)


def taper(side: int) -> Array:
    """The weights of a patch's estimate along one of its axes."""
    return np.kaiser(side, _TAPER).astype(np.float32)


@dataclass(frozen=True)
class PatchGrid:
    """Patches, frames first, every `stride` pixels of a clip of this `shape`.

    The grid stays put when the clip starts at `origin`. Patches that jut out see mirror images.
    """

    patch: Shape
    shape: Shape
    stride: int
    origin: Shape

    @functools.cached_property
    def _margins(self) -> list[tuple[int, int]]:
        margins = [(0, self.patch[0] - self.shape[0])]
        for size, side, start in zip(self.shape[1:], self.patch[1:], self.origin, strict=True):
            before = start % self.stride if size > side else 0
            margins.append((before, max(side - size, (side - size - before) % self.stride)))
        return margins

    @property
    def _padded(self) -> Shape:
        return tuple(n + sum(more) for n, more in zip(self.shape, self._margins, strict=True))[1:]

    @property
    def _inside(self) -> tuple[slice, ...]:
        return tuple(slice(a, a + n) for n, (a, _) in zip(self.shape, self._margins, strict=True))

    def cosines(self, values: Array) -> Array:
        """(values of a patch, patches): the DCT of every patch of a clip's (frames, *axes)."""
        in_time, in_space, _ = _transforms(self.patch)
        planes = np.tensordot(in_time, np.pad(values, self._margins, "symmetric"), 1)
        count = math.prod(patch_grid(self._padded, self.patch[1:], self.stride))
        found = np.empty((len(planes), len(in_space), count), np.float32)
        for plane, rows in zip(planes, found, strict=True):
            np.matmul(in_space, gather_patches(plane, self.patch[1:], self.stride), out=rows)
        return found.reshape(-1, count)

    def rebuilt(self, cosines: Array) -> Array:
        """The inverse of `cosines`: at each pixel, a weighted mean of the patches that cover it."""
        in_time, in_space, window = _transforms(self.patch)
        tapered = in_space.T * window
        planes = [self._added(tapered @ rows) for rows in np.split(cosines, len(in_time))]
        return np.tensordot(in_time.T[: self.shape[0]], planes / self._cover, 1)

    def spread(self, by_patch: Array) -> Array:
        """(*axes): at each pixel, that same mean of one value for each patch."""
        return np.asarray(self._added(_transforms(self.patch)[2] * by_patch) / self._cover)

    def nearest(self, by_patch: Array) -> Array:
        """(*axes): at each pixel, the value of the patch whose centre is nearest."""
        counts = patch_grid(self._padded, self.patch[1:], self.stride)
        places = (
            np.clip((2 * np.r_[span] + 1 - side + self.stride) // (2 * self.stride), 0, count - 1)
            for span, side, count in zip(self._inside[1:], self.patch[1:], counts, strict=True)
        )
        return np.asarray(by_patch.reshape(counts)[np.ix_(*places)])

    def _added(self, columns: Array) -> Array:
        return add_patches(columns, self._padded, self.patch[1:], self.stride)[self._inside[1:]]

    @functools.cached_property
    def _cover(self) -> Array:
        count = math.prod(patch_grid(self._padded, self.patch[1:], self.stride))
        return self._added(_transforms(self.patch)[2].repeat(count, axis=1))


@functools.lru_cache(maxsize=16)
def _transforms(patch: Shape) -> tuple[Array, Array, Array]:
    """The DCT along a patch's frames, that of one frame, and one frame's taper as a column."""
    window = functools.reduce(np.multiply.outer, map(taper, patch[1:])).reshape(-1, 1)
    return (
        dct_matrix(patch[:1]).astype(np.float32),
        dct_matrix(patch[1:]).astype(np.float32),
        window,
    )
