"""Denoising the atoms' images by shrinkage in overlapping windows.

What changes in a place often has the shape of the mean picture there, as when a cell fires or
bleaches. So each window's transform has that shape beside its cosines.
"""

import functools
import math

import numpy as np

from ..core.algebra import ramp
from ..core.patches import dct_matrix
from ..core.types import Array, Shape
from ..priors.gains import Gains, hard_threshold, wiener
from ..priors.lapped import Lapped, cosine_windows

# In deviations of the noise.
_THRESHOLD = 2.9
_WIENER_NOISE = 0.8
# In pixels. Windows are too small to see a faint response that is wider, so that is not shrunk.
_WIDE = 8
# A spot of a few pixels is spread over all cosines. So a pixel stays as it is, from not at all to
# fully, as it reaches so many deviations of the noise and would lose such a share of itself.
_CLEAR = (4.0, 5.5)
_SHRUNK = (0.1, 0.25)
_COEFFICIENTS_AT_ONCE = 2**17


def denoise_images(
    images: Array, pictures: Array, skews: Array, shape: Shape, window: Shape, step: int
) -> tuple[Array, Array]:
    """Denoise (images, pixels) of tiles of this `shape`, whose noise is 1.

    `pictures` has the mean picture of each one's tile, at any scale, and `skews` the skewness
    of each one's noise. Windows lie every `step` pixels.
    Also returns the share of the noise that each image keeps.
    """
    sides = zip(shape, window, strict=True)
    lapped = Lapped([cosine_windows(size, side, min(step, side)) for size, side in sides])
    count = max(_COEFFICIENTS_AT_ONCE // math.prod(len(w.analysis) for w in lapped.windows), 1)
    denoised, shares = np.empty_like(images), np.empty(len(images), np.float32)
    for start in range(0, len(images), count):
        some = slice(start, start + count)
        noisy, guide = (
            lapped.analyse(rows[some].T.reshape(*shape, -1)) for rows in (images, pictures)
        )
        guide[np.s_[:,] + np.s_[:, 0] * len(shape)] = 0  # a window's mean has its own cosine
        guide /= np.sqrt(lapped.sums(guide * guide)) + 1e-9
        pilot, _ = _shrunk(lapped, noisy, noisy, guide, hard_threshold(_THRESHOLD))
        found, shares[some] = _shrunk(
            lapped, noisy, lapped.analyse(pilot), guide, wiener(_WIENER_NOISE)
        )
        denoised[some] = found.reshape(-1, len(noisy)).T
    lost = images - denoised
    # Cornish and Fisher's allowance for the longer tail of few photons.
    sizes = (
        np.abs(images) - np.maximum(skews[:, None] * np.sign(images), 0) * (_CLEAR[1] ** 2 - 1) / 6
    )
    denoised += lost * ramp(sizes, _CLEAR) * ramp(lost * images / (images**2 + 1e-9), _SHRUNK)
    widest = _widest_cosines(shape)
    return denoised + ((images - denoised) @ widest.T) @ widest, shares


def _shrunk(
    lapped: Lapped, noisy: Array, pilot: Array, guide: Array, gains_for: Gains
) -> tuple[Array, Array]:
    """Images (*shape, images) from coefficients, and the share of the noise that each keeps.

    The part along the unit `guide` and the rest each get the gains of the `pilot`'s energies.
    """
    amount, pilot_amount = (lapped.sums(guide * values) for values in (noisy, pilot))
    gain = gains_for(pilot_amount**2, 1.0)
    # Where the guide explains nothing, the cosines have the whole window.
    along_guide = guide * (gain > 0.5)
    gains = gains_for((pilot - along_guide * pilot_amount) ** 2, 1.0)
    kept = lapped.sums(gains) + gain * (gain > 0.5)
    # A window counts for more the less noise it keeps.
    weights = 1 / (1 + kept)
    total = lapped.synthesise((gains * noisy + along_guide * amount * (gain - gains)) * weights)
    by_window = weights.reshape(len(weights), *weights.shape[1::2])
    return total / lapped.spread(by_window), kept.reshape(len(kept), -1).sum(axis=1) / gains[0].size


@functools.lru_cache(maxsize=16)
def _widest_cosines(shape: Shape) -> Array:
    """Orthonormal rows: a tile's cosines whose half periods are longer than `_WIDE`."""
    factors = [dct_matrix((side,))[: max(side // _WIDE, 1)] for side in shape]
    return np.asarray(functools.reduce(np.kron, factors), np.float32)
