"""Noise that lasts for a few frames, through a running mean or a detector that lags."""

from __future__ import annotations

import numpy as np
import scipy

from ..core.types import Array
from .blocks import BLOCK, LOW, ORDER, block_dct

# A weaker correlation costs less than a wrong estimate of it would.
_LEAST_CORRELATION = 0.08
_LONGEST_LAG = 16
# Noise lasts as long at every scale, and a moving specimen's coarser detail lasts longer: by more
# than this in its correlation.
_FINE, _COARSER, _MOST_APART = ORDER >= 10, (ORDER >= 6) & (ORDER < 9), 0.1
# Whitening raises no frequency by more than this, since a running mean's spectrum has zeros.
_LEAST_POWER = 0.04


def measure_lags(clips: list[Array]) -> tuple[float, ...]:
    """The correlation of the changing noise 1, 2, ... frames apart, for as long as there is one.

    Clips are (frames, ..., rows, columns). The evidence is the finest detail of their flattest
    blocks, which the specimen does not reach.
    """
    frames = min(map(len, clips))
    blocks = np.concatenate([_blocks(clip[:frames]) for clip in clips])
    blocks = blocks[np.isfinite(blocks).all(axis=(1, 2))]
    blocks = blocks[:: len(blocks) // 500 + 1]
    if frames < 3 or len(blocks) == 0:
        return ()
    blocks = (blocks - blocks[..., :1]) @ block_dct(BLOCK)
    changes = np.diff(blocks, axis=1) ** 2
    level = changes[..., _FINE].mean(axis=(1, 2))
    if not level.any():
        return ()
    # Fine anatomy that fades is as smooth in time as lasting noise, but adds to the level.
    quiet = (level > 0) & (level <= 2 * np.quantile(level[level > 0], 0.2))
    blocks, changes, level = (own[quiet] for own in (blocks, changes, level))
    busy = (changes[..., LOW].mean(axis=(1, 2)) + (blocks[..., LOW] ** 2).mean(axis=(1, 2))) / level
    flat = busy <= np.quantile(busy, 0.4)
    blocks = blocks[flat] / np.sqrt(level[flat])[:, None, None]
    correlation, coarser = (_correlations(blocks[..., band]) for band in (_FINE, _COARSER))
    chance = 3 / np.sqrt(len(blocks) * _FINE.sum() * frames / 3)
    # Noise that lasts fades at least geometrically. A specimen that changes slowly under white
    # noise gives a drop to the first frame, and then a gentle slope.
    fades = correlation[1:].max(initial=0) < min(correlation[0] ** 2 + _MOST_APART, correlation[0])
    clear = fades and correlation[0] >= _LEAST_CORRELATION + chance
    if not clear or coarser[0] > correlation[0] + _MOST_APART + chance:
        return ()
    correlation = (correlation + coarser) / 2
    lags = tuple(correlation[: np.argmax(correlation < 0.02)].tolist())
    # What lasts for most of the clip cannot be told from a specimen that changes slowly.
    return lags if len(lags) <= frames / 2 else ()


def _correlations(details: Array) -> Array:
    """Of (blocks, frames, coefficients), beyond what the most distant frames share."""
    rows = np.moveaxis(details, 1, 0).reshape(details.shape[1], -1)
    products = rows @ rows.T
    # Each pair is compared with its own two frames' noise, which decay and bleaching change.
    alike = 2 * products / (np.add.outer(products.diagonal(), products.diagonal()) + 1e-30)
    lags = range(1, min(len(rows), _LONGEST_LAG + 1))
    apart = np.array([1 - np.median(alike.diagonal(lag)) for lag in lags])
    return np.asarray(1 - apart / (apart[2 * len(apart) // 3 :].mean() + 1e-30))


def _blocks(clip: Array) -> Array:
    """(blocks, frames, pixels)."""
    rows, columns = (size // BLOCK for size in clip.shape[-2:])
    cut = clip[..., : rows * BLOCK, : columns * BLOCK]
    cut = cut.reshape(len(clip), -1, BLOCK, columns, BLOCK)
    return cut.transpose(1, 3, 0, 2, 4).reshape(-1, len(clip), BLOCK**2)


def _covariance(lags: tuple[float, ...], frames: int) -> Array:
    return np.asarray(scipy.linalg.toeplitz(np.r_[1, lags, np.zeros(frames)][:frames]))


def persistence(lags: tuple[float, ...], frames: int) -> float:
    """The noise variance in the mean of the frames, over what independent frames would leave."""
    return float(_covariance(lags, frames).sum() / frames)


def shaped_along(values: Array, lags: tuple[float, ...], exponent: float) -> Array:
    """(components, frames, ...) times the noise's covariance to the `exponent`.

    The mean of the frames is scaled by itself, so that a still scene stays still. It keeps its
    size, which leaves whitened noise `persistence` times its variance.
    """
    if not lags:
        return values
    frames = values.shape[1]
    mean = np.full((frames, frames), 1 / frames)
    changes = np.eye(frames) - mean
    covariance = changes @ _covariance(lags, frames) @ changes + persistence(lags, frames) * mean
    powers, vectors = np.linalg.eigh(covariance)
    powers = np.maximum(powers, _LEAST_POWER) / persistence(lags, frames)
    matrix = ((vectors * powers**exponent) @ vectors.T).astype("f4")
    return np.asarray((matrix @ values.reshape(len(values), frames, -1)).reshape(values.shape))
