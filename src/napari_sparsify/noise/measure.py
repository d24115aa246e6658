"""From a sample of one component to its `NoiseProfile`: each kind of noise in its turn.

A single image's noise is read from its planes, and a series's from the differences of its frames.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from ..core.slices import planes_of, spread_over
from ..core.types import PLANE, Array
from .blanks import RUN, borders, fill, is_drawing, plateaus
from .blocks import BLOCK, LOW, Blocks
from .copies import Copies, enlargement
from .findings import Choices, Finding
from .fixed_pattern import measure_fixed_pattern, stays_while_all_moves
from .grain import Grain, measure_grain
from .hot_pixels import hot_pixels
from .lags import measure_lags
from .patterns import find_patterns, patterns_in
from .photons import measure_photons
from .position import Powers, varying_level
from .profile import NoiseProfile, Patterns
from .rician import as_magnitude
from .white import measure_between_neighbours, measure_level, quick_level

# In the differences that a series's noise is measured from.
_COMPARED_PIXELS = 2**18
# Planes that are searched for a level that varies, for hot pixels and for air.
_SEARCHED = 6
# A scene is still if distant frames differ by at most this many times as much as neighbours, and
# if its changes correlate with its detail, from block to block, by no more than the second.
_STILL, _UNRELATED = 1.15, 0.1
_REPEATS = "the image was enlarged by repeating pixels"
_FILTERED = "the image was resampled or compressed, and its darkest flat areas have it too"
_DIFFERS = "it is new in every frame"
_STAYS = "it stays in place while the specimen moves"


def signature(blocks: Sequence[Array], *, flat: bool) -> NoiseProfile:
    """A quick measurement of the blocks' planes, to compare slices by."""
    photons, only = measure_photons(planes_of(blocks)) or (None, False)
    if photons and only:
        return photons
    if (sample := _Sample.of(blocks, photons, series=False)) is None:
        return NoiseProfile.white(0.0)
    planes = planes_of(sample.blocks)
    found = Blocks.of(planes, values=2**18)
    level = quick_level(found, flat=flat) if len(found) else measure_between_neighbours(planes)
    return level.rescaled(sample.scale, sample.offset)


def measure_noise(
    blocks: Sequence[Array], *, series: bool, flat: bool, magnitude: bool, choices: Choices
) -> NoiseProfile:
    """The noise of blocks (*axes), or of a `series`'s (frames, *axes). If `flat`, of one level."""
    findings, repeats = [], min(map(enlargement, spread_over(blocks, 3)))
    if repeats > 1:
        findings.append(choices.finding("grain", _REPEATS))
        repeats = repeats if findings[0].reason else 1.0
    blocks = [Copies.of(b, repeats > 1, 0 if series else None).dropped(b) for b in blocks]
    blocks = [block for block in blocks if len(block) > 1 or not series] or blocks
    photons, only = _photons(blocks, series)
    sample = None if only else _Sample.of(blocks, photons, series)
    profile = photons or NoiseProfile.white(0.0)
    if sample is not None:
        measure = _of_series if series else _of_planes
        profile = measure(sample, flat, magnitude, choices).rescaled(sample.scale, sample.offset)
        profile = replace(profile, photon=photons.photon if photons else 0.0)
    searched = spread_over(planes_of(blocks), _SEARCHED if profile.sigma else 0)
    if "hot_pixels" in choices.remove or any(hot_pixels(own, profile).any() for own in searched):
        findings.append(choices.finding("hot_pixels"))
    return replace(profile, repeats=repeats).noting(*findings)


def _photons(blocks: Sequence[Array], series: bool) -> tuple[NoiseProfile | None, bool]:
    """Lone photons, and whether there is little else. Points that stay in a series are none."""
    planes = planes_of(blocks)
    found = measure_photons(spread_over(planes, math.ceil(2**19 / planes[0].size)))
    if found and series:
        changes = (
            np.concatenate([np.diff(own[:4], axis=0).ravel() for own in blocks]) / found[0].sigma
        )
        found = found if np.nansum(changes**2) > 0.5 * np.isfinite(changes).sum() else None
    return found or (None, False)


@dataclass(frozen=True)
class _Sample:
    """Blocks as ``(values - offset) / scale``, with NaN wherever a pixel has no ordinary noise."""

    blocks: list[Array]
    offset: float
    scale: float

    @classmethod
    def of(
        cls, blocks: Sequence[Array], photons: NoiseProfile | None, series: bool
    ) -> _Sample | None:
        """None if nothing is left."""
        cleaned = []
        for block in blocks:
            blank = hot_pixels(block, photons) | plateaus(block, BLOCK) | borders(block)
            if series and len(block) >= 2 * RUN / 3 and photons is None:
                blank |= np.ptp(block, axis=0) == 0
            for at in np.ndindex(block.shape[:-2]):
                blank[at] |= is_drawing(block[at])
            cleaned.append(np.where(blank, np.nan, block))
        values = np.concatenate([own[np.isfinite(own)][::7] for own in cleaned])
        if values.size == 0 or (scale := float(np.ptp(values))) == 0:
            return None
        offset = float(np.quantile(values, 0.5, method="lower"))
        return cls([((own - offset) / scale).astype(np.float32) for own in cleaned], offset, scale)

    @property
    def rounding(self) -> float:
        """The variance that storing the values added: next to nothing for most floats."""
        planes = spread_over(planes_of(self.blocks), 3)
        steps = np.concatenate([np.abs(np.diff(plane[::8])).ravel() for plane in planes])
        return float(steps[steps > 0].min()) ** 2 / 12 if (steps > 0).any() else 0.0

    def with_floor(self, profile: NoiseProfile, blocks: Blocks, series: bool) -> NoiseProfile:
        """Magnitudes are measured from their true zero."""
        zero = self.offset / self.scale
        planes = [plane + zero for plane in spread_over(planes_of(self.blocks), 8)]
        clip = self.blocks[0] + zero if series else None
        blocks = replace(blocks, means=blocks.means + zero)
        return as_magnitude(profile.rescaled(1, zero), planes, blocks, clip).rescaled(1, -zero)


def _of_planes(sample: _Sample, flat: bool, magnitude: bool, choices: Choices) -> NoiseProfile:
    planes = planes_of(sample.blocks)
    patterns, findings = find_patterns(planes, choices)
    planes = _without(planes, patterns)
    blocks = Blocks.of(planes)
    profile = _white(planes, blocks, flat)
    if profile.sigma == 0:
        return profile
    profile = _with_grain(
        profile,
        partial(measure_grain, planes, None, flat=flat, rounding=sample.rounding),
        lambda grain: choices.finding(
            "grain", _FILTERED * (grain.filtered and grain.in_empty_area)
        ),
    )
    profile = sample.with_floor(profile, blocks, False) if magnitude else profile
    searched = [plane[None] for plane in spread_over(planes, _SEARCHED // 2)]
    profile = _with_position(profile, searched, searched)
    return replace(profile, patterns=patterns).noting(*findings)


def _of_series(sample: _Sample, flat: bool, magnitude: bool, choices: Choices) -> NoiseProfile:
    clips = sample.blocks
    lags = measure_lags(clips)
    stacks, under = _differences(clips, len(lags) + 1)
    middle = clips[0][:8].reshape(len(clips[0][:8]), -1, *clips[0].shape[-2:])
    patterns, findings = find_patterns(planes_of(stacks), choices, middle[:, middle.shape[1] // 2])
    stacks = _without(stacks, patterns)
    changes, levels = planes_of(stacks), planes_of(under)
    blocks = Blocks.of(changes, levels)
    profile = _white(changes, blocks, flat)
    if profile.sigma == 0:
        return profile

    def judged(grain: Grain) -> Finding:
        # Over a white floor it may be the specimen changing, as MRI's contrast does.
        new = grain.filtered or (not magnitude and _is_still(clips, stacks, under))
        return choices.finding("grain", _DIFFERS * new)

    measure = partial(measure_grain, changes, levels, flat=flat, rounding=sample.rounding)
    profile = _with_grain(profile, measure, judged)
    profile = sample.with_floor(profile, blocks, True) if magnitude else profile
    profile = replace(_with_position(profile, stacks, under), lags=lags, patterns=patterns)
    return _with_what_stays(profile.noting(*findings), clips, magnitude, choices)


def _with_grain(
    white: NoiseProfile, measure: Callable[..., Grain | None], judged: Callable[[Grain], Finding]
) -> NoiseProfile:
    if (grain := measure()) is None:
        return white
    if not (found := judged(grain)).reason:
        return white.noting(found)
    return (grain if grain.filtered else measure(over_floor=True) or grain).profile.noting(found)


def _with_what_stays(
    profile: NoiseProfile, clips: list[Array], magnitude: bool, choices: Choices
) -> NoiseProfile:
    """Patterns in the mean picture, which need evidence as those of a single image do."""
    frames = max(map(len, clips))
    clips = [clip for clip in clips if len(clip) > frames / 2]
    counts = [np.isfinite(clip).sum(axis=0) for clip in clips]
    means = planes_of(
        [
            np.where(n > len(clip) / 2, np.nansum(clip, axis=0) / np.maximum(n, 1), np.nan).astype(
                "f4"
            )
            for clip, n in zip(clips, counts, strict=True)
        ]
    )
    # What changes has left its own mean there, which says nothing new.
    means = _without(means, profile.patterns.scaled(frames**-0.5))
    still, findings = find_patterns(means, choices)
    fixed = None
    if not magnitude or "fixed_pattern" in choices.remove:
        fixed = measure_fixed_pattern(_without(means, still), frames, profile)
    if fixed is not None:
        ends = ([p for clip in clips for p in planes_of([clip[at]])] for at in (0, -1))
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


def _differences(clips: list[Array], lag: int) -> tuple[list[Array], list[Array]]:
    """For each plane of each clip, differences with one frame's noise; and the pairs' means."""
    count = math.ceil(_COMPARED_PIXELS / sum(clip[0].size for clip in clips))
    changes, means = [], []
    for clip in clips:
        apart = min(lag, len(clip) - 1)
        starts = np.array(spread_over(range(len(clip) - apart), max(count, 2)))
        a, b = (clip[at].reshape(len(at), -1, *clip.shape[-2:]) for at in (starts, starts + apart))
        changes += list(np.swapaxes((a - b) * np.float32(0.5**0.5), 0, 1))
        means += list(np.swapaxes((a + b) / 2, 0, 1))
    return changes, means


def _is_still(clips: list[Array], changes: list[Array], means: list[Array]) -> bool:
    """Whether frames differ no more over time, nor where the picture has more detail."""
    if min(map(len, clips)) < 4:
        return False
    distant = _differences(clips, min(map(len, clips)) // 2)[0]
    near, far, picture = (Blocks.of(planes_of(own)).power(LOW) for own in (changes, distant, means))
    ranks = [np.argsort(np.argsort(own)) for own in (near, picture)]
    return bool(far.mean() < _STILL * near.mean() and np.min(np.corrcoef(ranks)) < _UNRELATED)


def _with_position(profile: NoiseProfile, stacks: list[Array], under: list[Array]) -> NoiseProfile:
    """The profile, marked and with its mean level put right if that varies with position."""
    samples = []
    for stack, levels in spread_over(list(zip(stacks, under, strict=True)), 2 * _SEARCHED):
        if min(stack.shape[-2:]) >= 4 * BLOCK:
            intensity = ndimage.gaussian_filter(fill(levels), 1.5, axes=PLANE)
            powers = Powers.of(
                np.nan_to_num(stack) / np.float32(profile.sigma),
                np.isnan(stack),
                grainy=profile.spectrum is not None,
            )
            samples.append(powers.over(profile.variance(intensity) / np.float32(profile.sigma**2)))
    if (level := varying_level(samples)) is None:
        return profile
    keeps_level = profile.spectrum is not None or profile.coils
    return replace(profile.scaled(1 if keeps_level else math.sqrt(level)), patchy=True)
