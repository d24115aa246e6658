"""From a sample of one component to its `NoiseProfile`: each kind of noise in its turn.

A single image's noise is read from its planes, and a series's from the differences of its frames.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..core.runtime import concurrently
from ..core.similarity import aligned
from ..core.slices import planes_of, sample_items
from ..core.types import PLANE, Array
from .blanks import dropped_rows, fill, unmeasured
from .blocks import LOW, Blocks
from .copies import Copies, enlargement
from .findings import Choices
from .fixed_pattern import measure_fixed_pattern, stays_while_all_moves
from .grain import Grain, measure_grain
from .hot_pixels import hot_pixels
from .level_map import with_position
from .patterns import find_patterns, patterns_in
from .photons import measure_photons
from .profile import NoiseProfile, Patterns
from .rician import as_magnitude
from .sample import NoiseSample
from .temporal_correlation import measure_lags
from .white import level_in, measure_between_neighbours, measure_level
from .zero_filling import at_floor_of_band, measured_band

# Planes that are searched for hot pixels and for air.
_SEARCHED = 8
# A scene is still if distant frames differ by at most this many times as much as neighbours, and
# if its changes correlate with its detail, from block to block, by no more than the second.
_STILL, _UNRELATED = 1.15, 0.1
# A scene shakes if shifts explain more than this share of its blurred changes.
_SHIFTED = 0.1
# The skewness that noise may have beyond that of its photons.
_SKEWED = 0.2
_REPEATS = "the image was enlarged by repeating pixels"
_FILTERED = "the image was resampled or compressed, and its darkest flat areas have it too"
_ZERO_FILLED = "its spectrum ends at a sharp edge, as after zero filling"
_NOT_MEASURED = "they hold no measurement. They are filled from the rows beside them"
_DIFFERS = "it is new in every frame"
_STAYS = "it stays in place while the specimen moves"


def signature(blocks: Sequence[Array], *, flat: bool) -> NoiseProfile:
    """A quick measurement of the blocks' planes, to compare slices by."""
    photons, only = measure_photons(planes_of(blocks)) or (None, False)
    if photons and only:
        return photons
    if (sample := NoiseSample.of(blocks, photons, series=False)) is None:
        return NoiseProfile.white(0.0)
    planes = planes_of(sample.blocks)
    found = Blocks.of(planes, values=2**18)
    level = level_in(found, flat=flat) if len(found) else measure_between_neighbours(planes)
    return level.rescaled(sample.scale, sample.offset)


def measure_noise(
    blocks: Sequence[Array], *, series: bool, flat: bool, magnitude: bool, choices: Choices
) -> NoiseProfile:
    """The noise of blocks (*axes), or of a `series`'s (frames, *axes). If `flat`, of one level."""
    findings, repeats = [], min(map(enlargement, sample_items(blocks, 3)))
    if repeats > 1:
        findings.append(choices.finding("grain", _REPEATS))
        repeats = repeats if findings[0].reason else 1.0
    blocks = [Copies.of(b, repeats > 1, 0 if series else None).dropped(b) for b in blocks]
    blocks = [block for block in blocks if len(block) > 1 or not series] or blocks
    photons, only = _photons(blocks, series)
    sample = None if only else NoiseSample.of(blocks, photons, series)
    profile = photons or NoiseProfile.white(0.0)
    if sample is not None:
        profile = _measured(sample, series, flat, magnitude, choices)
        profile = profile.rescaled(sample.scale, sample.offset)
        profile = replace(profile, photon=photons.photon if photons else 0.0)
    searched = sample_items(planes_of(blocks), _SEARCHED if profile.sigma else 0)
    searched = [np.where(unmeasured(plane), np.nan, plane) for plane in searched]
    if "hot_pixels" in choices.remove or any(hot_pixels(own, profile).any() for own in searched):
        findings.append(choices.finding("hot_pixels"))
    if any(dropped_rows(block, series).any() for block in blocks):
        # In one image, they may be the gaps of a montage.
        findings.append(choices.finding("blank_lines", _NOT_MEASURED * series))
    return replace(profile, repeats=repeats).noting(*findings)


def _photons(blocks: Sequence[Array], series: bool) -> tuple[NoiseProfile | None, bool]:
    """Lone photons, and whether there is little else. Points that stay in a series are none."""
    planes = planes_of(blocks)
    found = measure_photons(sample_items(planes, math.ceil(2**19 / planes[0].size)))
    if found and series:
        changes = (
            np.concatenate([np.diff(own[:4], axis=0).ravel() for own in blocks]) / found[0].sigma
        )
        found = found if np.nansum(changes**2) > 0.5 * np.isfinite(changes).sum() else None
    return found or (None, False)


def _measured(
    sample: NoiseSample, series: bool, flat: bool, magnitude: bool, choices: Choices
) -> NoiseProfile:
    """In the sample's own units."""
    lags: tuple[float, ...] = ()
    # Only a magnitude's level depends on where its zero is.
    dark = sample.offset / sample.scale
    under, clip, zero = None, None, dark * magnitude
    stacks = [plane[None] for plane in planes_of(sample.blocks)]
    if series:
        lags, clip = measure_lags(sample.blocks), sample.blocks[0] + dark
        stacks, _ = differences = sample.differences(len(lags) + 1)
    seen, patterns, findings = find_patterns(planes_of(stacks), choices, clip)
    if series:
        stacks, under = sample.innovations(len(lags) + 1)
    # Those that stay are no part of any other noise either.
    stacks = _without(stacks, seen)
    planes, levels = planes_of(stacks), under and planes_of(under)

    def grain_in(over: NoiseProfile | None = None) -> Grain | None:
        return measure_grain(planes, levels, flat=flat, over=over)

    def white() -> tuple[Blocks, NoiseProfile]:
        blocks = Blocks.of(planes, levels)
        return blocks, _white(planes, blocks, flat)

    grain, (blocks, profile) = concurrently(grain_in, white)
    if profile.sigma == 0:
        return NoiseProfile.white(0.0)

    if (
        grain
        and series
        and not ((grain.filtered and grain.in_empty_area) or "grain" in choices.remove)
    ):
        changes, means = map(planes_of, differences)
        if _shakes(changes, means):
            # Such a scene is new in every frame too, so only a sign of filtering counts.
            grain = measure_grain(changes, means, flat=flat)
            grain = grain if grain and grain.filtered else None
    if grain:
        evidence = _FILTERED * (grain.filtered and (grain.in_empty_area or choices.grain_elsewhere))
        if series:
            # Over a white floor it may be the specimen changing, as MRI's contrast does.
            still = not (grain.filtered or magnitude) and _is_still(sample, len(lags) + 1, profile)
            new = grain.filtered or (still and not _blinks(sample.blocks[0], grain.profile))
            evidence = _DIFFERS * new
        # The square of a magnitude keeps the band's edge, which air alone would blur.
        searched = [(own + zero) ** 2 if magnitude and not series else own for own in planes]
        band = measured_band(searched) if grain.has_empty_corner or magnitude or flat else None
        findings.append(choices.finding("grain", _ZERO_FILLED if band else evidence))
        if findings[-1].reason and band:
            profile = at_floor_of_band(grain.profile, band, planes, levels, flat=flat)
        elif findings[-1].reason:
            profile = (grain if grain.filtered else grain_in(over=profile) or grain).profile
    if magnitude:
        profile = as_magnitude(
            profile.rescaled(1, zero),
            [plane + zero for plane in sample_items(planes_of(sample.blocks), _SEARCHED)],
            replace(blocks, means=blocks.means + zero),
            clip,
        ).rescaled(1, -zero)
    some = sample_items(range(len(stacks)), math.ceil(2**18 / stacks[0].size))
    profile = with_position(
        profile.rescaled(1, zero),
        [stacks[at] for at in some],
        [(under or stacks)[at] + zero for at in some],
    )
    profile = replace(profile.rescaled(1, -zero), lags=lags, patterns=patterns).noting(*findings)
    return _with_what_stays(profile, sample, magnitude, choices) if series else profile


def _with_what_stays(
    profile: NoiseProfile, sample: NoiseSample, magnitude: bool, choices: Choices
) -> NoiseProfile:
    """Patterns in the mean picture, which need evidence as those of a single image do."""
    means, frames = sample.mean_planes()
    # What changes has left its own mean there, which says nothing new.
    means = _without(means, profile.patterns.scaled(frames**-0.5))
    seen, still, findings = find_patterns(means, choices)
    fixed, asked = None, "fixed_pattern" in choices.remove
    if asked or not magnitude:
        fixed = measure_fixed_pattern(_without(means, seen), frames, profile, only_white=not asked)
    if fixed is not None:
        ends = (planes_of([clip[at] for clip in sample.blocks]) for at in (0, -1))
        findings.append(choices.finding("fixed_pattern", _STAYS * stays_while_all_moves(*ends)))
        fixed = fixed if findings[-1].reason else None
    return replace(profile, still_patterns=still, fixed=fixed).noting(*findings)


def _white(planes: list[Array], blocks: Blocks, flat: bool) -> NoiseProfile:
    """Missing pixels, if they are over a few percent and scattered, leave no whole blocks."""
    valid = sum(np.count_nonzero(~np.isnan(plane)) for plane in planes)
    riddled = valid < sum(plane.size for plane in planes) and len(blocks) < min(valid / 300, 1000)
    return measure_between_neighbours(planes) if riddled else measure_level(blocks, flat=flat)


def _without(images: list[Array], patterns: Patterns) -> list[Array]:
    if not patterns:
        return images
    return [own - patterns_in(fill(own), np.isnan(own), patterns) for own in images]


def _is_still(sample: NoiseSample, lag: int, floor: NoiseProfile) -> bool:
    """Whether frames differ no more over time, nor where the picture has more detail."""
    if (longest := min(map(len, sample.blocks)) // 2) <= lag:
        return False
    (changes, means), distant = sample.differences(lag), sample.differences(longest)[0]
    near, far, picture = (Blocks.of(planes_of(own)) for own in (changes, distant, means))
    ranks = [
        (own.power(LOW) / floor.variance(picture.means)).argsort().argsort()
        for own in (near, picture)
    ]
    steady = far.power(LOW).sum() * len(near) < _STILL * near.power(LOW).sum() * len(far)
    return bool(steady and np.min(np.corrcoef(ranks)) < _UNRELATED)


def _shakes(changes: Sequence[Array], means: Sequence[Array]) -> bool:
    """Whether frames match after a shift, or differ by their own slopes as after a small one."""
    shares = []
    for pair in sample_items(list(zip(changes, means, strict=True)), 2 * _SEARCHED):
        change, mean = map(fill, pair)
        if aligned(mean + change * 0.5**0.5, mean - change * 0.5**0.5)[0].shape != mean.shape:
            shares.append(1.0)
            continue
        change, mean = (ndimage.gaussian_filter(own, 1.5) for own in (change, mean))
        slopes, change = np.reshape(np.gradient(mean), (2, -1)).T, change.ravel() - change.mean()
        explained = slopes @ np.linalg.lstsq(slopes, change)[0]
        shares.append(explained @ explained / (change @ change + 1e-30))
    return bool(np.mean(shares) > _SHIFTED)


def _blinks(clip: Array, noise: NoiseProfile) -> bool:
    """Emitters that blink are new in every frame as well, but they only add light."""
    mean = clip.mean(axis=0)
    flashes = np.nan_to_num((clip - mean) / np.sqrt(noise.variance(mean)))[: 4 * _SEARCHED]
    flashes = ndimage.gaussian_filter(flashes, 1, axes=PLANE)
    allowed = _SKEWED + 2 * noise.gain / noise.sigma
    return bool(np.mean(flashes**3) > allowed * np.mean(flashes**2) ** 1.5)
