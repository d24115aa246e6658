"""The copies in which motion is estimated: frames that are downsampled and band-pass filtered.

Their contrast is evened out, so that no place and no frequency dominates. Otherwise one firing
cell, a lens's rim or a set of fringes would decide where a frame lies.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy import fft, ndimage

from ..core.types import PLANE, Array, Shape

# A copy has at most this many pixels. The key is the number of a frame's axes.
_MOST_PIXELS = {2: 2**16, 3: 2**18}
# In pixels: an axis that is shorter than this is not halved.
_SHORTEST_HALVED = 48
# In a copy's pixels: the standard deviations of the Gaussians that blur a copy, that give its
# illumination, and that average its local energy.
_FINE_BLUR = 0.55
_ILLUMINATION_BLUR = 2.0
_ENERGY_BLUR = 2.0
# A place's contrast is compressed from about this many times the energy of the median place.
_PLACE_KNEE = 2.0
# A frequency is attenuated from about this many times the power of a typical one.
_FREQUENCY_KNEE = 6.0
# At 0.5, which is full whitening, a lattice would keep nothing but its ends, which lie at the
# frame's edges.
_WHITENING_EXPONENT = 0.4


def reduced_shape(shape: Shape) -> Shape:
    """Return the shape of the copy of a frame of this `shape`, which has two or three axes."""
    sides = np.array([n // 2 if n >= _SHORTEST_HALVED else n for n in shape])
    while sides.prod() > _MOST_PIXELS[len(shape)]:
        sides = np.minimum(sides, fft.prev_fast_len(int(sides.max()) - 1, real=True))
    return tuple(sides.tolist())


@functools.lru_cache(maxsize=32)
def reducing(size: int, count: int, width: float = _FINE_BLUR) -> Array:
    """Return the matrix (count, size) that blurs an axis of `size` pixels and resamples it.

    Each of the `count` rows is a Gaussian whose standard deviation is `width` new pixels. It is cut
    off at four widths, so that a spike does not ring across the frame. The matrix is cached, so do
    not write to it.
    """
    distances = ((np.arange(size) + 0.5) * count / size - 0.5 - np.arange(count)[:, None]) / width
    rows = np.exp(-0.5 * np.minimum(distances**2, 16)) * (np.abs(distances) < 4)
    return np.asarray(rows / rows.sum(axis=1, keepdims=True), np.float32)


def reduced(planes: Array, sides: Shape, width: float = _FINE_BLUR) -> Array:
    """Blur planes (..., rows, columns), and resample them to (..., *sides).

    `width` is the blur's standard deviation in the new pixels. With their present `sides`, the
    planes are only blurred.
    """
    down, across = map(reducing, planes.shape[-2:], sides, (width, width))
    return np.asarray(down @ planes @ across.T)


@functools.lru_cache(maxsize=16)
def _illumination(size: int) -> Array:
    """Return the matrix (size, size) that smooths an axis by fitting a line around each pixel.

    A local mean would leave a slope as detail at the ends.
    """
    means, distances = (
        reducing(size, size, _ILLUMINATION_BLUR),
        np.arange(size) - np.arange(size)[:, None],
    )
    centre = np.sum(means * distances, axis=1, keepdims=True)
    spread = np.sum(means * (distances - centre) ** 2, axis=1, keepdims=True)
    return np.asarray(means * (1 - centre * (distances - centre) / spread), np.float32)


def detail_of(small: Array) -> Array:
    """Subtract the illumination from downsampled frames (frames, *axes), and even their contrast.

    The result has the same shape, and is divided by about its local RMS. `small` are frames that
    `reduced` has downsampled, and the result is their copies.
    """
    sides = small.shape[-2:]
    down, across = map(_illumination, sides)
    detail = small - down @ small @ across.T
    energy = reduced(detail * detail, sides, _ENERGY_BLUR)
    rows = energy[..., ::2, ::2].reshape(len(small), -1)
    # Single precision leaves a flat frame some detail, which must not be raised to full contrast.
    rounding = (1e-5 * np.abs(small).reshape(len(small), -1).mean(axis=1)) ** 2
    quiet = np.maximum(np.median(rows, axis=1), 1e-6 * rows.mean(axis=1) + rounding + 1e-30)
    energy += _PLACE_KNEE * quiet.reshape(-1, *[1] * (small.ndim - 1))
    return np.asarray(detail / np.sqrt(energy))


def flattening(sample: Array) -> Array:
    """Return the gains that partly whiten copies like the `sample` (frames, channels, *axes).

    They are for `flattened`, and broadcast against the half spectra of a copy's planes.
    """
    planes = sample.reshape(len(sample), sample.shape[1], -1, *sample.shape[-2:])
    power = np.mean(np.abs(fft.rfft2(planes)) ** 2, axis=(0, 2))
    # A few planes give a noisy spectrum, whose gains would favour whatever those lack.
    if math.prod(planes.shape[:3]) < 16 * planes.shape[1]:
        power = ndimage.uniform_filter(power, 3, axes=PLANE, mode=("wrap", "reflect"))
    typical = np.quantile(power, 0.6, axis=PLANE, keepdims=True) + 1e-30
    gains = (1 + power / typical / _FREQUENCY_KNEE) ** -_WHITENING_EXPONENT
    return np.asarray(gains.reshape(len(gains), *[1] * (sample.ndim - 4), *gains.shape[1:]), "f4")


def flattened(copies: Array, gains: Array) -> Array:
    """Filter copies (frames, channels, *axes) by `flattening` gains, so no frequency dominates."""
    return np.asarray(fft.irfft2(fft.rfft2(copies) * gains, copies.shape[-2:]))
