"""The small copies of frames in which motion is looked for.

No place and no frequency may outvote the rest of a copy. Otherwise one firing cell, a lens's rim or
a set of fringes would decide where a frame lies.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy import fft, ndimage

from ..core.types import PLANE, Array, Shape

# A copy has at most this many pixels, by the axes of a frame.
_MOST_PIXELS = {2: 2**16, 3: 2**18}
# No shorter axis is made smaller.
_LEAST_REDUCED = 48
# In a copy's pixels: the Gaussians whose difference it holds, and the one of its local energy.
_FINE, _COARSE, _LOCAL = 0.55, 2.0, 2.0
# The most energy that a place has over a quiet one, and that a frequency has over a typical one.
_LOUDEST_PLACE = 2.0
_LOUDEST_FREQUENCY = 6.0
# At 0.5 a lattice would keep nothing but its ends, which lie at the frame's edges.
_FLATNESS = 0.4


def reduced_shape(shape: Shape) -> Shape:
    """That of the copies of frames of this `shape`."""
    sides = np.array([n // 2 if n >= _LEAST_REDUCED else n for n in shape])
    while sides.prod() > _MOST_PIXELS[len(shape)]:
        sides = np.minimum(sides, fft.prev_fast_len(int(sides.max()) - 1, real=True))
    return tuple(sides.tolist())


@functools.lru_cache(maxsize=32)
def reducing(size: int, count: int, width: float = _FINE) -> Array:
    """(count, size): an axis's means under Gaussians, whose `width` is in the new pixels.

    They end at four widths, so that a spike does not ring across the frame.
    """
    distances = ((np.arange(size) + 0.5) * count / size - 0.5 - np.arange(count)[:, None]) / width
    rows = np.exp(-0.5 * np.minimum(distances**2, 16)) * (np.abs(distances) < 4)
    return np.asarray(rows / rows.sum(axis=1, keepdims=True), np.float32)


def reduced(planes: Array, sides: Shape, width: float = _FINE) -> Array:
    """Planes (..., rows, columns), blurred and resampled to these two `sides`."""
    down, across = map(reducing, planes.shape[-2:], sides, (width, width))
    return np.asarray(down @ planes @ across.T)


@functools.lru_cache(maxsize=16)
def _illumination(size: int) -> Array:
    """Rows that fit a line around each pixel. A mean would leave a slope as detail at the ends."""
    means, distances = reducing(size, size, _COARSE), np.arange(size) - np.arange(size)[:, None]
    centre = np.sum(means * distances, axis=1, keepdims=True)
    spread = np.sum(means * (distances - centre) ** 2, axis=1, keepdims=True)
    return np.asarray(means * (1 - centre * (distances - centre) / spread), np.float32)


def detail_of(small: Array) -> Array:
    """Reduced frames (frames, *axes) less their illumination, with an even contrast all over."""
    sides = small.shape[-2:]
    down, across = map(_illumination, sides)
    detail = small - down @ small @ across.T
    energy = reduced(detail * detail, sides, _LOCAL)
    rows = energy[..., ::2, ::2].reshape(len(small), -1)
    # Single precision leaves a flat frame some detail, which must not be raised to full contrast.
    rounding = (1e-5 * np.abs(small).reshape(len(small), -1).mean(axis=1)) ** 2
    quiet = np.maximum(np.median(rows, axis=1), 1e-6 * rows.mean(axis=1) + rounding + 1e-30)
    energy += _LOUDEST_PLACE * quiet.reshape(-1, *[1] * (small.ndim - 1))
    return np.asarray(detail / np.sqrt(energy))


def flattening(sample: Array) -> Array:
    """Gains for the half spectra of copies (frames, channels, *axes), which `flattened` takes."""
    planes = sample.reshape(len(sample), sample.shape[1], -1, *sample.shape[-2:])
    power = np.mean(np.abs(fft.rfft2(planes)) ** 2, axis=(0, 2))
    # A few planes give a noisy spectrum, whose gains would favour whatever those lack.
    if math.prod(planes.shape[:3]) < 16 * planes.shape[1]:
        power = ndimage.uniform_filter(power, 3, axes=PLANE, mode=("wrap", "reflect"))
    typical = np.quantile(power, 0.6, axis=PLANE, keepdims=True) + 1e-30
    gains = (1 + power / typical / _LOUDEST_FREQUENCY) ** -_FLATNESS
    return np.asarray(gains.reshape(len(gains), *[1] * (sample.ndim - 4), *gains.shape[1:]), "f4")


def flattened(copies: Array, gains: Array) -> Array:
    """Copies (frames, channels, *axes) in which no frequency dominates."""
    return np.asarray(fft.irfft2(fft.rfft2(copies) * gains, copies.shape[-2:]))
