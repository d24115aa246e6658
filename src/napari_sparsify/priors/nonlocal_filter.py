"""The default denoiser: rounds of group filters, each of which takes out a part of the noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.algebra import row_energy
from ..core.patches import patch_sums
from ..core.runtime import portion, steps
from ..core.types import Array, Shape
from ..models.model import Model
from .groups import Grouping, filter_groups
from .prior import Prior, Sample
from .transform import TransformPrior, fit_orthonormal


@dataclass(frozen=True)
class Round:
    """The settings of one round of group filters.

    Attributes
    ----------
    noise_left
        The share of the noise's standard deviation that the image should hold after this round.
    variance_factor
        The filters assume the noise's variance times this. It rises from round to round, since a
        later pilot has more noise in it. The *pilot* is the estimate of the clean image from which
        the filters are learned.
    momentum
        The next pilot is the round's estimate, plus this times its difference from the last pilot.
    """

    noise_left: float
    variance_factor: float
    momentum: float


# A fifth round would add 0.02 dB, and three rounds would give 0.05 dB less.
_ROUNDS = (
    Round(noise_left=0.6, variance_factor=0.6, momentum=0.15),
    Round(noise_left=0.36, variance_factor=0.92, momentum=0.35),
    Round(noise_left=0.135, variance_factor=1.25, momentum=0.35),
    Round(noise_left=0, variance_factor=1.45, momentum=0.2),
)
_GROUP_SIZE = 32
# Each side that a 2D patch can have, and the most detail for which it is chosen. Detail is the
# signal's variance within a patch, over the noise's variance.
_MOST_DETAIL_BY_SIDE = {9: 0.3, 7: 1.1, 6: math.inf}
# Reference patches are a patch's side apart, but at most this many pixels.
_LONGEST_STEP = 7
# The radius of the search for a group, in pixels: in a 2D image, across the planes of a volume, and
# within those planes.
_RADIUS_IN_2D = 11
_RADIUS_ACROSS_PLANES = 4
_RADIUS_WITHIN_PLANES = 5
# A patch's variance counts as at most this many times the noise's, so that a few bright edges do
# not stand for all of the detail.
_MOST_ENERGY = 30


def _filter_in_rounds(
    noisy: Array, pilot: Array, variance: Array, grouping: Grouping, origin: Shape
) -> Array:
    """Denoise `noisy` (components, *axes) by LIChI's rounds, starting from the estimate `pilot`.

    `pilot` and the noise's `variance` have the same shape, and `origin` is the block's position in
    the whole image. Groups are formed in the first component, and each component learns its filters
    for them. The result is the pilot that the last round makes.
    """
    noise = patch_sums(variance, (1, *grouping.patch))
    current, guide = noisy, pilot[0]
    # Each round moves the references, so that no pixel is always at a patch's edge.
    moves = 2 + np.arange(len(origin))
    # A move by whole steps would leave the grid where it was.
    moves -= moves % grouping.step == 0
    for number, settings in enumerate(steps(_ROUNDS), 1):
        moved_origin = tuple(map(int, np.add(origin, number * moves)))
        removed = None
        if number > 1:
            removed = settings.variance_factor * patch_sums(
                (noisy - current) ** 2, (1, *grouping.patch)
            )
        filtered, kept = filter_groups(
            current[:, None],
            pilot[:, None],
            guide,
            settings.variance_factor * noise,
            grouping,
            moved_origin,
            removed,
            settings.noise_left,
        )
        filtered = filtered[:, 0]
        current = filtered + kept * (current - filtered)
        pilot = filtered + settings.momentum * (filtered - pilot)
        guide = current[0]
    return pilot


@dataclass(frozen=True)
class NonlocalPrior(Prior):
    """Filters groups of similar patches, starting from the estimate of the `pilot_prior`.

    `grouping` has the sizes of the groups and their patches. The `halo` is that of the pilot,
    although the groups of several rounds can reach further.
    """

    pilot_prior: TransformPrior
    grouping: Grouping

    @property
    def models(self) -> tuple[Model, ...]:
        return self.pilot_prior.models

    @property
    def halo(self) -> Shape:
        return self.pilot_prior.halo

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        with portion(0.15):
            pilot = self.pilot_prior(noisy, variance, origin)
        with portion(0.85):
            return _filter_in_rounds(noisy, pilot, variance, self.grouping, origin)


def _side_for(sample: Sample) -> int:
    """Choose the side of a 2D patch: the fainter the detail, the more pixels a match needs."""
    patches = sample.patches(sample.patch(8, 4), 4000)
    energies = np.minimum(row_energy(patches) / patches.shape[1], _MOST_ENERGY)
    # The patches are in units of the noise, which adds 1 to their variance.
    detail = float(energies.mean()) - 1 if len(energies) else 0.0
    return next(side for side, most in _MOST_DETAIL_BY_SIDE.items() if detail < most)


def fit_nonlocal(
    sample: Sample, model: Model | None = None, patch_size: int | Sequence[int] | None = None
) -> NonlocalPrior:
    """Fit the default prior to a `sample`: learn the pilot's transform, and choose the grouping.

    A `model` replaces the learned transform. `patch_size` is that of the transform's patches, and
    does not affect the groups.
    """
    transform = fit_orthonormal(sample, model, sample.patch(8, 6, patch_size), n_iter=8)
    depth = len(sample.shape) - 2
    # A volume's groups have cubes of 4 pixels a side, and its 2D side of 0 is not used.
    patch = sample.patch(0 if depth else _side_for(sample), 4)
    step = tuple(min(side, _LONGEST_STEP) for side in patch)
    if depth:
        radius = (_RADIUS_ACROSS_PLANES,) * depth + (_RADIUS_WITHIN_PLANES,) * 2
    else:
        radius = (_RADIUS_IN_2D,) * 2
    grouping = Grouping(patch, _GROUP_SIZE, step, radius)
    return NonlocalPrior(replace(transform, is_pilot=True), grouping)
