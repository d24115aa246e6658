"""Light so faint that most pixels have none, and the rest one or two photons."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.types import Array
from .hot_pixels import neighbour_extreme
from .profile import NoiseProfile

# If a smaller fraction of the pixels is lit, those are defects of the detector.
_MIN_LIT = 0.004
# If a larger fraction is lit, the noise is measured like any other.
_MAX_LIT = 0.35
# A pixel is lit if it is so many standard deviations of the read noise above the floor.
_LIT_Z_SCORE = 4.5
# Photons have lit neighbours about as often as they have lit pixels a little further off. Spots
# have them over this many times as often.
_MAX_CLUSTERING = 1.4
# That further distance, in pixels.
_FAR_DISTANCE = 3
# Photons crowd where this fraction of a window is lit.
_CROWDED_FRACTION = 0.55
# That window's side, in pixels.
_CROWD_WINDOW = 9
# A pixel with this many times the light of the median lit pixel is not a photon.
_BRIGHTEST_PHOTON = 30
# The upper quartile of a standard normal variable.
_NORMAL_QUARTILE = 0.6745


def measure_photons(planes: Sequence[Array]) -> tuple[NoiseProfile, bool] | None:
    """Measure the noise of lone photons on a constant floor, if that is most of the `planes`.

    `planes` are (rows, columns), with NaN for missing pixels, and the floor is the value of a pixel
    that caught no light. Returns None if they are not like that. Otherwise it returns the profile,
    in their units, and a bool. That is True if the areas where photons crowd hold too little light
    to matter, so that no other noise needs to be measured.
    """
    values = np.concatenate([plane[np.isfinite(plane)][::7] for plane in planes])
    if values.size == 0:
        return None
    # Light only adds, so the lower part of the values is the floor and its read noise.
    low, floor = np.quantile(values, [0.25, 0.5], method="lower")
    read_noise = (floor - low) / _NORMAL_QUARTILE
    threshold = _LIT_Z_SCORE * read_noise
    lit = values > floor + threshold
    if not _MIN_LIT <= lit.mean() <= _MAX_LIT:
        return None
    if np.count_nonzero(values < floor - threshold) > 0.1 * lit.sum():
        return None
    brightest = _BRIGHTEST_PHOTON * np.median(values[lit] - floor)
    light = [_uncrowded(plane - floor, threshold, brightest) for plane in planes]
    pulses = np.concatenate([plane[plane > threshold] for plane in light]).astype(float)
    pixels = sum(np.count_nonzero(np.isfinite(plane)) for plane in light)
    if len(pulses) <= _MIN_LIT * pixels or np.sum(pulses**2) < 2 * read_noise**2 * pixels:
        return None  # The lit pixels are defects, or the tail of ordinary noise.
    steps = np.concatenate([np.diff(plane).ravel() for plane in light]).astype(float)
    steps = steps[np.isfinite(steps)]
    if (
        not steps.size
        or np.median(np.abs(steps)) < 0.7 * np.sqrt(2) * _NORMAL_QUARTILE * read_noise
    ):
        return None  # The floor's spread comes from a picture, and not from read noise.
    if not _is_scattered([plane > threshold for plane in light]):
        return None
    mean = pulses.sum() / pixels
    variance = np.mean(steps**2) / 2
    gain = max(variance - read_noise**2, 0.1 * variance) / mean
    # Unlike `mean`, this includes the light where photons crowd.
    overall = np.mean(np.clip(values - floor, 0, brightest), where=lit) * lit.mean()
    levels = mean * np.array([0.1, 1, 10])
    profile = NoiseProfile(
        float(
            np.sqrt(read_noise**2 + gain * max(overall, mean) if overall > 1.5 * mean else variance)
        ),
        floor + levels,
        np.sqrt(read_noise**2 + gain * levels),
        photon=_photon_height(light, threshold) or float(np.median(pulses)),
    )
    return profile, bool(overall < 2 * mean)


def _photon_height(light: list[Array], threshold: float) -> float:
    """Return the height of the pulses that have no lit neighbour, and so are part of no object.

    Large pulses count most. The result is 0 if there are none. `light` has planes less their floor,
    in which a pixel is lit if it exceeds `threshold`.
    """
    lone = [
        plane[(plane > threshold) & (neighbour_extreme(plane, np.maximum) <= threshold)]
        for plane in light
    ]
    energies = np.concatenate(lone).astype(float) ** 2
    return float(np.sqrt(energies @ energies / (energies.sum() or 1)))


def _uncrowded(light: Array, threshold: float, brightest: float) -> Array:
    """Return a plane's `light` above the floor, with NaN where it is crowded or too bright.

    Both limits are in the light's units: a pixel is lit above `threshold`, and too bright above
    `brightest`.
    """
    crowded = (
        ndimage.uniform_filter((light > threshold).astype(np.float32), _CROWD_WINDOW)
        > _CROWDED_FRACTION
    )
    # The rim of a solid object would look scattered.
    crowded = ndimage.maximum_filter(crowded, _CROWD_WINDOW // 2 + 1)
    return np.where(crowded | (light > brightest), np.nan, light)


def _is_scattered(masks: list[Array]) -> bool:
    """True if lit pixels are about as often adjacent as a little apart, along rows and columns.

    Photons are, and spots or lines are not. `masks` mark the lit pixels of each plane.
    """

    def pairs(distance: int) -> Array:
        """Count the pairs of lit pixels that lie `distance` apart, as (down, across)."""
        turned = [(mask, mask.T) for mask in masks]
        counts = [
            [np.count_nonzero(m[distance:] & m[:-distance]) for m in both_ways]
            for both_ways in turned
        ]
        return np.asarray(np.sum(counts, axis=0))

    near, far = pairs(1), pairs(_FAR_DISTANCE)
    if near.max() > _MAX_LIT * sum(map(np.count_nonzero, masks)):
        return False
    chance = 3 * np.sqrt(near + far + 1)
    return bool(np.all(near < _MAX_CLUSTERING * far + chance) and np.all(near > far / 2 - chance))
