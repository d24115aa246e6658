"""Uneven light that stays with the detector while the specimen moves through it.

Vignetting, a lens's rim and dust do that. On a bright haze, as in a one-photon movie, they can
change an ROI that follows its cell by more than the cell's own activity does.
"""

import numpy as np
from scipy import fft

from ..core.types import PLANE, Array
from .copies import reduced
from .shifts import grid_of, turns

# In pixels: the blur that leaves the light and takes out most of the specimen.
_COARSE = 8
# Of the coarse changes in registered frames. At a typical place, the light must cause this much.
_CAUSED = 0.2
# Where the frames hardly move, the specimen cannot be told from the light, and this favours that.
_RIDGE = 0.3
# Of the brightest light: the least that is taken to reach a place.
_DIMMEST = 0.05


def lighting_of(frames: Array, shifts: Array) -> Array | None:
    """The logarithm of the light at each pixel, or None unless it stays with the detector.

    The `frames` (frames, colours, rows, columns) have these `shifts` (frames, 2), in pixels. The
    light is their mean, without the specimen that least squares finds in how they differ from that.
    """
    sides = frames.shape[-2:]
    if min(sides) < 8 * _COARSE or not _stays_with_detector(frames, shifts):
        return None
    frames = _equally_bright(frames)
    mean, grid = frames.mean(axis=0), grid_of(sides)
    light = np.maximum(mean, _DIMMEST * np.quantile(mean, 0.99))
    gathered = blur = np.zeros(())
    for frame, shift in zip(frames, shifts, strict=True):
        to_rest = turns(shift[None], sides)[0, 0] / len(frames)
        gathered, blur = (
            gathered + to_rest * fft.rfft2((frame - mean) / light, grid),
            blur + to_rest,
        )
    specimen = fft.irfft2(gathered * blur.conj() / (1 - np.abs(blur) ** 2 + _RIDGE), grid)
    return np.asarray(np.log(light) - specimen[..., : sides[0], : sides[1]], np.float32)


def _stays_with_detector(frames: Array, shifts: Array) -> bool:
    """Whether the coarse brightness is steadier as it was recorded than it would be at rest."""
    sides = tuple(2 * n // _COARSE for n in frames.shape[-2:])
    coarse = reduced(frames, sides, 2.0)
    slopes = np.gradient(coarse.mean(axis=0), *np.divide(frames.shape[-2:], sides), axis=PLANE)
    # Near an edge, the blur's own weights stay with the detector.
    inner = [own[..., 3:-3, 3:-3] for own in (coarse, coarse + np.tensordot(shifts, slopes, 1))]
    if min(own.mean(axis=(1, 2, 3)).min() for own in inner) <= 0:
        return False
    unmoved, at_rest = (_equally_bright(own).var(axis=0) + 1e-30 for own in inner)
    return bool(np.median(unmoved / at_rest) < 1 - _CAUSED)


def _equally_bright(frames: Array) -> Array:
    """Without bleaching and flicker."""
    brightness = frames.mean(axis=(1, 2, 3), keepdims=True)
    return np.asarray(frames * (brightness.mean() / brightness))
