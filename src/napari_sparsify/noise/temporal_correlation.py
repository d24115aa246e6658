"""Noise that is correlated over a few frames, through a running mean or a detector that lags."""

from __future__ import annotations

import numpy as np
import scipy

from ..core.types import Array
from .blocks import BLOCK, LOW, ORDER, block_dct

# A weaker correlation costs less than a wrong estimate of it would.
_MIN_CORRELATION = 0.08
_MAX_LAG = 16
# Noise is equally correlated in these two bands. A moving specimen is more so in the coarser one.
_FINE = ORDER >= 10
_COARSER = (ORDER >= 6) & (ORDER < 9)
# A correlation may exceed what is expected of noise by this much.
_TOLERANCE = 0.1
# Whitening gives each frequency at least this power, since a running mean's spectrum has zeros.
_MIN_POWER = 0.04


def measure_lags(clips: list[Array]) -> tuple[float, ...]:
    """Return the noise's correlation between frames 1, 2, ... apart, for as long as it has any.

    `clips` are (frames, ..., rows, columns), with NaN for missing pixels. The result is empty if
    frames have independent noise. The evidence is the finest detail of the flattest blocks, which
    the specimen does not reach. Blocks are squares of 8 × 8 pixels. All clips are cut to the
    shortest one's length, and at most 16 lags are measured.
    """
    frames = min(map(len, clips))
    blocks = np.concatenate([_cut_into_blocks(clip[:frames]) for clip in clips])
    blocks = blocks[np.isfinite(blocks).all(axis=(1, 2))]
    blocks = blocks[:: len(blocks) // 500 + 1]
    if frames < 3 or len(blocks) == 0:
        return ()
    blocks = (blocks - blocks[..., :1]) @ block_dct(BLOCK)
    changes = np.diff(blocks, axis=1) ** 2
    level = changes[..., _FINE].mean(axis=(1, 2))
    if not level.any():
        return ()
    # Fine anatomy that fades is as smooth in time as correlated noise, but adds to the level.
    quiet = (level > 0) & (level <= 2 * np.quantile(level[level > 0], 0.2))
    blocks, changes, level = (values[quiet] for values in (blocks, changes, level))
    activity = (
        changes[..., LOW].mean(axis=(1, 2)) + (blocks[..., LOW] ** 2).mean(axis=(1, 2))
    ) / level
    flat = activity <= np.quantile(activity, 0.4)
    blocks = blocks[flat] / np.sqrt(level[flat])[:, None, None]
    correlation, coarser = (_correlations(blocks[..., band]) for band in (_FINE, _COARSER))
    chance = 3 / np.sqrt(len(blocks) * _FINE.sum() * frames / 3)
    # The noise's correlation falls at least geometrically. A specimen that changes slowly under
    # white noise gives a drop to the first frame, and then a gentle slope.
    fades = correlation[1:].max(initial=0) < min(correlation[0] ** 2 + _TOLERANCE, correlation[0])
    significant = fades and correlation[0] >= _MIN_CORRELATION + chance
    if not significant or coarser[0] > correlation[0] + _TOLERANCE + chance:
        return ()
    correlation = (correlation + coarser) / 2
    lags = tuple(correlation[: np.argmax(correlation < 0.02)].tolist())
    # What lasts for most of the clip cannot be told from a specimen that changes slowly.
    return lags if len(lags) <= frames / 2 else ()


def _correlations(details: Array) -> Array:
    """Return the correlation at lags of 1, 2, ..., beyond what the most distant frames share.

    `details` are DCT coefficients, as (blocks, frames, coefficients).
    """
    rows = np.moveaxis(details, 1, 0).reshape(details.shape[1], -1)
    products = rows @ rows.T
    # Each pair is normalised by the power of its two frames, which decay and bleaching change.
    alike = 2 * products / (np.add.outer(products.diagonal(), products.diagonal()) + 1e-30)
    lags = range(1, min(len(rows), _MAX_LAG + 1))
    apart = np.array([1 - np.median(alike.diagonal(lag)) for lag in lags])
    return np.asarray(1 - apart / (apart[2 * len(apart) // 3 :].mean() + 1e-30))


def _cut_into_blocks(clip: Array) -> Array:
    """Return a clip's whole blocks, without overlap, as (blocks, frames, pixels)."""
    rows, columns = (size // BLOCK for size in clip.shape[-2:])
    cut = clip[..., : rows * BLOCK, : columns * BLOCK]
    cut = cut.reshape(len(clip), -1, BLOCK, columns, BLOCK)
    return cut.transpose(1, 3, 0, 2, 4).reshape(-1, len(clip), BLOCK**2)


def _covariance(lags: tuple[float, ...], frames: int) -> Array:
    """Return the noise's (frames, frames) correlation matrix, which is 0 beyond the `lags`."""
    return np.asarray(scipy.linalg.toeplitz(np.r_[1, lags, np.zeros(frames)][:frames]))


def persistence(lags: tuple[float, ...], frames: int) -> float:
    """Return the noise's variance in the mean of `frames`, over what independent frames leave.

    `lags` are the correlations from `measure_lags`. With none, the result is 1.
    """
    return float(_covariance(lags, frames).sum() / frames)


def filter_in_time(values: Array, lags: tuple[float, ...], exponent: float) -> Array:
    """Multiply `values` (components, frames, ...) by a power of the noise's covariance in time.

    `lags` are from `measure_lags`. An `exponent` of -0.5 makes the frames' noise independent, and
    0.5 undoes that. The mean over the frames is left as it is, so that a still scene stays still.
    Whitened noise therefore has `persistence` times its former variance.
    """
    if not lags:
        return values
    frames = values.shape[1]
    mean = np.full((frames, frames), 1 / frames)
    changes = np.eye(frames) - mean
    covariance = changes @ _covariance(lags, frames) @ changes + persistence(lags, frames) * mean
    powers, vectors = np.linalg.eigh(covariance)
    powers = np.maximum(powers, _MIN_POWER) / persistence(lags, frames)
    matrix = ((vectors * powers**exponent) @ vectors.T).astype("f4")
    return np.asarray((matrix @ values.reshape(len(values), frames, -1)).reshape(values.shape))
