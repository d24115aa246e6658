"""A fixed pattern: the detector's own texture, which is white and the same in every frame.

So is a still specimen's finest detail. The pattern is noise only if it stays while all the rest
moves.
"""

from collections.abc import Sequence

import numpy as np

from ..core.types import Array
from .blocks import BLOCK, HIGH, ORDER, Blocks
from .profile import NoiseProfile
from .temporal_correlation import persistence
from .white import level_in, measure_level

# As a share of the variance that is left in a clip's mean. Less may be an error of measuring.
_FAINTEST = 0.3
# Texture whose deviation falls by this towards the finest detail is the specimen's.
_FALLS = 1.1
# Where a specimen has most of its detail.
_DETAIL = (ORDER >= 2) & (ORDER <= 5)
# What stays is white if it has at most this many times as much of that detail as of the finest.
_WHITE = 2.0


def measure_fixed_pattern(
    means: Sequence[Array], frames: int, noise: NoiseProfile, *, only_white: bool
) -> Array | None:
    """White noise in the planes' means over `frames`, beyond what averaging leaves of `noise`.

    Returns its deviation at each of the noise's intensities.
    """
    blocks, flat = Blocks.of(means, values=2**18), len(noise.intensity) == 1
    found = measure_level(blocks, flat=flat)
    if only_white and level_in(blocks, flat=flat).sigma > _FALLS * found.sigma:
        return None
    finest = float(noise.power(BLOCK, BLOCK).ravel()[HIGH].mean())
    left = persistence(noise.lags, frames) / frames
    beyond = found.variance(noise.intensity) / finest / noise.deviation**2 - left
    if np.median(beyond) < _FAINTEST * left:
        return None
    return np.asarray(np.sqrt(np.maximum(beyond, 0)) * noise.deviation)


def stays_while_all_moves(first: Sequence[Array], last: Sequence[Array]) -> bool:
    """Whether planes from distant frames share white texture, and nothing of their detail."""
    pairs = list(zip(first, last, strict=True))
    sums, changes = (
        Blocks.of([(a + sign * b) / 2 for a, b in pairs], values=2**18).power(
            np.array([_DETAIL, HIGH])
        )
        for sign in (1, -1)
    )
    if not sums.size:
        return False
    (detail, finest), (moving, noise) = (sums - changes).mean(axis=1), changes.mean(axis=1)
    # Chance alone makes a moving picture seem to share a little.
    chance = 2 * np.std(sums[0] - changes[0]) / np.sqrt(sums.shape[1] / 8)
    white = finest > 0 and abs(detail) < _WHITE * finest + min(chance, moving / 4)
    return bool(white and moving - noise > max(finest, detail) / 2)
