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

# In pixels: the Gaussian blurs that are tried on a frame's phase. Narrower ones follow a faster
# change, and mistake more of the noise for phase.
_WIDTHS = (32.0, 8.0, 4.0, 2.5, 1.6)
# In pixels: the blur on the phase of a single image, or of a series's reference frame.
_IMAGE_WIDTH = 4.0
# The reference frame is the brightest of the first and this many others.
_CANDIDATES = 6
# A frame's own phase must fit better than the reference's by this many standard deviations.
# Chance reaches 4, since the best of many ramps is taken.
_MIN_Z_SCORE = 5.0
# Between these signal-to-noise ratios, leftover noise ceases to set a denoised pixel's phase.
_STRONG_SNR = (1.5, 3.0)


def phase_of_planes(values: Array) -> Array:
    """Return the smooth phase of complex (..., rows, columns), as numbers of magnitude 1."""
    return unit_phase(ndimage.gaussian_filter(np.nan_to_num(values), _IMAGE_WIDTH, axes=PLANE))


@dataclass(frozen=True)
class FramePhases:
    """The smooth phase of each frame of a complex series, which is computed when it is asked for.

    Frames are compared with a bright reference frame, which cancels the fine detail of the phase
    that all frames share. The series is the first of the spanned `axes`. An `index` picks one
    movie by its position on the batch axes, and a `region` has a span for each spanned axis.
    """

    source: Source
    axes: Axes
    _references: dict[Shape, Array] = field(default_factory=dict)

    def _reference(self, index: Shape) -> Array:
        """Return the brightest of a few frames of a slice, as (1, 1, *axes of a frame)."""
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
        """Return the same phases for an `excerpt` of the slices at these `indices`.

        Their reference frames are read now, since those may lie outside the excerpt.
        """
        return FramePhases(excerpt, self.axes, {at: self._reference(at) for at in indices})

    def at(self, index: Shape, region: Region) -> Array:
        """Return the phase (1, frames, *axes) in a `region` of a slice, with magnitude 1.

        It is the reference's smooth phase, times each plane's own smooth difference from that where
        the difference is significant. Whole planes are read, so that a pixel gets the same phase in
        any region.
        """
        planes = (*region[1:-2], *whole(self.axes.spanned_shape[-2:]))
        reference = self._reference(index)[:, :, *planes]
        frames = self._read(index, (region[0], *planes))
        products = frames * reference.conj()
        for plane in products.reshape(-1, *products.shape[-2:]):
            best = _best_phase(plane)
            aligned = plane * best.conj()
            differs = (aligned - plane).real.sum() > _MIN_Z_SCORE * np.linalg.norm(aligned.imag)
            plane[...] = best if differs else 1
        return np.asarray((products * phase_of_planes(reference))[..., *region[-2:]])


def signal_phase(raw: Array, denoised: Array, deviation: Array) -> Array:
    """Return a phase that does not depend on a pixel's own noise, as numbers of magnitude 1.

    The part of `raw` along it therefore has no noise floor. It is the phase of `denoised` where
    that is strong, and elsewhere that of the raw pixels around. Both are complex (..., rows,
    columns), and `deviation` is the noise's standard deviation in each of the real and imaginary
    parts.
    """
    raw, denoised = np.nan_to_num(raw), np.nan_to_num(denoised)
    around = np.reshape(list(map(_best_phase, raw.reshape(-1, *raw.shape[-2:]))), raw.shape)
    strong = np.where(
        deviation > 0, smoothstep(np.abs(denoised) / (deviation + 1e-30), _STRONG_SNR), 1
    )
    return unit_phase(strong * unit_phase(denoised) + (1 - strong) * around)


def _best_phase(plane: Array) -> Array:
    """Return a complex plane's smooth phase, as numbers of magnitude 1.

    It is a linear ramp, times a blur of what the ramp leaves. The blur leaves out the 3×3 pixels at
    its centre, and has the width at which the rest best predict each pixel's phase.
    """
    plane = (plane / (np.abs(plane).max() or 1)).astype(np.complex64)
    peak = np.unravel_index(np.abs(fft.fft2(plane)).argmax(), plane.shape)
    turns = (np.arange(n) * at / n for n, at in zip(plane.shape, peak, strict=True))
    ramp = np.outer(*(np.exp(2j * np.pi * cycles).astype(np.complex64) for cycles in turns))
    plane = plane * ramp.conj()

    def from_surroundings(width: float) -> Array:
        # Zero filling correlates the noise of neighbours, so they are left out too.
        (rows, near_rows), (columns, near_columns) = (_blur(n, width) for n in plane.shape)
        return unit_phase(rows @ plane @ columns - near_rows @ plane @ near_columns)

    best = max(map(from_surroundings, _WIDTHS), key=lambda phase: float(np.vdot(phase, plane).real))
    return np.asarray(best * ramp)


@functools.lru_cache(maxsize=32)
def _blur(size: int, width: float) -> tuple[Array, Array]:
    """Return the (size, size) matrices of a Gaussian blur, and of its three central taps alone."""
    distance = np.abs(np.subtract.outer(*[np.arange(size)] * 2))
    weights = (np.exp(-0.5 * (distance / width) ** 2) * (distance < 5 * width)).astype(np.complex64)
    return weights, weights * (distance <= 1)
