"""Following whatever moves through a few frames, so that patches can lie along its paths.

Registration brings a whole recording to one template. Tissue that flows or kneads has none, but
over a few frames it does: their own mean along the paths.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.resampling import blurred, enlarged, gaussian_matrix
from ..core.types import PLANE, Array

# The flow is fitted to a small copy of the frames. These are its blur and its step, in pixels.
_COPY_BLUR = 1.2
_COPY_STEP = 2
# In the copy's pixels: the standard deviation of the neighbourhood that moves as one, and the step
# between the nodes at which the flow is fitted. A smaller neighbourhood follows the noise.
_NEIGHBOURHOOD = 3.0
_NODE_STEP = 2
# In frames: the blur of the copy and of the corrections, and that of the velocities.
_TIME_BLUR = 1.5
_VELOCITY_TIME_BLUR = 2.5
# A mean squared gradient, in units of the noise. Where the frames have less, they count as still.
_MIN_GRADIENT_ENERGY = 0.012
_CORRECTION_ROUNDS = 2


@dataclass(frozen=True)
class Paths:
    """Where each pixel of the middle frame lies in every frame.

    Attributes
    ----------
    sources
        (frames, *axes): the flat index of the pixel nearest to each path. Values are moved and
        never interpolated, so their noise stays white.
    beyond
        (2, frames, *axes): the fraction of a pixel that rounding left of each displacement, down
        the rows and across the columns.
    in_view
        (frames, *axes): false where a path has left the frame.
    """

    sources: Array
    beyond: Array
    in_view: Array

    @classmethod
    def of(cls, displacements: Array) -> Paths:
        """Make paths of `displacements` (2, frames, *axes), in pixels along the last two axes.

        The path of the pixel x lies at x plus the displacement in each frame.
        """
        shape, whole = displacements.shape[1:], np.rint(displacements)
        rows = whole[0].astype(np.intp) + np.arange(shape[-2])[:, None]
        columns = whole[1].astype(np.intp) + np.arange(shape[-1])
        inside = rows.clip(0, shape[-2] - 1), columns.clip(0, shape[-1] - 1)
        planes = np.arange(rows.size, step=shape[-2] * shape[-1]).reshape(*shape[:-2], 1, 1)
        in_view = (inside[0] == rows) & (inside[1] == columns)
        return cls(planes + inside[0] * shape[-1] + inside[1], displacements - whole, in_view)

    def gathered(self, frames: Array) -> Array:
        """Return the values of `frames` (..., frames, *axes) along the paths, in that shape."""
        others = frames.shape[: frames.ndim - self.sources.ndim]
        return frames.reshape(*others, -1).take(self.sources, axis=-1)

    def scattered(self, values: Array) -> Array:
        """Sum `values` (frames, *axes) at their source pixels: the adjoint of `gathered`."""
        sums = np.bincount(self.sources.ravel(), values.ravel(), values.size)
        return sums.reshape(values.shape).astype(np.float32)

    def shortfall(self, template: Array) -> Array:
        """Return what to add to gathered values to make up for rounding the paths to pixels.

        It is (..., frames, *axes), to first order in the gradient of a `template` (..., 1, *axes).
        """
        down, across = np.gradient(template, axis=PLANE)
        return np.asarray(self.beyond[0] * down + self.beyond[1] * across)


def mean_in_view(frames: Array, in_view: Array, axis: int = 0) -> Array:
    """Return the mean of `frames` along `axis`, over those that are `in_view` (frames, *axes).

    The axis is kept, with length 1. The mean is 0 where no frame is in view.
    """
    count = np.maximum(in_view.sum(axis=0, dtype=np.float32), 1)
    return np.asarray((frames * in_view).sum(axis=axis, keepdims=True) / count)


def paths_through(frames: Array) -> Paths:
    """Return the paths through `frames` (frames, *axes), by Lucas-Kanade optical flow.

    The noise's standard deviation must be about 1. In a volume, paths stay within their planes.
    """
    copy = blurred(frames, _COPY_BLUR, _COPY_STEP)
    changes, down, across = np.gradient(_blurred_in_time(copy, _TIME_BLUR), axis=(0, *PLANE))
    velocities = -_fitted_shifts(down, across, changes, _VELOCITY_TIME_BLUR)
    nodes = np.cumsum(velocities, axis=1) - velocities / 2
    nodes -= nodes[:, len(frames) // 2, None]
    # Summed velocities drift, so each frame is then fitted to the mean of all.
    for _ in range(_CORRECTION_ROUNDS):
        paths = Paths.of(enlarged(nodes, copy.shape, _NODE_STEP))
        aligned = paths.gathered(copy)
        template = mean_in_view(aligned, paths.in_view)
        missing = (template - aligned - paths.shortfall(template)) * paths.in_view
        down, across = np.gradient(template, axis=PLANE)
        shifts = _fitted_shifts(down, across, missing, 0)
        nodes += [_blurred_in_time(along_axis, _TIME_BLUR) for along_axis in shifts]
    return Paths.of(enlarged(_COPY_STEP * nodes, frames.shape, _COPY_STEP * _NODE_STEP))


def _blurred_in_time(frames: Array, width: float) -> Array:
    """Blur the first axis with a Gaussian of `width` frames, or not at all if that is 0."""
    return np.tensordot(gaussian_matrix(len(frames), width), frames, 1) if width else frames


def _fitted_shifts(down: Array, across: Array, changes: Array, time_blur: float) -> Array:
    """Return the shifts (2, frames, *nodes) that best explain the `changes`, by least squares.

    `down` and `across` are the gradients along the last two axes, and broadcast against `changes`
    (frames, *axes). Around each node, ``down * shifts[0] + across * shifts[1]`` is fitted to the
    changes, so the shifts are in those arrays' pixels. The nodes lie every `_NODE_STEP` pixels, and
    `time_blur` is in frames.
    """

    def mean(product: Array) -> Array:
        return _blurred_in_time(blurred(product, _NEIGHBOURHOOD, _NODE_STEP), time_blur)

    yy, xx = mean(down * down) + _MIN_GRADIENT_ENERGY, mean(across * across) + _MIN_GRADIENT_ENERGY
    yx, y, x = mean(down * across), mean(down * changes), mean(across * changes)
    determinant = np.maximum(
        yy * xx - yx * yx, _MIN_GRADIENT_ENERGY * (yy + xx - _MIN_GRADIENT_ENERGY)
    )
    return np.asarray(np.stack([xx * y - yx * x, yy * x - yx * y]) / determinant)
