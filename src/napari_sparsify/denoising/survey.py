"""The first step of denoising: from a bounded sample of the slices to their `Noise`.

A slice is one image, volume or movie of the `Stack`, and its index is its position on the batch
axes. A *kind* is a `NoiseGroup`: the noise that some slices of one channel share. *Grain* is noise
that neighbouring pixels share.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..core.runtime import Item, parallel_map, portion
from ..core.slices import planes_of, sample_items
from ..core.types import Array, Shape
from ..noise.detection import measure_noise, signature
from ..noise.estimate import Noise, NoiseGroup
from ..noise.findings import KINDS, Choices, Finding
from ..noise.profile import NoiseProfile
from ..noise.rician import as_magnitude
from .options import Options
from .stack import LEAST_SAMPLE_PIXELS, Stack

# Two measurements of one noise may differ by this in their logarithm, because of their content,
_CONTENT_TOLERANCE = 0.22
# and by chance by this much more, over the square root of their number of pixels.
_CHANCE_TOLERANCE = 9

# A profile of the noise for each component of a slice.
Signature = tuple[NoiseProfile, ...]


@dataclass(frozen=True)
class Survey:
    """An image's `noise`, and in `members` the indices of the sampled slices of each kind."""

    noise: Noise
    members: Sequence[Sequence[Shape]]


def survey(stack: Stack, options: Options) -> Survey:
    """Return the noise that the user gave, fitted to the channels, or else measure it.

    Given noise loses what the options say to keep, and is `_completed` from the image. An estimate
    of one channel serves for all. Each of its kinds then has the channel's whole sample as its
    members.
    """
    if (given := options.noise) is None:
        return measure_sample(stack, options.choices)
    kinds = [
        replace(kind, channel=channel)
        for channel in range(stack.channels)
        for kind in given.without(options.choices.keep).kinds
        if kind.channel == channel % given.channels
    ]
    members = [stack.sample_indices(kind.channel) for kind in kinds]
    completed = map(partial(_completed, stack, options), kinds, members)
    return Survey(Noise(tuple(completed)), members)


def measure_sample(stack: Stack, choices: Choices) -> Survey:
    """Sort a sample of each channel's slices into kinds of noise, and measure each kind."""
    indices = [index for c in range(stack.channels) for index in stack.sample_indices(c)]
    with portion(0.3):
        in_order = parallel_map(partial(signature_of, stack), indices)
        signatures = dict(zip(indices, in_order, strict=True))

    def agree(index: Shape, first: Shape) -> bool:
        same_channel = stack.channel_of(index) == stack.channel_of(first)
        return same_channel and disagreement(stack, signatures[index], signatures[first]) <= 1

    def kind_of(group: list[Shape]) -> NoiseGroup:
        profiles = measure_blocks(stack, stack.sample(group), choices)
        return NoiseGroup(stack.channel_of(group[0]), profiles, signatures[group[0]])

    members = group_by_noise(indices, signatures.__getitem__, agree)
    members.sort(key=lambda group: (stack.channel_of(group[0]), min(group)))
    with portion(0.7):
        return Survey(Noise(tuple(parallel_map(kind_of, members))), members)


def measure_blocks(stack: Stack, blocks: list[Array], choices: Choices) -> Signature:
    """Measure the noise of each component of `blocks`, which are as `Stack.sample` gives them.

    This is the full measurement, unlike `signature_of`. `choices` says what the user wants removed
    or kept.
    """

    def measure(part: int, part_choices: Choices) -> NoiseProfile:
        return measure_noise(
            [block[part] for block in blocks],
            series=stack.series is not None,
            flat=stack.is_complex,
            magnitude=stack.magnitude,
            choices=part_choices,
        )

    profiles = [measure(part, choices) for part in range(stack.components)]
    grainy = [profile for profile in profiles if profile.removes("grain")]
    if stack.is_complex and len(grainy) == 1:
        # The two parts have the same noise, though only one of them may show its grain clearly.
        return tuple(
            profile if profile is grainy[0] else grainy[0].with_patterns_of(profile)
            for profile in profiles
        )
    # Grain that is removed from one colour is evidence for the grain that another one kept.
    shown = replace(choices, grain_elsewhere=bool(grainy))
    return tuple(
        measure(part, shown)
        if shown.grain_elsewhere and Finding("grain") in profile.findings
        else profile
        for part, profile in enumerate(profiles)
    )


def _completed(
    stack: Stack, options: Options, kind: NoiseGroup, indices: list[Shape]
) -> NoiseGroup:
    """Complete a `kind` of noise that the user gave, from the slices at these `indices`.

    It gains the patterns that the call asks to remove and it lacks, and has a noise floor only if
    the image is a magnitude.
    """
    profiles = kind.profiles
    if asked := [name for name in options.choices.remove if not profiles[0].removes(name)]:
        only = Choices(tuple(asked), tuple(name for name in KINDS if name not in asked))
        measured = measure_blocks(replace(stack, magnitude=False), stack.sample(indices), only)
        profiles = tuple(map(NoiseProfile.with_patterns_of, profiles * len(measured), measured))

    def with_floor(part: int, profile: NoiseProfile) -> NoiseProfile:
        if not (stack.magnitude and profile.sigma):
            return replace(profile, coils=0.0)
        if profile.coils or options.sigma is not None:
            return replace(profile, coils=profile.coils or 1.0)
        planes = planes_of([block[part] for block in stack.sample(indices)])
        return as_magnitude(profile, sample_items(planes, 8))

    return replace(kind, profiles=tuple(with_floor(part, p) for part, p in enumerate(profiles)))


def signature_of(stack: Stack, index: Shape) -> Signature:
    """Measure the noise of the slice at `index` quickly, to compare it with other slices'."""
    blocks = stack.sample([index], LEAST_SAMPLE_PIXELS)
    if stack.series is not None:
        blocks = sample_frames(blocks, LEAST_SAMPLE_PIXELS // 4)
    parts = np.arange(stack.components)
    return tuple(signature([b[part] for b in blocks], flat=stack.is_complex) for part in parts)


def sample_frames(clips: list[Array], pixels: int) -> list[Array]:
    """Pick frames with about `pixels` together from `clips` (components, frames, *axes).

    Each frame is (components, *axes).
    """
    frames = [clip[:, at] for clip in clips for at in range(clip.shape[1])]
    return sample_items(frames, math.ceil(pixels / frames[0][0].size))


def disagreement(stack: Stack, signature: Signature, other: Signature) -> float:
    """Return how much two slices' noise differs, as a multiple of what chance and content explain.

    So up to 1, they agree. `stack` only tells how many pixels the signatures came from.
    """
    if len(signature) != len(other):
        return math.inf
    most = LEAST_SAMPLE_PIXELS // (1 if stack.series is None else 4)
    pixels = min(math.prod(stack.axes.spanned_shape), most)
    allowed = _CONTENT_TOLERANCE + _CHANCE_TOLERANCE / math.sqrt(pixels)
    return max(map(NoiseProfile.distance, signature, other)) / allowed


def group_by_noise(
    items: Sequence[Item],
    signature: Callable[[Item], Signature],
    agree: Callable[[Item, Item], bool],
) -> list[list[Item]]:
    """Sort `items` into groups, whose members all `agree` with the first of their group.

    That first member is the one whose `signature` covers the widest range of intensities.
    """
    groups: list[list[Item]] = []
    for item in sorted(items, key=lambda item: -len(signature(item)[0].intensity)):
        if group := next((members for members in groups if agree(item, members[0])), None):
            group.append(item)
        else:
            groups.append([item])
    return groups
