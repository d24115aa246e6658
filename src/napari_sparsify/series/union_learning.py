"""Learning a union of transforms from a recording: the shape of its patches, and their classes.

Each *class* of a union is a transform for one kind of space-time patch. A patch's *cosines* are its
DCT coefficients, and a *clip* is as many consecutive frames as a patch is long.
"""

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

# By the number of a frame's axes: a patch's sides within a frame, and the shape of the boxes that
# are sampled from a recording, frames first.
_PATCH_SIDES = {2: (8, 8), 3: (4, 6, 6)}
_SAMPLE_BOX = {2: (40, 80, 80), 3: (24, 12, 48, 48)}
# The most boxes that are looked at, and the most of them that a sample keeps.
_CANDIDATE_BOXES = 80
MOST_BOXES = 40
# The lengths of a patch that are tried, in frames.
_PATCH_LENGTHS = (6, 10, 20)
# So many of a patch's cosines are modelled. More gain under 0.1 dB.
_MODELLED_COSINES = 128
# For each class: the patches to learn from, and the values that the sample must have.
_PATCHES_PER_CLASS = 6000
_VALUES_PER_CLASS = 2**16
# The default number of iterations after the last class has been added.
_ITERATIONS = 16
_MAX_QUICK_CLASSES = 8
# In pixels, between the patches that are learned from.
_MAX_STRIDE = 4
# The modelled cosines are those with most energy in so many clips.
_CLIPS_FOR_COSINES = 32
# A patch with less than this share of the noise's energy was not measured.
_MIN_NOISE_SHARE = 0.1
# Each choice of patch is tried with a small union, on the boxes that change most.
_TRIAL_CLASSES = 4
_TRIAL_ITERATIONS = 3
_TRIAL_BOXES = 4
# By how much a patch that is longer or follows motion must lower the squared error: in standard
# errors, and as a share of the noise's variance. A longer one slows down whatever is tracked, which
# a slight gain is not worth.
_MIN_GAIN_Z_SCORE = 2.0
_MIN_GAIN = 0.0015

# Boxes of a recording: their values and their noise's variance, both (components, frames, *axes).
# As `Scene.read_marked` gives it, the variance is negative where a pixel is out of view.
Sample = Sequence[tuple[Array, Array]]
# A patch's shape, frames first, and whether it follows motion.
Choice = tuple[Shape, bool]


@dataclass(frozen=True)
class UnionSettings:
    """The settings of `learn_union`. Those that are None are chosen from the data.

    Attributes
    ----------
    most_classes, classes
        The number of classes is `classes`, or else grows with the sample up to `most_classes`.
    length, sides
        A patch's number of frames, and its shape within a frame.
    may_follow_motion
        Whether patches along the paths of an optical flow are tried too.
    iterations
        The iterations of learning after the last class has been added.
    """

    most_classes: int = 32
    classes: int | None = None
    length: int | None = None
    sides: Shape | None = None
    may_follow_motion: bool = True
    iterations: int | None = None

    def quick(self) -> UnionSettings:
        """Return the settings for a few classes of the usual patch, with no trial of others.

        Any `length` that was set is overridden, but a set number of `classes` stays.
        """
        return replace(
            self, most_classes=_MAX_QUICK_CLASSES, length=_PATCH_LENGTHS[1], may_follow_motion=False
        )


def fixed_union(shape: Shape) -> Union:
    """Return a union that needs no learning, for a series of `shape`, frames first.

    Its one class models only a patch's mean, so filtering with it thresholds the other cosines.
    """
    patch = tuple(map(min, (_PATCH_LENGTHS[1], *_PATCH_SIDES[len(shape) - 1]), shape))
    unit = np.ones((1, 1), np.float32)
    shares = unit.repeat(MIRRORS, axis=0) / MIRRORS
    # The one cosine is that of frequency 0, and its huge variance lets it pass unshrunk.
    classes = Classes(np.zeros((1, len(patch)), int), 0 * unit, unit[None], 1e6 * unit, shares)
    return Union.of_classes(classes, patch, False)


def sample_of(scene: Scene) -> Sample:
    """Return boxes from all over `scene` to learn from.

    Half of them are those that change most, since a specimen may be small.
    """
    shape = (len(scene.frames), *scene.mean.shape[1:])
    all_boxes = list(boxes(shape, even_size(shape, _SAMPLE_BOX[len(shape) - 1])))
    candidates = [
        all_boxes[at]
        for at in np.random.default_rng(0).permutation(len(all_boxes))[:_CANDIDATE_BOXES]
    ]
    changes = [_activity(scene.read_marked(box[1:], box[0])) for box in candidates]
    busiest = np.argsort(changes)[::-1][: MOST_BOXES // 2].tolist()
    chosen = list(dict.fromkeys([*busiest, *range(len(candidates))]))[:MOST_BOXES]
    return [scene.read_marked(candidates[at][1:], candidates[at][0]) for at in chosen]


def learn_union(sample: Sample, settings: UnionSettings, rng: np.random.Generator) -> Union:
    """Learn a union from a `sample` of a registered recording whose noise is white.

    If the `settings` leave several choices of patch, a trial on held-out noise picks one.
    """
    frames, *sides = np.min([values.shape[1:] for values, _ in sample], axis=0).tolist()
    plane = settings.sides or tuple(map(min, _PATCH_SIDES[len(sides)], sides))
    lengths = sorted(
        {min(n, frames) for n in ([settings.length] if settings.length else _PATCH_LENGTHS)}
    )
    choices = [((length, *plane), False) for length in lengths]
    if settings.may_follow_motion:
        # The shortest patch has too few frames to gain from following anything.
        choices += [((length, *plane), True) for length in lengths[1:] or lengths]
    with portion(0.4):
        patch, follows_motion = _best_of(choices, sample, rng) if choices[1:] else choices[0]
    affordable = max(sum(values.size for values, _ in sample) // _VALUES_PER_CLASS, 2)
    count = settings.classes or min(affordable, settings.most_classes)
    with portion(0.6):
        return _learned(
            sample, patch, follows_motion, count, settings.iterations or _ITERATIONS, rng
        )


def _best_of(choices: list[Choice], sample: Sample, rng: np.random.Generator) -> Choice:
    """Return the choice of patch whose small union predicts held-out noise best.

    Adding noise to the frames, and subtracting a multiple of that noise, gives two copies with
    independent noise. One is denoised, and compared with the other. The first choice blurs time
    least, so any later one has to be clearly better.
    """
    sample = sorted(sample, key=_activity)[-_TRIAL_BOXES:]
    draws = [rng.standard_normal(values.shape, np.float32) for values, _ in sample]
    variance_ratio = 1 + ADDED_NOISE**2
    seed = rng.integers(2**63)
    noisier = [
        (values + ADDED_NOISE * np.sqrt(np.abs(variance)) * draw, variance_ratio * variance)
        for (values, variance), draw in zip(sample, draws, strict=True)
    ]

    def errors(choice: Choice) -> Array:
        """Return the squared errors against the held-out copy, over the recording's variance."""
        generator = np.random.default_rng(seed)
        squares = []
        with portion(0.5):
            union = _learned(noisier, *choice, _TRIAL_CLASSES, _TRIAL_ITERATIONS, generator)
        for (values, variance), draw in zip(noisier, draws, strict=True):
            starts = DENSE.clip_starts(values.shape[1], union.patch_shape[0])
            with portion(0.5 / len(draws)):
                result = filtered(union, values, variance, (0,) * (values.ndim - 1), starts, DENSE)
            error = (
                result.removed * np.sqrt(variance_ratio / np.abs(variance))
                - variance_ratio / ADDED_NOISE * draw
            )
            squares.append(np.where(result.reached, error**2, np.nan).ravel())
        return np.concatenate(squares)

    results = list(parallel_map(errors, choices))
    best = 0
    for number in range(1, len(choices)):
        gains = np.nan_to_num(results[best] - results[number]).astype(float)
        if gains.sum() > max(_MIN_GAIN_Z_SCORE * np.linalg.norm(gains), _MIN_GAIN * len(gains)):
            best = number
    return choices[best]


def _activity(box: tuple[Array, Array]) -> float:
    """Return the variance over time of a box's local means, divided by the noise's variance.

    `box` is one item of a `Sample`, of which only the first component counts.
    """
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
    """Learn a union of `count` classes for one choice of patch.

    `patch` is its shape, frames first. `iterations` are made after the last class has been added.
    """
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
    """Return patches (patches, cosines) from which to learn `count` classes, and their cosines.

    The patches are in units of the noise's standard deviation, and have only the cosines with most
    energy. The second result says which those are: (cosines, axes) has the frequency index of each
    along each axis of a patch, in the order that `Classes.cosines` needs.
    """
    clips = [
        (values[:, start : start + patch[0]], variance[:, start : start + patch[0]])
        for values, variance in sample
        for start in range(max(values.shape[1] - patch[0], 0) + 1)
    ]
    wanted = _PATCHES_PER_CLASS * count
    pixels = sum(values[:, 0].size for values, _ in clips)
    # Patches from many clips teach more than neighbours in one, which share their noise.
    stride = int(np.clip((pixels / wanted) ** (1 / (len(patch) - 1)), 1, _MAX_STRIDE))
    needed = math.ceil(len(clips) * wanted * stride ** (len(patch) - 1) / pixels)
    order = rng.permutation(len(clips))[:needed].tolist()

    def cosines_of(number: int) -> list[Array]:
        """Return the (cosines, patches) of each component of the clip with this `number`."""
        clip = Clip.of(*clips[number], follows_motion)
        grid = PatchGrid(patch, clip.seen.shape, stride, (number,) * (len(patch) - 1))
        return list(map(grid.cosines, clip.values))

    first = list(chain.from_iterable(parallel_map(cosines_of, order[:_CLIPS_FOR_COSINES])))
    rows = np.argsort(-sum(map(row_energy, first)))[:_MODELLED_COSINES]
    cosines = np.column_stack(np.unravel_index(rows, patch))
    by_parity = np.argsort(parities(cosines), kind="stable")
    rest = chain.from_iterable(parallel_map(cosines_of, order[_CLIPS_FOR_COSINES:]))
    patches = np.concatenate([of_clip[rows[by_parity]].T for of_clip in chain(first, rest)])
    # What was filled in, as under a mask, has no noise and would pass for very clean data.
    measured = row_energy(patches) > _MIN_NOISE_SHARE * len(rows)
    return patches[measured] if measured.any() else patches, cosines[by_parity]
