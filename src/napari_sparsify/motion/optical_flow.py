"""Smooth non-rigid motion, estimated by Lucas-Kanade steps towards a template.

The frames here are the downsampled, band-pass filtered copies (frames, channels, *axes), and their
fields (frames, axes, *nodes) are in a copy's pixels. A chessboard splits each frame into two
halves. The flow is as flexible as it can be while one half still predicts the other.

A *field* holds displacements at a coarse grid of *nodes*: what lies at a node in the template is
seen that much further along each axis in the frame.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ..core.arrays import overlap, relative_region
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from ..priors.lapped import multiply_axes, multiply_axes_adjoint
from .shifts import LEAST_MOVING_SIDE
from .warping import Canvas, tents

# Every pair of these is tried as the flow's prior: its correlation length in nodes, and its RMS in
# a copy's pixels.
_PRIOR_WIDTHS = (1.2, 2.5, 5.0)
_PRIOR_SIZES = (0.03, 0.1, 0.3, 1.0)
# In a copy's pixels: the side of the squares of the chessboard that splits a frame into two halves.
_CHESSBOARD_SQUARE = 6


def register_frames(frames: Array, fields: Array) -> tuple[Array, Array]:
    """Warp `frames` (frames, channels, *axes) by their `fields` into the template's coordinates.

    Returns the registered frames, of the same shape, and a mask (frames, 1, *axes) that is 1 where
    each is in view. Both are 0 elsewhere.
    """
    sides = frames.shape[2:]
    canvas = Canvas(fields, sides)
    registered = np.zeros_like(frames)
    in_view = np.zeros((len(frames), 1, *sides), np.float32)
    home = tuple(map(slice, canvas.home, canvas.home + sides))
    for number, frame in enumerate(frames):
        if part := overlap(_inner(canvas.view(number), 1), home):
            inside = relative_region(part, canvas.view(number, rim=True))
            place = (slice(None), *relative_region(part, home))
            registered[number][place] = canvas.register(frame, number)[:, *inside]
            in_view[number][place] = 1
    return registered, in_view


def unregister_frames(registered: Array, fields: Array) -> Array:
    """Move `registered` frames back to where they were recorded: the inverse of `register_frames`.

    The result is 0 where the registered frames do not reach, and near any edge. Both are (frames,
    channels, *axes).
    """
    canvas = Canvas(fields, sides := registered.shape[2:])
    home = tuple(map(slice, canvas.home, canvas.home + sides))
    placed = np.zeros((registered.shape[1], *canvas.shape), np.float32)
    frames = np.zeros_like(registered)
    on_canvas = overlap(home, whole(canvas.shape))
    for number, frame in enumerate(registered):
        view = canvas.view(number)
        if part := overlap(_inner(view, 1), _inner(home, 2)):
            placed[:, *on_canvas] = frame[:, *relative_region(on_canvas, home)]
            inside = relative_region(part, view)
            frames[number][:, *inside] = canvas.unregister(placed, number)[:, *inside]
    return frames


def _inner(box: Region, margin: int) -> Region:
    """Cut a `margin` off a box, since a copy's outermost pixels were filtered from one side."""
    return tuple(
        slice(s.start + margin, s.stop - margin) if s.stop - s.start >= LEAST_MOVING_SIDE else s
        for s in box
    )


def strain_of(fields: Array, sides: Shape) -> float:
    """Return the RMS over frames of each field's steepest slope, for frames with these `sides`.

    The slope is in pixels of displacement per pixel, so 0.1 is a stretch or shear of 10%.
    """
    slopes = [
        np.diff(fields, axis=axis).reshape(len(fields), -1) * (fields.shape[axis] - 1) / side
        for axis, side in enumerate(sides, 2)
    ]
    return float(np.sqrt(np.mean(np.abs(np.hstack(slopes)).max(axis=1, initial=0) ** 2)))


def _chessboard(sides: Shape) -> Array:
    """Return 0 or 1 for each pixel of a frame with these `sides`: the half that it is in."""
    square = min(_CHESSBOARD_SQUARE, max(min(sides[-2:]) // 4, 1))
    return np.asarray(sum(np.ix_(*(np.arange(n) // square for n in sides))) % 2)


@dataclass(frozen=True)
class Flow:
    """A solver that refines fields by Gauss-Newton steps. The template's slopes serve every frame.

    The unknowns are one frame's field (axes, *nodes), flattened.

    Attributes
    ----------
    template
        (channels, *axes): what the frames are registered to.
    slopes
        (halves, axes, channels, *axes): the template's derivatives times the pixels' weights, in
        each half of the chessboard.
    curvatures
        (halves, unknowns, unknowns): the normal matrix of each half.
    solver
        (unknowns, unknowns): the inverse of the halves' normal matrix with the prior's precision.
    """

    template: Array
    slopes: Array
    curvatures: Array
    solver: Array

    @classmethod
    def fit(
        cls,
        registered: Array,
        in_view: Array,
        fields: Array,
        *,
        rigid: bool,
        template: Array | None = None,
    ) -> Flow:
        """Fit the weights and the prior to frames that `register_frames` has moved by `fields`.

        `registered` and `in_view` are its two results. The prior is the one under which each half
        predicts the other best. If `rigid` is true, only shifts are allowed. The `template` is by
        default the frames' mean.
        """
        sides, nodes = registered.shape[2:], fields.shape[2:]
        count = in_view.sum(axis=0)
        if template is None:
            template = registered.sum(axis=0) / np.maximum(count, 1)
        # Cells that fire count for less, as their changes say nothing of motion.
        changes = np.sum(_residuals(registered, in_view, template)[0] ** 2, axis=0)
        changes = changes / np.maximum(count, 1)
        changes = ndimage.gaussian_filter(changes, 1.5, axes=(-2, -1))
        usual = np.median(changes.reshape(len(changes), -1), axis=1).reshape(-1, *[1] * len(sides))
        weights = (
            count / len(in_view) / (np.maximum(changes, usual) + 1e-6 * changes.mean() + 1e-30)
        )
        slopes = np.stack([slope_of(template, axis + 1) for axis in range(len(sides))])
        black = _chessboard(sides)
        halves = np.stack([slopes * weights * (black == colour) for colour in (0, 1)])
        curvatures = np.stack([_normal_matrix(half, slopes, nodes) for half in halves])
        flow = cls(template, halves, curvatures, np.empty(0))
        right_sides = flow._right_hand_sides(registered, in_view, fields)

        def score(solver: Array) -> float:
            """Return the fall of the squared error when each half takes the other's solution."""
            steps = right_sides @ solver
            return float(np.sum(steps * (2 * right_sides[::-1] - steps @ curvatures[::-1])))

        priors = _priors(nodes)[: 1 if rigid else None]
        half = curvatures.mean(axis=0)
        best = max(priors, key=lambda prior: score(_solver(prior, half)))
        return cls(template, halves, curvatures, _solver(best, 2 * half))

    def _right_hand_sides(self, registered: Array, in_view: Array, fields: Array) -> Array:
        """Return the right-hand sides of the normal equations, as (halves, frames, unknowns)."""
        residuals, gains = _residuals(registered, in_view, self.template)
        bases = list(map(tents, registered.shape[2:], fields.shape[2:]))
        projections = np.stack(
            [
                np.moveaxis(multiply_axes_adjoint((residuals * slope).sum(axis=1), bases), -1, 0)
                for slope in self.slopes.reshape(-1, *self.template.shape)
            ]
        )
        projections = (
            projections.reshape(2, len(bases), len(fields), -1)
            .swapaxes(1, 2)
            .reshape(2, len(fields), -1)
        )
        return np.asarray(
            fields.reshape(len(fields), -1) @ self.curvatures - projections / gains[:, None]
        )

    def stepped(self, registered: Array, in_view: Array, fields: Array) -> tuple[Array, Array]:
        """Take one step for frames that `register_frames` has moved by `fields`.

        Returns better fields, and a random draw of their error in the same shape. That is the
        difference between the two halves' solutions. A step moves no node by more than one of a
        copy's pixels along an axis.
        """
        first, second = self._right_hand_sides(registered, in_view, fields) @ self.solver
        step = np.clip((first + second).reshape(fields.shape) - fields, -1, 1)
        mean = self.curvatures.mean(axis=0)
        uneven = (
            (fields + step).reshape(len(fields), -1) @ (self.curvatures[0] - mean) @ self.solver
        )
        error = (first - second - 2 * uneven).reshape(fields.shape)
        return (fields + step).astype(np.float32), error.astype(np.float32)

    def held_out(self, errors: Array) -> Array:
        """Return the template for each frame, with each half placed by the other half alone.

        `errors` are from `stepped`. The result is (frames, channels, *axes), and is still in the
        template's coordinates.
        """
        sides = self.template.shape[1:]
        signs = (1 - 2 * _chessboard(sides)).astype(np.float32)
        bases = list(map(tents, sides, errors.shape[2:]))
        predicted = self.template
        for axis in range(len(sides)):
            error = errors[:, axis].reshape(len(errors), -1)
            if np.ptp(error, axis=1).max() > 1e-4:
                error = multiply_axes(np.moveaxis(errors[:, axis], 0, -1), bases)[:, None]
            else:
                error = error[:, 0].reshape(-1, *[1] * self.template.ndim)
            predicted = predicted + error * (signs * slope_of(self.template, axis + 1))
        return predicted

    def followed(self, frames: Array, fields: Array) -> tuple[Array, Array]:
        """Refine the `fields` of unregistered `frames` by up to three steps.

        Returns the new fields and a draw of their error, as `stepped` does.
        """
        for _ in range(3):
            before = fields
            fields, errors = self.stepped(*register_frames(frames, fields), fields)
            if np.mean((fields - before) ** 2) < 0.15**2:
                break
        return fields, errors


def _residuals(registered: Array, in_view: Array, template: Array) -> tuple[Array, Array]:
    """Return the frames less their best multiple of the template, and those multiples (frames,).

    The multiples, or *gains*, that are returned are at least 0.2, so that they can be divided by.
    """
    shown = (in_view * template).reshape(len(registered), -1)
    gains = np.vecdot(registered.reshape(shown.shape), shown) / (np.vecdot(shown, shown) + 1e-30)
    residuals = registered - (gains[:, None] * shown).reshape(registered.shape)
    return residuals, np.maximum(gains, 0.2)


def slope_of(template: Array, axis: int) -> Array:
    """Return the derivative along an `axis`, per pixel, or 0 if the axis is too short to move."""
    if template.shape[axis] < LEAST_MOVING_SIDE:
        return np.zeros_like(template)
    weights = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60
    return np.asarray(ndimage.correlate1d(template, weights, axis))


def _normal_matrix(weighted: Array, slopes: Array, nodes: Shape) -> Array:
    """Return the matrix (unknowns, unknowns) of the normal equations for a field on these `nodes`.

    `slopes` and their `weighted` version are (axes, channels, *axes).
    """
    axes = len(nodes)
    bases = map(tents, slopes.shape[2:], nodes)
    pairs = [(basis[:, :, None] * basis[:, None]).reshape(len(basis), -1).T for basis in bases]
    sums = multiply_axes(np.einsum("ac...,bc...->...ab", weighted, slopes), pairs)
    sums = sums.reshape(axes, axes, *np.repeat(nodes, 2))
    order = [0, *range(2, sums.ndim, 2), 1, *range(3, sums.ndim, 2)]
    return np.asarray(sums.transpose(order).reshape(axes * math.prod(nodes), -1), float)


@functools.lru_cache(maxsize=2)
def _priors(nodes: Shape) -> list[Array]:
    """Return each prior that is tried, as a factor L of the unknowns' covariance L @ L.T.

    The first allows only shifts.
    """
    rigid = np.full((math.prod(nodes), 1), 1e3)
    factors = [rigid]
    for width in _PRIOR_WIDTHS:
        kernels = (np.exp(-0.5 * (np.subtract.outer(*[range(n)] * 2) / width) ** 2) for n in nodes)
        powers, modes = zip(*map(np.linalg.eigh, kernels), strict=True)
        power, mode = (functools.reduce(np.kron, by_axis) for by_axis in (powers, modes))
        used = power > 3e-3 * power.max()
        factors += [
            np.hstack([rigid, size * mode[:, used] * np.sqrt(power[used])]) for size in _PRIOR_SIZES
        ]
    return [np.kron(np.eye(len(nodes)), factor) for factor in factors]


def _solver(prior: Array, curvature: Array) -> Array:
    """Return the inverse of `curvature` plus the precision of a `prior` from `_priors`."""
    return np.asarray(
        prior @ np.linalg.solve(prior.T @ curvature @ prior + np.eye(prior.shape[1]), prior.T)
    )


def steadied(fields: Array, errors: Array) -> Array:
    """Smooth `fields` (frames, axes, *nodes) along the series, by a Wiener filter.

    `errors` are a draw of their noise, as `Flow.stepped` gives. The shifts and the non-rigid parts
    are filtered separately. No value changes by much more than the noise, so jolts stay. A series
    of fewer than 32 frames is returned as it is.
    """
    if len(fields) < 32:
        return fields
    nodes = tuple(range(2, fields.ndim))
    shifts, shift_errors = (part.mean(axis=nodes, keepdims=True) for part in (fields, errors))
    steady = np.zeros_like(fields)
    for part, error in ((shifts, shift_errors), (fields - shifts, errors - shift_errors)):
        spectrum = fft.dct(part, axis=0, norm="ortho")
        power = np.square(spectrum).mean(axis=(1, *nodes), keepdims=True)
        power = ndimage.uniform_filter1d(power, len(part) // 16 + 4, axis=0)
        noise = np.mean(error**2)
        removed = fft.idct(spectrum * np.minimum(noise / (power + 1e-30), 1), axis=0, norm="ortho")
        steady += part - np.clip(removed, *np.array([-2.5, 2.5], "f4") * np.sqrt(noise))
    return steady
