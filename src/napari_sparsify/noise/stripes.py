"""Stripes: an offset for each row or column, from a camera's amplifiers.

A specimen has lines too. Offsets are on every line, from one end to the other, and each is
independent of the next. That much only makes them suspect. They are noise if they change between
frames, or are the same in the picture's dark parts as in its bright ones.

The functions work on columns: for rows, transpose the plane. Each takes a `plane` (rows, columns)
with no NaN, and the mask of its `valid` pixels.
"""

import numpy as np
from scipy import fft, ndimage

from ..core.algebra import MEDIAN_SQUARE, smoothstep
from ..core.types import Array

# Patterns are sought only in planes with at least so many pixels along each side.
LEAST_SIDE = 48
# The weakest pattern that counts, in standard deviations of the other noise. A weaker one costs
# less than removing it would.
WEAKEST = 0.1
# Columns are cut into so many parts, which must all have the same offsets.
_PARTS = 3
# Offsets are alike in dark and bright parts if their sizes are within this factor. A shadow or a
# line of the specimen is in proportion to the light.
_MAX_DARK_BRIGHT_RATIO = 1.25
# To have such parts, the picture must vary along the lines by so many standard deviations of noise.
_MIN_CONTRAST = 0.4


def quiet_weights(departure: Array, valid: Array) -> Array:
    """Return a weight for each pixel, which falls with the local mean square of `departure`.

    All arrays are (rows, columns). Pixels that are not `valid` get 0.
    """
    energy = np.abs(ndimage.uniform_filter(departure**2, 9))
    return np.asarray(valid / (energy + 0.1 * np.median(energy[::4, ::4][valid[::4, ::4]]) + 1e-20))


def _column_means(values: Array, weights: Array) -> Array:
    """Return the weighted mean down each column, as (columns,). It is 0 with no weight."""
    return np.asarray((weights * values).sum(axis=0) / (weights.sum(axis=0) + 1e-20))


def measure_stripes(plane: Array, valid: Array) -> float:
    """Return the standard deviation of the columns' offsets, or 0 if the plane has no stripes."""
    curvature = np.diff(plane, 2) / np.float32(np.sqrt(6))
    # The other noise is measured between neighbours along a column, which share its offset.
    along = np.diff(curvature, axis=0) ** 2 / 2
    noise = np.median(along[::3, ::3][valid[1::3, 2::3]]) / MEDIAN_SQUARE
    if noise == 0:
        return 0.0
    # Pixels count for less where their curvature is far beyond that noise.
    weights = valid[:, 1:-1] / (1 + (curvature / np.float32(4 * np.sqrt(noise))) ** 2)
    pieces = zip(*(np.array_split(values, _PARTS) for values in (curvature, weights)), strict=True)
    means = np.array([_column_means(*piece) for piece in pieces])
    means = means[:, means.all(axis=0)]
    if (count := means.shape[1]) < LEAST_SIDE / 2:
        return 0.0
    # The parts must agree, both line by line and frequency by frequency. Medians are compared, so
    # that neither a few lines nor a few frequencies count.
    transfer = np.sin(np.pi / 2 * np.arange(count) / count)[count // 2 :] ** 2 * 4 / np.sqrt(6)
    spectrum = fft.dct(means * np.hanning(count) / np.sqrt(0.375), norm="ortho")[:, count // 2 :]
    for parts in (means, spectrum / transfer):
        others = np.roll(parts, 1, axis=0)
        same, apart = (np.median((parts + sign * others) ** 2, axis=1) for sign in (1, -1))
        if np.any(same < apart * (1 + 22 / np.sqrt(count))):
            return 0.0
    if np.median(same - apart) / 4 / MEDIAN_SQUARE < WEAKEST**2 * noise:
        return 0.0
    offsets = _integrated(_column_means(np.diff(plane), valid[:, 1:]))[len(plane.T) // 5 :]
    powers = [np.median(band**2) for band in np.array_split(offsets, _PARTS)]
    if powers[0] > min(powers) * np.exp(0.5 + 14 / np.sqrt(len(offsets))):
        return 0.0  # The lines are wider than a pixel.
    return float(np.sqrt(np.median(offsets[len(offsets) // 6 :] ** 2) / MEDIAN_SQUARE))


def cross_dark_parts(plane: Array, valid: Array) -> bool:
    """True if the columns have dark and bright parts, with the same offsets in both.

    That is the evidence that stripes are the detector's. A plane with too little contrast to tell
    gives False.
    """
    picture = ndimage.uniform_filter(plane - _column_means(plane, valid), 7)
    noise = np.sqrt(np.median(np.diff(plane, axis=0)[valid[1:]] ** 2) / MEDIAN_SQUARE / 2)
    if picture[valid].std() < _MIN_CONTRAST * noise:
        return False
    curvature = np.diff(plane, 2)
    bright = (picture > np.median(picture, axis=0))[:, 1:-1]
    weights = quiet_weights(curvature - _column_means(curvature, valid[:, 1:-1]), valid[:, 1:-1])
    # Offsets from the even rows are compared with those from the odd, whose noise is independent.
    whole = _column_means(curvature[::2], weights[::2])
    sizes = [
        whole @ _column_means(curvature[1::2], (weights * part)[1::2]) for part in (bright, ~bright)
    ]
    return bool(max(sizes) < _MAX_DARK_BRIGHT_RATIO * min(sizes))


def _integrated(steps: Array) -> Array:
    """Return the DCT of the values that start at 0 and have these `steps` between them."""
    return np.asarray(fft.dct(np.r_[0, np.cumsum(steps)], norm="ortho"))


def column_offsets(plane: Array, valid: Array, deviation: float) -> Array:
    """Estimate each column's offset in a plane, as (columns,) with a mean of 0, to subtract.

    The estimate is a Wiener filter's, for offsets with a standard deviation of `deviation` in the
    plane's units. It fades to 0 if this plane shows no stripes.
    """
    steps, valid = np.diff(plane), valid[:, 1:] & valid[:, :-1]
    if not valid[::4, ::4].any():
        return np.zeros(plane.shape[1], np.float32)
    departure = steps - _column_means(steps, valid)
    weights = quiet_weights(departure, valid)
    # This is the variance that the other noise alone gives each column's mean.
    chance = np.median(((weights * departure) ** 2).sum(0) / (weights.sum(0) ** 2 + 1e-30)) / 2
    steps = _column_means(steps, weights)
    # A step that offsets cannot explain is a line or an edge of the specimen.
    steps *= np.clip(5 - np.abs(steps) / (np.sqrt(2) * deviation), 0, 1)
    spectrum = _integrated(steps)
    spectrum[0] = 0
    # A plane that has no stripes loses nothing.
    measured = np.median(spectrum[len(spectrum) // 3 :] ** 2) / MEDIAN_SQUARE
    variance = deviation**2 * smoothstep(measured / (chance + deviation**2 / 8), (1.3, 2.6))
    # All that a frequency has beyond the offsets' share is the specimen.
    power = ndimage.gaussian_filter1d(np.minimum(spectrum**2, (9 * deviation) ** 2), 6)
    power = np.maximum(np.maximum(power, spectrum**2 / 9) / 1.3, deviation**2)
    return np.asarray(fft.idct(spectrum * variance / power, norm="ortho"))
