"""Sorting a series's frames into scenes, so that none leaves a ghost in another.

A *scene* is the frames that show one view, wherever they lie in the series.
"""

import functools
import math

import numpy as np
import scipy

from ..core.patches import dct_matrix
from ..core.types import Array, Shape

# Frames are compared between these shares of the highest frequency: finer detail is lost to any
# motion, and coarser detail is the illumination.
_BAND = (0.03, 0.25)
# Frames are linked into one scene if they may have this share as much detail in common as
# neighbouring frames usually have.
_MIN_SHARED_DETAIL = 0.6
# The allowance for noise in these comparisons, in standard deviations.
_MARGIN_Z_SCORE = 2.0
# A frame with less than this share of the usual detail, such as a blank, would link any scenes.
_DIM_SHARE = 0.2
_MAX_COEFFICIENTS = 4096


def detail_of(frames: Array) -> Array:
    """Return the features (frames, coefficients) by which `scenes_of` compares `frames`.

    `frames` are (frames, *axes). The features are weighted DCT coefficients of their planes, in a
    middle band of frequencies.
    """
    cosines, weights = _band(frames.shape[-2:])
    planes = frames.reshape(len(frames), -1, *frames.shape[-2:])
    planes = planes[:, :: math.ceil(planes.shape[1] * weights.size / _MAX_COEFFICIENTS)]
    return np.asarray((cosines[0] @ planes @ cosines[1].T) * weights).reshape(len(frames), -1)


@functools.lru_cache(maxsize=4)
def _band(sides: Shape) -> tuple[list[Array], Array]:
    """Return the cosines along each axis of a plane, and the weights of their coefficients.

    For a large plane, the cosines are an evenly spaced choice of those in the band.
    """
    counts = [int(_BAND[1] * n) + 1 for n in sides]
    step = math.ceil(math.sqrt(math.prod(counts) / _MAX_COEFFICIENTS))
    orders = [np.arange(0, count, step) for count in counts]
    cosines = [
        dct_matrix((n,))[order].astype(np.float32) for n, order in zip(sides, orders, strict=True)
    ]
    frequency = np.hypot(*np.ix_(*map(np.divide, orders, sides)))
    # Weighing by frequency keeps the few largest shapes from deciding.
    return cosines, (frequency * (frequency > _BAND[0])).astype(np.float32)


def scenes_of(detail: Array, level: Array, sides: Shape) -> list[Array]:
    """Sort frames into scenes, and return the indices of each scene's frames in ascending order.

    `detail` is from `detail_of`, for planes of the shape `sides`. `level` (frames,) is the variance
    of each frame's noise. A scene may come back after another. The blank frames of a closed shutter
    form one more scene. Every pair of frames is compared, so memory grows with the square of their
    number.
    """
    weights = _band(sides)[1]
    planes = detail.shape[1] // weights.size
    products = (detail @ detail.T).astype(float)
    energy = np.maximum(products.diagonal() - level * planes * np.sum(weights**2), 0)
    fourth_powers = planes * float(np.sum(weights**4))

    margin = _MARGIN_Z_SCORE * level * np.sqrt(2 * fourth_powers)
    clear = np.flatnonzero(energy >= np.maximum(_DIM_SHARE * np.median(energy), 3 * margin))
    if len(clear) < 2:
        return [np.arange(len(detail))]
    weaker = np.minimum.outer(energy[clear], energy[clear]) + 1e-30
    noise = np.maximum.outer(level[clear], level[clear])
    standard_error = (
        np.sqrt(2 * noise * (noise * fourth_powers + weaker * float(weights.max()) ** 2)) / weaker
    )
    likeness = np.abs(products[np.ix_(clear, clear)]) / weaker
    needed = _MIN_SHARED_DETAIL * min(np.median(likeness.diagonal(1)), 1)
    count, labels = scipy.sparse.csgraph.connected_components(
        likeness + _MARGIN_Z_SCORE * standard_error >= needed
    )
    # A dim frame goes with the one before it.
    labels = labels[np.maximum(np.searchsorted(clear, range(len(detail)), "right") - 1, 0)]
    # Decay ends in blank frames too, but only a closed shutter opens again.
    blank = (
        (energy < 2 * margin)
        & (np.median(energy) > 6 * margin)
        & (np.arange(len(detail)) < clear[-1])
    )
    labels[blank] = count
    return [np.flatnonzero(labels == number) for number in np.unique(labels)]
