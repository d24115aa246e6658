"""The offset between the odd and even lines of a bidirectional scanner."""

import numpy as np
from scipy import fft

from ..core.types import Array

# In pixels: the least offset that is corrected, and the most that is looked for.
_LEAST_OFFSET = 0.25
_MOST_OFFSET = 24
# In pixels: the blur along a line that keeps noise from deciding.
_BLUR = 0.8
# So many offsets are tried in each pixel.
_STEPS_IN_PIXEL = 50
# Each stretch of so many pixels of a row has a vote.
_PIXELS_IN_VOTE = 12
# The sum of the votes must pass so many standard errors.
_MIN_Z_SCORE = 5.0
_SMALLEST_SIDE = 16


def line_offset_of(planes: Array) -> float:
    """Return by how many pixels the odd rows lie further along than the even ones.

    `planes` are (planes, rows, columns). Rows count from 0, and a positive offset means that the
    odd ones show the specimen at higher columns. The result is 0 unless the rows clearly match
    better at that offset than at the opposite one. A slanted specimen, a pattern and a colour
    mosaic match equally well at both.
    """
    if min(planes.shape[1:]) < _SMALLEST_SIDE:
        return 0.0
    reach = min(_MOST_OFFSET, planes.shape[2] // 6)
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
    if abs(offset) < _LEAST_OFFSET:
        return 0.0
    # This is half the difference between the even rows shifted by the offset and by its opposite.
    leads = fft.irfft(beside * np.sin(-angles * offset).astype(np.float32) * 1j, length)
    # A still specimen is the same in every frame, so the frames are summed before they vote.
    gains = np.sum(fft.irfft(odd, length) * leads, axis=0)
    votes = np.add.reduceat(gains, range(0, length, _PIXELS_IN_VOTE), axis=1)
    return offset if votes.sum() > _MIN_Z_SCORE * np.linalg.norm(votes) else 0.0
