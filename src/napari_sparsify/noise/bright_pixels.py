"""The noise in small bright objects, which are too rare for blocks to measure it.

Leaving their noise does a picture no harm, but an error bar needs it. Differences between
neighbouring pixels bound it from above. A low order is tight at sharp edges, and a high one in
smooth spots.
"""

import numpy as np
from scipy import ndimage, special

from ..core.algebra import MEDIAN_SQUARE
from ..core.types import Array
from .profile import NoiseProfile

# Bright pixels lie so many standard deviations of the noise above the base level,
_MIN_BRIGHTNESS = 3.0
# which is this quantile of the image.
_BASE_QUANTILE = 0.85
_DIFFERENCE_ORDERS = (1, 2, 3)
_MIN_PIXELS = 30
# A variance from the median of n overlapping differences has a relative error of this over √n.
_SCATTER = 2.8
# The differences replace the profile if they disagree with it by so many standard errors.
_MIN_Z_SCORE = 2.5


def correct_bright_variance(
    profile: NoiseProfile, raw: Array, denoised: Array, variance: Array
) -> Array:
    """Return the noise's `variance` at each pixel, corrected if it is wrong for the bright pixels.

    `raw` is the noisy image, and `variance` is what its `profile` predicts. Those two and
    `denoised` are (..., rows, columns). The corrected variance grows linearly with the intensity
    above the base level, as that of shot noise does. `variance` comes back unchanged if the profile
    has correlated noise, MRI magnitudes or repeated pixels, or if too few pixels are bright.
    """
    noisy = np.isfinite(raw) & (variance > 0)
    if profile.spectrum is not None or profile.coils or profile.repeats > 1 or not noisy.any():
        return variance
    level = np.quantile(denoised[noisy], _BASE_QUANTILE)
    base = np.quantile(variance[noisy], _BASE_QUANTILE)
    excess = np.where(noisy, np.maximum(denoised - level, 0), np.nan)
    least = _MIN_BRIGHTNESS * np.sqrt(base)
    if (count := np.count_nonzero(bright := excess > least)) < _MIN_PIXELS:
        return variance
    slope = max(min(_slope(raw, excess, base, least, order) for order in _DIFFERENCE_ORDERS), 0)
    if not np.isfinite(slope):
        return variance
    line = base + slope * excess
    disagreement = abs(np.log(line[bright].mean() / variance[bright].mean()))
    return (
        np.where(excess > 0, line, variance)
        if disagreement > _MIN_Z_SCORE * _SCATTER / count**0.5
        else variance
    )


def _slope(raw: Array, excess: Array, base: float, least: float, order: int) -> float:
    """Return the variance that each unit of `excess` adds to `base`, by differences of an `order`.

    `excess` is each pixel's denoised intensity above the base level, and `base` is the noise's
    variance at that level. The differences are those of `raw`, along both rows and columns. Only
    pixels with an excess over `least` count. The result is infinite if there are too few.
    """
    taps = special.binom(order, np.arange(order + 1)) * (-1.0) ** np.arange(order + 1)
    taps /= np.linalg.norm(taps)
    bright = excess > least
    for axis in (-2, -1):
        bright = ndimage.correlate1d(1.0 * ~bright, np.abs(taps), axis) == 0
        raw, excess = (
            ndimage.correlate1d(raw, taps, axis),
            ndimage.correlate1d(excess, taps**2, axis),
        )
    if np.count_nonzero(bright) < _MIN_PIXELS:
        return np.inf
    return float(np.median((raw[bright] ** 2 / MEDIAN_SQUARE - base) / excess[bright]))
