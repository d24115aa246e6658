"""Reconstructing one problem: screening, scaling, coil maps, the solver, and combining coils."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.algebra import energy, root_mean_square, single, unit_phase
from ..core.arrays import load
from ..core.errors import InputError
from ..core.runtime import lanes_for, parallel_map, portion
from ..core.types import Array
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
        kspace, unsolved = np.asarray(load(problem.kspace)), needs_solving(problem)
        scale = 0.0
        for frame, mask in zip(kspace, problem.mask, strict=True):
            require_finite(acquired := frame[:, mask])
            scale = max(scale, root_mean_square(acquired))
        image = np.zeros((len(kspace), *problem.shape), kspace.dtype)
        rss = np.zeros(image.shape, image.real.dtype)
        if scale == 0:
            return Solved(image, rss, None, [None] * len(kspace))

        def prepared(frame: int) -> tuple[Sampler, Array, int, float]:
            return _prepared(problem, frame, single(kspace[frame] / scale))

        with portion(0.04):
            samplers, measured, spikes, peaks = zip(
                *parallel_map(prepared, range(len(kspace))), strict=True
            )
        drift = np.ones(len(kspace), np.complex64)
        if self.one_contrast and problem.index.count(slice(None)) == 1 and interleaves(samplers):
            drift = drifted_phases(samplers, measured)
        for samples, phase in zip(measured, drift, strict=True):
            samples /= max(peaks) * phase
        scale *= max(peaks)
        compress = expand = np.ones((1, 1), np.complex64)
        maps: Sequence[Array | None] = [None] * len(kspace)
        if len(measured[0]) > 1:
            compress, expand = virtual_coils(measured, self.receiver.covariance)
            with portion(0.1, "Finding coil maps"):
                maps = self._maps(problem, samplers, measured, compress, expand)
        encodings = list(map(Encoding, samplers, maps))
        solutions: list[Solution | None] = [None] * len(kspace)
        restored: set[int] = set()

        def solve(frames: list[int]) -> None:
            own = [encodings[frame] for frame in frames]
            if any(peaks[n] for n in frames) and any(unsolved[n] for n in frames):
                units = _units(np.array([peaks[n] for n in frames]) / max(peaks))
                encoding = SeriesEncoding(own) if len(own) > 1 else own[0]
                if turns := isinstance(encoding, SeriesEncoding) and encoding.interleaves:
                    # Their peaks only say which of them have the centre line.
                    units = [max(units)] * len(units)
                parts = [
                    compress @ measured[n] / unit for n, unit in zip(frames, units, strict=True)
                ]
                rng = np.random.default_rng(self.seed)
                found = self.solve(encoding, samples := np.hstack(parts), self.strength, rng)
                images = found.images.reshape(-1, len(frames), *problem.shape)
                if isinstance(encoding, SeriesEncoding) and turns and self.one_contrast:
                    # A frame's own few lines would bring back little but their folded noise.
                    images = images + encoding.mean_correction(images, samples)
                    restored.update(frames)
                for number, frame in enumerate(frames):
                    solutions[frame] = replace(found, images=images[:, number] * units[number])

        def combine(frame: int) -> Array:
            layers, rss[frame] = _combined(
                encodings[frame],
                solutions[frame],
                measured[frame],
                compress,
                expand,
                frame in restored,
            )
            image[frame] = layers[0]
            return energy(layers[1:]).sum(axis=0) if len(layers) > 1 else np.zeros(1)

        with portion(0.83, "Reconstructing"):
            lanes = lanes_for(len(self.joint), image[0].size)
            list(parallel_map(solve, self.joint.tolist(), at_once=lanes))
        with portion(0.03):
            beneath = np.stack(list(parallel_map(combine, range(len(kspace)))))
        folded = problem.points is None and bool(
            beneath.sum() > _LEAST_FOLDED * energy(image).sum()
        )
        if folded:
            image = np.sqrt(energy(image) + beneath) * unit_phase(image)
        image *= drift.reshape(-1, *[1] * len(problem.shape))
        ambiguous = problem.points is None and any(
            _folds_too_often(np.max(problem.mask[own], axis=0), len(compress)) for own in self.joint
        )
        physical = None if maps[0] is None else _in_coils(expand, maps[0])
        light = [own and replace(own, images=np.empty(0)) for own in solutions]
        image[np.equal(peaks, 0)] = rss[np.equal(peaks, 0)] = 0
        return Solved(image * scale, rss * scale, physical, light, sum(spikes), folded, ambiguous)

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


def _combined(
    encoding: Encoding,
    solution: Solution | None,
    measured: Array,
    compress: Array,
    expand: Array,
    restored: bool,
) -> tuple[Array, Array]:
    """Each set of maps's image and the root sum of squares, with the measured samples put back."""
    coils = Encoding(encoding.sampler)
    if solution is None:
        coil_images = coils.adjoint(measured)
    else:
        coil_images = np.tensordot(expand, encoding.coil_images(solution.images), 1)
        if not restored:
            coil_images += coils.correction(coil_images, measured, coils.weights)[0]
    rss = root_sum_of_squares(coil_images)
    if encoding.maps is None:
        return coil_images, rss
    # Combined where the coils' noise is equal, and scaled as maps of unit length would give it.
    layers = encoding.combine(np.tensordot(compress, coil_images, 1))
    layers *= root_sum_of_squares(np.tensordot(expand, normalised(encoding.maps), (1, 1)))
    return layers, rss
