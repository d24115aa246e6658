"""Learning a union of transforms from movies, which are first prepared as in `denoise`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.checks import whole_number
from ..core.errors import InputError
from ..core.image import Image
from ..core.runtime import portion, steps
from ..core.slices import sample_indices, sample_items
from ..core.types import Array
from ..denoising.engine import engine_for
from ..denoising.options import Options
from ..denoising.registered_block import RegisteredBlock
from ..denoising.stack import Stack
from ..models.union import MAX_CLASSES, Union
from ..series.union_learning import MOST_BOXES, UnionSettings, learn_union, sample_of

# The most movies of a list that are sampled, and the most channels and slices of each.
_MAX_MOVIES = 8
_MAX_SLICES = 4
# The largest patch, frames first, by the number of a frame's axes.
_LARGEST_PATCH = {2: (24, 16, 16), 3: (12, 6, 8, 8)}


def union_of(
    movies: Sequence[Image],
    keywords: Mapping[str, Any],
    patch_size: int | Sequence[int] | None,
    n_classes: int | None,
    n_iter: int | None,
    seed: int,
) -> Union:
    """Learn one union of transforms from samples of `movies`.

    `keywords` describe the movies' axes, as in `denoise`. `seed` is that of all random draws, and
    the other parameters are as in `learn`.
    """
    stacks = [Stack.of(movie, keywords) for movie in sample_items(movies, _MAX_MOVIES)]
    for stack in stacks:
        if stack.series is None:
            raise InputError(
                f"A union is a model of movies, and {stack.name or 'this image'} has no series of "
                "frames that show one scene. If it is a movie, name its axes, as in "
                "axis_names='TYX'. Otherwise use another method."
            )
    if len({len(stack.axes.spanned) for stack in stacks}) > 1:
        raise InputError("Some movies are of flat frames and some of volumes. Learn from one kind.")
    settings = UnionSettings(
        classes=None if n_classes is None else whole_number("n_classes", n_classes, 1, MAX_CLASSES),
        iterations=None if n_iter is None else whole_number("n_iter", n_iter, 1, 10**6),
    )
    if patch_size is not None:
        smallest = np.min([stack.axes.spanned_shape for stack in stacks], axis=0).tolist()
        settings = _with_patch(settings, patch_size, smallest)
    with portion(0.5, "Sampling patches"):
        samples = [boxes for stack in steps(stacks) for boxes in _samples(stack, seed)]
    sample = [box for boxes in samples for box in boxes[: max(MOST_BOXES // len(samples), 1)]]
    if not any(np.ptp(values) for values, _ in sample):
        raise InputError("The data are constant or missing, so there is nothing to learn.")
    with portion(0.5, "Learning"):
        return learn_union(sample, settings, np.random.default_rng(seed))


def _with_patch(
    settings: UnionSettings, size: int | Sequence[int], within: list[int]
) -> UnionSettings:
    """Return `settings` with a user's patch `size`, checked against the shape `within`.

    `within` is (frames, *axes of a frame). One number is the side within a frame, and leaves the
    number of frames to the data.
    """
    has_length = np.ndim(size) > 0
    given = np.ravel(size).tolist() * (1 if has_length else len(within) - 1)
    if has_length and len(given) != len(within):
        raise InputError(
            f"A union's patch_size is one number, or {len(within)} with frames first, not {size}."
        )
    limits = np.minimum(within, _LARGEST_PATCH[len(within) - 1]).tolist()[-len(given) :]
    sides = [whole_number("patch_size", n, 2, most) for n, most in zip(given, limits, strict=True)]
    if has_length:
        return replace(settings, length=sides[0], sides=tuple(sides[1:]))
    return replace(settings, sides=tuple(sides))


def _samples(stack: Stack, seed: int) -> list[Sequence[tuple[Array, Array]]]:
    """Return a sample for each of some of a movie's channels and slices.

    Each is a list of space-time boxes, as the pairs of values and noise variance that
    `Scene.read_marked` gives. They are registered and have white noise. They come from the central
    block of the movie's first window, and from its longest scene: the most frames that show one
    view.
    """
    with portion(0.1):
        engine = engine_for(stack, Options.of(stack, {"method": "dct", "rng": seed}))
    samples = []
    with portion(0.9):
        for index in steps(sample_indices(stack.axes.batch_shape, _MAX_SLICES)):
            block = engine.blocks_in(key := engine.central_block(index))(key)
            with portion(0.9):
                registered = RegisteredBlock(block, block.plan, block.read)
            with portion(0.1):
                samples.append(sample_of(max(registered.scenes(), key=lambda s: len(s.frames))))
    return samples
