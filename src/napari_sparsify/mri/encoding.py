"""How coil images of any dimension become their samples, on a grid or off it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import fft

from ..core.errors import optional
from ..core.runtime import checkpoint
from ..core.types import Array, Shape


class Sampler(Protocol):
    """A Fourier sampling operator F on (coils, *shape), with weights D: ||F^H D F|| <= 1."""

    @property
    def shape(self) -> Shape: ...

    @property
    def weights(self) -> Array: ...

    @property
    def radius(self) -> Array:
        """Each sample's distance from the centre, where 1 is the edge of k-space."""

    def forward(self, images: Array) -> Array: ...

    def adjoint(self, samples: Array) -> Array: ...


class GridSampler:
    """The centred, orthonormal FFT, at the mask's samples in C order."""

    def __init__(self, mask: Array) -> None:
        self.shape: Shape = mask.shape
        self._axes = range(1, mask.ndim + 1)
        sizes = np.array(mask.shape)[:, None]
        frequencies = np.array(np.nonzero(mask)) - sizes // 2
        # Indices and a phase ramp stand in for shifting whole arrays twice in each transform.
        self._places = np.ravel_multi_index(tuple(frequencies % sizes), mask.shape)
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

    def consistent_coil_images(self, images: Array, samples: Array) -> Array:
        """The coil images with the measured samples put back."""
        missed = self.sampler.weights * (samples - self.forward(images))
        return self.coil_images(images) + self.sampler.adjoint(missed)
