"""The noise of an MRI series voxel by voxel, as parallel imaging's g-factor leaves it.

Contrast and motion lie in a few principal components along the series, so the weakest ones hold
only noise. That holds up to the edge of a mask, where no block of pixels would fit.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..core.types import PLANE, Array
from .blanks import fill
from .blocks import BLOCK
from .profile import NoiseProfile

# Fewer frames have no components to spare, and more would hardly sharpen the map.
FEWEST_FRAMES, MOST_FRAMES = 12, 32
# The share of the components that is taken as noise.
_WEAKEST = 0.45
# In pixels. Narrower follows a sharper g-factor, and has more error of its own.
_WIDTH = 2.5
_RICIAN_ROUNDS = 10
# An area may be air if its level as air is under this many times the one that was found.
_NEAR_AIR = 1.5
# Where the strongest of those components has this many times the weakest one's energy, frames share
# their noise, as after interpolation or view sharing. The weakest then say too little.
_MOST_UNEVEN = 3.0
# The deviation of the level's logarithm from which it counts as varying.
_LEAST_SPREAD = 0.2


def noise_levels(frames: Array, profile: NoiseProfile) -> Array | None:
    """For (frames, *axes): each pixel's variance over the profile's. None if it cannot be told."""
    count, valid = len(frames), np.isfinite(frames).all(axis=0) & (np.ptp(frames, axis=0) > 0)
    if count < FEWEST_FRAMES or valid.sum() < 4 * count or not profile.sigma or profile.lags:
        return None
    values = np.where(valid, frames / profile.sigma, 0).astype(np.float32)
    # Anatomy is mostly smooth, so only each pixel's departure from those around it counts.
    share = ndimage.uniform_filter(valid.astype(np.float32), 3, axes=PLANE)
    smooth = ndimage.uniform_filter(values, 3, axes=PLANE) / np.maximum(share, 0.1)
    valid &= share > 0.5
    detail = (values - smooth)[:, valid]
    detail -= detail.mean(axis=0)
    energy, weights, halves = (
        np.zeros(len(detail.T)),
        np.zeros(count),
        np.nonzero(valid)[-1] // 4 % 2,
    )
    for half in (0, 1):
        # They are learned on the other half, or they would be those that chance made weakest.
        others = detail[:, halves != half].astype(float)
        weakest = np.linalg.eigh(others @ others.T)[1][:, 1 : 1 + int(_WEAKEST * count)]
        parts = (weakest.T @ detail[:, halves == half]) ** 2
        if not parts[-1].sum() < _MOST_UNEVEN * parts[0].sum():
            return None
        energy[halves == half] = parts.mean(axis=0)
        weights += np.mean(weakest**2, axis=1) / 2
    energy /= _passed(profile) * (1 - 1 / (9 * share[valid])) / (8 / 9)

    def pooled(own: Array) -> Array:
        total = np.zeros(valid.shape, np.float32)
        total[valid] = own
        return np.asarray(ndimage.gaussian_filter(total, _WIDTH, axes=PLANE)[valid])

    unit, levels, measured = (
        profile.rescaled(1 / profile.sigma),
        np.ones(len(energy)),
        pooled(energy),
    )
    # Near the floor, how much a magnitude varies depends on the level itself.
    for _ in range(_RICIAN_ROUNDS if profile.coils else 1):
        root = np.sqrt(levels, dtype=np.float32)
        expected = sum(
            w * unit.variance(own[valid] / root) for w, own in zip(weights, smooth, strict=True)
        )
        levels = np.maximum(measured / pooled(np.asarray(expected)), 1e-4)
    in_air = measured / pooled(np.ones(len(energy))) / unit.deviation.min() ** 2
    dark = (in_air < _NEAR_AIR * levels) & (profile.coils == 1)
    # In air the rounds settle nothing, so the usual level holds as far as the variance allows.
    # The floor of several coils is too like dark tissue for that.
    levels = np.where(dark, np.clip(1, levels, in_air), levels)
    found = np.full(valid.shape, np.nan, np.float32)
    found[valid] = levels
    return fill(found)


def varies(levels: Array | None) -> bool:
    return levels is not None and bool(np.log(levels).std() > _LEAST_SPREAD)


def _passed(profile: NoiseProfile) -> float:
    """The share of the noise's variance that is left once the mean of 3×3 pixels is taken off."""
    means = (1 + 2 * np.cos(np.pi * (np.arange(BLOCK) + 0.5) / BLOCK)) / 3
    return float(np.average((1 - np.outer(means, means)) ** 2, weights=profile.power(BLOCK, BLOCK)))
