"""Denoising a registered series: its mean image, its atoms, and a union of transforms.

A *scene* is the frames that show one view. Its *atoms* are a local low-rank model of what changes
in it, and the *union* filters space-time patches with several learned transforms. The *blend* mixes
those two estimates, and the union's *share* in it is from 0 to 1. A *quick* union has few classes,
and no trial of other patches.
"""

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
from ..priors.spot_recovery import lost_spots
from .atoms import Atoms
from .balance import Probe, share_of_union
from .comparison import compared
from .estimate import Blend, Estimate
from .low_rank import LocalLowRank
from .registered import Scene
from .union_filter import DENSE, SPARSE, Spacing
from .union_learning import UnionSettings, fixed_union, learn_union, sample_of

# A fixed pattern with up to this share of the noise's variance in the mean image needs no
# allowance. It is removed with that noise.
_NEGLIGIBLE_PATTERN = 0.5
# In pixels, by the number of a frame's axes.
_HALO = {2: (16, 16), 3: (4, 8, 8)}
# A union would learn the few patches of a smaller scene by heart, noise and all.
_MIN_VALUES_FOR_UNION = 2**10
# If its share in the blend is under this, a quick union does as well as any.
_MINOR_SHARE = 0.6
# In a scene of more values, such a union is applied sparsely too, which costs about 0.04 dB.
_MAX_DENSE_VALUES = 2**24
# In MRI the union is faded in between these shares. A smaller share gains little, and lets an
# activation leak into the voxels beside it.
_MRI_FADE_IN_SHARES = (0.5, 0.75)


@dataclass(frozen=True)
class SeriesPrior:
    """The denoiser of a series. Call it with a `Scene` to get that scene's `Estimate`.

    Attributes
    ----------
    still
        The prior for single images, which denoises the scene's mean image.
    low_rank
        The denoiser that finds the atoms.
    union
        A union to use, or the settings with which one is learned for each scene.
    spacing
        With `SPARSE`, only a quick union is learned, and it is applied sparsely. With `DENSE`, the
        effort depends on the union's share in the blend.
    seed
        The seed of the random draws.
    is_mri
        If true, a small share of the union is faded out, over `_MRI_FADE_IN_SHARES`.
    """

    still: Prior
    low_rank: LocalLowRank
    union: Union | UnionSettings
    spacing: Spacing
    seed: int = 0
    is_mri: bool = False

    @property
    def models(self) -> tuple[Model, ...]:
        """The models of the prior for the mean image. The union is not among them."""
        return self.still.models

    @property
    def halo(self) -> Shape:
        """The margin that a block needs along each axis of a frame, in pixels."""
        return _HALO[len(self.low_rank.tile)]

    def __call__(self, scene: Scene, fixed: Array | float, variance_factor: float) -> Estimate:
        """Denoise `scene`.

        `fixed` is the variance of a fixed pattern, divided by that of the noise in one frame: one
        number, or one for each pixel. Spots in the mean image are tested against `variance_factor`
        times its noise's variance.
        """
        pattern = np.maximum(fixed * len(scene.frames) - _NEGLIGIBLE_PATTERN, 0, dtype=np.float32)
        with portion(0.45):
            mean_image, atoms = self._with_atoms(scene, variance_factor, pattern)
        if not can_blend((len(scene.frames), *mean_image.shape[1:]), len(mean_image)):
            return Estimate(scene, mean_image, atoms, None)
        # The pattern is estimated as its share of what denoising took from the mean image.
        scene = replace(scene, pattern=(scene.mean - mean_image) * pattern / (1 + pattern))
        rng = np.random.default_rng(self.seed)
        with portion(0.05):
            probe = Probe.of(
                scene,
                mean_image,
                atoms,
                partial(self._with_atoms, variance_factor=variance_factor),
                rng,
            )
        with portion(0.15):
            union, spacing = self._union_for(scene, probe, rng)
        with portion(0.05):
            divergences, _ = probe.measured(union, spacing)
        with portion(0.3):
            comparison = compared(scene, mean_image, atoms, union, spacing)
        share = share_of_union(comparison, divergences)
        if self.is_mri:
            share *= float(smoothstep(np.array(share), _MRI_FADE_IN_SHARES))
        return Estimate(
            scene, mean_image, atoms, Blend(union, comparison.change, comparison.labels, share)
        )

    def _with_atoms(
        self, scene: Scene, variance_factor: float, pattern: Array | float = 0.0
    ) -> tuple[Array, Atoms]:
        """Return the scene's denoised mean image (components, *axes), and its atoms.

        `pattern` is the variance of a fixed pattern, divided by that of the mean image's noise.
        `variance_factor` is as for calling the prior.
        """
        with portion(0.1):
            mean_variance = scene.mean_variance * (1 + pattern)
            mean_image = self.still(scene.mean, mean_variance, scene.origin)
            with portion(0):
                mean_image = mean_image + lost_spots(
                    scene.mean - mean_image, variance_factor * mean_variance, mean_image
                )
        with portion(0.9):
            return mean_image, self.low_rank(scene, mean_image)

    def _union_for(
        self, scene: Scene, probe: Probe, rng: np.random.Generator
    ) -> tuple[Union, Spacing]:
        """Return the union for a scene, and how densely to apply it.

        A union that was given is used as it is. Otherwise a quick one is learned first, and is all
        that a `SPARSE` prior gets. If its share on the `probe` is under `_MINOR_SHARE`, it is kept,
        and in a large scene it is applied sparsely. If not, a full union is learned.
        """
        asked = self.union
        sample = [] if isinstance(asked, Union) else sample_of(scene)
        with portion(0.2):
            union = asked if isinstance(asked, Union) else learn_union(sample, asked.quick(), rng)
        if self.spacing == SPARSE:
            return union, SPARSE
        with portion(0):
            is_minor = probe.measured(union, SPARSE)[1] < _MINOR_SHARE
        if is_minor:
            return union, SPARSE if len(
                scene.frames
            ) * scene.mean.size > _MAX_DENSE_VALUES else DENSE
        with portion(0.8):
            return union if isinstance(asked, Union) else learn_union(sample, asked, rng), DENSE


def can_blend(shape: Shape, components: int) -> bool:
    """Return whether a scene of this `shape`, frames first, is large enough for a union."""
    return shape[0] > 1 and components * math.prod(shape) >= _MIN_VALUES_FOR_UNION


def _low_rank(shape: Shape, rounds: int, step: int) -> LocalLowRank:
    """Return the atoms' denoiser for a series of `shape`, frames first, with `rounds` of fitting.

    The atoms' images are shrunk in windows every `step` pixels, or in volumes always every 2.
    """
    if len(shape) == 3:
        return LocalLowRank((24, 24), (8, 8), step, rounds)
    return LocalLowRank((8, 12, 12), (4, 4, 4), 2, rounds)


def best_series(still: Prior, shape: Shape) -> SeriesPrior:
    """Return the default prior for a series of `shape`, frames first.

    `still` denoises the mean image. The atoms get two rounds of learning, and the union as much
    effort as it is worth.
    """
    return SeriesPrior(still, _low_rank(shape, 2, 2), UnionSettings(), DENSE)


def fast_series(still: Prior, shape: Shape) -> SeriesPrior:
    """Return a faster `best_series`, with one round for the atoms and only a quick union."""
    return SeriesPrior(still, _low_rank(shape, 1, 3), UnionSettings(), SPARSE)


def fixed_series(still: Prior, shape: Shape) -> SeriesPrior:
    """Return a prior like `fast_series`, with cosines in place of all that is learned."""
    return SeriesPrior(still, _low_rank(shape, 0, 3), fixed_union(shape), SPARSE)
