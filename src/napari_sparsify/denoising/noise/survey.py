"""Looking at a bounded sample of an array to find its noise, and which slices share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core.checks import fixed_seed
from ...core.choosing import ChannelAxis
from ...core.runtime import Item, ProgressOption, parallel_map, portion, running
from ...core.slices import sample_indices, some_planes
from ...core.types import Array, Seed, Shape
from ..series import SeriesAxis
from ..stack import LEAST_SAMPLE_PIXELS, Stack
from .defects import fill, hot_pixels, is_drawing, plateaus
from .estimate import Noise, NoiseKind
from .evidence import BLOCK, HIGH, Evidence
from .lasting import measure_lags, persistence
from .level import has_whole_blocks, measure_between_neighbours, measure_level
from .patterns import find_patterns
from .photons import measure_photons
from .position import LEAST_SPREAD, spread_of_level
from .profile import NoiseProfile
from .rician import Floor
from .spectrum import measure_noise
from .whitening import Whitener, choose_grid

# Of a series's sample, this share is measured in pairs, but no fewer than so many pixels.
_PAIRED_SHARE, _LEAST_PAIRED = 1 / 6, 3 * 2**16
# As a share of the noise that is left in a clip's mean. Less may be an error of measuring.
_LEAST_PATTERN = 0.3
_MOST_UNEVEN_PATTERN = 4
# Blocks in a quick measurement, and planes that are searched for patterns.
_QUICK, _SEARCHED = 4000, 3
# Two measurements of one noise may differ by this in their logarithm: for the content, and for
# chance, over the root of their pixels.
_CONTENT_ALLOWS, _CHANCE_ALLOWS = 0.22, 9
# Differences between planes are the evidence if their noise, over that of the planes, is at least
# the first in a volume or the second between slices, and at most the third. More is a change.
_LEAST_IN_VOLUME, _LEAST_BETWEEN_SLICES, _MOST_BETWEEN = 0.85, 0.97, 1.05
# And if they have at most this share of the planes' variance, so that these are related.
_RELATED = 0.95

Signature = tuple[NoiseProfile, ...]
# Each kind of noise, with the sampled slices that have it.
Survey = list[tuple[NoiseKind, list[Shape]]]


def signature_of(stack: Stack, index: Shape) -> Signature:
    """A quick measurement of one slice's noise, to compare with others'."""

    def measure(planes: list[Array]) -> NoiseProfile:
        return measure_level(Evidence(planes, count=_QUICK), flat=stack.is_complex, white=False)

    blocks = stack.sample([index], LEAST_SAMPLE_PIXELS)
    if stack.series is not None:
        blocks = some_frames(blocks, LEAST_SAMPLE_PIXELS // 4)
    parts = range(stack.components)
    return tuple(_in_own_units([block[part] for block in blocks], measure) for part in parts)


def some_frames(clips: list[Array], pixels: int, lag: int = 0) -> list[Array]:
    """Frames that hold about `pixels` together. With a `lag`, each is paired with a later one."""
    starts = [(clip, at) for clip in clips for at in range(clip.shape[1] - lag)]
    count = math.ceil(pixels / clips[0][0, 0].size / (2 if lag else 1))
    picked = [starts[number] for (number,) in sample_indices((len(starts),), count)]
    if not lag:
        return [clip[:, at] for clip, at in picked]
    pairs = [np.stack([clip[:, at], clip[:, at + lag]], axis=-3) for clip, at in picked]
    return [pair.reshape(len(pair), -1, *pair.shape[-2:]) for pair in pairs]


def disagreement(stack: Stack, signature: Signature, other: Signature) -> float:
    """Up to 1 where chance and content explain the difference between two slices' noise."""
    if len(signature) != len(other):
        return math.inf
    most = LEAST_SAMPLE_PIXELS // (1 if stack.series is None else 4)
    pixels = min(math.prod(stack.axes.spanned_shape), most)
    allowed = _CONTENT_ALLOWS + _CHANCE_ALLOWS / math.sqrt(pixels)
    return max(map(NoiseProfile.distance, signature, other)) / allowed


def _in_own_units(
    blocks: list[Array], measure: Callable[[list[Array]], NoiseProfile]
) -> NoiseProfile:
    """Run a measurement on the blocks' planes, normalised, with their defects left out."""
    photons = measure_photons([p for block in blocks for p in block.reshape(-1, *block.shape[-2:])])
    if photons and photons[1]:
        return photons[0]
    photon = photons[0].photon if photons else 0.0
    planes = []
    for block in blocks:
        block = np.where(hot_pixels(block, photon), np.nan, block)
        flat = plateaus(block, BLOCK)
        for plane, blank in zip(
            *(a.reshape(-1, *block.shape[-2:]) for a in (block, flat)), strict=True
        ):
            planes.append(np.where(blank | is_drawing(plane), np.nan, plane))
    values = np.concatenate([plane[np.isfinite(plane)][::7] for plane in planes])
    if values.size == 0 or values.max() == values.min():
        return NoiseProfile.white(0.0)
    offset, scale = np.quantile(values, 0.5, method="lower"), np.ptp(values)
    planes = [((plane - offset) / scale).astype(np.float32) for plane in planes]
    riddled = any(np.isnan(block).any() for block in blocks) and not has_whole_blocks(planes)
    profile = measure_between_neighbours(planes) if riddled else measure(planes)
    return replace(profile.rescaled(float(scale), float(offset)), photon=photon)


def measure_slices(stack: Stack, indices: Sequence[Shape], signature: Signature) -> NoiseKind:
    """Measure the noise of these slices, from their differences with neighbours where they can."""
    if stack.series is not None:
        blocks = stack.sample(indices)
        profiles = measure_clips(blocks, flat=stack.is_complex)
    else:
        blocks, profiles = _measure_apart(stack, indices, signature)
    profiles = with_floors(profiles, blocks) if stack.magnitude else profiles
    return NoiseKind(stack.channel_of(indices[0]), profiles, signature)


def with_floors(profiles: Signature, blocks: list[Array]) -> Signature:
    """For magnitudes, whose noise is less where they are near their floor."""
    return tuple(_of_magnitudes(p, some_planes(blocks, n)) for n, p in enumerate(profiles))


def _of_magnitudes(profile: NoiseProfile, planes: list[Array]) -> NoiseProfile:
    if profile.sigma == 0 or profile.patchy:
        return profile
    return Floor.measure(profile, planes).with_curve(profile, planes)


def _measure_apart(
    stack: Stack, indices: Sequence[Shape], signature: Signature
) -> tuple[list[Array], tuple[NoiseProfile, ...]]:
    windows = stack.windows(indices)
    volume = len(stack.axes.spanned) == 3
    neighbours = {} if volume else {index: stack.neighbour(index) for index in indices}
    paired = not volume and all(
        other is not None and disagreement(stack, signature_of(stack, other), signature) <= 1
        for other in neighbours.values()
    )
    blocks = [stack.read(*window) for window in windows]
    if paired:
        others = [stack.read(neighbours[index] or index, region) for index, region in windows]
        blocks = [np.stack(pair, axis=1) for pair in zip(blocks, others, strict=True)]
    # Noise that neighbours share cancels between them, but it is still there in each.
    least_ratio = _LEAST_IN_VOLUME if volume else _LEAST_BETWEEN_SLICES
    return blocks, measure_blocks(blocks, flat=stack.is_complex, least_ratio=least_ratio)


def measure_blocks(
    blocks: list[Array], *, flat: bool, least_ratio: float = _LEAST_IN_VOLUME
) -> tuple[NoiseProfile, ...]:
    """The noise of each component of the blocks. In 3D blocks, planes are compared in pairs.

    Their differences are the evidence if they have `least_ratio` of the planes' own noise.
    """
    paired = all(block.ndim == 4 and block.shape[1] > 1 for block in blocks)
    if paired:
        blocks = [block[:, : block.shape[1] // 2 * 2] for block in blocks]

    def evidence_in(planes: list[Array]) -> Evidence:
        alone = Evidence(planes)
        if not paired:
            return alone
        pairs = list(zip(planes[::2], planes[1::2], strict=True))
        changes = [(a - b) * np.float32(0.5**0.5) for a, b in pairs]
        between = Evidence(changes, [(a + b) / 2 for a, b in pairs])
        own, changing = (
            measure_level(replace(e, count=_QUICK), flat=True, white=False).sigma
            for e in (alone, between)
        )
        related = _spread(changes) < _RELATED * _spread(planes)
        return between if related and least_ratio * own < changing < _MOST_BETWEEN * own else alone

    def measure(planes: list[Array]) -> NoiseProfile:
        searched = [planes[at] for (at,) in sample_indices((len(planes),), _SEARCHED)]
        rounding = _least_step(searched) ** 2 / 12
        patterns = find_patterns([_filled(p) for p in searched], [np.isnan(p) for p in searched])
        if patterns:
            planes = [p - patterns.in_planes(_filled(p), np.isnan(p)) for p in planes]
        evidence = evidence_in(planes)
        profile = measure_noise(evidence, flat=flat, rounding=rounding)
        return replace(_with_position(evidence, profile), patterns=patterns)

    parts = range(len(blocks[0]))
    return tuple(_in_own_units([block[part] for block in blocks], measure) for part in parts)


def _with_position(evidence: Evidence, profile: NoiseProfile) -> NoiseProfile:
    """The profile, marked and with its mean level put right if that varies with position."""
    if profile.sigma == 0 or evidence.side < 64:
        return profile
    under = evidence.intensity or evidence.noisy
    found = []
    unit = profile.rescaled(1 / profile.sigma)
    for (at,) in sample_indices((len(under),), _SEARCHED):
        gaps = np.isnan(evidence.noisy[at])
        plane = _filled(under[at]) / profile.sigma
        whitener = Whitener(unit, choose_grid(unit, [plane]))
        values, variance, _ = whitener.forward(plane)
        if evidence.intensity is not None:
            values = whitener.forward(_filled(evidence.noisy[at]) / profile.sigma)[0]
        found.append(spread_of_level(values, variance, whitener.on_grid(gaps)))
    spread, level = np.median(found, axis=0)
    if spread < LEAST_SPREAD:
        return profile
    return replace(profile.scaled(float(np.sqrt(level))), patchy=True)


def _filled(plane: Array) -> Array:
    return fill(plane, np.isnan(plane))


def _least_step(planes: list[Array]) -> float:
    """Between the values that were stored: 1 for integers, and next to nothing for most floats."""
    steps = np.concatenate([np.abs(np.diff(plane[::8])).ravel() for plane in planes])
    return float(steps[steps > 0].min()) if (steps > 0).any() else 0.0


def measure_clips(clips: list[Array], *, flat: bool) -> tuple[NoiseProfile, ...]:
    """The noise of each component of a series, from clips (components, frames, *axes)."""
    profiles = []
    for part in range(len(clips[0])):
        own = [clip[part : part + 1] for clip in clips if clip.shape[1] > 1]
        lags = measure_lags([clip[0] for clip in own])
        pixels = max(int(_PAIRED_SHARE * sum(clip.size for clip in own)), _LEAST_PAIRED)
        pairs = some_frames(own, pixels, len(lags) + 1)
        (changing,) = measure_blocks(pairs, flat=flat, least_ratio=0)
        profiles.append(replace(changing, lags=lags, fixed=_fixed_pattern(own, changing, lags)))
    return tuple(profiles)


def _fixed_pattern(
    clips: list[Array], changing: NoiseProfile, lags: tuple[float, ...]
) -> Array | None:
    """White noise in the clips' means beyond what averaging leaves, at each of the intensities."""

    def measure(planes: list[Array]) -> NoiseProfile:
        flat = len(changing.intensity) == 1
        return measure_level(Evidence(planes, count=_QUICK), flat=flat, white=True)

    if changing.sigma == 0:
        return None
    frames = max(clip.shape[1] for clip in clips)
    means = [clip[0].mean(axis=0) for clip in clips if clip.shape[1] == frames]
    found = _in_own_units(means, measure).rescaled(1 / changing.sigma)
    unit = changing.rescaled(1 / changing.sigma)
    finest = float(changing.power(BLOCK, BLOCK).ravel()[HIGH].mean())
    left = persistence(lags, frames) / frames
    beyond = found.variance(unit.intensity) / finest / unit.deviation**2 - left
    # A detector's pattern is at all intensities, and a specimen's fine texture only at some.
    beyond = np.minimum(beyond, _MOST_UNEVEN_PATTERN * np.quantile(beyond, 0.25))
    if np.median(beyond) < _LEAST_PATTERN * left:
        return None
    return np.asarray(np.sqrt(np.maximum(beyond, 0)) * changing.deviation)


def _spread(planes: list[Array]) -> float:
    return sum(float(p[np.isfinite(p)].var()) for p in planes if np.isfinite(p).any()) / len(planes)


def survey(stack: Stack) -> Survey:
    """The kinds of noise in a sample of the slices, each with the slices that have it."""
    indices = [index for c in range(stack.channels) for index in stack.sample_indices(c)]
    with portion(0.3):
        signatures = dict(
            zip(indices, parallel_map(partial(signature_of, stack), indices), strict=True)
        )

    def agree(index: Shape, first: Shape) -> bool:
        same_channel = stack.channel_of(index) == stack.channel_of(first)
        return same_channel and disagreement(stack, signatures[index], signatures[first]) <= 1

    found = by_noise(indices, signatures.__getitem__, agree)
    found.sort(key=lambda members: (stack.channel_of(members[0]), min(members)))
    with portion(0.7):
        kinds = parallel_map(lambda own: measure_slices(stack, own, signatures[own[0]]), found)
        return list(zip(kinds, found, strict=True))


def by_noise(
    items: Sequence[Item],
    signature: Callable[[Item], Signature],
    agree: Callable[[Item, Item], bool],
) -> list[list[Item]]:
    """Groups whose members `agree` with their first, which has the widest range of intensities."""
    groups: list[list[Item]] = []
    for item in sorted(items, key=lambda own: -len(signature(own)[0].intensity)):
        if group := next((own for own in groups if agree(item, own[0])), None):
            group.append(item)
        else:
            groups.append([item])
    return groups


def estimate_noise(
    image: Any,
    *,
    axes: Sequence[int] | None = None,
    series_axis: SeriesAxis = "auto",
    channel_axis: ChannelAxis = "auto",
    rgb: bool | None = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Noise:
    """Measure an image's noise: its level against intensity, and its spatial correlation.

    Each channel is measured by itself, from a bounded sample. In a series, it also finds what the
    frames share: noise that lasts for several, and a fixed pattern. The parameters are
    those of `denoise`, which takes the result as ``noise=``.
    The sample is fixed: `rng` changes nothing.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 5, (256, 256))
    >>> round(estimate_noise(noisy).sigma)
    5
    """
    stack = Stack.of(
        image, {"axes": axes, "series_axis": series_axis, "channel_axis": channel_axis, "rgb": rgb}
    )
    fixed_seed(rng)
    with running(progress, workers), portion(1, "Measuring noise"):
        return Noise(tuple(kind for kind, _ in survey(stack.cached())))
