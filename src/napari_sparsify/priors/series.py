"""Denoising a series: atoms learned along it where things stay put, and more where they move.

Each filter reports the share of the noise that it keeps, which is also about its squared error.
Their estimates are weighed by that, place by place.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.runtime import portion
from ..core.types import Array, Shape
from ..models.model import Model
from .groups import Grouping
from .motion import Waves
from .prior import BlockPrior
from .rounds import Round, filter_in_rounds
from .scenes import scenes_of
from .subspace import Subspace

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


@dataclass(frozen=True)
class SeriesPrior(BlockPrior):
    """For blocks (components, frames, *axes). `still` denoises their mean picture."""

    still: BlockPrior
    subspace: Subspace
    waves: Waves
    grouping: Grouping | None = None

    @property
    def models(self) -> tuple[Model, ...]:
        return self.still.models

    @property
    def halo(self) -> Shape:
        """None along the series: every frame of a block counts, so blocks are crossfaded."""
        return (0, 16, 16) if len(self.subspace.tile) == 2 else (0, 4, 8, 8)

    def __call__(
        self, noisy: Array, variance: Array, origin: Shape, fixed: Array | None = None
    ) -> Array:
        """`fixed` is the variance of a pattern that all frames have, as a share of `variance`."""
        scenes = scenes_of(noisy[0], variance[0])
        if len(scenes) == 1:
            return self._scene(noisy, variance, origin, fixed)
        denoised = np.empty_like(noisy)
        for frames in scenes:
            with portion(len(frames) / noisy.shape[1]):
                denoised[:, frames] = self._scene(
                    noisy[:, frames], variance[:, frames], origin, fixed
                )
        return denoised

    def _scene(self, noisy: Array, variance: Array, origin: Shape, fixed: Array | None) -> Array:
        frames, share = noisy.shape[1], 1.0 if self.grouping is None else 0.2
        # A frame with more noise counts for less.
        weights = 1 / variance[0].reshape(frames, -1).mean(axis=1)
        weights /= weights.sum()
        mean, in_mean = (
            np.tensordot(w, a, (0, 1)) for w, a in ((weights, noisy), (weights**2, variance))
        )
        pattern = np.float32(0) if fixed is None else np.maximum(fixed * frames - _UNNOTICED, 0)
        with portion(0.1 * share):
            picture = self.still(mean, in_mean * (1 + pattern), origin[1:])
        if frames == 1:
            return picture[:, None]
        if fixed is not None:
            lasting = (mean - picture) * pattern / (1 + pattern)
            noisy, mean = noisy - lasting[:, None], mean - lasting
        with portion(0.4 * share):
            learned, kept = self.subspace(noisy - mean[:, None], variance, picture, origin[1:])
        # A transient's own frames would favour the filters that blunt it.
        kept = ndimage.uniform_filter1d(kept, min(self.waves.window[0], len(kept)), axis=0)
        if self.grouping is None:
            with portion(0.5):
                return self._with_waves(noisy, variance, picture, learned, kept)
        # A group of n patches keeps at least 1 / n of the noise.
        other = _share_of_other(kept * self.grouping.size)
        if not other.any():
            return learned
        with portion(0.1):
            pilot = self._with_waves(noisy, variance, picture, learned, kept)
        del kept
        with portion(0.8):
            grouped = filter_in_rounds(
                noisy,
                pilot,
                variance,
                self.grouping,
                origin,
                _GROUP_ROUNDS,
                other > 0,
            )
        return np.asarray(learned + other * (grouped - learned))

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
