"""Smooth non-rigid motion, by Lucas-Kanade steps towards the scene at rest.

The flow is as flexible as it can be while one half of the pixels still predicts the other's.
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
from .shifts import LEAST_MOVING
from .warping import Canvas, tents

# The flows that are tried: their width in nodes, and their RMS in the copy's pixels.
_WIDTHS, _SIZES = (1.2, 2.5, 5.0), (0.03, 0.1, 0.3, 1.0)
# In the copy's pixels: the squares of the chessboard that halves a frame.
_SQUARE = 6


def at_rest(frames: Array, fields: Array) -> tuple[Array, Array]:
    """The frames on their own grid at rest, and where each is in view."""
    sides = frames.shape[2:]
    canvas = Canvas(fields, sides)
    resting, seen = np.zeros_like(frames), np.zeros((len(frames), 1, *sides), np.float32)
    home = tuple(map(slice, canvas.home, canvas.home + sides))
    for number, frame in enumerate(frames):
        if part := overlap(_inner(canvas.view(number), 1), home):
            own = canvas.register(frame, number)[
                :, *relative_region(part, canvas.view(number, rim=True))
            ]
            place = (slice(None), *relative_region(part, home))
            resting[number][place], seen[number][place] = own, 1
    return resting, seen


def as_seen(resting: Array, fields: Array) -> Array:
    """The inverse of `at_rest`. It is 0 beyond the frames at rest, and near any edge."""
    canvas = Canvas(fields, sides := resting.shape[2:])
    home = tuple(map(slice, canvas.home, canvas.home + sides))
    placed, frames = np.zeros((resting.shape[1], *canvas.shape), np.float32), np.zeros_like(resting)
    on_canvas = overlap(home, whole(canvas.shape))
    for number, frame in enumerate(resting):
        view = canvas.view(number)
        if part := overlap(_inner(view, 1), _inner(home, 2)):
            placed[:, *on_canvas], inside = (
                frame[:, *relative_region(on_canvas, home)],
                relative_region(part, view),
            )
            frames[number][:, *inside] = canvas.unregister(placed, number)[:, *inside]
    return frames


def _inner(box: Region, margin: int) -> Region:
    """The outermost pixels of a copy were filtered with only half of their neighbours."""
    return tuple(
        slice(s.start + margin, s.stop - margin) if s.stop - s.start >= LEAST_MOVING else s
        for s in box
    )


def strain_of(fields: Array, sides: Shape) -> float:
    """The RMS over frames with these `sides` of each field's steepest slope."""
    slopes = [
        np.diff(fields, axis=axis).reshape(len(fields), -1) * (fields.shape[axis] - 1) / side
        for axis, side in enumerate(sides, 2)
    ]
    return float(np.sqrt(np.mean(np.abs(np.hstack(slopes)).max(axis=1, initial=0) ** 2)))


def _chessboard(sides: Shape) -> Array:
    square = min(_SQUARE, max(min(sides[-2:]) // 4, 1))
    return np.asarray(sum(np.ix_(*(np.arange(n) // square for n in sides))) % 2)


@dataclass(frozen=True)
class Flow:
    """Gauss-Newton steps towards a `template`, whose own slopes serve every frame.

    `slopes` are (halves, axes, channels, *axes), with the pixels' weights. `curvatures` are the
    normal matrices of the two halves, and `solver` is the inverse of their sum with the prior.
    """

    template: Array
    slopes: Array
    curvatures: Array
    solver: Array

    @classmethod
    def fit(
        cls,
        resting: Array,
        seen: Array,
        fields: Array,
        *,
        rigid: bool,
        template: Array | None = None,
    ) -> Flow:
        """For frames as `at_rest` gives them. The `template` is by default their mean."""
        sides, nodes, count = resting.shape[2:], fields.shape[2:], seen.sum(axis=0)
        if template is None:
            template = resting.sum(axis=0) / np.maximum(count, 1)
        # Cells that fire count for less, as their changes say nothing of motion.
        changes = np.sum(_departures(resting, seen, template)[0] ** 2, axis=0) / np.maximum(
            count, 1
        )
        changes = ndimage.gaussian_filter(changes, 1.5, axes=(-2, -1))
        usual = np.median(changes.reshape(len(changes), -1), axis=1).reshape(-1, *[1] * len(sides))
        weights = count / len(seen) / (np.maximum(changes, usual) + 1e-6 * changes.mean() + 1e-30)
        slopes = np.stack([slope_of(template, axis + 1) for axis in range(len(sides))])
        black = _chessboard(sides)
        halves = np.stack([slopes * weights * (black == colour) for colour in (0, 1)])
        curvatures = np.stack([_normal_matrix(half, slopes, nodes) for half in halves])
        flow = cls(template, halves, curvatures, np.empty(0))
        pulls = flow._pulls(resting, seen, fields)

        def score(solver: Array) -> float:
            steps = pulls @ solver
            return float(np.sum(steps * (2 * pulls[::-1] - steps @ curvatures[::-1])))

        priors = _priors(nodes)[: 1 if rigid else None]
        half = curvatures.mean(axis=0)
        best = max(priors, key=lambda own: score(_solver(own, half)))
        return cls(template, halves, curvatures, _solver(best, 2 * half))

    def _pulls(self, resting: Array, seen: Array, fields: Array) -> Array:
        """(halves, frames, unknowns): the right sides of the normal equations."""
        departures, gains = _departures(resting, seen, self.template)
        bases = list(map(tents, resting.shape[2:], fields.shape[2:]))
        pulls = np.stack(
            [
                np.moveaxis(multiply_axes_adjoint((departures * slope).sum(axis=1), bases), -1, 0)
                for slope in self.slopes.reshape(-1, *self.template.shape)
            ]
        )
        pulls = (
            pulls.reshape(2, len(bases), len(fields), -1).swapaxes(1, 2).reshape(2, len(fields), -1)
        )
        return np.asarray(
            fields.reshape(len(fields), -1) @ self.curvatures - pulls / gains[:, None]
        )

    def stepped(self, resting: Array, seen: Array, fields: Array) -> tuple[Array, Array]:
        """Better fields, and a draw of their error: the difference between the halves'."""
        one, other = self._pulls(resting, seen, fields) @ self.solver
        step = np.clip((one + other).reshape(fields.shape) - fields, -1, 1)
        mean = self.curvatures.mean(axis=0)
        uneven = (
            (fields + step).reshape(len(fields), -1) @ (self.curvatures[0] - mean) @ self.solver
        )
        error = (one - other - 2 * uneven).reshape(fields.shape)
        return (fields + step).astype(np.float32), error.astype(np.float32)

    def held_out(self, errors: Array) -> Array:
        """For each frame, the template as each half of it is placed by the other half alone."""
        sides = self.template.shape[1:]
        signs = (1 - 2 * _chessboard(sides)).astype(np.float32)
        bases, found = list(map(tents, sides, errors.shape[2:])), self.template
        for axis in range(len(sides)):
            error = errors[:, axis].reshape(len(errors), -1)
            if np.ptp(error, axis=1).max() > 1e-4:
                error = multiply_axes(np.moveaxis(errors[:, axis], 0, -1), bases)[:, None]
            else:
                error = error[:, 0].reshape(-1, *[1] * self.template.ndim)
            found = found + error * (signs * slope_of(self.template, axis + 1))
        return found

    def followed(self, frames: Array, fields: Array) -> tuple[Array, Array]:
        for _ in range(3):
            before, (fields, errors) = fields, self.stepped(*at_rest(frames, fields), fields)
            if np.mean((fields - before) ** 2) < 0.15**2:
                break
        return fields, errors


def _departures(resting: Array, seen: Array, template: Array) -> tuple[Array, Array]:
    """What the frames have beyond the template, and how bright each shows that."""
    shown = (seen * template).reshape(len(resting), -1)
    gains = np.vecdot(resting.reshape(shown.shape), shown) / (np.vecdot(shown, shown) + 1e-30)
    departures = resting - (gains[:, None] * shown).reshape(resting.shape)
    return departures, np.maximum(gains, 0.2)


def slope_of(template: Array, axis: int) -> Array:
    if template.shape[axis] < LEAST_MOVING:
        return np.zeros_like(template)
    weights = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60
    return np.asarray(ndimage.correlate1d(template, weights, axis))


def _normal_matrix(weighted: Array, slopes: Array, nodes: Shape) -> Array:
    axes = len(nodes)
    bases = map(tents, slopes.shape[2:], nodes)
    pairs = [(own[:, :, None] * own[:, None]).reshape(len(own), -1).T for own in bases]
    sums = multiply_axes(np.einsum("ac...,bc...->...ab", weighted, slopes), pairs)
    sums = sums.reshape(axes, axes, *np.repeat(nodes, 2))
    order = [0, *range(2, sums.ndim, 2), 1, *range(3, sums.ndim, 2)]
    return np.asarray(sums.transpose(order).reshape(axes * math.prod(nodes), -1), float)


@functools.lru_cache(maxsize=2)
def _priors(nodes: Shape) -> list[Array]:
    """For each flow, columns whose normal mixtures are its fields. The first is rigid."""
    rigid = np.full((math.prod(nodes), 1), 1e3)
    found = [rigid]
    for width in _WIDTHS:
        kernels = (np.exp(-0.5 * (np.subtract.outer(*[range(n)] * 2) / width) ** 2) for n in nodes)
        powers, modes = zip(*map(np.linalg.eigh, kernels), strict=True)
        power, mode = (functools.reduce(np.kron, own) for own in (powers, modes))
        used = power > 3e-3 * power.max()
        found += [
            np.hstack([rigid, size * mode[:, used] * np.sqrt(power[used])]) for size in _SIZES
        ]
    return [np.kron(np.eye(len(nodes)), own) for own in found]


def _solver(prior: Array, curvature: Array) -> Array:
    return np.asarray(
        prior @ np.linalg.solve(prior.T @ curvature @ prior + np.eye(prior.shape[1]), prior.T)
    )


def steadied(fields: Array, errors: Array) -> Array:
    """A Wiener filter along the series, for the shifts and for the rest. It leaves jolts alone."""
    if len(fields) < 32:
        return fields
    nodes = tuple(range(2, fields.ndim))
    shifts, shift_errors = (own.mean(axis=nodes, keepdims=True) for own in (fields, errors))
    steady = np.zeros_like(fields)
    for own, error in ((shifts, shift_errors), (fields - shifts, errors - shift_errors)):
        spectrum = fft.dct(own, axis=0, norm="ortho")
        power = np.square(spectrum).mean(axis=(1, *nodes), keepdims=True)
        power = ndimage.uniform_filter1d(power, len(own) // 16 + 4, axis=0)
        noise = np.mean(error**2)
        removed = fft.idct(spectrum * np.minimum(noise / (power + 1e-30), 1), axis=0, norm="ortho")
        steady += own - np.clip(removed, *np.array([-2.5, 2.5], "f4") * np.sqrt(noise))
    return steady
