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
    """It leaves this share of the noise's deviation.

    Its filters multiply the noise's variance by `variance_factor`, since a later pilot has more
    noise in it. The pilot then goes on past their estimate, by `momentum` times its change.
    """

    left: float
    variance_factor: float
    momentum: float


# A fifth round would add 0.02 dB, and three would give 0.05 less.
_ROUNDS = (
    Round(0.6, 0.6, 0.15),
    Round(0.36, 0.92, 0.35),
    Round(0.135, 1.25, 0.35),
    Round(0, 1.45, 0.2),
)
_GROUP_SIZE = 32
# The side of a patch in a plane, for detail of up to so much of the noise's energy.
_SIDES = {9: 0.3, 7: 1.1, 6: math.inf}
# In a plane: references are at most this far apart, and look at least this far for their groups.
_LONGEST_STEP, _RADIUS = 7, 11
# In a volume: across the planes, and within them.
_RADII_IN_VOLUME = 4, 5
# Over the noise's. A few bright edges must not stand for all of the detail.
_MOST_ENERGY = 30


def _filter_in_rounds(
    noisy: Array, pilot: Array, variance: Array, grouping: Grouping, origin: Shape
) -> Array:
    """LIChI on (components, *axes). All share the first's groups."""
    noise = patch_sums(variance, (1, *grouping.patch))
    current, guide = noisy, pilot[0]
    # Each round moves the references, so that no pixel is always at a patch's edge.
    moves = 2 + np.arange(len(origin))
    moves -= moves % grouping.step == 0
    for number, own in enumerate(steps(_ROUNDS), 1):
        phase = tuple(map(int, np.add(origin, number * moves)))
        removed = None
        if number > 1:
            removed = own.variance_factor * patch_sums((noisy - current) ** 2, (1, *grouping.patch))
        filtered, kept = filter_groups(
            current[:, None],
            pilot[:, None],
            guide,
            own.variance_factor * noise,
            grouping,
            phase,
            removed,
            own.left,
        )
        filtered = filtered[:, 0]
        current = filtered + kept * (current - filtered)
        pilot, guide = filtered + own.momentum * (filtered - pilot), current[0]
    return pilot


@dataclass(frozen=True)
class NonlocalPrior(Prior):
    """Groups of similar patches, started from the transform's estimate."""

    first: TransformPrior
    grouping: Grouping

    @property
    def models(self) -> tuple[Model, ...]:
        return self.first.models

    @property
    def halo(self) -> Shape:
        return self.first.halo

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        with portion(0.15):
            pilot = self.first(noisy, variance, origin)
        with portion(0.85):
            return _filter_in_rounds(noisy, pilot, variance, self.grouping, origin)


def _side_for(sample: Sample) -> int:
    """The fainter the detail, the more pixels it takes to tell which patches are alike."""
    patches = sample.patches(sample.patch(8, 4), 4000)
    energies = np.minimum(row_energy(patches) / patches.shape[1], _MOST_ENERGY)
    detail = float(energies.mean()) - 1 if len(energies) else 0.0
    return next(side for side, most in _SIDES.items() if detail < most)


def fit_nonlocal(
    sample: Sample, model: Model | None = None, patch_size: int | Sequence[int] | None = None
) -> NonlocalPrior:
    first = fit_orthonormal(sample, model, sample.patch(8, 6, patch_size), n_iter=8)
    depth, (across, within) = len(sample.shape) - 2, _RADII_IN_VOLUME
    patch = sample.patch(0 if depth else _side_for(sample), 4)
    step = tuple(min(side, _LONGEST_STEP) for side in patch)
    radius = (*[across] * depth, within, within) if depth else (_RADIUS, _RADIUS)
    grouping = Grouping(patch, _GROUP_SIZE, step, radius)
    return NonlocalPrior(replace(first, rough=True), grouping)
