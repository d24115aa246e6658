"""A problem as the linear system y = A x: screened, scaled, compressed and given its coil maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.algebra import root_mean_square, single
from ..core.arrays import load
from ..core.errors import InputError
from ..core.runtime import parallel_map, portion
from ..core.types import Array
from .coils import Receiver, normalised, virtual_coils
from .encoding import Encoding, GridSampler, Sampler, TrajectorySampler, combined, through_coils
from .fourier import root_sum_of_squares
from .interleaving import drifted_phases, interleaves
from .maps import estimated_maps
from .problems import Problem
from .screening import spikes_in


@dataclass(frozen=True)
class System:
    """A problem's frames, scaled so that the brightest zero-filled one peaks at 1.

    Attributes
    ----------
    encoding
        To the virtual coils, whose noise is white if the scan has noise scans.
    measured
        Each frame's samples (coils, samples) in the real coils.
    compress, expand
        The matrices to the virtual coils, and back.
    units
        What each frame's samples were divided by: the scale, and any drift of the phase.
    peaks
        Of each frame's zero-filled image.
    spikes
        How many samples were left out as such.
    """

    encoding: Encoding
    measured: Sequence[Array]
    compress: Array
    expand: Array
    units: Array
    peaks: Array
    spikes: int

    @classmethod
    def of(cls, problem: Problem, receiver: Receiver, one_contrast: bool) -> System | None:
        """None if all samples are zero. Frames of `one_contrast` can calibrate each other."""
        kspace, scale = np.asarray(load(problem.kspace)), 0.0
        for frame, mask in zip(kspace, problem.mask, strict=True):
            if not np.isfinite(acquired := frame[:, mask]).all():
                raise InputError(
                    "Some acquired samples are NaN or infinite. Leave them out of the mask."
                )
            scale = max(scale, root_mean_square(acquired))
        if scale == 0:
            return None

        def screened(frame: int) -> tuple[Sampler, Array, int, float]:
            return _screened(problem, frame, single(kspace[frame] / scale))

        with portion(0.3):
            samplers, measured, spikes, peaks = zip(
                *parallel_map(screened, range(len(kspace))), strict=True
            )
        drift = np.ones(len(kspace), np.complex64)
        if one_contrast and problem.index.count(slice(None)) == 1 and interleaves(samplers):
            drift = drifted_phases(samplers, measured)
        for samples, phase in zip(measured, drift, strict=True):
            samples /= max(peaks) * phase
        compress = expand = np.ones((1, 1), np.complex64)
        maps: Sequence[Array | None] = [None] * len(kspace)
        if len(measured[0]) > 1:
            compress, expand = virtual_coils(measured, receiver.covariance)
            if problem.maps is None:
                direction = expand.conj().T @ receiver.direction
                with portion(0.7, "Finding coil maps"):
                    found = estimated_maps(
                        problem, samplers, measured, compress, direction, one_contrast
                    )
                maps = [found] * len(kspace)
            else:
                maps = _in_virtual_coils(problem.maps, compress)
        units = (drift.astype(complex) * scale * max(peaks)).astype(kspace.dtype)
        relative = np.array(peaks) / max(peaks)
        return cls(
            Encoding(samplers, maps), measured, compress, expand, units, relative, sum(spikes)
        )

    @property
    def coil_maps(self) -> Array | None:
        """The first frame's (sets, real coils, *shape), of length 1."""
        maps = self.encoding.maps[0]
        return None if maps is None else _in_coils(self.expand, maps)

    def samples(self, frame: int) -> Array:
        """(virtual coils, samples)."""
        return np.asarray(self.compress @ self.measured[frame])

    def gains(self, frame: int) -> Array:
        """What takes a frame's images (sets, *shape) to those of real maps of length 1."""
        if (maps := self.encoding.maps[frame]) is None:
            return np.ones((1, *self.encoding.shape), np.float32)
        return root_sum_of_squares(np.tensordot(self.expand, normalised(maps), (1, 1)))

    def seen_by_coils(self, frame: int, image: Array) -> Array:
        """The samples (virtual coils, samples) of an image in the scan's units."""
        scaled = single(image / self.units[frame]) / np.maximum(self.gains(frame)[:1], 1e-6)
        maps = self.encoding.maps[frame]
        coil_images = through_coils(None if maps is None else maps[:1], scaled)
        return self.encoding.samplers[frame].forward(coil_images)

    def with_added(self, images: Array) -> System:
        """As if the body had also held these images (frames, *shape), in the scan's units."""
        more = (self.expand @ self.seen_by_coils(*frame) for frame in enumerate(images))
        return replace(self, measured=list(map(np.add, self.measured, more)))

    def finished(self, frame: int, images: Array | None, put_back: bool) -> tuple[Array, Array]:
        """A frame's images (sets, *shape) and root sum of squares, from a solver's `images`.

        Without those, the samples are only transformed. With them, they may be `put_back`.
        """
        sampler, maps = self.encoding.samplers[frame], self.encoding.maps[frame]
        if images is None:
            coil_images = sampler.adjoint(self.measured[frame])
        else:
            coil_images = np.tensordot(self.expand, through_coils(maps, images), 1)
            if put_back:
                missed = self.measured[frame] - sampler.forward(coil_images)
                coil_images += sampler.adjoint(sampler.weights * missed)
        # The coils are combined where their noise is equal.
        layers = combined(maps, np.tensordot(self.compress, coil_images, 1))
        return layers * self.gains(frame), root_sum_of_squares(coil_images)


def _screened(problem: Problem, frame: int, kspace: Array) -> tuple[Sampler, Array, int, float]:
    """A frame's sampler, samples, number of spikes, and the peak of its zero-filled image."""
    mask, spikes = problem.mask[frame], 0
    sampler: Sampler
    if problem.points is not None:
        trajectory, density = problem.points[frame]
        sampler = TrajectorySampler(trajectory, problem.shape, density)
    else:
        found = spikes_in(kspace, mask)
        mask, spikes = mask & ~found, int(found.sum())
        sampler = GridSampler(mask)
    samples = kspace[:, mask]
    peak = root_sum_of_squares(sampler.adjoint(samples * sampler.weights)).max()
    return sampler, samples, spikes, float(peak)


def _in_virtual_coils(given: Array, compress: Array) -> list[Array]:
    """Each frame's maps, from the user's (frames, sets, coils, *shape)."""
    alike = all(np.array_equal(given[0], maps) for maps in given[1:])
    distinct = given[:1] if alike else given
    found = [_in_coils(compress, single(maps / (np.abs(maps).max() or 1))) for maps in distinct]
    return found * (len(given) // len(found))


def _in_coils(matrix: Array, maps: Array) -> Array:
    return normalised(np.moveaxis(np.tensordot(matrix, maps, (1, 1)), 0, 1).copy())
