"""Bands: offsets that neighbouring rows share and that each frame has of its own.

Electrical interference makes them. They are constant along a row, so their power lies only at the
frequency 0 across the picture. Whatever the specimen does has about as much at the next few.
"""

import numpy as np
from scipy import fft, ndimage

from ..core.algebra import MEDIAN_SQUARE
from ..core.types import Array
from .stripes import WEAKEST

# Frequencies across the picture that show what the specimen and other noise put at 0.
_BESIDE = 4
# Bands have at least this many times that power, in the frequencies down the picture that count.
_CLEAR = 4.0
# The correlation between neighbouring frames from which bands are the specimen's.
_LASTS = 0.5
# Noise's `_unsteadiness` is at least 1 - π/4.
_UNSTEADY = 0.12
# In rows. Narrower bands are stripes.
_NARROWEST = 2.0


def measure_bands(frames: Array) -> tuple[float, float]:
    """The deviation of the rows' offsets in (frames, rows, columns), and how many rows share each.

    Both are 0 unless most frames have such bands, which the frames beside them do not share.
    """
    picture = np.median(frames, axis=0)
    spectra, *powers = _powers(_unexplained(frames - picture, picture))
    # Medians along the frequencies pass over a wave's peak.
    own, beside = ndimage.median_filter(np.array(powers), (1, 1, 9), mode="mirror")
    clear = np.quantile(own / (beside + 1e-30), 0.25, axis=0) > _CLEAR * MEDIAN_SQUARE
    clear[0] = False
    if not clear.any() or _unsteadiness(frames.mean(axis=-1), clear) < _UNSTEADY:
        return 0.0, 0.0
    spectra = spectra[:, clear] / np.linalg.norm(spectra[:, clear] + 1e-30, axis=0)
    if np.mean(np.sum(spectra[1:] * spectra[:-1], axis=0)) > _LASTS:
        return 0.0, 0.0
    power = np.maximum(powers[0] - powers[1], 0).mean(axis=0)[clear]
    # White offsets fill all frequencies evenly, and wider ones fewer.
    width = len(clear) * np.sum(power**2) / power.sum() ** 2
    deviation = np.sqrt(power.sum() / frames[0].size)
    matters = deviation**2 > WEAKEST**2 * np.median(powers[1])
    return (float(deviation), float(width)) if matters and width >= _NARROWEST else (0.0, 0.0)


def _unexplained(changes: Array, picture: Array) -> Array:
    """Less what a small shift of the picture, or a change of its brightness, would give."""
    terms = np.reshape([*np.gradient(picture), picture - picture.mean()], (3, -1))
    weights = np.linalg.lstsq(terms.T, changes.reshape(len(changes), -1).T)[0]
    return np.asarray(changes - (weights.T @ terms).reshape(changes.shape))


def _unsteadiness(rows: Array, frequencies: Array) -> float:
    """The share of the variance of (frames, rows), at some `frequencies`, that is in amplitudes.

    A banded specimen that shakes, however far, changes only the phases, and one that flickers
    only one gain.
    """
    size = rows.shape[1]
    tapered = (rows - rows.mean(axis=1, keepdims=True)) * np.hanning(size)
    spectra = fft.rfft(tapered, 2 * size)[:, :size][:, frequencies]
    amplitudes = np.abs(spectra) / np.linalg.norm(tapered + 1e-30, axis=1, keepdims=True)
    amplitudes *= np.linalg.norm(tapered, axis=1).mean()
    return float(amplitudes.var(axis=0).sum() / (spectra.var(axis=0).sum() + 1e-30))


def _powers(planes: Array) -> Array:
    """The DCT of the rows' means; its power; and the mean power at the frequencies beside it."""
    spectrum = fft.dct(fft.dct(planes, norm="ortho")[..., : _BESIDE + 1], axis=-2, norm="ortho")
    return np.stack([spectrum[..., 0], spectrum[..., 0] ** 2, np.mean(spectrum[..., 1:] ** 2, -1)])


def band_offsets(change: Array, deviation: float) -> Array:
    """Each row's offset in a frame's `change` (rows, columns) from the mean picture.

    It is a Wiener filter's estimate. `deviation` is from `measure_bands`, in the same units.
    """
    spectrum, *powers = _powers(change)
    own, beside = ndimage.gaussian_filter1d(powers, 2)
    spectrum *= np.clip(1 - beside / (own + 1e-30), 0, 1)
    # That is for `frame_offsets` to judge.
    spectrum[0] = 0
    offsets = fft.idct(spectrum, norm="ortho") / np.sqrt(change.shape[1])
    return np.asarray(offsets * _is_band(offsets, deviation).min(), np.float32)


def frame_offsets(changes: Array, picture: Array, deviation: float) -> Array:
    """The band that is as wide as the frame, for each of the `changes` (frames, *axes).

    A frame's brightness is a measurement. So whatever may be in proportion to the `picture`, whose
    0 is darkness, is no offset.
    """
    changes, contrast = changes.reshape(len(changes), -1), (picture - picture.mean()).ravel()
    shifts, size = np.median(changes[:, ::7], axis=1), np.linalg.norm(contrast) + 1e-9
    gains = changes @ contrast / size**2
    chance = 3 * changes.std(axis=1) / size
    light = np.sign(shifts) * gains * picture.mean() + chance * abs(picture.mean())
    offsets = np.sign(shifts) * np.clip(np.abs(shifts) - light, 0, np.abs(shifts))
    return np.asarray(offsets * _is_band(offsets, deviation), np.float32)


def _is_band(offsets: Array, deviation: float) -> Array:
    """1, or down to 0 for what is far brighter than bands get, as under a stimulus."""
    return np.asarray(np.clip(7 - np.abs(offsets) / deviation, 0, 1))
