"""Following whatever moves through a few frames, so that patches can lie along its paths.

Registration brings a whole recording to one template. Tissue that flows or kneads has none, but
over a few frames it does: their own mean along the paths.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.resampling import blurred, enlarged, gaussian_matrix
from ..core.types import PLANE, Array

# In pixels: the blur and the step of the copy that is followed. In the copy's pixels: those of the
# neighbourhood that moves as one. A smaller one follows the noise.
_BLUR, _STEP = 1.2, 2
_NEIGHBOURHOOD, _NODE_STEP = 3.0, 2
# In frames: the blur of the copy and of the corrections, and that of the velocities.
_STEADYING, _VELOCITY_STEADYING = 1.5, 2.5
# A mean squared slope, in units of the noise. Where the picture has less, it counts as still.
_LEAST_SLOPE = 0.012
_CORRECTIONS = 2


@dataclass(frozen=True)
class Paths:
    """Where each pixel of the middle frame lies in every frame. All are (frames, *axes).

    `sources` are flat indices of the nearest pixels, so that values are moved and never
    interpolated, and their noise stays white. `beyond` holds the rest of each displacement, along
    the rows and the columns, and `in_view` is false where a path has left the frames.
    """

    sources: Array
    beyond: Array
    in_view: Array

    @classmethod
    def of(cls, displacements: Array) -> Paths:
        """From (2, frames, *axes) in pixels, along the last two axes."""
        shape, whole = displacements.shape[1:], np.rint(displacements)
        rows = whole[0].astype(np.intp) + np.arange(shape[-2])[:, None]
        columns = whole[1].astype(np.intp) + np.arange(shape[-1])
        inside = rows.clip(0, shape[-2] - 1), columns.clip(0, shape[-1] - 1)
        planes = np.arange(rows.size, step=shape[-2] * shape[-1]).reshape(*shape[:-2], 1, 1)
        in_view = (inside[0] == rows) & (inside[1] == columns)
        return cls(planes + inside[0] * shape[-1] + inside[1], displacements - whole, in_view)

    def gathered(self, frames: Array) -> Array:
        """(..., frames, *axes) along the paths."""
        others = frames.shape[: frames.ndim - self.sources.ndim]
        return frames.reshape(*others, -1).take(self.sources, axis=-1)

    def scattered(self, values: Array) -> Array:
        """The adjoint of `gathered`, for (frames, *axes)."""
        sums = np.bincount(self.sources.ravel(), values.ravel(), values.size)
        return sums.reshape(values.shape).astype(np.float32)

    def shortfall(self, template: Array) -> Array:
        """What the nearest pixels lack of a `template` (..., 1, *axes), to first order."""
        down, across = np.gradient(template, axis=PLANE)
        return np.asarray(self.beyond[0] * down + self.beyond[1] * across)


def mean_in_view(frames: Array, in_view: Array, axis: int = 0) -> Array:
    """Along the frames' `axis`, which is kept. It is 0 where nothing is in view."""
    count = np.maximum(in_view.sum(axis=0, dtype=np.float32), 1)
    return np.asarray((frames * in_view).sum(axis=axis, keepdims=True) / count)


def paths_through(frames: Array) -> Paths:
    """Lucas-Kanade optical flow within each plane of (frames, *axes), whose noise is about 1."""
    copy = blurred(frames, _BLUR, _STEP)
    changes, down, across = np.gradient(_steadied(copy, _STEADYING), axis=(0, *PLANE))
    velocities = -_fitted_shifts(down, across, changes, _VELOCITY_STEADYING)
    nodes = np.cumsum(velocities, axis=1) - velocities / 2
    nodes -= nodes[:, len(frames) // 2, None]
    # Summed velocities drift, so each frame is then fitted to the mean of all.
    for _ in range(_CORRECTIONS):
        paths = Paths.of(enlarged(nodes, copy.shape, _NODE_STEP))
        aligned = paths.gathered(copy)
        template = mean_in_view(aligned, paths.in_view)
        missing = (template - aligned - paths.shortfall(template)) * paths.in_view
        down, across = np.gradient(template, axis=PLANE)
        shifts = _fitted_shifts(down, across, missing, 0)
        nodes += [_steadied(along_axis, _STEADYING) for along_axis in shifts]
    return Paths.of(enlarged(_STEP * nodes, frames.shape, _STEP * _NODE_STEP))


def _steadied(frames: Array, width: float) -> Array:
    return np.tensordot(gaussian_matrix(len(frames), width), frames, 1) if width else frames


def _fitted_shifts(down: Array, across: Array, changes: Array, steadying: float) -> Array:
    """(2, frames, *nodes): the shifts that best explain the `changes`, given these slopes."""

    def mean(product: Array) -> Array:
        return _steadied(blurred(product, _NEIGHBOURHOOD, _NODE_STEP), steadying)

    yy, xx = mean(down * down) + _LEAST_SLOPE, mean(across * across) + _LEAST_SLOPE
    yx, y, x = mean(down * across), mean(down * changes), mean(across * changes)
    determinant = np.maximum(yy * xx - yx * yx, _LEAST_SLOPE * (yy + xx - _LEAST_SLOPE))
    return np.asarray(np.stack([xx * y - yx * x, yy * x - yx * y]) / determinant)
