"""The smooth phase that each frame of a complex series has of its own, as diffusion's volumes do.

With it taken out, the frames differ only as their magnitudes do, so that few atoms describe them.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import numpy as np
from scipy import fft, ndimage

from ..core.algebra import smoothstep, unit_phase
from ..core.axes import Axes
from ..core.slices import read_slice, sample_items, whole
from ..core.types import PLANE, Array, Region, Shape, Source

# In pixels. Narrower ones follow a rougher phase, and take more of the noise for it.
_WIDTHS = (32.0, 8.0, 4.0, 2.5, 1.6)
_STILL_WIDTH = 4.0
_CANDIDATES = 6
# In deviations of its noise: by how much a frame's own phase must fit better than the reference's.
# Chance reaches 4, since the best of many ramps is taken.
_SIGNIFICANT = 5.0
# In deviations of the noise: from here on, leftover noise does not set a result's phase.
_STRONG = (1.5, 3.0)


def phase_of_planes(values: Array) -> Array:
    """Of each plane, as unit numbers."""
    return unit_phase(ndimage.gaussian_filter(np.nan_to_num(values), _STILL_WIDTH, axes=PLANE))


@dataclass(frozen=True)
class FramePhases:
    """They are measured against a bright frame, which cancels the scene's own rough phase."""

    source: Source
    axes: Axes
    _references: dict[Shape, Array] = field(default_factory=dict)

    def _reference(self, index: Shape) -> Array:
        """The brightest of a few frames of a slice, as (1, 1, *axes)."""
        if index not in self._references:
            count, *depth = self.axes.spanned_shape[:-2]
            middle = (slice(n // 2, n // 2 + 1) for n in depth)
            plane = (*middle, *whole(self.axes.spanned_shape[-2:]))
            spans = [slice(at, at + 1) for at in (0, *sample_items(range(count), _CANDIDATES))]
            brightest = max(spans, key=lambda span: np.sum(abs(self._read(index, (span, *plane)))))
            frame = whole(self.axes.spanned_shape[1:])
            self._references[index] = self._read(index, (brightest, *frame))
        return self._references[index]

    def _read(self, index: Shape, region: Region) -> Array:
        return np.nan_to_num(read_slice(self.source, self.axes, index, region))

    def with_source(self, excerpt: Source, indices: list[Shape]) -> FramePhases:
        """For some frames of the slices at these `indices`, whose references may lie elsewhere."""
        return FramePhases(excerpt, self.axes, {at: self._reference(at) for at in indices})

    def at(self, index: Shape, region: Region) -> Array:
        """As unit numbers. Whole planes are read, so that any region gets the same."""
        planes = (*region[1:-2], *whole(self.axes.spanned_shape[-2:]))
        first, frames = (
            self._reference(index)[:, :, *planes],
            self._read(index, (region[0], *planes)),
        )
        products = frames * first.conj()
        for plane in products.reshape(-1, *products.shape[-2:]):
            best = _best_phase(plane)
            aligned = plane * best.conj()
            is_own = (aligned - plane).real.sum() > _SIGNIFICANT * np.linalg.norm(aligned.imag)
            plane[...] = best if is_own else 1
        return np.asarray((products * phase_of_planes(first))[..., *region[-2:]])


def signal_phase(raw: Array, denoised: Array, deviation: Array) -> Array:
    """A phase that owes nothing to a pixel's own noise, so that the part along it has no floor."""
    raw, denoised = np.nan_to_num(raw), np.nan_to_num(denoised)
    around = np.reshape(list(map(_best_phase, raw.reshape(-1, *raw.shape[-2:]))), raw.shape)
    strong = np.where(deviation > 0, smoothstep(np.abs(denoised) / (deviation + 1e-30), _STRONG), 1)
    return unit_phase(strong * unit_phase(denoised) + (1 - strong) * around)


def _best_phase(plane: Array) -> Array:
    """A ramp, and then the width at which the others around a pixel best predict its phase."""
    plane = (plane / (np.abs(plane).max() or 1)).astype(np.complex64)
    peak = np.unravel_index(np.abs(fft.fft2(plane)).argmax(), plane.shape)
    turns = (np.arange(n) * at / n for n, at in zip(plane.shape, peak, strict=True))
    tilt = np.outer(*(np.exp(2j * np.pi * own).astype(np.complex64) for own in turns))
    plane = plane * tilt.conj()

    def others(width: float) -> Array:
        # Zero filling correlates the noise of neighbours, so they are left out too.
        (rows, near_rows), (columns, near_columns) = (_blur(n, width) for n in plane.shape)
        return unit_phase(rows @ plane @ columns - near_rows @ plane @ near_columns)

    best = max(map(others, _WIDTHS), key=lambda own: float(np.vdot(own, plane).real))
    return np.asarray(best * tilt)


@functools.lru_cache(maxsize=32)
def _blur(size: int, width: float) -> tuple[Array, Array]:
    """A Gaussian blur along one axis, and its part from a pixel and its two neighbours."""
    apart = np.abs(np.subtract.outer(*[np.arange(size)] * 2))
    weights = (np.exp(-0.5 * (apart / width) ** 2) * (apart < 5 * width)).astype(np.complex64)
    return weights, weights * (apart <= 1)
