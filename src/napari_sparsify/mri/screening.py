"""Faults of the receiver that would spoil a whole image: spikes, and coils with far more noise."""

import numpy as np
from scipy import ndimage

from ..core.algebra import energy
from ..core.types import Array
from .calibration import peak_of

# A spike has this many times the energy of any sample in the ring around it.
_SPIKE_RATIO = 20.0
# The inner and outer distance of that ring, and of a wider one, in samples.
_RING = (3, 5)
_OUTER_RING = (9, 12)
# A peak has skirts if the ring's median energy is over this many times the outer ring's.
_SKIRT_RATIO = 3.0
# Only this many samples, those that stand out most, are examined.
_SUSPECTS = 32
# The peak of k-space looks like a spike, so none is looked for within this share of a side from it.
_SPARED_CENTRE = 0.06
# A noisy coil has this many times the median coil's variance at the edge of k-space.
_NOISY_RATIO = 4.0


def spikes_in(kspace: Array, mask: Array) -> Array:
    """Return a mask (*grid) of the spikes in `kspace` (coils, *grid), whose samples are at `mask`.

    A spike is an acquired sample with far more energy than all that surround it. Its strong
    neighbours, within the ring, are marked with it. The grid is Cartesian and centred.
    """
    is_spike = np.zeros(mask.shape, bool)
    power = np.where(mask, energy(np.where(mask, kspace, 0)).sum(axis=0), 0)
    if not power.any():
        return is_spike
    around = ndimage.uniform_filter(power, 2 * _RING[1] + 1)
    standing_out = power / (np.abs(around) + 1e-30)
    count = min(_SUSPECTS, power.size)
    peak, sizes = peak_of(power, mask), np.array(mask.shape)
    suspects = np.argpartition(-standing_out.ravel(), count - 1)[:count]
    for flat in suspects[standing_out.flat[suspects] > _SPIKE_RATIO]:
        place = np.array(np.unravel_index(flat, mask.shape))
        window = tuple(slice(max(at - _OUTER_RING[1], 0), at + _OUTER_RING[1] + 1) for at in place)
        offsets = (
            np.abs(np.arange(n)[s] - at) for n, s, at in zip(sizes, window, place, strict=True)
        )
        distance = np.max(np.broadcast_arrays(*np.ix_(*offsets)), axis=0)
        ring, beyond = (
            power[window][mask[window] & (distance >= low) & (distance <= high)]
            for low, high in (_RING, _OUTER_RING)
        )
        height = power[*place]
        if min(len(ring), len(beyond)) < 8 or height <= _SPIKE_RATIO * ring.max():
            continue
        # Tags or stripes in the image give peaks too, but with skirts, and in mirrored pairs.
        skirted = np.median(ring) > _SKIRT_RATIO * np.median(beyond)
        mirrored = power[*((2 * (sizes // 2) - place) % sizes)] > height / _SPIKE_RATIO
        central = np.all(np.abs(place - peak) <= np.maximum(_SPARED_CENTRE * sizes, _RING[1]))
        if not (skirted or mirrored or central):
            is_spike[window] |= (distance < _RING[0]) & (power[window] > 4 * ring.max())
    return is_spike


def coil_variances(samples: Array, radius: Array) -> Array:
    """Estimate each coil's relative noise variance from `samples` (coils, samples).

    `radius` is each sample's distance from the centre of k-space. A coil that is far noisier than
    the rest gets its variance over the median coil's, and every other coil gets exactly 1.
    """
    edge, middle = radius >= np.quantile(radius, 0.8), radius <= np.quantile(radius, 0.05)
    outer = np.median(energy(samples[:, edge]), axis=1) + 1e-30
    # A coil that is near the body is stronger throughout, and no noisier.
    relative = outer / (energy(samples[:, middle]).mean(axis=1) + 1e-30)
    noisy = (outer > _NOISY_RATIO * np.median(outer)) & (
        relative > _NOISY_RATIO * np.median(relative)
    )
    return np.where(noisy, outer / np.median(outer), 1.0)
