"""Denoising the atoms' images by shrinkage in overlapping windows.

What changes in a place often has the shape of the mean picture there, as when a cell fires or
bleaches. So each window's transform has that shape beside its cosines.
"""

import functools
import math

import numpy as np
from scipy import ndimage

from ..core.algebra import smoothstep, unit_rows
from ..core.patches import dct_matrix
from ..core.types import Array, Shape
from ..priors.gains import Gains, hard_threshold, wiener
from ..priors.lapped import Lapped, cosine_windows, multiply_axes

# In deviations of the noise.
_THRESHOLD = 2.9
_WIENER_NOISE = 0.8
# In pixels. Windows are too small to see a faint response that is wider, so that is not shrunk.
_WIDE = 8
# A spot of a few pixels is spread over all cosines. So it stays as it is, from not at all to fully:
# as it reaches so many deviations of the noise, and would lose so many, and such a share of itself.
_CLEAR = (4.5, 6.0)
_CLEARLY_SHRUNK = (1.8, 2.8)
_MUCH_SHRUNK = (0.08, 0.16)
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
    denoised += lost * _shrunk_spots(images, lost, skews, shape)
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


def _shrunk_spots(images: Array, lost: Array, skews: Array, shape: Shape) -> Array:
    """From 0 to 1 at each pixel of (images, pixels): whether its spot has `lost` much."""
    blurs = [_blur(side) for side in shape]
    size, taken = (multiply_axes(rows.T.reshape(*shape, -1), blurs) for rows in (images, lost))
    sign, size = np.sign(size), np.abs(size)
    # Cornish and Fisher's allowance for the longer tail of few photons.
    skews = skews.reshape(-1, *[1] * len(shape)) * math.prod(np.sum(b[0] ** 3) for b in blurs)
    allowance = np.maximum(skews * sign, 0) * (_CLEAR[1] ** 2 - 1) / 6
    spots = smoothstep(size - allowance, _CLEAR) * smoothstep(sign * taken, _CLEARLY_SHRUNK)
    spots *= smoothstep(sign * taken / (size + 1e-9), _MUCH_SHRUNK)
    near = ndimage.maximum_filter(spots, 3, axes=tuple(range(1, spots.ndim)))
    return np.asarray(near.reshape(images.shape), np.float32)


@functools.lru_cache(maxsize=16)
def _blur(side: int) -> Array:
    """By (1, 2, 1), with rows that keep the noise's deviation."""
    places = np.arange(side, dtype=np.float32)
    return unit_rows(np.maximum(2 - np.abs(places[:, None] - places), 0))


@functools.lru_cache(maxsize=16)
def _widest_cosines(shape: Shape) -> Array:
    """Orthonormal rows: a tile's cosines whose half periods are longer than `_WIDE`."""
    factors = [dct_matrix((side,))[: max(side // _WIDE, 1)] for side in shape]
    return np.asarray(functools.reduce(np.kron, factors), np.float32)
