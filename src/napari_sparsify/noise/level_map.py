"""The noise's variance from place to place and from frame to frame, relative to its profile's.

That ratio is the *level*. Shading correction, stitching, warping, a g-factor and the ratio of two
images all make it vary. The evidence is the finest detail of small cells. Noise has as much power
in their coarser detail, and a specimen has more, which shows how much of the finest may be the
specimen's too.

A *cell* is a square of 4 × 4 pixels, and a *band* is a group of its DCT coefficients. *Samples* are
planes with the same map and independent noise, such as the differences between frames.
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

# A cell's side, in pixels. The map's cells overlap, and lie two pixels apart.
CELL = 4
# The standard deviations of the Gaussian windows that make the map, in steps between cells.
_WINDOW_WIDTHS = (16, 8, 4, 2)
# A specimen may have this fraction of its power in the coarser detail in the finest too.
_TEXTURE_LEAK = 0.25
# A window replaces the wider one as their difference grows between these many standard errors.
_Z_SCORES = (1.0, 3.0)
# Variances within this factor of each other, beyond chance, count as one level.
_SAME_LEVEL = 1.18


@dataclass(frozen=True)
class _Cells:
    """Planes (samples, ..., rows, columns) that share one map of the level, cut into cells.

    `powers` are from `_band_powers`, as (4, samples, ..., cells down, cells across). For each
    sample, `under` is each cell's mean intensity, and `whole` marks the cells that have noise and
    no missing pixel. `freedom` is the degrees of freedom that all of a cell's samples give each
    band.
    """

    powers: Array
    under: Array
    whole: Array
    freedom: Array

    @classmethod
    def of(cls, planes: Array, intensity: Array, profile: NoiseProfile) -> _Cells:
        """Cut `planes`, which have this `intensity` under them, into cells."""
        powers = _band_powers(planes, profile, CELL // 2)
        # A cell that caught no photon would pull the level around it down without limit.
        whole = powers.sum(axis=0) > 0
        under = ndimage.uniform_filter(np.nan_to_num(intensity), CELL, axes=PLANE)
        freedom = 2 * whole.sum(axis=0) / np.mean(profile.power(16, 16) ** 2)
        return cls(np.nan_to_num(powers), under[..., 2:-1:2, 2:-1:2], whole, freedom)

    def expected(self, profile: NoiseProfile, level: Array | float = 1.0) -> Array:
        """Return the variance that the profile gives each cell of each sample, in `under`'s shape.

        It is 0 in cells that are not `whole`. It is not multiplied by `level`, the present estimate
        of each cell's level, which only tells how near an MRI magnitude is to its noise floor.
        """
        if not profile.coils:
            return np.asarray(profile.variance(self.under) * self.whole)
        # Near the floor, how much a magnitude varies depends on the level itself. Chance puts half
        # of the air's cells below the floor, and the curve goes straight on for those.
        under = self.under / np.sqrt(level)
        slope = np.diff(profile.deviation[:2] ** 2) / np.diff(profile.intensity[:2])
        below = slope * np.clip(under - profile.intensity[0], -profile.deviation[0] / 2, 0)
        return np.asarray((profile.variance(under) + below) * self.whole)

    def level(self, profile: NoiseProfile) -> Array:
        """Estimate each cell's variance over the profile's, as (..., cells down, cells across).

        Ever narrower windows correct it in turn.
        """
        level = np.ones(self.freedom.shape)
        powers = self.powers.sum(axis=1)
        for width in np.repeat(_WINDOW_WIDTHS, 3 if profile.coils else 1):
            expected = level * self.expected(profile, level).sum(axis=0) + 1e-30
            level *= _correction(powers / expected, self.freedom, width)
        return level


def level_map(planes: Array, intensity: Array, profile: NoiseProfile) -> Array:
    """Estimate the noise's variance at each pixel over the profile's, as (..., rows, columns).

    `planes` (samples, ..., rows, columns) share that map, and are NaN where they have no noise.
    `intensity` is the intensity under them, in the same shape. Each window, from wide to narrow,
    corrects the one before it only where it clearly differs. So the map is smooth where the data
    are few, and follows a jump.
    """
    level = _Cells.of(planes, intensity, profile).level(profile).astype(np.float32)
    # A pixel gets the least of the cells that it lies in.
    after = [(0, 0)] * (level.ndim - 2) + [(0, 1)] * 2
    level = ndimage.minimum_filter(np.pad(level, after, "edge"), 2, axes=PLANE)
    level = np.pad(level.repeat(2, -2).repeat(2, -1), after, "edge")
    return level[..., : planes.shape[-2], : planes.shape[-1]]


def _correction(powers: Array, freedom: Array, width: float) -> Array:
    """Return a factor on each cell's level, from the `powers` in a window of `width` around it.

    `powers` (4, ..., cells down, cells across) are relative to the level so far, and `freedom` is
    each cell's degrees of freedom. `width` is the Gaussian window's standard deviation, in steps
    between cells. The factor is 1 where the window does not clearly differ from that level.
    """
    local, pooled_freedom = _pooled(np.stack([powers.mean(axis=0) * freedom, freedom]), 1)
    local = local / (pooled_freedom + 1e-30) + 1e-9
    # Beside an edge or a jump, too low a level does least harm. So a cell with far less power than
    # its level counts for more, and one with far more for less.
    weights = freedom * (np.clip(local, 0.5, 2) / local) ** 1.5
    sums = _pooled(np.stack([weights, weights**2 / (freedom + 1e-9), *(weights * powers)]), width)
    total = sums[0] + 1e-30
    bands = sums[2:] / total
    error = _relative_error(total**2 / (sums[1] + 1e-60), width)
    fine = bands[:2].mean(axis=0)
    excess = np.maximum(bands.max(axis=0) - bands[:2].min(axis=0) - 2 * error * fine, 0)
    # The level moves only as far as texture cannot explain.
    change = np.log(np.maximum(np.clip(1, fine - _TEXTURE_LEAK * excess, fine), 1e-4))
    return np.asarray(np.exp(change * smoothstep(np.abs(change) / error, _Z_SCORES)))


def _pooled(values: Array, width: float) -> Array:
    """Blur the last two axes with a Gaussian of `width` cells, taking 0 beyond the edges."""
    return np.asarray(
        ndimage.gaussian_filter(values, width, axes=PLANE, mode="constant", truncate=3)
    )


def _relative_error(freedom: Array, width: float) -> Array:
    """Return the relative standard error of a band's power in a Gaussian window of `width` cells.

    `freedom` is each cell's degrees of freedom.
    """
    return np.asarray(np.sqrt(2 / (4 * np.pi * width**2 * freedom + 1e-6)))


def _band_powers(planes: Array, profile: NoiseProfile, stride: int) -> Array:
    """Return four bands' power in cells `stride` pixels apart, as (4, ..., cells down, across).

    Each is given as the variance of noise that has that power. The bands are the finest detail in
    two directions, and then the coarser detail in the same two. Order 1 is in neither, since it is
    a gradient of light.
    """
    down, across = np.indices((CELL, CELL)).reshape(2, -1)
    # Grain has next to nothing at the highest frequencies.
    finest = CELL if profile.spectrum is None else CELL - 1
    order = down + across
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
    """Return the noise's power in each of a cell's DCT coefficients, over a pixel's variance."""
    atoms = block_dct(CELL)[:CELL, :CELL].T
    responses = np.abs(np.fft.rfft(atoms, 32)[:, :16]) ** 2
    responses /= responses.sum(axis=1, keepdims=True)
    return np.asarray((responses @ profile.power(16, 16) @ responses.T).ravel(), np.float32)


def frame_levels(frames: Array, variance: Array) -> Array:
    """Estimate each frame's noise variance over a typical frame's, as (frames,).

    It is 1 unless the frame clearly differs. `frames` are (frames, *axes) with NaN for missing
    pixels, and `variance` is what each pixel is expected to have.
    """
    picture = np.nan_to_num(frames).sum(axis=0) / np.maximum(np.isfinite(frames).sum(axis=0), 1)
    changes = frames - picture
    deviation = np.sqrt(variance)
    levels = _levels_of((changes / deviation).astype(np.float32))
    if levels.max() > 1:
        # Fine anatomy that decays departs from the picture too, but other frames predict it.
        new = unpredicted(changes) / deviation
        levels = np.minimum(levels, np.maximum(_levels_of(new.astype(np.float32)), 1))
    return levels


def _levels_of(departures: Array) -> Array:
    """Return `frame_levels` from the finest detail of `departures` whose variance should be 1.

    `departures` (frames, *axes) are each frame's changes, divided by its expected standard
    deviation. Fewer than three frames all get 1.
    """
    count = len(departures)
    powers = _band_powers(departures, NoiseProfile.white(1.0), CELL)
    fine, coarse = powers.reshape(2, 2, count, -1).mean(axis=1)
    if count < 3 or not (fine > 0).any():
        return np.ones(count, np.float32)
    # What moves or flashes is stronger in the coarser detail.
    weights = np.nan_to_num(1 / (1 + coarse / np.nanmean(fine)) ** 2)
    levels = np.sum(weights * np.nan_to_num(fine), axis=1) / (weights.sum(axis=1) + 1e-30)
    levels[levels == 0] = np.median(levels[levels > 0])
    # Each departure holds a little of every other frame's noise.
    levels = np.maximum(levels - levels.mean() / (count - 1), levels / 4)
    # The typical level is the one nearest to 1 that lies between the frames' outer deciles.
    levels /= np.clip(1, *np.quantile(levels, [0.1, 0.9]))
    allowed = np.log(_SAME_LEVEL) + _Z_SCORES[1] / np.sqrt(np.isfinite(fine).sum(axis=1) + 1)
    return np.where(np.abs(np.log(levels)) > allowed, levels, 1).astype(np.float32)


def with_position(
    profile: NoiseProfile, stacks: Sequence[Array], under: Sequence[Array]
) -> NoiseProfile:
    """Return the profile, marked as `patchy` if its level varies within or between the `stacks`.

    Each stack is (samples, rows, columns), as for `level_map`, and has its intensity in `under`. A
    patchy profile gets the `sigma` of its map, and loses its dependence on intensity if position
    alone fits better.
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
    _, sigma, curve = min((_fit_map(cells, curve) for curve in curves), key=lambda fit: fit[0])
    # A magnitude's curve stays at the level of the air, whose coils were counted.
    curve = curve if curve.coils else curve.scaled(sigma / curve.sigma)
    return replace(curve, sigma=sigma, patchy=True)


def _varies(cells: Sequence[_Cells], profile: NoiseProfile) -> bool:
    """True if the level clearly varies with position, within or between the stacks of `cells`.

    That is so if the lower bound on one area's level is above the upper bound on another's.
    """
    width = 3
    by_stack = []
    for stack in cells:
        sums = [
            *stack.powers.sum(axis=1),
            stack.expected(profile).sum(0),
            stack.whole.mean(0),
            stack.freedom,
        ]
        *powers, expected, share, freedom = _pooled(np.stack(sums), width)
        measured = share > 0.4
        bands = np.array(powers)[:, measured] / expected[measured]
        by_stack.append(np.vstack([bands, _relative_error(freedom[measured], width)]))
    measures = np.hstack(by_stack)
    if not measures.size:
        return False
    bands, error = measures[:-1], measures[-1]
    least = bands[:2].min(axis=0)
    # To start a map takes stronger evidence than to refine one.
    highest = np.quantile(least - 2 * _TEXTURE_LEAK * (bands.max(axis=0) - least), 0.95)
    lowest = np.quantile(bands[:2].mean(axis=0) * (1 + _Z_SCORES[1] * error), 0.1)
    return bool(highest > _SAME_LEVEL * lowest)


def _fit_map(cells: Sequence[_Cells], curve: NoiseProfile) -> tuple[float, float, NoiseProfile]:
    """Fit a map of the level for a `curve`, and return its cost, the noise's RMS and the curve.

    The cost says how unlikely the finest detail is with that curve and map. The lower it is, the
    better they fit.
    """
    by_stack = []
    for stack in cells:
        level = stack.level(curve)
        by_stack.append(
            np.stack([stack.powers[:2].mean(0), level * stack.expected(curve, level)])[
                :, stack.whole
            ]
        )
    fine, variance = np.hstack(by_stack)
    # The likelihood is Student's, so that a few edges do not decide.
    cost = np.mean(np.log(variance) + 4 * np.log1p(fine / variance / 3))
    return float(cost), float(np.sqrt(variance.mean())), curve
