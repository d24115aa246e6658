"""Noticing what is left in a result that looks like noise."""

import numpy as np

from ...core.types import Array
from .bands import Band, bands_of
from .evidence import Evidence

# A band is left if the result has this share of the input's power in it, where that is least.
_LEFT = 0.5
# In eighths. Coarser than this, most specimens are as even as noise.
_COARSEST = 2
# Noise is about as strong in flat places as in busy ones, in octaves.
_EVEN = 0.65
# Fainter grain, as a share of the picture's deviation, cannot be seen.
_FAINTEST = 0.05


def describe_grain(before: Array, after: Array) -> str:
    """A sentence on one plane of the input and of the result, or nothing."""
    spread = np.nanstd(after) if np.isfinite(after).any() else 0
    if not spread:
        return ""
    given, result = (
        Evidence([((own - np.nanmean(after)) / spread).astype(np.float32)], count=4000)
        for own in (before, after)
    )
    widths = []
    for band in bands_of(given):
        visible = np.sqrt(band.least_power) * band.eighths / 8 > _FAINTEST
        if visible and band.eighths >= _COARSEST and band.follows_picture < _EVEN:
            left = Band.of(result, band.eighths)
            widths += [12 / band.eighths] * bool(
                left and left.least_power > _LEFT * band.least_power
            )
    if not widths:
        return ""
    return (
        f"Grain about {np.median(widths):.0f} pixels wide is left, even in the flattest places. "
        "It is noise that the model does not explain, or the specimen's texture."
    )
