"""Denoising a series at rest: its mean picture, its atoms, and a union of transforms."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..core.algebra import smoothstep
from ..core.runtime import portion
from ..core.types import Array, Shape
from ..models.model import Model
from ..models.union import Union
from ..priors.prior import Prior
from ..priors.spot_recovery import lost_signal
from .atoms import Atoms
from .balance import Probe, share_of_union
from .comparison import compared
from .estimate import Blend, Estimate
from .low_rank import LocalLowRank
from .registered import Scene
from .union_filter import DENSE, SPARSE, Spacing
from .union_learning import UnionSettings, fixed_union, learn_union, sample_of

# A pattern of this share of the noise in the mean picture goes with that noise.
_UNNOTICED = 0.5
# By the axes of a frame.
_HALO = {2: (16, 16), 3: (4, 8, 8)}
# A union would learn the few patches of a smaller scene by heart, noise and all.
_FEWEST_VALUES = 2**10
# Under this share, a quick union does as well as any. In a scene of over so many values it is then
# applied sparsely too, which costs about 0.04 dB.
_MINOR_SHARE = 0.6
_LARGE = 2**24
# In MRI the union comes in only between these shares. Less gains little, and lets an activation
# leak into the voxels beside it.
_LEADING_IN_MRI = (0.5, 0.75)


@dataclass(frozen=True)
class SeriesPrior:
    """`still` denoises a scene's mean picture. The `union` is given, or learned for each scene.

    `seed` is that of all random draws.
    """

    still: Prior
    low_rank: LocalLowRank
    union: Union | UnionSettings
    spacing: Spacing
    seed: int = 0
    is_mri: bool = False

    @property
    def models(self) -> tuple[Model, ...]:
        return self.still.models

    @property
    def halo(self) -> Shape:
        """Along each axis of a frame."""
        return _HALO[len(self.low_rank.tile)]

    def __call__(self, scene: Scene, fixed: Array | float, variance_factor: float) -> Estimate:
        """`fixed` is the variance of a pattern that all frames have, as a share of the noise's.

        Spots in the mean picture are tested against `variance_factor` times its noise's variance.
        """
        pattern = np.maximum(fixed * len(scene.frames) - _UNNOTICED, 0, dtype=np.float32)
        with portion(0.45):
            picture, atoms = self._with_atoms(scene, variance_factor, pattern)
        if not can_blend((len(scene.frames), *picture.shape[1:]), len(picture)):
            return Estimate(scene, picture, atoms, None)
        scene = replace(scene, pattern=(scene.mean - picture) * pattern / (1 + pattern))
        rng = np.random.default_rng(self.seed)
        with portion(0.05):
            probe = Probe.of(
                scene,
                picture,
                atoms,
                partial(self._with_atoms, variance_factor=variance_factor),
                rng,
            )
        with portion(0.15):
            union, spacing = self._union_for(scene, probe, rng)
        with portion(0.05):
            divergences, _ = probe.measured(union, spacing)
        with portion(0.3):
            found = compared(scene, picture, atoms, union, spacing)
        share = share_of_union(found, divergences)
        if self.is_mri:
            share *= float(smoothstep(np.array(share), _LEADING_IN_MRI))
        return Estimate(scene, picture, atoms, Blend(union, found.change, found.labels, share))

    def _with_atoms(
        self, scene: Scene, variance_factor: float, pattern: Array | float = 0.0
    ) -> tuple[Array, Atoms]:
        """The denoised mean picture, whose noise a fixed `pattern` raises, and the atoms."""
        with portion(0.1):
            in_mean = scene.in_mean * (1 + pattern)
            picture = self.still(scene.mean, in_mean, scene.origin)
            with portion(0):
                picture = picture + lost_signal(
                    scene.mean - picture, variance_factor * in_mean, picture
                )
        with portion(0.9):
            return picture, self.low_rank(scene, picture)

    def _union_for(
        self, scene: Scene, probe: Probe, rng: np.random.Generator
    ) -> tuple[Union, Spacing]:
        """A union, and how densely to apply it: with less effort where the atoms lead."""
        asked = self.union
        sample = [] if isinstance(asked, Union) else sample_of(scene)
        with portion(0.2):
            union = asked if isinstance(asked, Union) else learn_union(sample, asked.quick(), rng)
        if self.spacing == SPARSE:
            return union, SPARSE
        with portion(0):
            is_minor = probe.measured(union, SPARSE)[1] < _MINOR_SHARE
        if is_minor:
            return union, SPARSE if len(scene.frames) * scene.mean.size > _LARGE else DENSE
        with portion(0.8):
            return union if isinstance(asked, Union) else learn_union(sample, asked, rng), DENSE


def can_blend(shape: Shape, components: int) -> bool:
    """Whether a scene of this `shape`, frames first, is large enough for a union."""
    return shape[0] > 1 and components * math.prod(shape) >= _FEWEST_VALUES


def _low_rank(shape: Shape, rounds: int, step: int) -> LocalLowRank:
    if len(shape) == 3:
        return LocalLowRank((24, 24), (8, 8), step, rounds)
    return LocalLowRank((8, 12, 12), (4, 4, 4), 2, rounds)


def best_series(still: Prior, shape: Shape) -> SeriesPrior:
    """`shape` is the whole series's, frames first."""
    return SeriesPrior(still, _low_rank(shape, 2, 2), UnionSettings(), DENSE)


def fast_series(still: Prior, shape: Shape) -> SeriesPrior:
    """With one round for the atoms, and only a quick union."""
    return SeriesPrior(still, _low_rank(shape, 1, 3), UnionSettings(), SPARSE)


def fixed_series(still: Prior, shape: Shape) -> SeriesPrior:
    """The same with nothing learned."""
    return SeriesPrior(still, _low_rank(shape, 0, 3), fixed_union(shape), SPARSE)
