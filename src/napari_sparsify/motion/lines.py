"""The offset between the odd and even lines of a bidirectional scanner."""

import numpy as np
from scipy import fft

from ..core.types import Array

# In pixels: the least offset that is corrected, the most that is looked for, and the blur along a
# line that keeps noise from deciding.
_LEAST, _MOST, _BLUR = 0.25, 24, 0.8
_STEPS_IN_PIXEL = 50
# Each stretch of so many pixels of a row has a vote, and the votes must pass so many errors.
_VOTING = 12
_CLEAR = 5.0
_SMALLEST_SIDE = 16


def line_offset_of(planes: Array) -> float:
    """By how many pixels the odd rows of (planes, rows, columns) lie further along than the even.

    It is 0 unless the rows clearly match better at that offset than at the opposite one. A slanted
    specimen, a pattern and a colour mosaic match equally well at both.
    """
    if min(planes.shape[1:]) < _SMALLEST_SIDE:
        return 0.0
    reach = min(_MOST, planes.shape[2] // 6)
    length = fft.next_fast_len(planes.shape[2] + reach, True)
    # A camera's time stamp lies in the first or the last rows.
    rows = fft.rfft(np.diff(planes[:, 2:-2]), length)
    angles = 2 * np.pi * fft.rfftfreq(length)
    odd, beside = rows[:, 1:-1:2], rows[:, :-2:2] + rows[:, 2::2]
    beside *= np.exp(-((_BLUR * angles) ** 2)).astype(np.float32)
    cross = np.sum(odd * beside.conj(), axis=(0, 1))
    offsets = np.arange(-reach * _STEPS_IN_PIXEL, reach * _STEPS_IN_PIXEL + 1) / _STEPS_IN_PIXEL
    matches = fft.irfft(cross, length * _STEPS_IN_PIXEL)
    offset = float(offsets[matches[np.rint(offsets * _STEPS_IN_PIXEL).astype(int)].argmax()])
    if abs(offset) < _LEAST:
        return 0.0
    leads = fft.irfft(beside * np.sin(-angles * offset).astype(np.float32) * 1j, length)
    # A still specimen is the same in every frame, so frames cast no votes of their own.
    gains = np.sum(fft.irfft(odd, length) * leads, axis=0)
    votes = np.add.reduceat(gains, range(0, length, _VOTING), axis=1)
    return offset if votes.sum() > _CLEAR * np.linalg.norm(votes) else 0.0
