"""Denoising a series at rest: atoms where they explain it, and costlier filters where they do not.

Each filter reports the share of the noise that it keeps, which is also about its squared error.
Their estimates are weighed by that, place by place.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from ..core.algebra import ramp
from ..core.arrays import within
from ..core.patches import boxes, even_size
from ..core.runtime import lanes_within, parallel_map, portion
from ..core.scratch import Scratch
from ..core.slices import whole
from ..core.types import Array, Region, Shape
from ..models.model import Model
from ..priors.groups import Grouping
from ..priors.lapped import along
from ..priors.prior import BlockPrior
from ..priors.restoring import lost_signal
from ..priors.rounds import Round, filter_in_rounds
from .atoms import Atoms
from .flashes import lost_flashes
from .regions import Regions
from .responses import responses_in
from .resting import Scene, runs_of
from .subspace import Subspace
from .waves import Waves

# Between these errors of the atoms, over the noise's variance, the other filters come in.
_WORTH_MORE = (0.011, 0.017)
# Where they err this much, things move, and what changes a region's trace is seldom a response.
# Only half of it goes back there.
_MOVING = (0.03, 0.05)
# By the axes of a frame: the boxes that those work on, frames first, and their margins.
_BOX = {2: (96, 160, 160), 3: (48, 16, 64, 64)}
_MARGINS = {2: (8, 16, 16), 3: (4, 4, 8, 8)}
# The atoms count as much as the waves where they keep this many times the waves' noise. One
# threshold keeps little noise but errs more than that says, and Wiener's gains do not.
_EVEN_WITH_WAVES = {False: 1.5, True: 0.75}
# A filter that errs this many times less than the other gets all the weight. So where the atoms
# suit, nothing blunts a transient, and no groups are formed.
_DECISIVE = 2.2
# A pattern of this share of the noise in the mean picture goes with that noise.
_UNNOTICED = 0.5
_GROUP_SIZE = 64
_GROUP_ROUNDS = (Round(0.3), Round(0))
# The waves lose what they do not see, even where they keep no noise.
_LEAST_KEPT = 0.002
# Patches among which a group is sought. Few frames leave more of them for the plane.
_CANDIDATES = 7000
_SEARCHED_FRAMES = 12
# The atoms are judged over so many frames, and what they leave counts from so many deviations.
_JUDGED_FRAMES, _BEYOND_CHANCE = (16, 96), 3
# Fewer frames have no baseline to depart from.
_FEWEST_FOR_RESPONSES = 12


@dataclass(frozen=True)
class Estimate:
    """A denoised scene: its `picture`, its `atoms`, and what other filters and responses add."""

    picture: Array
    atoms: Atoms
    more: Scratch | None = None
    responses: tuple[Regions, Array] | None = None

    def frames(self, run: slice, box: Region | None = None) -> Array:
        """(components, frames, *axes) for a run of the scene's own frames."""
        box = box or whole(self.picture.shape[1:])
        frames = self.atoms.frames(run, box) + self.picture[:, None, *box]
        if self.more is not None:
            frames += self.more[run, :, *box].swapaxes(0, 1)
        if self.responses is not None:
            regions, traces = self.responses
            frames += regions.painted(traces[:, run], box)
        return np.asarray(frames)


@dataclass(frozen=True)
class SeriesPrior:
    """`still` denoises a scene's mean picture."""

    still: BlockPrior
    subspace: Subspace
    waves: Waves
    grouping: Grouping | None = None

    @property
    def models(self) -> tuple[Model, ...]:
        return self.still.models

    @property
    def halo(self) -> Shape:
        """Along each axis of a frame."""
        return _MARGINS[len(self.subspace.tile)][1:]

    def __call__(self, scene: Scene, fixed: Array | float, caution: float) -> Estimate:
        """`fixed` is the variance of a pattern that all frames have, as a share of the noise's.

        A spot in the mean picture must stand clear of `caution` times its noise's variance.
        """
        pattern = np.maximum(fixed * len(scene.frames) - _UNNOTICED, 0, dtype=np.float32)
        with portion(0.05):
            in_mean = scene.in_mean * (1 + pattern)
            picture = self.still(scene.mean, in_mean, scene.origin)
            with portion(0):
                picture = picture + lost_signal(scene.mean - picture, caution * in_mean, picture)
        with portion(0.5):
            estimate = Estimate(picture, self.subspace(scene, picture))
        with portion(0.35):
            lasting = (scene.mean - picture) * pattern / (1 + pattern)
            estimate = replace(estimate, more=self._beyond_atoms(scene, estimate, lasting))
        with portion(0.1):
            return _with_responses(scene, estimate, lasting)

    def _beyond_atoms(self, scene: Scene, estimate: Estimate, lasting: Array) -> Scratch | None:
        """What the other filters change, in the boxes where the atoms err enough to need them."""
        tiling, errors = estimate.atoms.tiling, _smoothed_errors(estimate.atoms)
        shape = (len(scene.frames), *tiling.shape)
        size = even_size(shape, _BOX[len(tiling.shape)])
        margins = _MARGINS[len(tiling.shape)]
        size = tuple(
            math.ceil(side / step) * step for side, step in zip(size, margins, strict=True)
        )

        def errors_in(box: Region) -> Array:
            covers = [cover[:, span].T for cover, span in zip(tiling.covers, box[1:], strict=True)]
            return along(errors[..., box[0]], covers)

        def wanted_in(box: Region) -> Region:
            near = [c[:, span].any(axis=1) for c, span in zip(tiling.covers, box[1:], strict=True)]
            if errors[..., box[0]][np.ix_(*near)].max() <= _WORTH_MORE[0]:
                return ()
            found = ndimage.find_objects((errors_in(box) > _WORTH_MORE[0]).view(np.uint8))
            return tuple(
                slice(span.start + own.start // step * step, span.start + own.stop)
                for part in found
                for own, span, step in zip(part, box, margins, strict=True)
            )

        def change(box: Region) -> Array:
            outer = tuple(
                slice(max(span.start - margin, 0), min(span.stop + margin, n))
                for span, margin, n in zip(box, margins, shape, strict=True)
            )
            noisy, variance = scene.read(outer[1:], outer[0])
            learned = estimate.frames(outer[0], outer[1:])
            noisy = np.where(variance > 0, noisy - lasting[:, None, *outer[1:]], learned)
            variance = np.where(variance > 0, variance, scene.deviation[outer[1:]] ** 2)
            origin = tuple(np.add([s.start for s in outer], (0, *scene.origin)).tolist())
            picture = estimate.picture[:, *outer[1:]]
            refined = self._refined(noisy, variance, picture, learned, errors_in(outer), origin)
            return np.asarray((refined - learned)[:, *within(box, outer)].swapaxes(0, 1))

        if len(scene.frames) == 1 or not (
            wanted := list(filter(None, map(wanted_in, boxes(shape, size))))
        ):
            return None
        more = Scratch((shape[0], len(lasting), *shape[1:]), np.float16)
        # A few boxes take turns, and each uses all the threads.
        lanes = 1 if len(wanted) < 8 else lanes_within(150 * math.prod(size) * len(lasting))
        for box, own in zip(wanted, parallel_map(change, wanted, at_once=lanes), strict=True):
            more[box[0], :, *box[1:]] = np.clip(own, -6e4, 6e4)
        return more

    def _refined(
        self,
        noisy: Array,
        variance: Array,
        picture: Array,
        learned: Array,
        errors: Array,
        origin: Shape,
    ) -> Array:
        share = ramp(errors, _WORTH_MORE)
        with portion(1 if self.grouping is None else 0.2):
            other = self._with_waves(noisy, variance, picture, learned, errors)
        if self.grouping is not None:
            # A group of n patches keeps at least 1 / n of the noise.
            share *= _share_of_other(errors * self.grouping.size)
            with portion(0.8):
                other = filter_in_rounds(
                    noisy, other, variance, self.grouping, origin, _GROUP_ROUNDS, share > 0
                )
        refined = learned + share * (other - learned)
        return np.asarray(refined + lost_flashes(noisy, refined, variance))

    def _with_waves(
        self, noisy: Array, variance: Array, picture: Array, learned: Array, kept: Array
    ) -> Array:
        # A window of waves has one level of noise.
        level = np.sqrt(variance.mean(axis=tuple(range(2, variance.ndim)), keepdims=True))
        moving, kept_by_waves = self.waves((noisy - picture[:, None]) / level, variance / level**2)
        moving *= level
        moving += picture[:, None] - learned
        kept_by_waves += _LEAST_KEPT
        moving *= _share_of_other(kept / (_EVEN_WITH_WAVES[self.waves.refined] * kept_by_waves))
        return np.asarray(moving + learned)


def _smoothed_errors(atoms: Atoms) -> Array:
    """(*tiles, frames): the atoms' squared error, over the noise's variance.

    It is a mean over some frames, as a transient's own would favour the filters that blunt it.
    """
    kept, left = np.moveaxis(atoms.errors, -1, 0)
    spans, beyond = np.minimum(_JUDGED_FRAMES, kept.shape[-1]).tolist(), np.zeros_like(left)
    for frames in spans:
        chance = _BEYOND_CHANCE * math.sqrt(0.5 / math.prod(atoms.tiling.tile) / frames)
        # The noise that the atoms keep is missing from what they leave.
        beyond = np.maximum(beyond, ndimage.uniform_filter1d(left + kept, frames) - chance)
    return np.asarray(ndimage.uniform_filter1d(kept, spans[0]) + beyond)


def _with_responses(scene: Scene, estimate: Estimate, lasting: Array) -> Estimate:
    if len(scene.frames) < _FEWEST_FOR_RESPONSES:
        return estimate
    regions, box = Regions.of(estimate.picture[0], scene.deviation), whole(scene.mean.shape[1:])

    def traces(run: slice) -> Array:
        (values, variance), denoised = scene.read(box, run), estimate.frames(run)
        if lasting.any():
            values -= lasting[:, None]
        if not variance.all():
            np.copyto(values, denoised, where=variance == 0)
        return np.stack([regions.traces(own) for own in (values, denoised, variance)])

    runs = runs_of(len(scene.frames), scene.mean.shape)
    found = parallel_map(traces, runs, at_once=lanes_within(1e8))
    raw, denoised, variance = np.concatenate(list(found), axis=2)
    with portion(0):
        restored = np.stack(
            list(map(partial(responses_in, regions), raw, raw - denoised, variance))
        )
    errors = _smoothed_errors(estimate.atoms).mean(axis=-1)
    moving = ramp(along(errors, [cover.T for cover in estimate.atoms.tiling.covers]), _MOVING)
    restored *= 1 - regions.means @ moving.ravel() / 2
    return replace(estimate, responses=(regions, restored))


def _share_of_other(odds: Array) -> Array:
    """For the atoms' error over the other filter's."""
    return np.asarray(np.clip(0.5 + np.log(odds + 1e-6) / (2 * math.log(_DECISIVE)), 0, 1))


def fast_series(still: BlockPrior, shape: Shape) -> SeriesPrior:
    """`shape` is the whole series's, frames first."""
    if len(shape) == 3:
        return SeriesPrior(still, Subspace((24, 24), (8, 8), 3, 1), Waves((16, 16, 16), False))
    return SeriesPrior(still, Subspace((8, 12, 12), (4, 4, 4), 2, 1), Waves((8, 8, 8, 8), False))


def fixed_series(still: BlockPrior, shape: Shape) -> SeriesPrior:
    """The same with nothing learned."""
    fast = fast_series(still, shape)
    return replace(fast, subspace=replace(fast.subspace, rounds=0))


def best_series(still: BlockPrior, shape: Shape) -> SeriesPrior:
    fast, axes = fast_series(still, shape), len(shape) - 1
    # A patch lies in one frame, so that no frame is blurred into the next.
    patch = (1, *(min(8 if axes == 2 else 4, size) for size in shape[1:]))
    together = (8, *[2] * axes)
    searched = (_CANDIDATES / min(shape[0], together[0] + 2 * _SEARCHED_FRAMES)) ** (1 / axes)
    radius = int(np.clip((searched - patch[-1]) / 2, 2, 16))
    grouping = Grouping(patch, _GROUP_SIZE, patch, (_SEARCHED_FRAMES, *[radius] * axes), together)
    subspace, waves = replace(fast.subspace, step=2, rounds=2), replace(fast.waves, refined=True)
    return SeriesPrior(still, subspace, waves, grouping)
