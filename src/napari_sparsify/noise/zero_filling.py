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

# Spectra are measured in segments of so many pixels.
_SEGMENT = 64
# At a band's edge the power drops by this factor within three frequencies. Optics and anatomy make
# only slopes.
_MIN_DROP = 3.0
# The four frequencies before the edge differ in power by less than this factor.
_MAX_VARIATION = 1.8
# A window or an interpolator dims the band beyond this fraction of it.
_PASSBAND = 0.8


def measured_band(planes: Sequence[Array]) -> float | None:
    """Return the fraction of an axis's frequencies that hold data and not zero filling, or None.

    `planes` are (rows, columns), with NaN for missing pixels. If rows and columns differ, the
    smaller fraction is returned. None means that the spectrum has no sharp edge, or that the planes
    are under 64 pixels along a side.
    """
    usable = [fill(plane) for plane in sample_items(planes, 3) if min(plane.shape) >= _SEGMENT]
    band = min(_band_along_rows([plane.T for plane in usable]), _band_along_rows(usable))
    return band if band < 1 else None


def _band_along_rows(planes: list[Array]) -> float:
    """Return where the rows' spectrum has a sharp edge, over the Nyquist frequency, or else 1."""
    spectra = (scipy.signal.welch(plane, nperseg=_SEGMENT)[1].mean(axis=0) for plane in planes)
    power = np.ravel(sum(spectra))[:-1]
    for at in range(_SEGMENT // 7, len(power) - 3):
        before, beyond = power[at - 3 : at + 1], power[at + 3 :]
        # An interpolator's side lobe ends in a drop too, but it rises out of a gap.
        follows_gap = _MIN_DROP * power[_SEGMENT // 7 : at + 1].min() < before.min()
        is_level = before.max() < _MAX_VARIATION * before.min()
        if before.min() > _MIN_DROP * beyond.max() and is_level and not follows_gap:
            return float(2 * (at + np.argmax(power[at:] < before.min() / 2) - 0.5) / _SEGMENT)
    return 1.0


def at_floor_of_band(
    grain: NoiseProfile,
    band: float,
    planes: Sequence[Array],
    under: Sequence[Array] | None,
    *,
    flat: bool,
) -> NoiseProfile:
    """Return the `grain`, limited to the white floor that the `planes` had before zero filling.

    `grain` is the profile of correlated noise that `measure_grain` found, which may include some of
    the specimen. It comes back unchanged if no floor can be measured. `band` is from
    `measured_band`. `planes`, `under` and `flat` are as for `measure_grain`.
    """
    band *= _PASSBAND
    small, intensities = (
        [_shrunk(plane, band) for plane in group or ()] for group in (planes, under)
    )
    floor = measure_level(Blocks.of(small, intensities or None), flat=flat)
    if floor.sigma == 0 or grain.spectrum is None:
        return grain
    power = np.minimum(grain.spectrum * (grain.sigma / floor.sigma) ** 2, band**-2)
    return replace(floor.scaled(float(np.sqrt(power.mean()))), spectrum=power / power.mean())


def _shrunk(plane: Array, band: float) -> Array:
    """Return the plane on a grid that holds only the lowest fraction `band` of its frequencies.

    Each side shrinks by that factor. Intensities keep their scale, and gaps stay NaN.
    """
    rows, columns = (max(int(size * band), 1) for size in plane.shape)
    kept = fft.dctn(fill(plane), axes=PLANE, norm="forward")[:rows, :columns]
    nearest = (np.arange(n) * was // n for n, was in zip(kept.shape, plane.shape, strict=True))
    return np.where(np.isnan(plane[np.ix_(*nearest)]), np.nan, fft.idctn(kept, norm="forward"))
