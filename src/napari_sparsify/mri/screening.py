"""Faults of the receiver that would spoil a whole image: spikes, and coils with far more noise."""

import numpy as np
from scipy import ndimage

from ..core.algebra import energy
from ..core.types import Array
from .calibration import peak_of

# A spike has this many times the energy of all samples from 3 to 5 places away.
_SPIKE = 20.0
_RING, _BEYOND = (3, 5), (9, 12)
_SKIRT = 3.0
_SUSPECTS = 32
# The peak of k-space is a spike too. So none is looked for within this share of a side from it.
_CENTRE = 0.06
# A noisy coil has this many times the usual variance at the edge of k-space.
_NOISY = 4.0


def spikes_in(kspace: Array, mask: Array) -> Array:
    """The acquired samples of (coils, *grid) that tower over all that surround them."""
    found = np.zeros(mask.shape, bool)
    power = np.where(mask, energy(np.where(mask, kspace, 0)).sum(axis=0), 0)
    if not power.any():
        return found
    around = ndimage.uniform_filter(power, 2 * _RING[1] + 1)
    standing_out = power / (np.abs(around) + 1e-30)
    count = min(_SUSPECTS, power.size)
    peak, sizes = peak_of(power, mask), np.array(mask.shape)
    suspects = np.argpartition(-standing_out.ravel(), count - 1)[:count]
    for flat in suspects[standing_out.flat[suspects] > _SPIKE]:
        place = np.array(np.unravel_index(flat, mask.shape))
        window = tuple(slice(max(at - _BEYOND[1], 0), at + _BEYOND[1] + 1) for at in place)
        offsets = (
            np.abs(np.arange(n)[s] - at) for n, s, at in zip(sizes, window, place, strict=True)
        )
        distance = np.max(np.broadcast_arrays(*np.ix_(*offsets)), axis=0)
        ring, beyond = (
            power[window][mask[window] & (distance >= low) & (distance <= high)]
            for low, high in (_RING, _BEYOND)
        )
        own = power[*place]
        if min(len(ring), len(beyond)) < 8 or own <= _SPIKE * ring.max():
            continue
        # Tags or stripes in the image give peaks too, but with skirts, and in mirrored pairs.
        skirted = np.median(ring) > _SKIRT * np.median(beyond)
        mirrored = power[*((2 * (sizes // 2) - place) % sizes)] > own / _SPIKE
        central = np.all(np.abs(place - peak) <= np.maximum(_CENTRE * sizes, _RING[1]))
        if not (skirted or mirrored or central):
            found[window] |= (distance < _RING[0]) & (power[window] > 4 * ring.max())
    return found


def coil_variances(samples: Array, radius: Array) -> Array:
    """For (coils, samples) with no noise scan: 1 for most coils, and more for noisy ones."""
    edge, middle = radius >= np.quantile(radius, 0.8), radius <= np.quantile(radius, 0.05)
    outer = np.median(energy(samples[:, edge]), axis=1) + 1e-30
    # A coil that is near the body is stronger throughout, and no noisier.
    relative = outer / (energy(samples[:, middle]).mean(axis=1) + 1e-30)
    noisy = (outer > _NOISY * np.median(outer)) & (relative > _NOISY * np.median(relative))
    return np.where(noisy, outer / np.median(outer), 1.0)
