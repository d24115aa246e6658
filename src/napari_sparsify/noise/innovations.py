"""What is new in each frame of a series: the part of it that the other frames do not predict.

A still scene cancels in a plain difference. One that bleaches, decays, shakes or changes its
contrast does not, but its frames are still combinations of each other. Noise is not.
"""

import numpy as np

from ..core.slices import sample_items
from ..core.types import Array

# Each frame that serves to predict the others needs so many pixels, or it would fit their noise.
_MIN_PIXELS_PER_FRAME = 16
# A combination of frames holds no noise if it has under this fraction of the power that most have.
_MIN_POWER = 0.05


def innovations(frames: Array, count: int, lag: int = 1) -> tuple[Array, Array]:
    """Return the innovations of up to `count` frames, and the intensity under each.

    `frames` are (frames, *axes) with NaN for missing pixels, and those that are `lag` apart share
    no noise. Both results are (up to `count`, *axes), with NaN in the same places. An innovation is
    a frame less its least-squares prediction from the others. Its weights sum to 0 and have norm 1,
    so it has one frame's noise. The intensity under it is an estimate of the clean values that set
    its variance. It needs at least two frames.
    """
    frames = frames[_usable_frames(frames, lag)]
    shape = (-1, *frames.shape[1:])
    missing = np.isnan(frames).reshape(len(frames), -1)
    values = np.nan_to_num(frames).reshape(missing.shape).astype(np.float32)
    # A pixel that a few frames lack has its mean there, which only weakens the prediction.
    mean = values.sum(axis=0) / np.maximum((~missing).sum(axis=0, dtype=np.float32), 1)
    changes = np.where(missing, 0, values - mean)
    whitening = _whitening(changes)
    weights = _residual_weights(whitening)
    # The first frame and the last have neighbours on one side only.
    inner = range(1, len(frames) - 1) if len(frames) > 5 else range(len(frames) - 1)
    chosen = weights[sample_items(inner, count)].astype(np.float32)
    # Each pixel is judged as if the weights had been fitted without it.
    leverage = np.square(whitening.astype(np.float32) @ changes).sum(axis=0)
    residuals = chosen @ changes / np.maximum(1 - leverage, 0.5)
    # A frame's prediction has less noise than the frame, and none of its photons.
    predicting = np.eye(len(frames)) - weights / np.maximum(weights.diagonal(), 0.1)[:, None]
    # Each frame adds to an innovation's variance by the square of its weight.
    under = mean + (chosen**2 @ predicting).astype(np.float32) @ changes
    lacking = chosen**2 @ missing > 0.1
    residuals[lacking] = under[lacking] = np.nan
    return residuals.reshape(shape), under.reshape(shape)


def unpredicted(changes: Array) -> Array:
    """Return the innovation of every frame, given its change from the mean image.

    `changes` and the result are (frames, *axes), with NaN in the same places.
    """
    values = np.nan_to_num(changes).reshape(len(changes), -1)
    residuals = _residual_weights(_whitening(values)).astype(np.float32) @ values
    return np.where(np.isnan(changes), np.nan, residuals.reshape(changes.shape))


def _residual_weights(whitening: Array) -> Array:
    """Return the (frames, frames) matrix whose row i, times the frames, is frame i's innovation.

    The rows have norm 1. `whitening` is from `_whitening`.
    """
    weights = whitening.T @ whitening
    return np.asarray(weights / (np.linalg.norm(weights, axis=1, keepdims=True) + 1e-300))


def _usable_frames(frames: Array, lag: int) -> list[int]:
    """Return the indices of frames that are `lag` apart and not mostly missing.

    There are at least two, and otherwise at most one for each `_MIN_PIXELS_PER_FRAME` pixels of a
    frame. If the series is too short for the `lag`, they are closer together.
    """
    sizes = np.count_nonzero(~np.isnan(frames).reshape(len(frames), -1), axis=1)
    usable = np.flatnonzero(sizes >= np.sort(sizes)[-2] / 2).tolist()
    return sample_items(
        usable[:: min(lag, len(usable) - 1)], max(sizes.max() // _MIN_PIXELS_PER_FRAME, 2)
    )


def _whitening(changes: Array) -> Array:
    """Return the (combinations, frames) matrix that whitens `changes` (frames, pixels).

    Each row is a principal axis, divided by its singular value.
    """
    powers, vectors = np.linalg.eigh((changes @ changes.T).astype(float))
    # The frames' mean has been taken out, and a frame may have been made from those beside it.
    # Neither combination holds any noise.
    noisy = powers > max(_MIN_POWER * np.quantile(powers[1:], 0.3), 1e-30)
    return np.asarray((vectors[:, noisy] / np.sqrt(powers[noisy])).T)
