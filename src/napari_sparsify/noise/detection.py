"""From a sample of one component to its `NoiseProfile`: each kind of noise in its turn.

A single image's noise is read from its planes, and a series's from the differences of its frames.

A *component* is a channel, a colour, or a real or imaginary part. *Grain* is noise that
neighbouring pixels share, and *patterns* are stripes, bands and ripple. A sample's *blocks* are
large parts of the image, called *clips* in a series, while `Blocks` are small squares for the DCT.
`flat` always means that the noise has one level at all intensities. A `Finding` has a `reason` if
its kind of noise is to be removed, and none if it is kept. `lags` are the noise's correlations
between frames that are 1, 2, ... apart. A frame's *innovation* is what the others do not predict.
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
from .patterns import find_patterns, fit_patterns
from .photons import measure_photons
from .profile import NoiseProfile, Patterns
from .rician import as_magnitude
from .sample import NoiseSample
from .temporal_correlation import measure_lags
from .white import measure_band_power, measure_between_neighbours, measure_level
from .zero_filling import at_floor_of_band, measured_band

# The number of planes that are searched for hot pixels and for air.
_SEARCHED_PLANES = 8
# A scene is still if distant frames differ by at most this many times the power that neighbours do,
_MAX_DISTANT_CHANGE = 1.15
# and if its changes have at most this rank correlation with its detail, from block to block.
_MAX_DETAIL_CORRELATION = 0.1
# A scene shakes if shifts explain more than this fraction of its blurred changes.
_MIN_EXPLAINED_BY_SHIFTS = 0.1
# The skewness that noise may have beyond that of its photons.
_MAX_SKEWNESS = 0.2
# Reasons for removing a kind of noise, as the notes give them.
_REPEATS = "the image was enlarged by repeating pixels"
_FILTERED = "the image was resampled or compressed, and its darkest flat areas have it too"
_ZERO_FILLED = "its spectrum ends at a sharp edge, as after zero filling"
_NOT_MEASURED = "they hold no measurement. They are filled from the rows beside them"
_DIFFERS = "it is new in every frame"
_STAYS = "it stays in place while the specimen moves"


def signature(blocks: Sequence[Array], *, flat: bool) -> NoiseProfile:
    """Measure the noise of `blocks` (..., rows, columns) quickly, to compare slices by.

    The profile has only a standard deviation against intensity, or a single one if `flat`. It is in
    the blocks' units, and its `sigma` is 0 if there is nothing to measure.
    """
    photons, only_photons = measure_photons(planes_of(blocks)) or (None, False)
    if photons and only_photons:
        return photons
    if (sample := NoiseSample.of(blocks, photons, series=False)) is None:
        return NoiseProfile.white(0.0)
    planes = planes_of(sample.blocks)
    dct_blocks = Blocks.of(planes, values=2**18)
    level = (
        measure_band_power(dct_blocks, flat=flat)
        if len(dct_blocks)
        else measure_between_neighbours(planes)
    )
    return level.rescaled(sample.scale, sample.offset)


def measure_noise(
    blocks: Sequence[Array], *, series: bool, flat: bool, magnitude: bool, choices: Choices
) -> NoiseProfile:
    """Measure all the noise of one component, and decide which of its kinds are removed.

    Parameters
    ----------
    blocks
        A sample of real values. Each block is (*axes), with rows and columns last, and has NaN for
        missing pixels.
    series
        Whether the blocks are clips of a series, as (frames, *axes).
    flat
        Whether the noise has one level at all intensities, as in a complex image.
    magnitude
        Whether the values are MRI magnitudes, which have a noise floor.
    choices
        The kinds of noise that the user removes or keeps.

    Returns
    -------
    The noise, in the blocks' units. Its `sigma` is 0 if there is none to measure.
    """
    findings = []
    repeats = min(map(enlargement, sample_items(blocks, 3)))
    if repeats > 1:
        findings.append(choices.finding("grain", _REPEATS))
        repeats = repeats if findings[0].reason else 1.0
    # Rows, columns or frames that only repeat their neighbours would hide the noise.
    blocks = [Copies.of(b, repeats > 1, 0 if series else None).dropped(b) for b in blocks]
    blocks = [block for block in blocks if len(block) > 1 or not series] or blocks
    photons, only_photons = _lone_photons(blocks, series)
    sample = None if only_photons else NoiseSample.of(blocks, photons, series)
    profile = photons or NoiseProfile.white(0.0)
    if sample is not None:
        profile = _measure_sample(sample, series, flat, magnitude, choices)
        profile = profile.rescaled(sample.scale, sample.offset)
        profile = replace(profile, photon=photons.photon if photons else 0.0)
    searched = sample_items(planes_of(blocks), _SEARCHED_PLANES if profile.sigma else 0)
    searched = [np.where(unmeasured(plane), np.nan, plane) for plane in searched]
    if "hot_pixels" in choices.remove or any(hot_pixels(p, profile).any() for p in searched):
        findings.append(choices.finding("hot_pixels"))
    if any(dropped_rows(block, series).any() for block in blocks):
        # In a single image, blank rows may be the gaps of a montage.
        findings.append(choices.finding("blank_lines", _NOT_MEASURED if series else ""))
    return replace(profile, repeats=repeats).noting(*findings)


def _lone_photons(blocks: Sequence[Array], series: bool) -> tuple[NoiseProfile | None, bool]:
    """Return the noise of lone photons or None, and whether the blocks hold little other light.

    In a series, points of light that stay from frame to frame are not photons.
    """
    planes = planes_of(blocks)
    photons = measure_photons(sample_items(planes, math.ceil(2**19 / planes[0].size)))
    if photons and series:
        changes = (
            np.concatenate([np.diff(clip[:4], axis=0).ravel() for clip in blocks])
            / photons[0].sigma
        )
        photons = photons if np.nansum(changes**2) > 0.5 * np.isfinite(changes).sum() else None
    return photons or (None, False)


def _measure_sample(
    sample: NoiseSample, series: bool, flat: bool, magnitude: bool, choices: Choices
) -> NoiseProfile:
    """Measure patterns, white noise, grain, a magnitude's floor and the dependence on position.

    The arguments are as for `measure_noise`. The profile is in the sample's normalised units, and
    has the findings of those kinds.
    """
    # Adding this to the sample's values puts their zero back where the image has it.
    offset = sample.offset / sample.scale
    # Only a magnitude's noise depends on where that zero is.
    zero = offset if magnitude else 0.0
    lags: tuple[float, ...] = ()
    # In a series, `under` will hold the intensity under each stack, and `clip` the first clip.
    under = clip = None
    # Each stack is (samples, rows, columns). A single image has one sample of each plane.
    stacks = [plane[None] for plane in planes_of(sample.blocks)]
    if series:
        lags = measure_lags(sample.blocks)
        clip = sample.blocks[0] + offset
        stacks, _ = differences = sample.differences(len(lags) + 1)
    seen, patterns, findings = find_patterns(planes_of(stacks), choices, clip)
    if series:
        stacks, under = sample.innovations(len(lags) + 1)
    # Patterns that are kept must not count towards any other noise either.
    stacks = _subtract_patterns(stacks, seen)
    planes = planes_of(stacks)
    intensities = under and planes_of(under)

    def grain_in(over: NoiseProfile | None = None) -> Grain | None:
        """Measure the grain, on top of the white noise `over` if that is given."""
        return measure_grain(planes, intensities, flat=flat, over=over)

    def white() -> tuple[Blocks, NoiseProfile]:
        blocks = Blocks.of(planes, intensities)
        return blocks, _white_noise(planes, blocks, flat)

    grain, (blocks, profile) = concurrently(grain_in, white)
    if profile.sigma == 0:
        return NoiseProfile.white(0.0)

    if grain and series:
        grain = _grain_unless_shaking(grain, differences, flat, choices)
    if grain:
        if series:
            evidence = _grain_evidence_in_series(grain, profile, sample, len(lags) + 1, magnitude)
        else:
            # Without an empty area of its own, it may rest on grain seen in the other components.
            is_noise = grain.filtered and (grain.in_empty_area or choices.grain_elsewhere)
            evidence = _FILTERED if is_noise else ""
        # The square of a magnitude keeps the band's edge, which air alone would blur.
        searched = [(plane + zero) ** 2 if magnitude and not series else plane for plane in planes]
        # Zero filling leaves the corner of the spectrum, its highest frequencies, without power.
        band = measured_band(searched) if grain.has_empty_corner or magnitude or flat else None
        findings.append(choices.finding("grain", _ZERO_FILLED if band else evidence))
        if findings[-1].reason and band:
            profile = at_floor_of_band(grain.profile, band, planes, intensities, flat=flat)
        elif findings[-1].reason:
            profile = (grain if grain.filtered else grain_in(over=profile) or grain).profile

    if magnitude:
        profile = as_magnitude(
            profile.rescaled(1, zero),
            [plane + zero for plane in sample_items(planes_of(sample.blocks), _SEARCHED_PLANES)],
            replace(blocks, means=blocks.means + zero),
            clip,
        ).rescaled(1, -zero)
    chosen = sample_items(range(len(stacks)), math.ceil(2**18 / stacks[0].size))
    profile = with_position(
        profile.rescaled(1, zero),
        [stacks[at] for at in chosen],
        [(under or stacks)[at] + zero for at in chosen],
    )
    profile = replace(profile.rescaled(1, -zero), lags=lags, patterns=patterns).noting(*findings)
    return _with_still_patterns(profile, sample, magnitude, choices) if series else profile


def _grain_unless_shaking(
    grain: Grain, differences: tuple[list[Array], list[Array]], flat: bool, choices: Choices
) -> Grain | None:
    """Return a series's `grain`, or None if it may only be a scene that shakes.

    `differences` are from `NoiseSample.differences`.
    """
    if (grain.filtered and grain.in_empty_area) or "grain" in choices.remove:
        return grain
    changes, means = map(planes_of, differences)
    if not _shakes(changes, means):
        return grain
    # A scene that shakes is new in every frame too, so only a sign of filtering counts.
    in_changes = measure_grain(changes, means, flat=flat)
    return in_changes if in_changes and in_changes.filtered else None


def _grain_evidence_in_series(
    grain: Grain, floor: NoiseProfile, sample: NoiseSample, lag: int, magnitude: bool
) -> str:
    """Return the reason to think that grain which differs between frames is noise, or "".

    `floor` is the white noise that was measured under the grain. Frames that are `lag` apart share
    no noise.
    """
    if grain.filtered:
        return _DIFFERS
    # Over a white floor it may be the specimen changing, as MRI's contrast does.
    still = not magnitude and _is_still(sample, lag, floor)
    return _DIFFERS if still and not _blinks(sample.blocks[0], grain.profile) else ""


def _with_still_patterns(
    profile: NoiseProfile, sample: NoiseSample, magnitude: bool, choices: Choices
) -> NoiseProfile:
    """Return the `profile` with the stripes, ripple and fixed pattern that all frames share.

    They are sought in the mean over time, and need evidence as those of a single image do. All that
    are seen get a finding, but only those to be removed get a size. In a `magnitude` image, a fixed
    pattern is sought only if the user asks to remove it.
    """
    means, frames = sample.mean_planes()
    # The patterns that change leave a remainder in the mean, which is not a still pattern.
    means = _subtract_patterns(means, profile.patterns.scaled(frames**-0.5))
    seen, still, findings = find_patterns(means, choices)
    asked = "fixed_pattern" in choices.remove
    fixed = None
    if asked or not magnitude:
        fixed = measure_fixed_pattern(
            _subtract_patterns(means, seen), frames, profile, only_white=not asked
        )
    if fixed is not None:
        ends = (planes_of([clip[at] for clip in sample.blocks]) for at in (0, -1))
        evidence = _STAYS if stays_while_all_moves(*ends) else ""
        findings.append(choices.finding("fixed_pattern", evidence))
        fixed = fixed if findings[-1].reason else None
    return replace(profile, still_patterns=still, fixed=fixed).noting(*findings)


def _white_noise(planes: list[Array], blocks: Blocks, flat: bool) -> NoiseProfile:
    """Measure the white noise in the `blocks`, or between pixels if there are too few blocks."""
    # Missing pixels, if they are over a few percent and scattered, leave no whole blocks.
    valid = sum(np.count_nonzero(~np.isnan(plane)) for plane in planes)
    too_few = valid < sum(plane.size for plane in planes) and len(blocks) < min(valid / 300, 1000)
    return measure_between_neighbours(planes) if too_few else measure_level(blocks, flat=flat)


def _subtract_patterns(images: list[Array], patterns: Patterns) -> list[Array]:
    """Fit the `patterns` to each image (..., rows, columns), and subtract them. NaN stays NaN."""
    if not patterns:
        return images
    return [image - fit_patterns(fill(image), np.isnan(image), patterns) for image in images]


def _is_still(sample: NoiseSample, lag: int, floor: NoiseProfile) -> bool:
    """True if frames differ no more over a long time, nor where the picture has more detail.

    Frames that are `lag` apart share no noise, and `floor` is their white noise. Clips that are too
    short to tell give False.
    """
    if (longest := min(map(len, sample.blocks)) // 2) <= lag:
        return False
    (changes, means), distant = sample.differences(lag), sample.differences(longest)[0]
    near, far, picture = (Blocks.of(planes_of(stacks)) for stacks in (changes, distant, means))
    ranks = [
        (blocks.power(LOW) / floor.variance(picture.means)).argsort().argsort()
        for blocks in (near, picture)
    ]
    steady = far.power(LOW).sum() * len(near) < _MAX_DISTANT_CHANGE * near.power(LOW).sum() * len(
        far
    )
    return bool(steady and np.min(np.corrcoef(ranks)) < _MAX_DETAIL_CORRELATION)


def _shakes(changes: Sequence[Array], means: Sequence[Array]) -> bool:
    """True if the scene shakes: shifts explain a fair part of the differences between frames.

    `changes` and `means` are the planes of `NoiseSample.differences`. A large shift is found by
    aligning a pair of frames, and a small one by fitting their gradient to their difference.
    """
    shares = []
    for pair in sample_items(list(zip(changes, means, strict=True)), 2 * _SEARCHED_PLANES):
        change, mean = map(fill, pair)
        if aligned(mean + change * 0.5**0.5, mean - change * 0.5**0.5)[0].shape != mean.shape:
            shares.append(1.0)
            continue
        change, mean = (ndimage.gaussian_filter(plane, 1.5) for plane in (change, mean))
        slopes, change = np.reshape(np.gradient(mean), (2, -1)).T, change.ravel() - change.mean()
        explained = slopes @ np.linalg.lstsq(slopes, change)[0]
        shares.append(explained @ explained / (change @ change + 1e-30))
    return bool(np.mean(shares) > _MIN_EXPLAINED_BY_SHIFTS)


def _blinks(clip: Array, noise: NoiseProfile) -> bool:
    """True if the departures of a `clip` from its mean are skewed more than its `noise` explains.

    Emitters that blink are new in every frame as noise is, but they only add light.
    """
    mean = clip.mean(axis=0)
    flashes = np.nan_to_num((clip - mean) / np.sqrt(noise.variance(mean)))[: 4 * _SEARCHED_PLANES]
    flashes = ndimage.gaussian_filter(flashes, 1, axes=PLANE)
    allowed = _MAX_SKEWNESS + 2 * noise.gain / noise.sigma
    return bool(np.mean(flashes**3) > allowed * np.mean(flashes**2) ** 1.5)
