"""Noise that the frames of a series share: through a running mean, or as a fixed pattern."""

from __future__ import annotations

import numpy as np
import scipy

from ...core.patches import dct_matrix
from ...core.types import Array
from .evidence import BLOCK, HIGH, LOW

# A weaker correlation costs less than a wrong estimate of it would.
_LEAST_CORRELATION = 0.08
_LONGEST_LAG = 16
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
    blocks = (blocks - blocks[..., :1]) @ dct_matrix((BLOCK, BLOCK)).T
    low, high = (blocks[..., band] for band in (LOW, HIGH))
    changes = (np.diff(high, axis=1) ** 2).mean(axis=(1, 2))
    if not changes.any():
        return ()
    busy = (np.diff(low, axis=1) ** 2).mean(axis=(1, 2)) + (low**2).mean(axis=(1, 2))
    level = (high**2).mean(axis=(1, 2))[changes > 0]
    busy = busy[changes > 0] / level
    flat = busy <= np.quantile(busy, 0.4)
    high = high[changes > 0][flat] / np.sqrt(level[flat])[:, None, None]
    lags = range(1, min(frames, _LONGEST_LAG + 1))
    # Each pair is compared with its own two frames' noise, which decay and bleaching change.
    rows = np.moveaxis(high, 1, 0).reshape(frames, -1)
    products = rows @ rows.T
    alike = 2 * products / (np.add.outer(products.diagonal(), products.diagonal()) + 1e-30)
    apart = np.array([1 - alike.diagonal(lag).mean() for lag in lags])
    correlation = 1 - apart / apart[2 * len(apart) // 3 :].mean()
    chance = 3 / np.sqrt(high[:, 0].size * frames / 3)
    if correlation[0] < max(_LEAST_CORRELATION + chance, correlation.max()):
        return ()
    return tuple(correlation[: np.argmax(correlation < 0.02)].tolist())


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

    The mean of the frames is scaled by itself, so that a still scene stays still.
    """
    if not lags:
        return values
    frames = values.shape[1]
    mean = np.full((frames, frames), 1 / frames)
    changes = np.eye(frames) - mean
    covariance = changes @ _covariance(lags, frames) @ changes + persistence(lags, frames) * mean
    powers, vectors = np.linalg.eigh(covariance)
    matrix = ((vectors * np.maximum(powers, _LEAST_POWER) ** exponent) @ vectors.T).astype("f4")
    return np.asarray((matrix @ values.reshape(len(values), frames, -1)).reshape(values.shape))


def frame_levels(values: Array, variance: Array, untouched: Array) -> Array:
    """Each frame's finest detail over what the noise should give it; NaN where none shows."""
    rows, columns = (size // BLOCK * BLOCK for size in values.shape[-2:])
    top, bottom = values[..., :rows:2, :columns], values[..., 1:rows:2, :columns]
    steps = top - bottom
    finest = (steps[..., ::2] - steps[..., 1::2]) ** 2 / 4
    every_second = (..., slice(0, rows, 2), slice(0, columns, 2))

    def sums(array: Array) -> Array:
        half = BLOCK // 2
        array = array.reshape(*array.shape[:2], -1, half, columns // 2).sum(axis=3)
        return np.asarray(array.reshape(*array.shape[:2], -1, half) @ np.ones(half, np.float32))

    ratios = sums(finest).sum(axis=0) / sums(variance[every_second]).sum(axis=0)
    usable = (sums(untouched[every_second]).sum(axis=0) == 0) & (ratios > 0)
    ranked = np.sort(np.where(usable, ratios, np.nan), axis=1)
    counts = usable.sum(axis=1)
    # The flatter blocks tell. A lower quartile of pure noise is this far below its mean.
    quartile = ranked[np.arange(len(ranked)), counts // 4] / (1 - 0.26 / np.sqrt(len(values)))
    return np.where(counts >= 16, quartile, np.nan)
