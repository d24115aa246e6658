"""Looking at a bounded sample of an array to find its noise, and which slices share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.arrays import Cached, ChannelAxis, Layout, as_source
from ..core.checks import fixed_seed
from ..core.errors import InputError
from ..core.runtime import ProgressOption, parallel_map, portion, running
from ..core.types import Array, Region, Seed, Shape, Source
from .blind import (
    BLOCK,
    Evidence,
    has_whole_blocks,
    measure_between_neighbours,
    measure_level,
    measure_noise,
)
from .defects import hot_pixels, is_drawing, plateaus
from .noise import Noise, NoiseGroup
from .profile import NoiseProfile

MAX_CHANNELS = 512
_SLICES = 16
_PIXELS = 2**21
_SIGNATURE_PIXELS = 2**18

Signature = tuple[NoiseProfile, ...]
# Each kind of noise, with the sampled slices that have it.
Survey = list[tuple[NoiseGroup, list[Shape]]]


@dataclass(frozen=True)
class Stack:
    """An array seen as slices of real components: colours, or real and imaginary parts."""

    source: Source
    layout: Layout

    @classmethod
    def of(
        cls, image: Any, axes: Sequence[int] | None, channel_axis: ChannelAxis, rgb: bool | None
    ) -> Stack:
        source = as_source(image)
        layout = Layout.of(source.shape, axes, channel_axis, rgb).depth_first()
        if min(layout.spatial_shape[-2:]) < BLOCK:
            raise InputError(
                f"An image of shape {source.shape} is too small to denoise: axes "
                f"{layout.axes[-2:]} need at least {BLOCK} pixels. If those are not its plane, "
                "pass axes= or channel_axis=."
            )
        stack = cls(source, layout)
        if stack.is_complex and layout.colour:
            return cls(source, replace(layout, colour=False))
        if stack.channels > MAX_CHANNELS:
            raise InputError(
                f"{stack.channels} channels is past the limit, {MAX_CHANNELS}. Check channel_axis."
            )
        return stack

    @property
    def is_complex(self) -> bool:
        return bool(np.dtype(self.source.dtype).kind == "c")

    @property
    def components(self) -> int:
        return 2 if self.is_complex else 3 if self.layout.colour else 1

    @property
    def channels(self) -> int:
        axis = self.layout.channel_axis
        return 1 if axis is None or self.layout.colour else self.layout.shape[axis]

    def split(self, values: Array) -> Array:
        return np.concatenate([values.real, values.imag]) if self.is_complex else values

    def read(self, index: Shape, region: Region) -> Array:
        return self.split(self.layout.read(self.source, index, region))

    def sample_indices(self, channel: int) -> list[Shape]:
        layout = self.layout
        if self.channels == 1:
            return layout.sample_indices(_SLICES)
        assert layout.channel_axis is not None
        place = layout.batch_axes.index(layout.channel_axis)
        shape = tuple(1 if a == layout.channel_axis else n for a, n in enumerate(layout.shape))
        indices = replace(layout, shape=shape).sample_indices(_SLICES)
        return [(*index[:place], channel, *index[place + 1 :]) for index in indices]

    def windows(
        self, indices: Sequence[Shape], pixels: int = _PIXELS
    ) -> list[tuple[Shape, Region]]:
        regions = self.layout.sample_regions(max(pixels // len(indices), _SIGNATURE_PIXELS))
        return [(index, region) for index in indices for region in regions]

    def sample(self, indices: Sequence[Shape], pixels: int = _PIXELS) -> list[Array]:
        """Blocks (components, *axes) that hold about `pixels` of these slices together."""
        return [self.read(*window) for window in self.windows(indices, pixels)]

    def signature(self, index: Shape) -> Signature:
        blocks = self.sample([index], _SIGNATURE_PIXELS)
        return tuple(
            _in_own_units(
                [block[part] for block in blocks],
                lambda planes: measure_level(
                    Evidence(planes, planes), flat=self.is_complex, white=False, count=4000
                ),
            )
            for part in range(self.components)
        )

    def disagreement(self, signature: Signature, other: Signature) -> float:
        """Up to 1 where chance and content explain the difference between two slices' noise."""
        pixels = min(math.prod(self.layout.spatial_shape), _SIGNATURE_PIXELS)
        return max(map(NoiseProfile.distance, signature, other)) / (0.22 + 9 / math.sqrt(pixels))

    def neighbour(self, index: Shape) -> Shape | None:
        """The next slice along the longest batch axis that is not the channels."""
        sizes = [
            0 if axis == self.layout.channel_axis else self.layout.shape[axis]
            for axis in self.layout.batch_axes
        ]
        if max(sizes, default=0) < 2:
            return None
        place = int(np.argmax(sizes))
        step = 1 if index[place] + 1 < sizes[place] else -1
        return (*index[:place], index[place] + step, *index[place + 1 :])


def _in_own_units(
    blocks: list[Array], measure: Callable[[list[Array]], NoiseProfile]
) -> NoiseProfile:
    """Run a measurement on the blocks' planes, normalised, with their defects left out."""
    planes = []
    for block in blocks:
        block = np.where(hot_pixels(block), np.nan, block)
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
    return profile.rescaled(float(scale), float(offset))


def measure_group(stack: Stack, indices: Sequence[Shape], signature: Signature) -> NoiseGroup:
    """Measure the noise of these slices, from their differences with neighbours where they can."""
    windows = stack.windows(indices)
    volume = len(stack.layout.axes) == 3
    neighbours = {} if volume else {index: stack.neighbour(index) for index in indices}
    paired = not volume and all(
        other is not None and stack.disagreement(stack.signature(other), signature) <= 1
        for other in neighbours.values()
    )
    blocks = [stack.read(*window) for window in windows]
    if paired:
        others = [stack.read(neighbours[index] or index, region) for index, region in windows]
        blocks = [np.stack(pair, axis=1) for pair in zip(blocks, others, strict=True)]
    # The planes of a volume may be resampled, and so share noise that would cancel between them.
    profiles = measure_blocks(blocks, flat=stack.is_complex, least_ratio=0.85 if volume else 0.3)
    return NoiseGroup(stack.layout.channel_of(indices[0]), profiles, signature)


def measure_blocks(
    blocks: list[Array], *, flat: bool, least_ratio: float = 0.85
) -> tuple[NoiseProfile, ...]:
    """The noise of each component of the blocks. In 3D blocks, planes are compared in pairs.

    Their differences are the evidence if their noise is between `least_ratio` and 1 times that
    of the planes themselves: more means that the scene changes.
    """
    paired = all(block.ndim == 4 and block.shape[1] > 1 for block in blocks)
    if paired:
        blocks = [block[:, : block.shape[1] // 2 * 2] for block in blocks]

    def measure(planes: list[Array]) -> NoiseProfile:
        alone = Evidence(planes, planes)
        if not paired:
            return measure_noise(alone, flat=flat)
        pairs = list(zip(planes[::2], planes[1::2], strict=True))
        changes = [(a - b) * np.float32(0.5**0.5) for a, b in pairs]
        means = [(a + b) / 2 for a, b in pairs]
        between = Evidence(changes, means)
        own, changing = (
            measure_level(e, flat=True, white=False, count=4000).sigma for e in (alone, between)
        )
        related = _spread(changes) < 0.95 * _spread(planes)
        usable = related and least_ratio * own < changing < 1.05 * own
        return measure_noise(between if usable else alone, flat=flat)

    parts = range(len(blocks[0]))
    return tuple(_in_own_units([block[part] for block in blocks], measure) for part in parts)


def _spread(planes: list[Array]) -> float:
    return sum(float(p[np.isfinite(p)].var()) for p in planes if np.isfinite(p).any()) / len(planes)


def survey(stack: Stack) -> Survey:
    """The kinds of noise in a sample of the slices, each with the slices that have it."""
    found: list[tuple[Signature, list[Shape]]] = []
    indices = [index for c in range(stack.channels) for index in stack.sample_indices(c)]
    with portion(0.3):
        signatures = dict(zip(indices, parallel_map(stack.signature, indices), strict=True))
    # Slices with the widest range of intensities go first, so that the others fall within it.
    for index in sorted(indices, key=lambda i: -len(signatures[i][0].intensity)):
        for signature, members in found:
            same_channel = stack.layout.channel_of(members[0]) == stack.layout.channel_of(index)
            if same_channel and stack.disagreement(signatures[index], signature) <= 1:
                members.append(index)
                break
        else:
            found.append((signatures[index], [index]))
    found.sort(key=lambda group: (stack.layout.channel_of(group[1][0]), min(group[1])))
    with portion(0.7):
        groups = parallel_map(lambda group: measure_group(stack, group[1], group[0]), found)
        return [(group, members) for group, (_, members) in zip(groups, found, strict=True)]


def estimate_noise(
    image: Any,
    *,
    axes: Sequence[int] | None = None,
    channel_axis: ChannelAxis = "auto",
    rgb: bool | None = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Noise:
    """Measure an image's noise: its level against intensity, and its spatial correlation.

    Each channel is measured by itself, from a bounded sample. In a stack, differences between
    neighbouring frames are used where they hold the same noise and less of the specimen. The
    parameters are those of `denoise`, which takes the result as ``noise=``.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 5, (256, 256))
    >>> round(estimate_noise(noisy).sigma)
    5
    """
    stack = Stack.of(image, axes, channel_axis, rgb)
    fixed_seed(rng)
    with running(progress, workers), portion(1, "Measuring noise"):
        return Noise(
            tuple(group for group, _ in survey(replace(stack, source=Cached(stack.source))))
        )
