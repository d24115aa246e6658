"""The default denoiser: rounds of group filters, each of which takes out a part of the noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.algebra import row_energy
from ..core.patches import patch_sums
from ..core.runtime import portion, steps
from ..core.types import Array, Shape
from ..models.model import Model
from .groups import Grouping, filter_groups
from .prior import Prior, Sample
from .transform import TransformPrior, fit_orthonormal

_ROUNDS = 6
# The share of the noise's deviation that is left, which falls evenly from here to none.
_FIRST_TARGET = 0.75


def filter_in_rounds(
    noisy: Array,
    pilot: Array,
    variance: Array,
    grouping: Grouping,
    origin: Shape,
    rounds: int = _ROUNDS,
    first_target: float = _FIRST_TARGET,
    wanted: Array | None = None,
) -> Array:
    """LIChI on (components, *axes), where it is `wanted`. All share the first's groups."""
    if wanted is not None and not wanted.any():
        return pilot
    noise = patch_sums(variance, (1, *grouping.patch))
    current = noisy
    for number in steps(range(1, rounds + 1)):
        target = first_target * (1 - number / rounds)
        # Each round moves the references, so that no pixel is always at a patch's edge.
        phase = tuple(start + number * (2 + axis) for axis, start in enumerate(origin))
        guide = pilot[0] if number == 1 else current[0]
        removed = patch_sums((noisy - current) ** 2, (1, *grouping.patch))
        filtered, kept = filter_groups(
            current[:, None], pilot[:, None], guide, noise, grouping, phase, removed, target, wanted
        )
        pilot = filtered[:, 0]
        current = pilot + kept * (current - pilot)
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
        with portion(0.1):
            pilot = self.first(noisy, variance, origin)
        with portion(0.9):
            grouped = filter_in_rounds(noisy, pilot, variance, self.grouping, origin)
        # At edges the groups are right. Where both nearly agree, the area is smooth: there the
        # coarse scales have averaged more pixels than a group holds, and a blend beats either.
        change = pilot - grouped
        apart = ndimage.uniform_filter(change**2 / variance, 9, axes=(-2, -1))
        return np.asarray(
            grouped + self.first.tuning.trust_in_transform * np.exp(-apart / 0.03) * change
        )


def fit_nonlocal(
    sample: Sample, model: Model | None = None, patch_size: int | Sequence[int] | None = None
) -> NonlocalPrior:
    first = fit_orthonormal(sample, model, sample.patch(8, 6, patch_size), n_iter=8)
    first = replace(first, stride=min(2, *first.model.patch_shape))
    energies = row_energy(sample.patches(sample.patch(8, 4), 4000)) / 64
    # The fainter the detail, the more pixels it takes to tell which patches are alike.
    detail = float(np.minimum(energies, 30).mean()) - 1 if len(energies) else 0.0
    patch = sample.patch(9 if detail < 0.3 else 7 if detail < 1.1 else 6, 4)
    step = tuple(min(side, 8) for side in patch)
    radius = (16, 16) if len(patch) == 2 else (*[4] * (len(patch) - 2), 5, 5)
    return NonlocalPrior(first, Grouping(patch, 32, step, radius))
