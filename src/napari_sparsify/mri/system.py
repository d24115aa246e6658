"""A `Problem` as the linear system y = A x.

Spikes are removed, the samples scaled, the coils compressed and their sensitivity maps estimated.
"""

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
from .encoding import (
    Encoding,
    GridSampler,
    Sampler,
    TrajectorySampler,
    combine_coils,
    through_coils,
)
from .fourier import root_sum_of_squares
from .interleaving import interleaves, phase_drift
from .maps import estimated_maps
from .problems import Problem
from .screening import spikes_in


@dataclass(frozen=True)
class System:
    """The samples and encoding of a problem's frames, ready for a solver.

    The *system's units* are those in which the brightest zero-filled frame peaks at 1.

    Attributes
    ----------
    encoding
        From the images to the virtual coils' samples, whose noise is white if the scan has noise
        scans.
    measured
        Each frame's samples (coils, samples) in the physical coils, in the system's units.
    compress, expand
        The matrix (virtual coils, coils) to the virtual coils, and the one back.
    units
        The complex number that each frame's samples were divided by: the scale, times any drift of
        the phase. It converts an image back to the scan's units.
    peaks
        The peak of each frame's zero-filled image, from 0 to 1.
    spikes
        The number of samples that were left out as spikes.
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
        """Load a `problem`'s k-space and build its system. Returns None if all samples are zero.

        `one_contrast` says that the frames are not echoes or inversions. They may then pool their
        samples to estimate the coil sensitivity maps, and interleaved ones lose their phase drift.
        """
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
        # A drift follows time, so the frames must lie along a single axis of the scan.
        if one_contrast and problem.index.count(slice(None)) == 1 and interleaves(samplers):
            drift = phase_drift(samplers, measured)
        for samples, phase in zip(measured, drift, strict=True):
            samples /= max(peaks) * phase
        compress = expand = np.ones((1, 1), np.complex64)
        maps: Sequence[Array | None] = [None] * len(kspace)
        if len(measured[0]) > 1:
            compress, expand = virtual_coils(measured, receiver.covariance)
            if problem.maps is None:
                # One mixture of the real coils sets the phase of all slices' maps, so they agree.
                direction = expand.conj().T @ receiver.direction
                with portion(0.7, "Finding coil maps"):
                    shared_maps = estimated_maps(
                        problem, samplers, measured, compress, direction, one_contrast
                    )
                maps = [shared_maps] * len(kspace)
            else:
                maps = _in_virtual_coils(problem.maps, compress)
        units = (drift.astype(complex) * scale * max(peaks)).astype(kspace.dtype)
        relative_peaks = np.array(peaks) / max(peaks)
        return cls(
            Encoding(samplers, maps), measured, compress, expand, units, relative_peaks, sum(spikes)
        )

    @property
    def coil_maps(self) -> Array | None:
        """The first frame's maps (sets, physical coils, *shape), normalised; None for one coil."""
        maps = self.encoding.maps[0]
        return None if maps is None else _in_coils(self.expand, maps)

    def samples(self, frame: int) -> Array:
        """Return a frame's samples (virtual coils, samples), in the system's units."""
        return np.asarray(self.compress @ self.measured[frame])

    def gains(self, frame: int) -> Array:
        """Return the factors (sets, *shape) that put a frame's images on the physical coils' scale.

        A solver's images belong to maps that are normalised in the virtual coils. Multiplied by
        these factors, they belong to maps that are normalised in the physical coils.
        """
        if (maps := self.encoding.maps[frame]) is None:
            return np.ones((1, *self.encoding.shape), np.float32)
        return root_sum_of_squares(np.tensordot(self.expand, normalised(maps), (1, 1)))

    def seen_by_coils(self, frame: int, image: Array) -> Array:
        """Simulate a frame's samples (virtual coils, samples) of an `image` (*shape).

        The image is in the scan's units and goes through the first set of maps. The samples are in
        the system's units.
        """
        scaled = single(image / self.units[frame]) / np.maximum(self.gains(frame)[:1], 1e-6)
        maps = self.encoding.maps[frame]
        coil_images = through_coils(None if maps is None else maps[:1], scaled)
        return self.encoding.samplers[frame].forward(coil_images)

    def with_added(self, images: Array) -> System:
        """Return the system with the samples of `images` added, as if the body had also held them.

        `images` are (frames, *shape), in the scan's units.
        """
        added = (self.expand @ self.seen_by_coils(*frame) for frame in enumerate(images))
        return replace(self, measured=list(map(np.add, self.measured, added)))

    def finished(self, frame: int, images: Array | None, put_back: bool) -> tuple[Array, Array]:
        """Return a frame's final images (sets, *shape) and its coil images' root sum of squares.

        `images` (sets, *shape) are a solver's, and `put_back` restores the measured samples in
        them. If `images` is None, the measured samples are only transformed. All are in the
        system's units.
        """
        sampler, maps = self.encoding.samplers[frame], self.encoding.maps[frame]
        if images is None:
            coil_images = sampler.adjoint(self.measured[frame])
        else:
            coil_images = np.tensordot(self.expand, through_coils(maps, images), 1)
            if put_back:
                residual = self.measured[frame] - sampler.forward(coil_images)
                coil_images += sampler.adjoint(sampler.weights * residual)
        # The coils are combined where their noise is equal.
        layers = combine_coils(maps, np.tensordot(self.compress, coil_images, 1))
        return layers * self.gains(frame), root_sum_of_squares(coil_images)


def _screened(problem: Problem, frame: int, kspace: Array) -> tuple[Sampler, Array, int, float]:
    """Leave the spikes out of one frame's `kspace` (coils, *encoded).

    Returns its sampler, its samples (coils, samples), the number of samples that were left out, and
    the peak of its zero-filled image. A non-Cartesian frame is not checked for spikes.
    """
    mask, spikes = problem.mask[frame], 0
    sampler: Sampler
    if problem.points is not None:
        trajectory, density = problem.points[frame]
        sampler = TrajectorySampler(trajectory, problem.shape, density)
    else:
        is_spike = spikes_in(kspace, mask)
        mask, spikes = mask & ~is_spike, int(is_spike.sum())
        sampler = GridSampler(mask)
    samples = kspace[:, mask]
    peak = root_sum_of_squares(sampler.adjoint(samples * sampler.weights)).max()
    return sampler, samples, spikes, float(peak)


def _in_virtual_coils(given: Array, compress: Array) -> list[Array]:
    """Convert the user's maps (frames, sets, coils, *shape) to each frame's virtual coils.

    Each result (sets, virtual coils, *shape) is normalised, so the given maps' magnitude does not
    shade the image.
    """
    alike = all(np.array_equal(given[0], maps) for maps in given[1:])
    distinct = given[:1] if alike else given
    compressed = [
        _in_coils(compress, single(maps / (np.abs(maps).max() or 1))) for maps in distinct
    ]
    return compressed * (len(given) // len(compressed))


def _in_coils(matrix: Array, maps: Array) -> Array:
    """Apply a `matrix` (new coils, coils) to `maps` (sets, coils, *shape), and normalise them."""
    return normalised(np.moveaxis(np.tensordot(matrix, maps, (1, 1)), 0, 1).copy())
