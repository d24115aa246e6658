"""Denoising the atoms' images by shrinkage in overlapping windows.

A local change often has the shape of the mean image there, as when a cell fires or bleaches. So
each window's transform has that shape, the *guide*, as well as its cosines.

An *atom* is one image in a tile of the frame, with a weight for each frame. *Cosines* are DCT basis
functions.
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

# The hard threshold of the first pass, in standard deviations of the noise.
_THRESHOLD = 2.9
# The share of the noise's variance that the second pass's Wiener filter assumes.
_WIENER_NOISE = 0.8
# In pixels. Windows are too small to see a faint response that is wider, so that is not shrunk.
_MAX_SHRUNK_WIDTH = 8
# A spot of a few pixels is spread over all cosines, and shrinkage dims it. So it is restored if it
# passes three tests, each of which goes from 0 to 1 between a pair of values: its height and its
# loss in standard deviations of the noise, and its loss as a share of its height.
_SPOT_Z_SCORES = (4.5, 6.0)
_LOSS_Z_SCORES = (1.8, 2.8)
_LOSS_SHARES = (0.08, 0.16)
_COEFFICIENTS_AT_ONCE = 2**17


def denoise_images(
    images: Array, mean_images: Array, skews: Array, shape: Shape, window: Shape, step: int
) -> tuple[Array, Array]:
    """Denoise `images` (images, pixels), which are flattened tiles of `shape` with unit noise.

    `mean_images` (images, pixels) has the mean image of each one's tile, at any scale, and `skews`
    (images,) the skewness of each one's noise. Windows of the shape `window` lie every `step`
    pixels. Returns the denoised images, and the share of the noise's variance that each keeps,
    (images,).

    A hard threshold gives the pilot of a Wiener filter. Small spots that this dims and the widest
    cosines are then put back, which the shares do not count.
    """
    sides = zip(shape, window, strict=True)
    lapped = Lapped([cosine_windows(size, side, min(step, side)) for size, side in sides])
    count = max(_COEFFICIENTS_AT_ONCE // math.prod(len(w.analysis) for w in lapped.windows), 1)
    denoised, shares = np.empty_like(images), np.empty(len(images), np.float32)
    for start in range(0, len(images), count):
        batch = slice(start, start + count)
        noisy, guide = (
            lapped.analyse(rows[batch].T.reshape(*shape, -1)) for rows in (images, mean_images)
        )
        guide[np.s_[:,] + np.s_[:, 0] * len(shape)] = 0  # a window's mean has its own cosine
        guide /= np.sqrt(lapped.sums(guide * guide)) + 1e-9
        pilot, _ = _shrunk(lapped, noisy, noisy, guide, hard_threshold(_THRESHOLD))
        estimate, shares[batch] = _shrunk(
            lapped, noisy, lapped.analyse(pilot), guide, wiener(_WIENER_NOISE)
        )
        denoised[batch] = estimate.reshape(-1, len(noisy)).T
    lost = images - denoised
    denoised += lost * _share_to_restore(images, lost, skews, shape)
    widest = _widest_cosines(shape)
    return denoised + ((images - denoised) @ widest.T) @ widest, shares


def _shrunk(
    lapped: Lapped, noisy: Array, pilot: Array, guide: Array, gains_for: Gains
) -> tuple[Array, Array]:
    """Shrink the coefficients `noisy`, with gains from the energies of those of the `pilot`.

    Those two and the `guide` are coefficients from ``lapped.analyse``, with unit noise. The part
    along the guide, which has norm 1 in each window, and the rest get separate gains, from
    ``gains_for(energy, noise variance)``. Returns the images (*shape, images), and the share of the
    noise that each keeps, (images,).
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


def _share_to_restore(images: Array, lost: Array, skews: Array, shape: Shape) -> Array:
    """Return how much of what shrinkage has `lost` goes back at each pixel, from 0 to 1.

    It is 1 in and next to a significant spot that was clearly dimmed. `images`, `lost` and the
    result are (images, pixels).
    """
    blurs = [_blur_matrix(side) for side in shape]
    height, loss = (multiply_axes(rows.T.reshape(*shape, -1), blurs) for rows in (images, lost))
    sign, height = np.sign(height), np.abs(height)
    # Cornish and Fisher's allowance for the longer tail of few photons.
    skews = skews.reshape(-1, *[1] * len(shape)) * math.prod(np.sum(b[0] ** 3) for b in blurs)
    allowance = np.maximum(skews * sign, 0) * (_SPOT_Z_SCORES[1] ** 2 - 1) / 6
    spots = smoothstep(height - allowance, _SPOT_Z_SCORES) * smoothstep(sign * loss, _LOSS_Z_SCORES)
    spots *= smoothstep(sign * loss / (height + 1e-9), _LOSS_SHARES)
    near = ndimage.maximum_filter(spots, 3, axes=tuple(range(1, spots.ndim)))
    return np.asarray(near.reshape(images.shape), np.float32)


@functools.lru_cache(maxsize=16)
def _blur_matrix(side: int) -> Array:
    """Return the matrix that blurs an axis by (1, 2, 1), scaled to keep the noise's variance."""
    places = np.arange(side, dtype=np.float32)
    return unit_rows(np.maximum(2 - np.abs(places[:, None] - places), 0))


@functools.lru_cache(maxsize=16)
def _widest_cosines(shape: Shape) -> Array:
    """Return a tile's cosines with half periods over `_MAX_SHRUNK_WIDTH`, as orthonormal rows."""
    factors = [dct_matrix((side,))[: max(side // _MAX_SHRUNK_WIDTH, 1)] for side in shape]
    return np.asarray(functools.reduce(np.kron, factors), np.float32)
