"""How coil images of any dimension become their samples, on a grid or off it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import fft

from ..core.algebra import energy, row_energy
from ..core.errors import optional
from ..core.runtime import checkpoint, map_rows, paired_rows, parallel_map, portion
from ..core.types import Array, Shape
from .calibration import is_regular
from .fourier import smooth_phase

# Of coil images. More leave the cache, and fewer are not worth a thread.
_VALUES_AT_ONCE = 2**17
_COMPARED_FRAMES = 12
# The acceleration along one axis beyond which ordinary coils leave the copies in doubt.
_UNFOLDED_BY_COILS = 3.5


class Sampler(Protocol):
    """A Fourier sampling operator F on (coils, *shape), with weights D: ||F^H D F|| <= 1."""

    @property
    def shape(self) -> Shape: ...

    @property
    def weights(self) -> Array: ...

    @property
    def radius(self) -> Array:
        """Each sample's distance from the centre, where 1 is the edge of k-space."""

    @property
    def frequencies(self) -> Array:
        """A number for each sample that tells it from those at other places."""

    def forward(self, images: Array) -> Array: ...

    def adjoint(self, samples: Array) -> Array: ...


class GridSampler:
    """The centred, orthonormal FFT, at the mask's samples in C order."""

    def __init__(self, mask: Array) -> None:
        self.mask, self.shape = mask, mask.shape
        self._axes = range(1, mask.ndim + 1)
        sizes = np.array(mask.shape)[:, None]
        frequencies = np.array(np.nonzero(mask)) - sizes // 2
        # Indices and a phase ramp stand in for shifting whole arrays twice in each transform.
        self.frequencies = self._places = np.ravel_multi_index(
            tuple(frequencies % sizes), mask.shape
        )
        turns = (frequencies * (sizes // 2) / sizes).sum(axis=0)
        self._ramp = np.exp(2j * np.pi * turns).astype(np.complex64)
        self.weights: Array = np.ones(len(self._places), np.float32)
        self.radius: Array = np.linalg.norm(2 * frequencies / sizes, axis=0)

    def forward(self, images: Array) -> Array:
        spectra = fft.fftn(images, axes=self._axes, norm="ortho").reshape(len(images), -1)
        return np.asarray(spectra.take(self._places, axis=1) * self._ramp)

    def adjoint(self, samples: Array) -> Array:
        spectra = np.zeros((len(samples), *self.shape), np.complex64)
        for spectrum, values in zip(spectra, samples * self._ramp.conj(), strict=True):
            spectrum.reshape(-1)[self._places] = values
        return np.asarray(fft.ifftn(spectra, axes=self._axes, norm="ortho", overwrite_x=True))


class TrajectorySampler:
    """The non-uniform FFT at `trajectory` (samples, axes), in cycles a pixel. Up to 3D."""

    def __init__(self, trajectory: Array, shape: Shape, density: Array | None = None) -> None:
        finufft = optional("finufft", "mri")
        self._spread, self._sample = (getattr(finufft, f"nufft{len(shape)}d{n}") for n in (1, 2))
        self.shape = shape
        self._points = [np.ascontiguousarray(2 * np.pi * k, np.float32) for k in trajectory.T]
        self.frequencies: Array = trajectory[:, 0] + 1j * trajectory[:, -1]
        self._scale = np.float32(np.prod(shape) ** -0.5)
        self.radius: Array = 2 * np.linalg.norm(trajectory, axis=1)
        areas = self._sample_areas()
        if density is not None:
            # Our areas level off at one cell, so only dense samples can give the weights a scale.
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
        """The k-space area of each sample in grid cells, by Pipe and Menon's iteration."""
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
        image = np.random.default_rng(0).standard_normal((1, *self.shape)).astype(np.complex64)
        for _ in range(10):
            image = self.adjoint(weights * self.forward(image / np.linalg.norm(image)))
        return np.float32(1.05 * np.linalg.norm(image))


@dataclass(frozen=True)
class Encoding:
    """A = F S: images (maps, *shape) to samples (coils, samples).

    `maps` is (maps, coils, *shape), with orthogonal vectors of length at most 1 at each pixel.
    Without maps, each coil is its own image.
    """

    sampler: Sampler
    maps: Array | None = None

    @property
    def weights(self) -> Array:
        return self.sampler.weights

    @property
    def radius(self) -> Array:
        return self.sampler.radius

    def coil_images(self, images: Array) -> Array:
        if self.maps is None:
            return images
        return np.asarray(sum(s * image for s, image in zip(self.maps, images, strict=True)))

    def combine(self, coil_images: Array) -> Array:
        if self.maps is None:
            return coil_images
        conjugate = coil_images.conj()
        return np.stack([(s * conjugate).sum(axis=0).conj() for s in self.maps])

    def forward(self, images: Array) -> Array:
        return self.sampler.forward(self.coil_images(images))

    def adjoint(self, samples: Array) -> Array:
        return self.combine(self.sampler.adjoint(samples))

    def start(self, samples: Array, weights: Array) -> Array:
        return self.adjoint(weights * samples)

    def phase_of(self, images: Array) -> Array:
        return smooth_phase(images)

    def correction(self, images: Array, samples: Array, weights: Array) -> tuple[Array, Array]:
        def of_coils(span: slice) -> tuple[Array, Array]:
            own = self if self.maps is None else Encoding(self.sampler, self.maps[:, span])
            missed = samples[span] - own.forward(images)
            return own.adjoint(weights * missed), energy(missed).sum(axis=0)

        count = len(samples) if self.maps is None else max(_VALUES_AT_ONCE // images[0].size, 1)
        with portion(0):
            parts = map_rows(of_coils, len(samples), count)
            step, errors = next(parts)
            for more, further in parts:
                step += more
                errors += further
        return step, errors


def _are_alike(samplers: Sequence[Sampler]) -> bool:
    """Whether frames have the same samples, but for a few that were spikes."""
    first, *others = (sampler.frequencies for sampler in samplers[:_COMPARED_FRAMES])
    return all(np.isin(first, other).sum() > 0.98 * len(first) for other in others)


def interleaves(samplers: Sequence[Sampler]) -> bool:
    """Whether frames take turns on a regular lattice. Each then folds into exact copies."""
    usual = sorted(samplers, key=lambda own: len(own.weights))[len(samplers) // 2]
    return isinstance(usual, GridSampler) and is_regular(usual.mask) and not _are_alike(samplers)


class SeriesEncoding:
    """Images (maps, frames, *shape) to the samples of all frames, one frame after another."""

    def __init__(self, frames: Sequence[Encoding]) -> None:
        self.frames, self.maps = frames, frames[0].maps
        self.weights = np.concatenate([frame.weights for frame in frames])
        self.radius = np.concatenate([frame.radius for frame in frames])
        ends = np.cumsum([0, *(len(frame.weights) for frame in frames)]).tolist()
        samplers = [frame.sampler for frame in frames]
        self.repeats_its_samples, self.interleaves = _are_alike(samplers), interleaves(samplers)
        self._spans = list(map(slice, ends, ends[1:]))

    @property
    def acceleration(self) -> float:
        return len(self.frames) * math.prod(self.frames[0].sampler.shape) / len(self.weights)

    @property
    def stays_folded(self) -> bool:
        """Whether it interleaves by more than coils can undo without help from other frames."""
        coils = 1 if self.maps is None else self.maps.shape[1]
        return self.interleaves and self.acceleration > min(_UNFOLDED_BY_COILS, coils - 0.5)

    def start(self, samples: Array, weights: Array) -> Array:
        """Interleaved frames borrow what they lack from their neighbours, and so have no copies."""
        if not self.interleaves:
            return self.adjoint(weights * samples)
        frames = np.arange(len(self.frames))
        apart = np.abs(frames[:, None] - frames) / self.acceleration
        return self._pooled(samples, weights, np.maximum(1 - apart, 1e-3) * (apart < 2))

    def mean_correction(self, images: Array, samples: Array) -> Array:
        """One image for all frames on a grid, which puts the time average of their samples back."""
        found = [frame.forward(images[:, n]) for n, frame in enumerate(self.frames)]
        return self._pooled(samples - np.hstack(found), self.weights, np.ones((1, len(found))))

    def _pooled(self, samples: Array, weights: Array, shares: Array) -> Array:
        """For each row of the frames' `shares`, the image of their weighted mean k-space."""
        whole = Encoding(GridSampler(np.ones(self.frames[0].sampler.shape, bool)), self.maps)
        order = np.argsort(whole.sampler.frequencies)

        def pooled(row: Array) -> Array:
            sums, total = np.zeros((len(samples), len(order)), np.complex64), np.zeros(len(order))
            for number in np.flatnonzero(row).tolist():
                span, places = self._spans[number], order[self.frames[number].sampler.frequencies]
                own = weights[span] * float(row[number])
                sums[:, places] += own * samples[:, span]
                total[places] += own
            return whole.adjoint(sums / np.maximum(total, 1e-9).astype(np.float32))

        with portion(0):
            return np.stack(list(parallel_map(pooled, shares)), axis=1)

    def phase_of(self, images: Array) -> Array:
        """The brightest frame's serves all, since how theirs differ is what a prior learns."""
        brightest = row_energy(images[0].reshape(len(self.frames), -1)).argmax()
        return np.asarray(smooth_phase(images[:, brightest])[:, None])

    def adjoint(self, samples: Array) -> Array:
        pairs = zip(self.frames, self._spans, strict=True)
        return np.stack([frame.adjoint(samples[:, span]) for frame, span in pairs], axis=1)

    def correction(self, images: Array, samples: Array, weights: Array) -> tuple[Array, Array]:
        def of_frames(some: slice) -> list[tuple[Array, Array]]:
            return [
                self.frames[n].correction(images[:, n], samples[:, span], weights[span])
                for n, span in list(enumerate(self._spans))[some]
            ]

        count = paired_rows(len(self.frames), _VALUES_AT_ONCE // (len(samples) * images[0, 0].size))
        with portion(0):
            parts = itertools.chain(*map_rows(of_frames, len(self.frames), count))
        steps, errors = zip(*parts, strict=True)
        return np.stack(steps, axis=1), np.concatenate(errors)
