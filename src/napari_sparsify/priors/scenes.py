"""Sorting a series's frames into scenes, so that none leaves a ghost in another."""

import numpy as np
import scipy

from ..core.patches import dct_matrix
from ..core.types import Array
from .lapped import back_along

# Frames are compared between these shares of the highest frequency: finer detail is lost to any
# motion, and coarser detail is the illumination.
_BAND = (0.03, 0.25)
# Frames are linked into one scene if they may have this share as much detail in common as
# neighbouring frames usually have.
_IN_COMMON = 0.6
_DEVIATIONS = 2.0
# A frame with less than this share of the usual detail, such as a blank, would link any scenes.
_DIM = 0.2


def scenes_of(noisy: Array, variance: Array) -> list[list[int]]:
    """The frames of each scene in (frames, *axes). A scene may come back after another."""
    sides = noisy.shape[-2:]
    waves = [dct_matrix((n,))[: int(_BAND[1] * n) + 1].astype(np.float32) for n in sides]
    frequency = np.hypot(
        *np.ix_(*(np.arange(len(w)) / n for w, n in zip(waves, sides, strict=True)))
    )
    # Weighing by frequency keeps the few largest shapes from deciding.
    weights = (frequency * (frequency > _BAND[0])).astype(np.float32)[..., None]
    detail = back_along(noisy, [w.T for w in waves]).reshape(*frequency.shape, len(noisy), -1)
    planes = detail.shape[-1]
    detail = np.moveaxis(detail * weights[..., None], 2, 0).reshape(len(noisy), -1).astype(float)
    common = detail @ detail.T
    level = variance.mean(axis=tuple(range(1, variance.ndim)), dtype=float)
    energy = np.maximum(common.diagonal() - level * planes * np.sum(weights**2), 0)
    by_noise = planes * float(np.sum(weights**4))

    doubt = _DEVIATIONS * level * np.sqrt(2 * by_noise)
    clear = np.flatnonzero(energy >= np.maximum(_DIM * np.median(energy), 3 * doubt))
    if len(clear) < 2:
        return [list(range(len(noisy)))]
    least = np.minimum.outer(energy[clear], energy[clear]) + 1e-30
    noise = np.maximum.outer(level[clear], level[clear])
    chance = np.sqrt(2 * noise * (noise * by_noise + least * float(weights.max()) ** 2)) / least
    likeness = np.abs(common[np.ix_(clear, clear)]) / least
    needed = _IN_COMMON * min(np.median(likeness.diagonal(1)), 1)
    count, labels = scipy.sparse.csgraph.connected_components(
        likeness + _DEVIATIONS * chance >= needed
    )
    # A dim frame goes with the one before it.
    labels = labels[np.maximum(np.searchsorted(clear, range(len(noisy)), "right") - 1, 0)]
    # Decay ends in blank frames too, but only a closed shutter opens again.
    blank = (
        (energy < 2 * doubt) & (np.median(energy) > 6 * doubt) & (np.arange(len(noisy)) < clear[-1])
    )
    labels[blank] = count
    return [np.flatnonzero(labels == number).tolist() for number in np.unique(labels)]
