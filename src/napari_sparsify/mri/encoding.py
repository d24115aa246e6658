"""The forward model: coil sensitivity maps, and Fourier sampling on a grid or off it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import fft

from ..core.algebra import energy
from ..core.errors import import_optional
from ..core.runtime import checkpoint, map_rows, paired_rows, portion
from ..core.types import Array, Shape

# Coil images are transformed in chunks of this many values. Larger chunks do not fit the cache, and
# smaller ones are not worth a thread.
_VALUES_AT_ONCE = 2**17
# Weights that make one number of up to three coordinates, and seldom the same of two positions.
_LABEL_WEIGHTS = np.array([1, 1j, math.pi])


class Sampler(Protocol):
    """A Fourier sampling operator F of one frame, with weights D such that ||F^H D F|| <= 1."""

    @property
    def shape(self) -> Shape:
        """The shape of one image."""

    @property
    def weights(self) -> Array:
        """The density compensation weight D of each sample."""

    @property
    def radius(self) -> Array:
        """Each sample's distance from the centre, where 1 is the edge of k-space."""

    @property
    def frequencies(self) -> Array:
        """A label for each sample's position, only for finding the samples that frames share."""

    def forward(self, images: Array) -> Array:
        """Apply F to `images` (coils, *shape), which gives samples (coils, samples)."""

    def adjoint(self, samples: Array) -> Array:
        """Apply F^H to `samples` (coils, samples), without weights, which gives (coils, *shape)."""


class GridSampler:
    """A Cartesian `Sampler`: the centred, orthonormal FFT at the `mask`'s samples, in C order.

    Its `frequencies` are flat indices into the unshifted FFT's grid, and its `weights` are all 1.
    """

    def __init__(self, mask: Array) -> None:
        self.mask, self.shape = mask, mask.shape
        sizes = np.array(mask.shape)[:, None]
        frequencies = np.array(np.nonzero(mask)) - sizes // 2
        # Indices and a phase ramp stand in for shifting whole arrays twice in each transform.
        self.frequencies = np.ravel_multi_index(tuple(frequencies % sizes), mask.shape)
        turns = (frequencies * (sizes // 2) / sizes).sum(axis=0)
        self._ramp = np.exp(2j * np.pi * turns).astype(np.complex64)
        # Only the rows that hold samples are transformed along the last axis.
        rows, columns = np.divmod(self.frequencies, mask.shape[-1])
        self._rows, rows = np.unique(rows, return_inverse=True)
        self._places = rows * mask.shape[-1] + columns
        self._across = range(1, mask.ndim)
        self.weights: Array = np.ones(len(self._places), np.float32)
        self.radius: Array = np.linalg.norm(2 * frequencies / sizes, axis=0)

    def forward(self, images: Array) -> Array:
        rows = fft.fftn(images, axes=self._across, norm="ortho")
        rows = rows.reshape(len(images), -1, self.shape[-1]).take(self._rows, axis=1)
        spectra = fft.fft(rows, norm="ortho", overwrite_x=True).reshape(len(images), -1)
        return np.asarray(spectra.take(self._places, axis=1) * self._ramp)

    def adjoint(self, samples: Array) -> Array:
        spectra = np.zeros((len(samples), len(self._rows), self.shape[-1]), np.complex64)
        for spectrum, values in zip(spectra, samples * self._ramp.conj(), strict=True):
            spectrum.reshape(-1)[self._places] = values
        images = np.zeros((len(samples), *self.shape), np.complex64)
        rows = images.reshape(len(samples), -1, self.shape[-1])
        rows[:, self._rows] = fft.ifft(spectra, norm="ortho", overwrite_x=True)
        return np.asarray(fft.ifftn(images, axes=self._across, norm="ortho", overwrite_x=True))


class TrajectorySampler:
    """A non-Cartesian `Sampler`: the non-uniform FFT of images of `shape`, in up to 3D.

    `trajectory` is (samples, axes) in cycles a pixel. `gridding_weights` are the k-space areas of
    the samples in grid cells: estimated, or a given `density` (samples,) brought to that scale.
    Its `weights` are those areas, capped at one cell and then scaled to the bound of a `Sampler`.
    Its `frequencies` are weighted sums of the coordinates.

    Making one takes over 40 transforms of a single image, to find the weights.
    """

    def __init__(self, trajectory: Array, shape: Shape, density: Array | None = None) -> None:
        finufft = import_optional("finufft", "mri")
        self._spread, self._sample = (getattr(finufft, f"nufft{len(shape)}d{n}") for n in (1, 2))
        self.shape = shape
        self._points = [np.ascontiguousarray(2 * np.pi * k, np.float32) for k in trajectory.T]
        self.frequencies: Array = trajectory @ _LABEL_WEIGHTS[: len(shape)]
        self._scale = np.float32(np.prod(shape) ** -0.5)
        self.radius: Array = 2 * np.linalg.norm(trajectory, axis=1)
        areas = self._sample_areas()
        if density is not None:
            # Estimated areas level off at one cell, so only dense samples can set the scale.
            dense = (areas <= np.quantile(areas[density > 0], 0.05)) & (density > 0)
            areas = density * (areas[dense].sum() / density[dense].sum())
        self.gridding_weights: Array = areas.astype(np.float32)
        # Where samples are sparser than the grid, weighting them up would only shorten the step.
        weights = np.minimum(self.gridding_weights, 1)
        self.weights: Array = weights / self._largest_gain(weights)

    def forward(self, images: Array) -> Array:
        images = np.ascontiguousarray(images, np.complex64)
        samples = self._sample(*self._points, images, eps=1e-4, isign=-1, nthreads=1)
        return np.asarray(samples * self._scale).reshape(len(images), -1)

    def adjoint(self, samples: Array) -> Array:
        samples = np.ascontiguousarray(samples * self._scale, np.complex64)
        images = self._spread(*self._points, samples, self.shape, eps=1e-4, isign=1, nthreads=1)
        return np.asarray(images).reshape(len(samples), *self.shape)

    def _sample_areas(self) -> Array:
        """Estimate each sample's k-space area in grid cells, by Pipe and Menon's iteration."""
        # A Gaussian window on twice the field of view is a positive kernel a cell wide.
        shape = tuple(2 * size for size in self.shape)
        places = np.ix_(*((np.arange(n) - n // 2) / n for n in shape))
        window = np.exp(-sum(place**2 for place in places) / (2 * 0.2**2)).astype(np.float32)
        areas = np.ones(len(self.radius), np.float32)
        for _ in range(12):
            checkpoint()
            spread = self._spread(
                *self._points, areas.astype(np.complex64), shape, eps=1e-3, isign=1, nthreads=1
            )
            areas /= np.maximum(
                np.abs(self.forward((window * spread)[None])[0]) * self._scale, 1e-6
            )
        return areas

    def _largest_gain(self, weights: Array) -> np.float32:
        """Estimate the norm of F^H D F by power iteration, with a margin of 5%."""
        image = np.random.default_rng(0).standard_normal((1, *self.shape)).astype(np.complex64)
        for _ in range(10):
            image = self.adjoint(weights * self.forward(image / np.linalg.norm(image)))
        return np.float32(1.05 * np.linalg.norm(image))


def through_coils(maps: Array | None, images: Array) -> Array:
    """Apply the coil sensitivity maps S to `images` (sets, *shape), which gives (coils, *shape).

    `maps` are (sets, coils, *shape). If they are None, the `images` are already the coils' images.
    """
    if maps is None:
        return images
    coil_images = maps[0] * images[0]
    for map_set, image in zip(maps[1:], images[1:], strict=True):
        coil_images += map_set * image
    return np.asarray(coil_images)


def combine_coils(maps: Array | None, coil_images: Array) -> Array:
    """Apply S^H, the adjoint of `through_coils`: from (coils, *shape) to (sets, *shape)."""
    if maps is None:
        return coil_images
    conjugate = coil_images.conj()
    return np.stack([(map_set * conjugate).sum(axis=0).conj() for map_set in maps])


@dataclass(frozen=True)
class Encoding:
    """The operator A = F S, from images (sets, frames, *shape) to samples (coils, samples).

    The frames' samples follow each other along the last axis. Each frame has a sampler, and coil
    sensitivity maps (sets, coils, *shape) or None. There is one set of maps, or two where the body
    folds over. At each pixel the sets are orthogonal vectors of length at most 1.
    """

    samplers: Sequence[Sampler]
    maps: Sequence[Array | None]

    @property
    def shape(self) -> Shape:
        """The shape of one frame's image."""
        return self.samplers[0].shape

    @property
    def coils(self) -> int:
        """The number of coils that see each image, which is 1 without maps."""
        return 1 if self.maps[0] is None else self.maps[0].shape[1]

    @cached_property
    def weights(self) -> Array:
        """The weight W of each sample, scaled so that a gradient step of 1 is stable."""
        return np.concatenate([sampler.weights for sampler in self.samplers])

    @cached_property
    def radius(self) -> Array:
        """Each sample's distance from the centre of k-space, where 1 is its edge."""
        return np.concatenate([sampler.radius for sampler in self.samplers])

    @cached_property
    def spans(self) -> list[slice]:
        """For each frame, the slice of the samples' axis that holds its samples."""
        ends = np.cumsum([0, *(len(sampler.weights) for sampler in self.samplers)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @property
    def acceleration(self) -> float:
        """The number of pixels in all frames over the number of samples of one coil."""
        return len(self.samplers) * math.prod(self.shape) / max(len(self.weights), 1)

    def of_frames(self, frames: Sequence[int]) -> Encoding:
        """Return the encoding of only these `frames`."""
        return Encoding([self.samplers[n] for n in frames], [self.maps[n] for n in frames])

    def forward(self, images: Array) -> Array:
        """Return A x: the samples (coils, samples) of `images` (sets, frames, *shape)."""
        frames = zip(self.samplers, self.maps, images.swapaxes(0, 1), strict=True)
        return np.hstack([sampler.forward(through_coils(maps, x)) for sampler, maps, x in frames])

    def adjoint(self, samples: Array) -> Array:
        """Return A^H y: images (sets, frames, *shape) from `samples` (coils, samples)."""
        frames = zip(self.samplers, self.maps, self.spans, strict=True)
        return np.stack(
            [combine_coils(maps, f.adjoint(samples[:, at])) for f, maps, at in frames], 1
        )

    def correction(self, images: Array, samples: Array, weights: Array) -> tuple[Array, Array]:
        """Return the gradient step A^H W (y - A x), and the squared error of each sample.

        The step has the shape of the `images` x. The errors are summed over the coils, and so are
        (samples,) like the `weights` W. `samples` y are (coils, samples). Adding the step to x
        brings it closer to the samples.
        """
        most_coils = max(_VALUES_AT_ONCE // math.prod(self.shape), 1)
        chunk_size = len(samples) if self.maps[0] is None else most_coils
        pieces = [
            (frame, slice(first, first + chunk_size))
            for frame in range(len(self.samplers))
            for first in range(0, len(samples), chunk_size)
        ]

        def corrected(frame: int, coils: slice) -> tuple[int, Array, Array]:
            """Return the `frame`, and these coils' part of its step and of its samples' errors."""
            sampler, maps, span = self.samplers[frame], self.maps[frame], self.spans[frame]
            maps = None if maps is None else maps[:, coils]
            residual = samples[coils, span] - sampler.forward(through_coils(maps, images[:, frame]))
            step = combine_coils(maps, sampler.adjoint(weights[span] * residual))
            return frame, step, energy(residual).sum(axis=0)

        steps, errors = np.zeros_like(images), np.zeros(len(weights), np.float32)
        count = paired_rows(len(pieces), most_coils // min(chunk_size, len(samples)))
        with portion(0):
            parts = map_rows(
                lambda batch: [corrected(*p) for p in pieces[batch]], len(pieces), count
            )
            for part in parts:
                for frame, step, squares in part:
                    steps[:, frame] += step
                    errors[self.spans[frame]] += squares
        return steps, errors
