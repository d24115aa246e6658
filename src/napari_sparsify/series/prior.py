"""Denoising a series at rest: atoms, other filters where those fit poorly, and then responses."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..core.algebra import ramp
from ..core.executor import offloaded, spread
from ..core.runtime import portion
from ..core.slices import whole
from ..core.types import Array, Shape
from ..models.model import Model
from ..priors.groups import Grouping
from ..priors.lapped import along
from ..priors.prior import BlockPrior
from ..priors.spot_recovery import lost_signal
from .estimate import Estimate
from .fourier_shrinkage import FourierShrinkage
from .low_rank import LocalLowRank
from .moving_objects import MARGINS, MovingFilters, errors_of
from .responses import responses_in
from .resting import Scene, runs_of
from .superpixels import Superpixels

# Where the atoms err by this share of the noise, things move, and what changes a region's trace is
# seldom a response. Only half of it goes back there.
_MOVING = (0.03, 0.05)
# A pattern of this share of the noise in the mean picture goes with that noise.
_UNNOTICED = 0.5
_GROUP_SIZE = 64
# Patches among which a group is sought. Few frames leave more of them for the plane.
_CANDIDATES = 7000
_SEARCHED_FRAMES = 12
# The correlation between neighbouring frames of the traces, from which their order has a meaning.
_ORDERED = 0.45
# Fewer frames have no baseline to depart from.
_FEWEST_FOR_RESPONSES = 12


@dataclass(frozen=True)
class SeriesPrior:
    """`still` denoises a scene's mean picture."""

    still: BlockPrior
    low_rank: LocalLowRank
    moving: MovingFilters
    is_mri: bool = False

    @property
    def models(self) -> tuple[Model, ...]:
        return self.still.models

    @property
    def halo(self) -> Shape:
        """Along each axis of a frame."""
        return MARGINS[len(self.low_rank.tile)][1:]

    def __call__(self, scene: Scene, fixed: Array | float, caution: float) -> Estimate:
        """`fixed` is the variance of a pattern that all frames have, as a share of the noise's.

        Spots in the mean picture are tested against `caution` times its noise's variance.
        """
        pattern = np.maximum(fixed * len(scene.frames) - _UNNOTICED, 0, dtype=np.float32)
        with portion(0.05):
            in_mean = scene.in_mean * (1 + pattern)
            picture = self.still(scene.mean, in_mean, scene.origin)
            with portion(0):
                picture = picture + lost_signal(scene.mean - picture, caution * in_mean, picture)
        with portion(0.5):
            estimate = Estimate(picture, self.low_rank(scene, picture))
        with portion(0.35):
            lasting = (scene.mean - picture) * pattern / (1 + pattern)
            # Diffusion's directions have no order, and filters that assume one lower anisotropy.
            if not self.is_mri or estimate.atoms.continuity > _ORDERED:
                estimate = replace(estimate, more=self.moving(scene, estimate, lasting))
        with portion(0.1):
            return _with_responses(scene, estimate, lasting)


def _with_responses(scene: Scene, estimate: Estimate, lasting: Array) -> Estimate:
    if len(scene.frames) < _FEWEST_FOR_RESPONSES:
        return estimate
    superpixels = Superpixels.of(estimate.picture[0], scene.deviation)
    box = whole(scene.mean.shape[1:])

    def traces(run: slice) -> Array:
        (values, variance), denoised = scene.read(box, run), estimate.frames(run)
        if lasting.any():
            values -= lasting[:, None]
        if not variance.all():
            np.copyto(values, denoised, where=variance == 0)
        return np.stack([superpixels.traces(own) for own in (values, denoised, variance)])

    runs = runs_of(len(scene.frames), scene.mean.shape)
    found = spread(offloaded(traces), runs, 24 * runs[0].stop * scene.mean.size)
    raw, denoised, variance = np.concatenate(list(found), axis=2)
    with portion(0):
        restored = np.stack(
            list(map(partial(responses_in, superpixels), raw, raw - denoised, variance))
        )
    errors = errors_of(estimate.atoms).mean(axis=-1)
    moving = ramp(along(errors, [cover.T for cover in estimate.atoms.tiling.covers]), _MOVING)
    restored *= 1 - superpixels.means @ moving.ravel() / 2
    return replace(estimate, responses=(superpixels, restored))


def fast_series(still: BlockPrior, shape: Shape) -> SeriesPrior:
    """`shape` is the whole series's, frames first."""
    if len(shape) == 3:
        return SeriesPrior(
            still,
            LocalLowRank((24, 24), (8, 8), 3, 1),
            MovingFilters(FourierShrinkage((16, 16, 16), False)),
        )
    return SeriesPrior(
        still,
        LocalLowRank((8, 12, 12), (4, 4, 4), 2, 1),
        MovingFilters(FourierShrinkage((8, 8, 8, 8), False)),
    )


def fixed_series(still: BlockPrior, shape: Shape) -> SeriesPrior:
    """The same with nothing learned."""
    fast = fast_series(still, shape)
    return replace(fast, low_rank=replace(fast.low_rank, rounds=0))


def best_series(still: BlockPrior, shape: Shape) -> SeriesPrior:
    fast, axes = fast_series(still, shape), len(shape) - 1
    # A patch lies in one frame, so that no frame is blurred into the next.
    patch = (1, *(min(8 if axes == 2 else 4, size) for size in shape[1:]))
    together = (8, *[2] * axes)
    searched = (_CANDIDATES / min(shape[0], together[0] + 2 * _SEARCHED_FRAMES)) ** (1 / axes)
    radius = int(np.clip((searched - patch[-1]) / 2, 2, 16))
    grouping = Grouping(patch, _GROUP_SIZE, patch, (_SEARCHED_FRAMES, *[radius] * axes), together)
    low_rank, fourier = (
        replace(fast.low_rank, step=2, rounds=2),
        replace(fast.moving.fourier, refined=True),
    )
    return SeriesPrior(still, low_rank, MovingFilters(fourier, grouping))
