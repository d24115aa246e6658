"""The noise's variance from place to place and from frame to frame, over what its curve says.

Shading correction, stitching, warping, a g-factor and the ratio of two images all make it vary. The
evidence is the finest detail of small cells. Noise has as much power in their coarser detail, and a
specimen has more, which shows how much of the finest may be the specimen's too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.algebra import smoothstep
from ..core.patches import gather_patches, patch_grid
from ..core.types import PLANE, Array
from .blocks import block_dct
from .innovations import unpredicted
from .profile import NoiseProfile

# In pixels. Cells lie every two pixels.
CELL = 4
# In cells: the deviations of the Gaussian windows that make the map.
_WINDOWS = (16, 8, 4, 2)
# The share of the specimen's power in the coarser detail that it may have in the finest.
_LEAK = 0.25
# In standard errors: a window replaces the wider one as their difference grows from one to three.
_SIGNIFICANT = (1.0, 3.0)
# Variances within this factor of each other, beyond chance, count as one level.
_SAME_LEVEL = 1.18


@dataclass(frozen=True)
class _Cells:
    """Planes (samples, ..., rows, columns) that share one level, cut into cells.

    `powers` are `_band_powers`. `under` is each cell's mean intensity, and `whole` says which
    cells have noise and no missing pixel. `freedom` is what a cell's samples add to a band's
    degrees of it.
    """

    powers: Array
    under: Array
    whole: Array
    freedom: Array

    @classmethod
    def of(cls, planes: Array, intensity: Array, profile: NoiseProfile) -> _Cells:
        powers = _band_powers(planes, profile, CELL // 2)
        # A cell that caught no photon would pull the level around it down without limit.
        whole = powers.sum(axis=0) > 0
        under = ndimage.uniform_filter(np.nan_to_num(intensity), CELL, axes=PLANE)
        freedom = 2 * whole.sum(axis=0) / np.mean(profile.power(16, 16) ** 2)
        return cls(np.nan_to_num(powers), under[..., 2:-1:2, 2:-1:2], whole, freedom)

    def expected(self, profile: NoiseProfile, level: Array | float = 1.0) -> Array:
        """The variance that the profile gives each cell of each sample, before any `level`."""
        if not profile.coils:
            return np.asarray(profile.variance(self.under) * self.whole)
        # Near the floor, how much a magnitude varies depends on the level itself. Chance puts half
        # of the air's cells below the floor, and the curve goes straight on for those.
        under = self.under / np.sqrt(level)
        slope = np.diff(profile.deviation[:2] ** 2) / np.diff(profile.intensity[:2])
        below = slope * np.clip(under - profile.intensity[0], -profile.deviation[0] / 2, 0)
        return np.asarray((profile.variance(under) + below) * self.whole)

    def level(self, profile: NoiseProfile) -> Array:
        """Each cell's variance over the profile's."""
        level, powers = np.ones(self.freedom.shape), self.powers.sum(axis=1)
        for width in np.repeat(_WINDOWS, 3 if profile.coils else 1):
            expected = level * self.expected(profile, level).sum(axis=0) + 1e-30
            level *= _correction(powers / expected, self.freedom, width)
        return level


def level_map(planes: Array, intensity: Array, profile: NoiseProfile) -> Array:
    """The variance at each pixel over the profile's, as (..., rows, columns).

    `planes` (samples, ..., rows, columns) share that level, and are NaN where they have no noise.
    `intensity` lies under them. Each window, from wide to narrow, corrects the one before it only
    where it clearly differs. So the map is smooth where the data are few, and follows a jump.
    """
    level = _Cells.of(planes, intensity, profile).level(profile).astype(np.float32)
    # A pixel gets the least of the cells that it lies in.
    after = [(0, 0)] * (level.ndim - 2) + [(0, 1)] * 2
    level = ndimage.minimum_filter(np.pad(level, after, "edge"), 2, axes=PLANE)
    level = np.pad(level.repeat(2, -2).repeat(2, -1), after, "edge")
    return level[..., : planes.shape[-2], : planes.shape[-1]]


def _correction(powers: Array, freedom: Array, width: float) -> Array:
    """A factor on each cell's level, from the `powers` over that level in a window around it."""
    loudness, known = _pooled(np.stack([powers.mean(axis=0) * freedom, freedom]), 1)
    loudness = loudness / (known + 1e-30) + 1e-9
    # Beside an edge or a jump, too little noise does least harm. So a cell that is far quieter than
    # its level counts for more, and one that is far louder for less.
    weights = freedom * (np.clip(loudness, 0.5, 2) / loudness) ** 1.5
    sums = _pooled(np.stack([weights, weights**2 / (freedom + 1e-9), *(weights * powers)]), width)
    total = sums[0] + 1e-30
    bands, error = sums[2:] / total, _error(total**2 / (sums[1] + 1e-60), width)
    fine = bands[:2].mean(axis=0)
    excess = np.maximum(bands.max(axis=0) - bands[:2].min(axis=0) - 2 * error * fine, 0)
    # The level moves only as far as texture cannot explain.
    change = np.log(np.maximum(np.clip(1, fine - _LEAK * excess, fine), 1e-4))
    return np.asarray(np.exp(change * smoothstep(np.abs(change) / error, _SIGNIFICANT)))


def _pooled(values: Array, width: float) -> Array:
    return np.asarray(
        ndimage.gaussian_filter(values, width, axes=PLANE, mode="constant", truncate=3)
    )


def _error(freedom: Array, width: float) -> Array:
    """The relative error of a band's power in a window whose cells have so much `freedom` each."""
    return np.asarray(np.sqrt(2 / (4 * np.pi * width**2 * freedom + 1e-6)))


def _band_powers(planes: Array, profile: NoiseProfile, stride: int) -> Array:
    """(4, ..., cells down, cells across): each band's power, as the variance of noise that has it.

    The bands are the finest detail in two directions, and then the coarser. Order 1 is in neither,
    since it is a gradient of light.
    """
    down, across = np.indices((CELL, CELL)).reshape(2, -1)
    # Grain has next to nothing at the highest frequencies.
    finest, order = CELL if profile.spectrum is None else CELL - 1, down + across
    bands = np.array(
        [
            orders * (1 + sign * np.sign(down - across))
            for orders in (order >= finest, (order >= 2) & (order < finest))
            for sign in (1, -1)
        ],
        np.float32,
    )
    bands /= (bands @ _spectrum_in_cells(profile))[:, None]
    shape = patch_grid(planes.shape[-2:], (CELL, CELL), stride)
    powers = np.empty((len(bands), *planes.shape[:-2], *shape), np.float32)
    for at in np.ndindex(planes.shape[:-2]):
        cells = gather_patches(planes[at], (CELL, CELL), stride)
        energies = np.square(block_dct(CELL).T @ (cells - cells[:1]))
        powers[:, *at] = (bands @ energies).reshape(-1, *shape)
    return powers


def _spectrum_in_cells(profile: NoiseProfile) -> Array:
    """The share of the noise's variance that each of a cell's DCT coefficients has."""
    atoms = block_dct(CELL)[:CELL, :CELL].T
    responses = np.abs(np.fft.rfft(atoms, 32)[:, :16]) ** 2
    responses /= responses.sum(axis=1, keepdims=True)
    return np.asarray((responses @ profile.power(16, 16) @ responses.T).ravel(), np.float32)


def frame_levels(frames: Array, variance: Array) -> Array:
    """The noise of each of (frames, *axes) over the usual frame's; 1 unless it clearly differs.

    `variance` is what each pixel is expected to have. Missing pixels are NaN.
    """
    picture = np.nan_to_num(frames).sum(axis=0) / np.maximum(np.isfinite(frames).sum(axis=0), 1)
    changes, deviation = frames - picture, np.sqrt(variance)
    levels = _levels_of((changes / deviation).astype(np.float32))
    if levels.max() > 1:
        # Fine anatomy that decays departs from the picture too, but other frames predict it.
        new = unpredicted(changes) / deviation
        levels = np.minimum(levels, np.maximum(_levels_of(new.astype(np.float32)), 1))
    return levels


def _levels_of(departures: Array) -> Array:
    """`frame_levels`, from the finest detail of frames whose noise should have a variance of 1."""
    count, powers = len(departures), _band_powers(departures, NoiseProfile.white(1.0), CELL)
    fine, coarse = powers.reshape(2, 2, count, -1).mean(axis=1)
    if count < 3 or not (fine > 0).any():
        return np.ones(count, np.float32)
    # What moves or flashes is stronger in the coarser detail.
    weights = np.nan_to_num(1 / (1 + coarse / np.nanmean(fine)) ** 2)
    levels = np.sum(weights * np.nan_to_num(fine), axis=1) / (weights.sum(axis=1) + 1e-30)
    levels[levels == 0] = np.median(levels[levels > 0])
    # Each departure holds a little of every other frame's noise.
    levels = np.maximum(levels - levels.mean() / (count - 1), levels / 4)
    # The profile stands for the frames that are nearest to it, leaving out a few.
    levels /= np.clip(1, *np.quantile(levels, [0.1, 0.9]))
    allowed = np.log(_SAME_LEVEL) + _SIGNIFICANT[1] / np.sqrt(np.isfinite(fine).sum(axis=1) + 1)
    return np.where(np.abs(np.log(levels)) > allowed, levels, 1).astype(np.float32)


def with_position(
    profile: NoiseProfile, stacks: Sequence[Array], under: Sequence[Array]
) -> NoiseProfile:
    """The profile, marked as `patchy` if its level varies within or between the `stacks`.

    Each is (samples, rows, columns), as for `level_map`, and has its intensity in `under`.
    """
    pairs = zip(stacks, under, strict=True)
    cells = [_Cells.of(*pair, profile) for pair in pairs if min(pair[0].shape[-2:]) >= 2 * CELL]
    if not (cells and _varies(cells, profile)):
        return profile
    curves = [profile]
    if len(profile.intensity) > 1 and not profile.coils:
        # Place and intensity go together in most images, so the curve may have followed the place.
        even = NoiseProfile.white(profile.sigma, float(profile.intensity.mean()))
        curves.append(replace(profile, intensity=even.intensity, deviation=even.deviation))
    _, sigma, curve = min((_fit(cells, curve) for curve in curves), key=lambda fit: fit[0])
    # A magnitude's curve stays at the level of the air, whose coils were counted.
    curve = curve if curve.coils else curve.scaled(sigma / curve.sigma)
    return replace(curve, sigma=sigma, patchy=True)


def _varies(cells: Sequence[_Cells], profile: NoiseProfile) -> bool:
    """Whether the least noise that some area can have is more than the most that another can."""
    found, width = [], 3
    for own in cells:
        sums = [
            *own.powers.sum(axis=1),
            own.expected(profile).sum(0),
            own.whole.mean(0),
            own.freedom,
        ]
        *powers, expected, share, freedom = _pooled(np.stack(sums), width)
        measured = share > 0.4
        bands = np.array(powers)[:, measured] / expected[measured]
        found.append(np.vstack([bands, _error(freedom[measured], width)]))
    measures = np.hstack(found)
    if not measures.size:
        return False
    bands, error = measures[:-1], measures[-1]
    least = bands[:2].min(axis=0)
    # To start a map takes stronger evidence than to refine one.
    loud = np.quantile(least - 2 * _LEAK * (bands.max(axis=0) - least), 0.95)
    return bool(
        loud
        > _SAME_LEVEL * np.quantile(bands[:2].mean(axis=0) * (1 + _SIGNIFICANT[1] * error), 0.1)
    )


def _fit(cells: Sequence[_Cells], curve: NoiseProfile) -> tuple[float, float, NoiseProfile]:
    """With this curve and its map: how unlikely the finest detail is, and the noise's RMS."""
    found = []
    for own in cells:
        level = own.level(curve)
        found.append(
            np.stack([own.powers[:2].mean(0), level * own.expected(curve, level)])[:, own.whole]
        )
    fine, variance = np.hstack(found)
    # Student's likelihood, so that a few edges do not decide.
    cost = np.mean(np.log(variance) + 4 * np.log1p(fine / variance / 3))
    return float(cost), float(np.sqrt(variance.mean())), curve
