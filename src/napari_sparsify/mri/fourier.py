"""Centred, orthonormal Fourier transforms, and resizing about the centre."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import fft

from ..core.algebra import energy, unit_phase
from ..core.types import PLANE, Array, Shape

# The standard deviation of the Gaussian low-pass filter of `smooth_phase`, in cycles a pixel.
_PHASE_BANDWIDTH = 0.025


def to_kspace(image: Array, axes: Sequence[int] = PLANE) -> Array:
    """Transform an image to centred k-space along `axes`, by default the last two."""
    return np.asarray(
        fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes)
    )


def to_image(kspace: Array, axes: Sequence[int] = PLANE) -> Array:
    """Transform centred k-space to an image along `axes`. This is the inverse of `to_kspace`."""
    return np.asarray(
        fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, norm="ortho"), axes)
    )


def centre_span(size: int, kept: int) -> slice:
    """Select `kept` samples of an axis, such that its centre, size // 2, falls at kept // 2."""
    start = size // 2 - kept // 2
    return slice(start, start + kept)


def resize(array: Array, shape: Shape) -> Array:
    """Crop or zero-pad the last axes to `shape`, about their centres."""
    leading, old = array.shape[: -len(shape)], array.shape[-len(shape) :]
    common = np.minimum(old, shape).tolist()
    resized = np.zeros((*leading, *shape), array.dtype)
    before = (slice(None),) * len(leading)
    into, taken = (before + tuple(map(centre_span, sizes, common)) for sizes in (shape, old))
    resized[into] = array[taken]
    return resized


def root_sum_of_squares(coil_images: Array, axis: int = 0) -> Array:
    """Combine the coils along `axis` into one magnitude."""
    return np.asarray(np.sqrt(energy(coil_images).sum(axis=axis)))


def smooth_phase(images: Array) -> Array:
    """Return the low-pass phase of `images` (count, *shape), as complex numbers of magnitude 1.

    The result has their shape. All get the same filter, which is centred on the first one's echo.
    """
    axes = range(1, images.ndim)
    spectra = fft.fftn(images, axes=axes)
    # An echo that is off the centre gives a phase ramp, so the filter is centred on the echo.
    peak = np.unravel_index(np.abs(spectra[0]).argmax(), spectra.shape[1:])
    frequencies = [
        np.roll(fft.fftfreq(n).astype(np.float32), at if 2 < min(at, n - at) < n / 4 else 0)
        for n, at in zip(images.shape[1:], peak, strict=True)
    ]
    window = np.exp(-sum(f**2 for f in np.ix_(*frequencies)) / (2 * _PHASE_BANDWIDTH**2))
    return unit_phase(fft.ifftn(spectra * window, axes=axes))


def line_energy(array: Array, axis: int) -> Array:
    """Return the share of the `array`'s energy at each position along `axis`."""
    magnitude = np.nan_to_num(np.abs(array), posinf=0)
    magnitude /= magnitude.max() or 1.0
    others = tuple(other for other in range(array.ndim) if other != axis % array.ndim)
    totals = (magnitude * magnitude).sum(axis=others, dtype=np.float64)
    return np.asarray(totals / (totals.sum() or 1.0))


def middle_and_ends(array: Array, axis: int) -> tuple[float, float]:
    """Return the shares of the energy in the middle eighth of `axis`, and at its ends.

    The ends are a sixteenth each, so an even spread gives about 1/8 for both.
    """
    shares = line_energy(array, axis)
    span = centre_span(len(shares), len(shares) // 8 | 1)
    return float(shares[span].sum()), float(fft.fftshift(shares)[span].sum())


def corner_axes(kspace: Array, axes: Sequence[int]) -> tuple[int, ...]:
    """Return those `axes` whose zero frequency is at the ends, as an unshifted FFT leaves it."""
    shares = {axis: middle_and_ends(kspace, axis) for axis in axes}
    return tuple(axis for axis, (middle, ends) in shares.items() if ends > max(0.4, 5 * middle))


def radii(shape: Shape) -> Array:
    """Return each sample's distance from the centre of k-space of `shape`, where 1 is the edge."""
    places = np.ix_(*((np.arange(size) - size // 2) / (size / 2) for size in shape))
    return np.asarray(functools.reduce(np.hypot, places, np.zeros(())))
