"""Learning a union of transforms from a recording: the shape of its patches, and their classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ..core.algebra import row_energy
from ..core.patches import boxes, even_size
from ..core.resampling import blurred
from ..core.runtime import parallel_map, portion, steps
from ..core.types import Array, Shape
from ..models.union import Union
from ..papers.union_of_transforms import (
    MIRRORS,
    Classes,
    growing_iterations,
    learn_classes,
    parities,
)
from .clips import Clip, PatchGrid
from .registered import ADDED_NOISE, Scene
from .union_filter import DENSE, filtered

# By the axes of a frame: a patch's sides in it, and the boxes of a recording that are sampled.
_SIDES = {2: (8, 8), 3: (4, 6, 6)}
_BOX = {2: (40, 80, 80), 3: (24, 12, 48, 48)}
_LOOKED_AT, MOST_BOXES = 80, 40
# The lengths of a patch that are tried, in frames.
_LENGTHS = (6, 10, 20)
# So many of a patch's cosines are modelled. More gain under 0.1 dB.
_COSINES = 128
# Patches to learn from, and the values of a recording, for each class.
_PATCHES_A_CLASS = 6000
_VALUES_A_CLASS = 2**16
_ITERATIONS = 16
_FEW_CLASSES = 8
_WIDEST_STRIDE = 4
_CLIPS_FOR_COSINES = 32
# A patch with less than this share of the noise's energy was not measured.
_NOISELESS = 0.1
# A trial has a few classes, and the boxes in which most changes.
_TRIAL_CLASSES, _TRIAL_ITERATIONS, _TRIAL_BOXES = 4, 3, 4
# By how much a longer or following patch must be better: in standard errors, and in the noise's
# variance. A longer one slows down whatever is tracked, which a slight gain is not worth.
_CLEARLY = 2.0
_WORTH = 0.0015

# Parts of a recording: their values and variance, as `Scene.read_marked` gives them.
Sample = Sequence[tuple[Array, Array]]
# A patch's shape, and whether it follows motion.
Choice = tuple[Shape, bool]


@dataclass(frozen=True)
class UnionSettings:
    """What is None is left to the data. The number of `classes` grows with them, to `most_classes`.

    A patch has a `length` in frames, and `sides` within a frame.
    """

    most_classes: int = 32
    classes: int | None = None
    length: int | None = None
    sides: Shape | None = None
    may_follow_motion: bool = True
    iterations: int | None = None

    def quick(self) -> UnionSettings:
        """For a few classes of the usual patch, with no trial of others."""
        return replace(self, most_classes=_FEW_CLASSES, length=_LENGTHS[1], may_follow_motion=False)


def fixed_union(shape: Shape) -> Union:
    """The control for a series of this `shape`: one class, which models only a patch's mean."""
    patch = tuple(map(min, (_LENGTHS[1], *_SIDES[len(shape) - 1]), shape))
    one = np.ones((1, 1), np.float32)
    shares = one.repeat(MIRRORS, axis=0) / MIRRORS
    classes = Classes(np.zeros((1, len(patch)), int), 0 * one, one[None], 1e6 * one, shares)
    return Union.of_classes(classes, patch, False)


def sample_of(scene: Scene) -> Sample:
    """Boxes from all over a scene. Half are those that change most: a specimen may be small."""
    shape = (len(scene.frames), *scene.mean.shape[1:])
    every = list(boxes(shape, even_size(shape, _BOX[len(shape) - 1])))
    looked_at = [every[at] for at in np.random.default_rng(0).permutation(len(every))[:_LOOKED_AT]]
    changes = [_change(scene.read_marked(box[1:], box[0])) for box in looked_at]
    busiest = np.argsort(changes)[::-1][: MOST_BOXES // 2].tolist()
    chosen = list(dict.fromkeys([*busiest, *range(len(looked_at))]))[:MOST_BOXES]
    return [scene.read_marked(looked_at[at][1:], looked_at[at][0]) for at in chosen]


def learn_union(sample: Sample, settings: UnionSettings, rng: np.random.Generator) -> Union:
    """The union for a recording that is at rest and whose noise is white."""
    frames, *sides = np.min([values.shape[1:] for values, _ in sample], axis=0).tolist()
    plane = settings.sides or tuple(map(min, _SIDES[len(sides)], sides))
    lengths = sorted({min(n, frames) for n in ([settings.length] if settings.length else _LENGTHS)})
    choices = [((length, *plane), False) for length in lengths]
    if settings.may_follow_motion:
        # The shortest patch has too few frames to gain from following anything.
        choices += [((length, *plane), True) for length in lengths[1:] or lengths]
    with portion(0.4):
        patch, follows_motion = _best_of(choices, sample, rng) if choices[1:] else choices[0]
    affordable = max(sum(values.size for values, _ in sample) // _VALUES_A_CLASS, 2)
    count = settings.classes or min(affordable, settings.most_classes)
    with portion(0.6):
        return _learned(
            sample, patch, follows_motion, count, settings.iterations or _ITERATIONS, rng
        )


def _best_of(choices: list[Choice], sample: Sample, rng: np.random.Generator) -> Choice:
    """The choice whose small union predicts held-out noise best.

    Adding noise to the frames and taking some off them gives two copies with independent noise.
    The first choice blurs time least, so any later one has to be clearly better.
    """
    sample = sorted(sample, key=_change)[-_TRIAL_BOXES:]
    draws = [rng.standard_normal(values.shape, np.float32) for values, _ in sample]
    more, seed = 1 + ADDED_NOISE**2, rng.integers(2**63)
    noisier = [
        (values + ADDED_NOISE * np.sqrt(np.abs(variance)) * draw, more * variance)
        for (values, variance), draw in zip(sample, draws, strict=True)
    ]

    def errors(choice: Choice) -> Array:
        """The squares of the other copy less the estimate, over the recording's variance."""
        generator, found = np.random.default_rng(seed), []
        with portion(0.5):
            union = _learned(noisier, *choice, _TRIAL_CLASSES, _TRIAL_ITERATIONS, generator)
        for (values, variance), draw in zip(noisier, draws, strict=True):
            starts = DENSE.clip_starts(values.shape[1], union.patch_shape[0])
            with portion(0.5 / len(draws)):
                done = filtered(union, values, variance, (0,) * (values.ndim - 1), starts, DENSE)
            miss = done.removed * np.sqrt(more / np.abs(variance)) - more / ADDED_NOISE * draw
            found.append(np.where(done.reached, miss**2, np.nan).ravel())
        return np.concatenate(found)

    best, results = 0, list(parallel_map(errors, choices))
    for number in range(1, len(choices)):
        gains = np.nan_to_num(results[best] - results[number]).astype(float)
        if gains.sum() > max(_CLEARLY * np.linalg.norm(gains), _WORTH * len(gains)):
            best = number
    return choices[best]


def _change(box: tuple[Array, Array]) -> float:
    """How much a box's neighbourhoods change, over the noise."""
    values, variance = (blurred(array[0], 2.0, 4) for array in (box[0], np.abs(box[1])))
    return float(np.mean(values.var(axis=0) / variance.mean(axis=0)))


def _learned(
    sample: Sample,
    patch: Shape,
    follows_motion: bool,
    count: int,
    iterations: int,
    rng: np.random.Generator,
) -> Union:
    with portion(0.2):
        patches, cosines = _training_patches(sample, patch, follows_motion, count, rng)
    with portion(0.8):
        learner = learn_classes(patches, cosines, count, rng)
        # One class has a closed form, and needs no iterations.
        for _ in steps(range(growing_iterations(count) + iterations if count > 1 else 1)):
            classes = next(learner)
    return Union.of_classes(classes.by_signal(), patch, follows_motion)


def _training_patches(
    sample: Sample, patch: Shape, follows_motion: bool, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Patches (rows) for `count` classes, in the cosines with most energy; and those cosines."""
    clips = [
        (values[:, start : start + patch[0]], variance[:, start : start + patch[0]])
        for values, variance in sample
        for start in range(max(values.shape[1] - patch[0], 0) + 1)
    ]
    wanted = _PATCHES_A_CLASS * count
    pixels = sum(values[:, 0].size for values, _ in clips)
    # Patches from many clips teach more than neighbours in one, which share their noise.
    stride = int(np.clip((pixels / wanted) ** (1 / (len(patch) - 1)), 1, _WIDEST_STRIDE))
    needed = math.ceil(len(clips) * wanted * stride ** (len(patch) - 1) / pixels)
    order = rng.permutation(len(clips))[:needed].tolist()

    def cosines_of(number: int) -> list[Array]:
        clip = Clip.of(*clips[number], follows_motion)
        grid = PatchGrid(patch, clip.seen.shape, stride, (number,) * (len(patch) - 1))
        return list(map(grid.cosines, clip.values))

    first = list(chain.from_iterable(parallel_map(cosines_of, order[:_CLIPS_FOR_COSINES])))
    rows = np.argsort(-sum(map(row_energy, first)))[:_COSINES]
    cosines = np.column_stack(np.unravel_index(rows, patch))
    by_parity = np.argsort(parities(cosines), kind="stable")
    rest = chain.from_iterable(parallel_map(cosines_of, order[_CLIPS_FOR_COSINES:]))
    patches = np.concatenate([found[rows[by_parity]].T for found in chain(first, rest)])
    # What was filled in, as under a mask, has no noise and would pass for very clean data.
    measured = row_energy(patches) > _NOISELESS * len(rows)
    return patches[measured] if measured.any() else patches, cosines[by_parity]
