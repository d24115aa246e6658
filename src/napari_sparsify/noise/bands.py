"""Bands: offsets that neighbouring rows share, and that are new in each frame.

Electrical interference makes them. They are constant along a row, so their power lies only at the
horizontal frequency 0. Whatever the specimen does has about as much at the next few.
"""

import numpy as np
from scipy import fft, ndimage

from ..core.algebra import MEDIAN_SQUARE
from ..core.types import Array
from .stripes import WEAKEST

# So many horizontal frequencies after 0 show the power that the specimen and other noise put at 0.
_REFERENCE_FREQUENCIES = 4
# A vertical frequency has bands if it has at least this many times that reference power.
_MIN_POWER_RATIO = 4.0
# Bands that correlate more than this between neighbouring frames belong to the specimen.
_MAX_FRAME_CORRELATION = 0.5
# The `_amplitude_variation` of noise is at least 1 - π/4, which is 0.21.
_MIN_AMPLITUDE_VARIATION = 0.12
# Bands that are narrower than so many rows are stripes.
_MIN_WIDTH = 2.0


def measure_bands(frames: Array) -> tuple[float, float]:
    """Return the standard deviation of the bands' offsets, and the bands' width in rows.

    `frames` are (frames, rows, columns), with no NaN. Both results are 0 unless most frames have
    bands, which the frames beside them do not share. The standard deviation is in the frames'
    units.
    """
    picture = np.median(frames, axis=0)
    spectra, *powers = _row_spectra(_unexplained(frames - picture, picture))
    # Medians along the frequencies pass over a wave's peak.
    at_zero, reference = ndimage.median_filter(np.array(powers), (1, 1, 9), mode="mirror")
    banded = (
        np.quantile(at_zero / (reference + 1e-30), 0.25, axis=0) > _MIN_POWER_RATIO * MEDIAN_SQUARE
    )
    banded[0] = False
    if (
        not banded.any()
        or _amplitude_variation(frames.mean(axis=-1), banded) < _MIN_AMPLITUDE_VARIATION
    ):
        return 0.0, 0.0
    spectra = spectra[:, banded] / np.linalg.norm(spectra[:, banded] + 1e-30, axis=0)
    if np.mean(np.sum(spectra[1:] * spectra[:-1], axis=0)) > _MAX_FRAME_CORRELATION:
        return 0.0, 0.0
    power = np.maximum(powers[0] - powers[1], 0).mean(axis=0)[banded]
    # White offsets fill all frequencies evenly, and wider ones fewer.
    width = len(banded) * np.sum(power**2) / power.sum() ** 2
    deviation = np.sqrt(power.sum() / frames[0].size)
    matters = deviation**2 > WEAKEST**2 * np.median(powers[1])
    return (float(deviation), float(width)) if matters and width >= _MIN_WIDTH else (0.0, 0.0)


def _unexplained(changes: Array, picture: Array) -> Array:
    """Return the `changes`, less what a small shift or brightening of the `picture` would give.

    `changes` and the result are (frames, rows, columns), and `picture` is (rows, columns).
    """
    terms = np.reshape([*np.gradient(picture), picture - picture.mean()], (3, -1))
    weights = np.linalg.lstsq(terms.T, changes.reshape(len(changes), -1).T)[0]
    return np.asarray(changes - (weights.T @ terms).reshape(changes.shape))


def _amplitude_variation(rows: Array, frequencies: Array) -> float:
    """Return the fraction of the variance between frames that is in amplitudes and not in phases.

    `rows` (frames, rows) are the rows' means, and `frequencies` is a mask of the vertical
    frequencies that count. A banded specimen that shakes, however far, changes only the phases, and
    one that flickers changes only one gain.
    """
    size = rows.shape[1]
    tapered = (rows - rows.mean(axis=1, keepdims=True)) * np.hanning(size)
    spectra = fft.rfft(tapered, 2 * size)[:, :size][:, frequencies]
    amplitudes = np.abs(spectra) / np.linalg.norm(tapered + 1e-30, axis=1, keepdims=True)
    amplitudes *= np.linalg.norm(tapered, axis=1).mean()
    return float(amplitudes.var(axis=0).sum() / (spectra.var(axis=0).sum() + 1e-30))


def _row_spectra(planes: Array) -> Array:
    """Return three spectra of `planes` (..., rows, columns), as (3, ..., vertical frequencies).

    They are the DCT at the horizontal frequency 0, which is that of the rows' means; its square;
    and the mean power at the next few horizontal frequencies.
    """
    spectrum = fft.dct(
        fft.dct(planes, norm="ortho")[..., : _REFERENCE_FREQUENCIES + 1], axis=-2, norm="ortho"
    )
    return np.stack([spectrum[..., 0], spectrum[..., 0] ** 2, np.mean(spectrum[..., 1:] ** 2, -1)])


def band_offsets(change: Array, deviation: float) -> Array:
    """Estimate each row's offset, as (rows,), in a frame's `change` from the mean image.

    `change` is (rows, columns), and the estimate is a Wiener filter's. `deviation` is the bands'
    standard deviation from `measure_bands`, in the same units. The offsets have a mean of 0, and
    are to be subtracted. If any is far larger than bands get, all are faded to 0.
    """
    spectrum, *powers = _row_spectra(change)
    at_zero, reference = ndimage.gaussian_filter1d(powers, 2)
    spectrum *= np.clip(1 - reference / (at_zero + 1e-30), 0, 1)
    # The offset of the whole frame is left to `frame_offsets`.
    spectrum[0] = 0
    offsets = fft.idct(spectrum, norm="ortho") / np.sqrt(change.shape[1])
    return np.asarray(offsets * _band_weight(offsets, deviation).min(), np.float32)


def frame_offsets(changes: Array, picture: Array, deviation: float) -> Array:
    """Estimate the offset that bands give each whole frame, as (frames,).

    `changes` (frames, *axes) are the frames less their mean `picture`, in which 0 is darkness.
    `deviation` is the bands' standard deviation. A frame's brightness is a measurement, so whatever
    may be in proportion to the picture is not taken as an offset.
    """
    changes = changes.reshape(len(changes), -1)
    shifts = np.median(changes[:, ::7], axis=1)
    contrast = (picture - picture.mean()).ravel()
    size = np.linalg.norm(contrast) + 1e-9
    gains = changes @ contrast / size**2
    chance = 3 * changes.std(axis=1) / size
    light = np.sign(shifts) * gains * picture.mean() + chance * abs(picture.mean())
    offsets = np.sign(shifts) * np.clip(np.abs(shifts) - light, 0, np.abs(shifts))
    return np.asarray(offsets * _band_weight(offsets, deviation), np.float32)


def _band_weight(offsets: Array, deviation: float) -> Array:
    """Return a weight for each offset, which falls from 1 to 0 between 6 and 7 times `deviation`.

    So large an offset is not a band but, for example, a stimulus light.
    """
    return np.asarray(np.clip(7 - np.abs(offsets) / deviation, 0, 1))
