"""Light so faint that most pixels have none, and the rest one or two photons."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.types import Array
from .hot_pixels import neighbour_extreme
from .profile import NoiseProfile

# Fewer bright pixels are defects of the detector. With more, noise is measured like any other.
_LEAST_LIT, _MOST_LIT = 0.004, 0.35
# A pixel is lit from this many deviations of the read noise.
_LIT = 4.5
# Photons have lit neighbours as often as lit pixels a little further off; spots have more.
_MOST_CLUSTERED = 1.4
_FURTHER = 3
# Photons crowd where this share of a window is lit.
_CROWDED, _WINDOW = 0.55, 9
# A pixel with the light of this many photons is not one.
_BRIGHTEST_PHOTON = 30
_NORMAL_QUARTILE = 0.6745


def measure_photons(planes: Sequence[Array]) -> tuple[NoiseProfile, bool] | None:
    """The noise of lone photons on a level floor, if most of the planes is that.

    Also returns whether the rest, where photons crowd, holds too little light to matter.
    """
    values = np.concatenate([plane[np.isfinite(plane)][::7] for plane in planes])
    if values.size == 0:
        return None
    # Light only adds, so the lower part of the values is the floor and its read noise.
    low, floor = np.quantile(values, [0.25, 0.5], method="lower")
    read = (floor - low) / _NORMAL_QUARTILE
    lit = values > floor + _LIT * read
    if not _LEAST_LIT <= lit.mean() <= _MOST_LIT:
        return None
    if np.count_nonzero(values < floor - _LIT * read) > 0.1 * lit.sum():
        return None
    brightest = _BRIGHTEST_PHOTON * np.median(values[lit] - floor)
    light = [_uncrowded(plane - floor, _LIT * read, brightest) for plane in planes]
    each = np.concatenate([plane[plane > _LIT * read] for plane in light]).astype(float)
    pixels = sum(np.count_nonzero(np.isfinite(plane)) for plane in light)
    if len(each) <= _LEAST_LIT * pixels or np.sum(each**2) < 2 * read**2 * pixels:
        return None  # defects, or the tail of ordinary noise
    steps = np.concatenate([np.diff(plane).ravel() for plane in light]).astype(float)
    steps = steps[np.isfinite(steps)]
    if not steps.size or np.median(np.abs(steps)) < 0.7 * np.sqrt(2) * _NORMAL_QUARTILE * read:
        return None  # the floor is a picture
    if not _scattered([plane > _LIT * read for plane in light]):
        return None
    mean, variance = each.sum() / pixels, np.mean(steps**2) / 2
    gain = max(variance - read**2, 0.1 * variance) / mean
    overall = np.mean(np.clip(values - floor, 0, brightest), where=lit) * lit.mean()
    levels = mean * np.array([0.1, 1, 10])
    profile = NoiseProfile(
        float(np.sqrt(read**2 + gain * max(overall, mean) if overall > 1.5 * mean else variance)),
        floor + levels,
        np.sqrt(read**2 + gain * levels),
        photon=_size(light, _LIT * read) or float(np.median(each)),
    )
    return profile, bool(overall < 2 * mean)


def _size(light: list[Array], lit: float) -> float:
    """Of the pulses with no lit neighbour, so no part of an object. Large ones count most."""
    lone = [own[(own > lit) & (neighbour_extreme(own, np.maximum) <= lit)] for own in light]
    energies = np.concatenate(lone).astype(float) ** 2
    return float(np.sqrt(energies @ energies / (energies.sum() or 1)))


def _uncrowded(light: Array, lit: float, brightest: float) -> Array:
    crowded = ndimage.uniform_filter((light > lit).astype(np.float32), _WINDOW) > _CROWDED
    # The rim of a solid object would look scattered.
    crowded = ndimage.maximum_filter(crowded, _WINDOW // 2 + 1)
    return np.where(crowded | (light > brightest), np.nan, light)


def _scattered(masks: list[Array]) -> bool:
    def pairs(distance: int) -> Array:
        turned = [(mask, mask.T) for mask in masks]
        counts = [[np.count_nonzero(m[distance:] & m[:-distance]) for m in own] for own in turned]
        return np.asarray(np.sum(counts, axis=0))

    near, far = pairs(1), pairs(_FURTHER)
    if near.max() > _MOST_LIT * sum(map(np.count_nonzero, masks)):
        return False
    chance = 3 * np.sqrt(near + far + 1)
    return bool(np.all(near < _MOST_CLUSTERED * far + chance) and np.all(near > far / 2 - chance))
