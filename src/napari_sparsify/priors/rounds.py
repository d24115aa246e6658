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


@dataclass(frozen=True)
class Round:
    """It leaves this share of the noise's deviation.

    Its filters take the noise's variance for `caution` times what it is: a later pilot has more
    noise in it. The pilot then goes on past their estimate, by `momentum` times its change.
    """

    left: float
    caution: float = 1.0
    momentum: float = 0.0


# Two more rounds would add 0.03 dB, and one fewer takes 0.05.
_ROUNDS = (
    Round(0.6, 0.6, 0.15),
    Round(0.36, 0.92, 0.35),
    Round(0.135, 1.25, 0.35),
    Round(0, 1.45, 0.2),
)
# The first guide has this much of what the pilot lost, which tells faint details apart.
_NOISE_IN_GUIDE = 0.3
_GROUP_SIZE = 32
# Two estimates agree where their squared difference is under this share of the noise's variance.
_AGREEING = 0.016
# Elsewhere the groups keep a little of their first pilot's blur, which this takes back.
_INHERITED = 0.04


def filter_in_rounds(
    noisy: Array,
    pilot: Array,
    variance: Array,
    grouping: Grouping,
    origin: Shape,
    rounds: Sequence[Round] = _ROUNDS,
    wanted: Array | None = None,
    guide: Array | None = None,
) -> Array:
    """LIChI on (components, *axes), where it is `wanted`. All share the first's groups."""
    if wanted is not None and not wanted.any():
        return pilot
    noise = patch_sums(variance, (1, *grouping.patch))
    current, guide = noisy, pilot[0] if guide is None else guide
    for number, own in enumerate(steps(rounds), 1):
        # Each round moves the references, so that no pixel is always at a patch's edge.
        phase = tuple(start + number * (2 + axis) for axis, start in enumerate(origin))
        removed = None
        if number > 1:
            removed = own.caution * patch_sums((noisy - current) ** 2, (1, *grouping.patch))
        filtered, kept = filter_groups(
            current[:, None],
            pilot[:, None],
            guide,
            own.caution * noise,
            grouping,
            phase,
            removed,
            own.left,
            wanted,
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
        with portion(0.1):
            pilot = self.first(noisy, variance, origin)
        with portion(0.9):
            guide = pilot[0] + _NOISE_IN_GUIDE * (noisy[0] - pilot[0])
            grouped = filter_in_rounds(noisy, pilot, variance, self.grouping, origin, guide=guide)
        # At edges the groups are right. Where both nearly agree, the area is smooth: there the
        # coarse scales have averaged more pixels than a group holds, and a blend beats either.
        change = pilot - grouped
        apart = ndimage.uniform_filter(change**2 / variance, 9, axes=(-2, -1))
        trust = self.first.tuning.trust_in_transform * np.exp(-apart / _AGREEING)
        return np.asarray(grouped + (trust - _INHERITED) * change)


def fit_nonlocal(
    sample: Sample, model: Model | None = None, patch_size: int | Sequence[int] | None = None
) -> NonlocalPrior:
    first = fit_orthonormal(sample, model, sample.patch(8, 6, patch_size), n_iter=8)
    first = replace(first, rough=True)
    energies = row_energy(sample.patches(sample.patch(8, 4), 4000)) / 64
    # The fainter the detail, the more pixels it takes to tell which patches are alike.
    detail = float(np.minimum(energies, 30).mean()) - 1 if len(energies) else 0.0
    patch = sample.patch(9 if detail < 0.3 else 7 if detail < 1.1 else 6, 4)
    step = tuple(min(side, 7) for side in patch)
    radius = (14, 14) if len(patch) == 2 else (*[4] * (len(patch) - 2), 5, 5)
    return NonlocalPrior(first, Grouping(patch, _GROUP_SIZE, step, radius))
