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
from .white import measure_band_power, measure_level

# A pattern has at least this fraction of the variance that the changing noise leaves in a clip's
# mean. Less may be an error of measuring.
_MIN_VARIANCE = 0.3
# Texture is the specimen's if its standard deviation falls by this factor at the finest detail.
_MAX_FALL = 1.1
# The band in which a specimen has most of its detail.
_DETAIL = (ORDER >= 2) & (ORDER <= 5)
# What frames share is white if its power in that band is at most this times that in `HIGH`.
_MAX_DETAIL_RATIO = 2.0


def measure_fixed_pattern(
    means: Sequence[Array], frames: int, noise: NoiseProfile, *, only_white: bool
) -> Array | None:
    """Return a fixed pattern's standard deviation at each of ``noise.intensity``, or None.

    `means` are (rows, columns) planes, each averaged over `frames` frames, in the units of `noise`.
    The pattern is their white noise, beyond what averaging leaves of the changing `noise`. The
    result is None if that is too weak to trust, or with `only_white` if the texture's spectrum
    still falls at the highest frequencies.
    """
    blocks, flat = Blocks.of(means, values=2**18), len(noise.intensity) == 1
    floor = measure_level(blocks, flat=flat)
    if only_white and measure_band_power(blocks, flat=flat).sigma > _MAX_FALL * floor.sigma:
        return None
    finest = float(noise.power(BLOCK, BLOCK).ravel()[HIGH].mean())
    left = persistence(noise.lags, frames) / frames
    beyond = floor.variance(noise.intensity) / finest / noise.deviation**2 - left
    if np.median(beyond) < _MIN_VARIANCE * left:
        return None
    return np.asarray(np.sqrt(np.maximum(beyond, 0)) * noise.deviation)


def stays_while_all_moves(first: Sequence[Array], last: Sequence[Array]) -> bool:
    """True if planes from distant frames share white texture, and none of the specimen's detail.

    `first` and `last` are the same (rows, columns) planes at two times. True is the evidence that
    the texture belongs to the detector.
    """
    pairs = list(zip(first, last, strict=True))
    sums, changes = (
        Blocks.of([(a + sign * b) / 2 for a, b in pairs], values=2**18).power(
            np.array([_DETAIL, HIGH])
        )
        for sign in (1, -1)
    )
    if not sums.size:
        return False
    # These are the powers in the two bands of what the frames share, and of what differs.
    detail, finest = (sums - changes).mean(axis=1)
    moving, noise = changes.mean(axis=1)
    # Chance alone makes a moving picture seem to share a little.
    chance = 2 * np.std(sums[0] - changes[0]) / np.sqrt(sums.shape[1] / 8)
    white = finest > 0 and abs(detail) < _MAX_DETAIL_RATIO * finest + min(chance, moving / 4)
    return bool(white and moving - noise > max(finest, detail) / 2)
