"""Faint spots that are in one frame only, such as fast vesicles. No other frame vouches for them.

One by itself cannot be told from noise. But noise has as many dips as peaks, so where one kind far
outnumbers the other, those are real and get their light back.
"""

import numpy as np
from scipy import ndimage

from ..core.algebra import ramp
from ..core.types import PLANE, Array

# In pixels, and in frames: a spot's width, and how far away it must be missing.
_WIDTH, _AWAY = 1.3, 3
# In deviations of the noise: the spots that are counted, and those that then get their light.
_COUNTED, _RESTORED = (3.0, 3.8), (1.5, 4.5)
# How many times as common as those of the other sign they must be.
_COMMONER = (1.3, 1.7)


def lost_flashes(noisy: Array, denoised: Array, variance: Array) -> Array:
    """What to add to `denoised`. All are (components, frames, *axes)."""
    count = noisy.shape[1]
    frames = np.pad(np.arange(count), 2 * _AWAY, "reflect")
    a, b, c = (denoised[:, frames[at * _AWAY :][:count]] for at in (1, 3, 4))
    # Their median, so that a spot in one of those frames makes no dip in this one.
    around = np.clip(c, np.minimum(a, b), np.maximum(a, b))
    # The blur is a spot of length 1 / `gain`.
    gain = np.float32(2 * np.sqrt(np.pi) * _WIDTH)
    sizes = _blurred(noisy - around) * gain / np.sqrt(_blurred(variance))
    peaks = np.abs(sizes) >= ndimage.maximum_filter(np.abs(sizes), 5, axes=PLANE)
    sizes = sizes[peaks]
    bright, dark = (ramp(sign * sizes, _COUNTED).sum() + 5 for sign in (1, -1))
    marks = ramp(np.abs(sizes), _RESTORED) * ramp(
        np.where(sizes > 0, bright / dark, dark / bright), _COMMONER
    )
    found = np.zeros_like(noisy)
    if not marks.any():
        return found
    found[peaks] = marks * _blurred(noisy - denoised)[peaks] * gain**2
    return _blurred(found)


def _blurred(planes: Array) -> Array:
    return np.asarray(ndimage.gaussian_filter(planes, _WIDTH, axes=PLANE, truncate=3))
