"""Zero filling: the spectrum ends at a sharp edge, and inside that the noise is white."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy
from scipy import fft

from ..core.slices import sample_items
from ..core.types import PLANE, Array
from .blanks import fill
from .blocks import Blocks
from .profile import NoiseProfile
from .white import measure_level

# In lines of so many pixels, a band's edge drops by the second factor within three frequencies,
# after four that differ by less than the third. Optics and anatomy make only slopes.
_LINE, _CLIFF, _LEVEL = 64, 3.0, 1.8
# A window or an interpolator dims the band beyond this share of it.
_PASSED = 0.8


def measured_band(planes: Sequence[Array]) -> float | None:
    """The share of the frequencies that were measured along both axes, unless that is all."""
    usable = [fill(plane) for plane in sample_items(planes, 3) if min(plane.shape) >= _LINE]
    band = min(_edge([plane.T for plane in usable]), _edge(usable))
    return band if band < 1 else None


def _edge(planes: list[Array]) -> float:
    power = np.ravel(sum(scipy.signal.welch(own, nperseg=_LINE)[1].mean(axis=0) for own in planes))[
        :-1
    ]
    for at in range(_LINE // 7, len(power) - 3):
        before, beyond = power[at - 3 : at + 1], power[at + 3 :]
        if before.min() > _CLIFF * beyond.max() and before.max() < _LEVEL * before.min():
            return float(2 * (at + np.argmax(power[at:] < before.min() / 2) - 0.5) / _LINE)
    return 1.0


def at_floor_of_band(
    grain: NoiseProfile,
    band: float,
    planes: Sequence[Array],
    under: Sequence[Array] | None,
    *,
    flat: bool,
) -> NoiseProfile:
    """The grain, cut down to the white floor that the planes had before they were filled."""
    band *= _PASSED
    small, levels = ([_shrunk(plane, band) for plane in own or ()] for own in (planes, under))
    floor = measure_level(Blocks.of(small, levels or None), flat=flat)
    if floor.sigma == 0 or grain.spectrum is None:
        return grain
    power = np.minimum(grain.spectrum * (grain.sigma / floor.sigma) ** 2, band**-2)
    return replace(floor.scaled(float(np.sqrt(power.mean()))), spectrum=power / power.mean())


def _shrunk(plane: Array, band: float) -> Array:
    rows, columns = (max(int(size * band), 1) for size in plane.shape)
    kept = fft.dctn(fill(plane), axes=PLANE, norm="forward")[:rows, :columns]
    nearest = (np.arange(n) * was // n for n, was in zip(kept.shape, plane.shape, strict=True))
    return np.where(np.isnan(plane[np.ix_(*nearest)]), np.nan, fft.idctn(kept, norm="forward"))
