"""Coarser scales, which see the low-frequency noise that a small patch cannot."""

import numpy as np
from scipy import fft

from ..core.resampling import resampled
from ..core.types import PLANE, Array


def _padded_to_even(image: Array) -> Array:
    spare = [(0, 0)] * (image.ndim - 2) + [(0, size % 2) for size in image.shape[-2:]]
    return np.pad(image, spare, "symmetric")


def coarser(image: Array, variance: Array) -> tuple[Array, Array]:
    """Return an `image` (..., rows, columns) at half the resolution, and its noise's variance.

    Only the last two axes are halved, and odd sizes are rounded up. White noise stays white, at a
    quarter of the `variance`, which is given for each pixel.
    """
    variance = _padded_to_even(variance)
    variance = variance[..., ::2, :] + variance[..., 1::2, :]
    variance = (variance[..., ::2] + variance[..., 1::2]) / 16
    return resampled(_padded_to_even(image), variance.shape[-2:]), variance


def merge(fine: Array, coarse: Array, reach: float) -> Array:
    """Return `fine` (..., rows, columns) with its low frequencies taken from `coarse`.

    `coarse` has the shape that `coarser` gives. Its share fades out smoothly so that nothing rings,
    and is zero at `reach` times its highest frequency along an axis.
    """
    rows, columns = coarse.shape[-2:]
    radius = np.hypot(*np.ix_(*(np.arange(n, dtype=np.float32) / n for n in (rows, columns))))
    blend = np.cos(np.pi / 2 * np.minimum(radius / reach, 1)) ** 2
    spectrum = fft.dctn(_padded_to_even(fine), axes=PLANE, norm="forward")
    low = spectrum[..., :rows, :columns]
    low += blend * (fft.dctn(coarse, axes=PLANE, norm="forward") - low)
    merged = fft.idctn(spectrum, axes=PLANE, norm="forward")
    return np.asarray(merged[..., : fine.shape[-2], : fine.shape[-1]])
