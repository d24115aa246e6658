"""Reconstructing one problem: screening, scaling, coil maps, the solver, and combining coils."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..core.algebra import energy, root_mean_square, single, unit_phase
from ..core.arrays import load
from ..core.errors import InputError
from ..core.executor import offloaded, spread
from ..core.runtime import parallel_map, portion
from ..core.types import Array, Shape
from .calibration import is_regular
from .coils import Receiver, normalised, virtual_coils
from .drift import drifted_phases
from .encoding import Encoding, GridSampler, Sampler, SeriesEncoding, TrajectorySampler, interleaves
from .fourier import root_sum_of_squares
from .maps import estimated_maps
from .problems import Problem, needs_solving
from .screening import spikes_in
from .solver import Solution

_OUTSHINING = 2.0
# Of the image's energy. With less, a second set of maps only makes up for errors in the first.
_LEAST_FOLDED = 0.005

Solver = Callable[[Encoding | SeriesEncoding, Array, float, np.random.Generator], Solution]


@dataclass(frozen=True)
class Solved:
    """`image` and `rss` are (frames, *shape), and `maps` (sets, coils, *shape).

    A frame with nothing to fill in has no solution. A `folded` image holds two layers, and an
    `ambiguous` one was sampled so that nothing can tell its copies apart.
    """

    image: Array
    rss: Array
    maps: Array | None
    solutions: Sequence[Solution | None]
    spikes: int = 0
    folded: bool = False
    ambiguous: bool = False


@dataclass(frozen=True)
class _Frames:
    """A problem's samples, divided by `scale` and by each frame's `drift` of the phase.

    `compress` takes them to the virtual coils, and `expand` back. `peaks` are those of the
    zero-filled images, of which the highest is 1.
    """

    encodings: Sequence[Encoding]
    measured: Sequence[Array]
    compress: Array
    expand: Array
    scale: float
    drift: Array
    peaks: Array
    spikes: int

    def combined(
        self, frame: int, solution: Solution | None, consistent: bool
    ) -> tuple[Array, Array]:
        """Each set of maps's image and the root sum of squares, with the samples put back."""
        encoding, measured = self.encodings[frame], self.measured[frame]
        coils = Encoding(encoding.sampler)
        if solution is None:
            coil_images = coils.adjoint(measured)
        else:
            coil_images = np.tensordot(self.expand, encoding.coil_images(solution.images), 1)
            if not consistent:
                coil_images += coils.correction(coil_images, measured, coils.weights)[0]
        rss = root_sum_of_squares(coil_images)
        if encoding.maps is None:
            return coil_images, rss
        # Combined where the coils' noise is equal, and scaled as maps of unit length would give it.
        layers = encoding.combine(np.tensordot(self.compress, coil_images, 1))
        layers *= root_sum_of_squares(np.tensordot(self.expand, normalised(encoding.maps), (1, 1)))
        return layers, rss


def working_bytes(shape: Shape, frames: int, coils: int) -> int:
    """About how much memory it takes to solve so many frames of this `shape` together."""
    return math.prod(shape) * (frames * (150 + 16 * coils) + 60 * coils)


def require_finite(samples: Array) -> None:
    if not np.isfinite(samples).all():
        raise InputError("Some acquired samples are NaN or infinite. Leave them out of the mask.")


@dataclass(frozen=True)
class Reconstructor:
    """`joint` has the place, among a problem's frames, of those that are solved together.

    Frames of `one_contrast` can stand in for each other's missing calibration lines.
    """

    solve: Solver
    strength: float
    seed: int
    receiver: Receiver
    joint: Array
    one_contrast: bool

    def __call__(self, problem: Problem) -> Solved:
        kspace = np.asarray(load(problem.kspace))
        image = np.zeros((len(kspace), *problem.shape), kspace.dtype)
        rss = np.zeros(image.shape, image.real.dtype)
        with portion(0.14):
            frames = self._frames(problem, kspace)
        if frames is None:
            return Solved(image, rss, None, [None] * len(kspace))
        solutions: list[Solution | None] = [None] * len(kspace)
        consistent = np.zeros(len(kspace), bool)
        unsolved = needs_solving(problem)
        groups = [
            own
            for own in self.joint.tolist()
            if frames.peaks[own].any() and any(unsolved[n] for n in own)
        ]
        with portion(0.83, "Reconstructing"):
            each = working_bytes(problem.shape, self.joint.shape[1], kspace.shape[1])
            solve = offloaded(partial(self._solved, frames, problem.shape))
            solved = spread(solve, groups, each)
            for group, (found, consistent[group]) in zip(groups, solved, strict=True):
                for frame, solution in zip(group, found, strict=True):
                    solutions[frame] = solution

        def combine(frame: int) -> Array:
            layers, rss[frame] = frames.combined(frame, solutions[frame], consistent[frame])
            image[frame] = layers[0]
            return energy(layers[1:]).sum(axis=0) if len(layers) > 1 else np.zeros(1)

        with portion(0.03):
            beneath = np.stack(list(parallel_map(combine, range(len(kspace)))))
        on_grid, maps = problem.points is None, frames.encodings[0].maps
        if folded := on_grid and bool(beneath.sum() > _LEAST_FOLDED * energy(image).sum()):
            image = np.sqrt(energy(image) + beneath) * unit_phase(image)
        image *= frames.drift.reshape(-1, *[1] * len(problem.shape))
        image[frames.peaks == 0] = rss[frames.peaks == 0] = 0
        masks = (np.max(problem.mask[own], axis=0) for own in self.joint)
        return Solved(
            image * frames.scale,
            rss * frames.scale,
            None if maps is None else _in_coils(frames.expand, maps),
            [own and replace(own, images=np.empty(0)) for own in solutions],
            frames.spikes,
            folded,
            on_grid and any(_folds_too_often(mask, len(frames.compress)) for mask in masks),
        )

    def _frames(self, problem: Problem, kspace: Array) -> _Frames | None:
        """None if all samples are zero."""
        scale = 0.0
        for frame, mask in zip(kspace, problem.mask, strict=True):
            require_finite(acquired := frame[:, mask])
            scale = max(scale, root_mean_square(acquired))
        if scale == 0:
            return None

        def prepared(frame: int) -> tuple[Sampler, Array, int, float]:
            return _prepared(problem, frame, single(kspace[frame] / scale))

        with portion(0.3):
            samplers, measured, spikes, peaks = zip(
                *parallel_map(prepared, range(len(kspace))), strict=True
            )
        drift = np.ones(len(kspace), np.complex64)
        if self.one_contrast and problem.index.count(slice(None)) == 1 and interleaves(samplers):
            drift = drifted_phases(samplers, measured)
        for samples, phase in zip(measured, drift, strict=True):
            samples /= max(peaks) * phase
        compress = expand = np.ones((1, 1), np.complex64)
        maps: Sequence[Array | None] = [None] * len(kspace)
        if len(measured[0]) > 1:
            compress, expand = virtual_coils(measured, self.receiver.covariance)
            with portion(0.7, "Finding coil maps"):
                maps = self._maps(problem, samplers, measured, compress, expand)
        encodings, relative = list(map(Encoding, samplers, maps)), np.array(peaks) / max(peaks)
        return _Frames(
            encodings, measured, compress, expand, scale * max(peaks), drift, relative, sum(spikes)
        )

    def _solved(
        self, frames: _Frames, shape: Shape, group: list[int]
    ) -> tuple[list[Solution], bool]:
        """Each frame's solution, and whether those are already consistent with the samples."""
        own, units = [frames.encodings[n] for n in group], _units(frames.peaks[group])
        series = SeriesEncoding(own) if len(own) > 1 else None
        if series is not None and series.interleaves:
            # Their peaks only say which of them have the centre line.
            units = [max(units)] * len(units)
        pairs = zip(group, units, strict=True)
        samples = np.hstack([frames.compress @ frames.measured[n] / unit for n, unit in pairs])
        found = self.solve(
            series or own[0], samples, self.strength, np.random.default_rng(self.seed)
        )
        images = found.images.reshape(-1, len(group), *shape)
        consistent = series is not None and series.interleaves and self.one_contrast
        if series is not None and consistent:
            # A frame's own few lines would bring back little but their folded noise.
            images = images + series.mean_correction(images, samples)
        solutions = [replace(found, images=images[:, n] * unit) for n, unit in enumerate(units)]
        return solutions, consistent

    def _maps(
        self,
        problem: Problem,
        samplers: Sequence[Sampler],
        measured: Sequence[Array],
        compress: Array,
        expand: Array,
    ) -> list[Array]:
        """Each frame's, for the virtual coils."""
        if problem.maps is None:
            direction = expand.conj().T @ self.receiver.direction
            found = estimated_maps(
                problem, samplers, measured, compress, direction, self.one_contrast
            )
            return [found] * len(measured)
        alike = all(np.array_equal(problem.maps[0], own) for own in problem.maps[1:])
        given = problem.maps[: 1 if alike else None]
        maps = [_in_coils(compress, single(own / (np.abs(own).max() or 1))) for own in given]
        return maps * (len(measured) // len(maps))


def _folds_too_often(mask: Array, coils: int) -> bool:
    return bool(mask.any()) and round(mask.size / mask.sum()) > coils and is_regular(mask)


def _units(peaks: Array) -> list[float]:
    """Frames share a threshold, and so a unit; but one that outshines the rest gets its own."""
    shared = min(peaks.max(), _OUTSHINING * np.median(peaks[peaks > 0]))
    return list(np.maximum(peaks, shared).tolist())


def _in_coils(matrix: Array, maps: Array) -> Array:
    return normalised(np.moveaxis(np.tensordot(matrix, maps, (1, 1)), 0, 1).copy())


def _prepared(problem: Problem, frame: int, kspace: Array) -> tuple[Sampler, Array, int, float]:
    """A frame's sampler, samples, number of spikes, and the peak of its zero-filled image."""
    mask, spikes = problem.mask[frame], 0
    sampler: Sampler
    if problem.points is not None:
        sampler = TrajectorySampler(
            problem.points[frame][0], problem.shape, problem.points[frame][1]
        )
    else:
        found = spikes_in(kspace, mask)
        mask, spikes = mask & ~found, int(found.sum())
        sampler = GridSampler(mask)
    samples = kspace[:, mask]
    peak = root_sum_of_squares(sampler.adjoint(samples * sampler.weights)).max()
    return sampler, samples, spikes, float(peak)
