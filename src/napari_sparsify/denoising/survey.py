"""The first step of denoising: from a bounded sample of the slices to their `Noise`."""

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
from ..noise.estimate import Noise, NoiseKind
from ..noise.findings import KINDS, Choices, Finding
from ..noise.profile import NoiseProfile
from ..noise.rician import as_magnitude
from .options import Options
from .stack import LEAST_SAMPLE_PIXELS, Stack

# Two measurements of one noise may differ by this in their logarithm: for the content, and for
# chance, over the root of their pixels.
_CONTENT_ALLOWS, _CHANCE_ALLOWS = 0.22, 9

Signature = tuple[NoiseProfile, ...]


@dataclass(frozen=True)
class Survey:
    """`members` has the sampled slices of each of the noise's kinds."""

    noise: Noise
    members: Sequence[Sequence[Shape]]


def survey(stack: Stack, options: Options) -> Survey:
    """The noise that the user gave, or else the kinds that a sample of the slices has."""
    if (given := options.noise) is None:
        return measured(stack, options.choices)
    kinds = [
        replace(kind, channel=channel)
        for channel in range(stack.channels)
        for kind in given.without(options.choices.keep).kinds
        if kind.channel == channel % given.channels
    ]
    members = [stack.sample_indices(kind.channel) for kind in kinds]
    completed = map(partial(_completed, stack, options), kinds, members)
    return Survey(Noise(tuple(completed)), members)


def measured(stack: Stack, choices: Choices) -> Survey:
    indices = [index for c in range(stack.channels) for index in stack.sample_indices(c)]
    with portion(0.3):
        found = parallel_map(partial(signature_of, stack), indices)
        signatures = dict(zip(indices, found, strict=True))

    def agree(index: Shape, first: Shape) -> bool:
        same_channel = stack.channel_of(index) == stack.channel_of(first)
        return same_channel and disagreement(stack, signatures[index], signatures[first]) <= 1

    def kind_of(own: list[Shape]) -> NoiseKind:
        profiles = measure_blocks(stack, stack.sample(own), choices)
        return NoiseKind(stack.channel_of(own[0]), profiles, signatures[own[0]])

    members = by_noise(indices, signatures.__getitem__, agree)
    members.sort(key=lambda own: (stack.channel_of(own[0]), min(own)))
    with portion(0.7):
        return Survey(Noise(tuple(parallel_map(kind_of, members))), members)


def measure_blocks(stack: Stack, blocks: list[Array], choices: Choices) -> Signature:
    """The noise of each component of blocks that are laid out as this stack's."""

    def measure(part: int, own: Choices) -> NoiseProfile:
        return measure_noise(
            [block[part] for block in blocks],
            series=stack.series is not None,
            flat=stack.is_complex,
            magnitude=stack.magnitude,
            choices=own,
        )

    found = [measure(part, choices) for part in range(stack.components)]
    grainy = [own for own in found if own.removes("grain")]
    if stack.is_complex and len(grainy) == 1:
        # Its two parts have one noise, though only one of them may show its grain clearly.
        return tuple(own if own is grainy[0] else grainy[0].with_patterns_of(own) for own in found)
    shown = replace(choices, grain_elsewhere=bool(grainy))
    return tuple(
        measure(part, shown) if shown.grain_elsewhere and Finding("grain") in own.findings else own
        for part, own in enumerate(found)
    )


def _completed(stack: Stack, options: Options, kind: NoiseKind, indices: list[Shape]) -> NoiseKind:
    """Given noise, with the floor and the patterns that the call asks for and it does not have."""
    profiles = kind.profiles
    if asked := [name for name in options.choices.remove if not profiles[0].removes(name)]:
        only = Choices(tuple(asked), tuple(name for name in KINDS if name not in asked))
        found = measure_blocks(replace(stack, magnitude=False), stack.sample(indices), only)
        profiles = tuple(map(NoiseProfile.with_patterns_of, profiles * len(found), found))

    def with_floor(part: int, profile: NoiseProfile) -> NoiseProfile:
        if not (stack.magnitude and profile.sigma):
            return replace(profile, coils=0.0)
        if profile.coils or options.sigma is not None:
            return replace(profile, coils=profile.coils or 1.0)
        planes = planes_of([block[part] for block in stack.sample(indices)])
        return as_magnitude(profile, sample_items(planes, 8))

    return replace(kind, profiles=tuple(with_floor(*own) for own in enumerate(profiles)))


def signature_of(stack: Stack, index: Shape) -> Signature:
    """A quick measurement of one slice's noise, to compare with others'."""
    blocks = stack.sample([index], LEAST_SAMPLE_PIXELS)
    if stack.series is not None:
        blocks = some_frames(blocks, LEAST_SAMPLE_PIXELS // 4)
    parts = np.arange(stack.components)
    return tuple(signature([b[part] for b in blocks], flat=stack.is_complex) for part in parts)


def some_frames(clips: list[Array], pixels: int) -> list[Array]:
    """Frames that hold about `pixels` together."""
    frames = [clip[:, at] for clip in clips for at in range(clip.shape[1])]
    return sample_items(frames, math.ceil(pixels / frames[0][0].size))


def disagreement(stack: Stack, signature: Signature, other: Signature) -> float:
    """Up to 1 where chance and content explain the difference between two slices' noise."""
    if len(signature) != len(other):
        return math.inf
    most = LEAST_SAMPLE_PIXELS // (1 if stack.series is None else 4)
    pixels = min(math.prod(stack.axes.spanned_shape), most)
    allowed = _CONTENT_ALLOWS + _CHANCE_ALLOWS / math.sqrt(pixels)
    return max(map(NoiseProfile.distance, signature, other)) / allowed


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
