"""Uneven light that stays with the detector while the specimen moves through it.

Vignetting, a lens's rim and dust do that. On a bright haze, as in a one-photon movie, they can
change an ROI that follows its cell by more than the cell's own activity does.
"""

import numpy as np
from scipy import fft

from ..core.types import PLANE, Array
from .copies import reduced
from .shifts import padded_shape, phase_ramps

# In pixels: the blur that leaves the light and takes out most of the specimen.
_LIGHT_BLUR = 8
# At a typical place, the light must cause this share of the coarse changes in registered frames.
_LEAST_CAUSED_SHARE = 0.2
# Where the frames hardly move, the specimen cannot be told from the light. This regularisation then
# favours the light.
_RIDGE = 0.3
# Every place is taken to get at least this share of the brightest light.
_DIMMEST = 0.05


def lighting_of(frames: Array, shifts: Array) -> Array | None:
    """Return the logarithm of the light at each pixel, as (colours, rows, columns).

    The `frames` (frames, colours, rows, columns) are as recorded, and have these `shifts` (frames,
    2) in pixels. The light is their mean without the specimen, which least squares finds from how
    the frames differ from that mean. Returns None if the frames are too small, or if their uneven
    brightness does not stay with the detector. A shift is how much further down and across a frame
    shows the specimen than the registered movie does. Only differences of the result between pixels
    have a meaning.
    """
    sides = frames.shape[-2:]
    if min(sides) < 8 * _LIGHT_BLUR or not _stays_with_detector(frames, shifts):
        return None
    frames = _equally_bright(frames)
    mean, grid = frames.mean(axis=0), padded_shape(sides)
    light = np.maximum(mean, _DIMMEST * np.quantile(mean, 0.99))
    gathered = blur = np.zeros(())
    for frame, shift in zip(frames, shifts, strict=True):
        ramp = phase_ramps(shift[None], sides)[0, 0] / len(frames)
        gathered = gathered + ramp * fft.rfft2((frame - mean) / light, grid)
        blur = blur + ramp
    specimen = fft.irfft2(gathered * blur.conj() / (1 - np.abs(blur) ** 2 + _RIDGE), grid)
    return np.asarray(np.log(light) - specimen[..., : sides[0], : sides[1]], np.float32)


def _stays_with_detector(frames: Array, shifts: Array) -> bool:
    """Return whether the coarse brightness is steadier as recorded than it would be registered.

    The arguments are as for `lighting_of`. Frames whose mean is not above 0 give False.
    """
    sides = tuple(2 * n // _LIGHT_BLUR for n in frames.shape[-2:])
    coarse = reduced(frames, sides, 2.0)
    slopes = np.gradient(coarse.mean(axis=0), *np.divide(frames.shape[-2:], sides), axis=PLANE)
    # Near an edge, the blur's own weights stay with the detector.
    inner = [movie[..., 3:-3, 3:-3] for movie in (coarse, coarse + np.tensordot(shifts, slopes, 1))]
    if min(movie.mean(axis=(1, 2, 3)).min() for movie in inner) <= 0:
        return False
    unmoved, registered = (_equally_bright(movie).var(axis=0) + 1e-30 for movie in inner)
    return bool(np.median(unmoved / registered) < 1 - _LEAST_CAUSED_SHARE)


def _equally_bright(frames: Array) -> Array:
    """Scale all frames to the same mean, which takes out bleaching and flicker."""
    brightness = frames.mean(axis=(1, 2, 3), keepdims=True)
    return np.asarray(frames * (brightness.mean() / brightness))
