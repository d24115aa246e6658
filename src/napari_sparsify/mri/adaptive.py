"""The default reconstruction: which priors and schedule the solver gets, for images and series."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ..core.runtime import steps
from ..core.types import Array
from ..models.model import Model
from .encoding import Encoding, Sampler
from .interleaving import are_alike, stays_folded
from .low_rank import cosines_along, shrink_tiles
from .priors import Denoiser, Prior, as_prior, cosines_for, filter_similar, shrink_patches
from .solver import Iteration, Schedule, Solution, solve


def _falling(first: float, last: float, count: int) -> list[float]:
    return list(np.geomspace(first, last, count).tolist())


# The groups' threshold with one coil is a geometric mean of the chosen one, with this weight, and
# of what aliasing usually needs. With several coils it is a share of the chosen one.
_USUAL_ALIASING, _WEIGHT_OF_CHOSEN = 0.02, 0.6
_SHARE_WITH_COILS = 0.7
# On that threshold. The pictures that a series's frames share gather their aliasing.
_GROUPS_IN_IMAGE, _GROUPS_IN_SERIES = 1.3, 1.7
# More steps and more momentum help an ill-conditioned scan, and cost time and stability. Only such
# a scan, with little noise, is still improving at the last threshold, and so stays there.
IMAGE = Schedule([*_falling(0.3, 0.002, 42), *[0.002] * 20], 0.87, 3, 1, 7, 0.82)
# A series's tiles move at random, which a mean evens out.
SERIES = Schedule(_falling(0.15, 0.002, 84), 0.88, 5, 9, 8, 0.6, 7)
# Where all frames lack the same samples, only the groups can fill those in.
_UNDER_ONE_MASK = replace(
    SERIES, patience=3, settling=1, finishing=20, finishing_momentum=0.76, averaged=5
)
# Folded copies fade slowly, and only under a high threshold.
_INTERLEAVED = replace(SERIES, tried=_falling(0.3, 0.004, 84), momentum=0.925, patience=16)
# For images that only have to give coil maps.
_ROUGH_THRESHOLDS, _ROUGH_MOMENTUM = _falling(0.6, 0.01, 24), 0.8


def solve_adaptive(
    kind: str, encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator
) -> Solution:
    """A `Solver` with an "orthonormal" or "dct" transform, and then groups of similar patches."""
    frames = len(encoding.samplers)
    first: Prior = shrink_patches
    model, schedule, factor = cosines_for(encoding.shape, kind), IMAGE, _GROUPS_IN_IMAGE
    if frames > 1:
        one_mask, folded = are_alike(encoding.samplers), stays_folded(encoding)
        first = partial(shrink_tiles, one_mask=one_mask, smooth=folded)
        model, factor = cosines_along(frames, kind), _GROUPS_IN_SERIES
        schedule = _UNDER_ONE_MASK if one_mask else _INTERLEAVED if folded else SERIES

    def last(
        images: Array, sigma: float, step: int, model: Model | None
    ) -> tuple[Array, Model | None]:
        level = factor * strength * _level_of_groups(sigma / strength, encoding.coils)
        grouped = filter_similar(images, level, step)
        # The groups only reach a series's strongest pictures.
        return first(grouped, sigma, step, model) if frames > 1 else (grouped, model)

    found = solve(encoding, samples, strength, rng, schedule, (first, last), model)
    if frames > 1 or encoding.coils == 1:
        return found
    # Coils need several steps to fit their samples. One more returns 2% of a lesion, for 0.2 dB.
    step = encoding.correction(found.images, samples, encoding.weights)[0]
    return replace(found, images=found.images + step)


def _level_of_groups(chosen: float, coils: int) -> float:
    """With one coil, a low threshold leaves aliasing that the groups can still remove. With
    several, what is left is mostly noise, and the groups should tread lightly."""
    if coils > 1:
        return _SHARE_WITH_COILS * chosen
    return float(_USUAL_ALIASING * (chosen / _USUAL_ALIASING) ** _WEIGHT_OF_CHOSEN)


def solve_given(
    function: Denoiser,
    encoding: Encoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
) -> Solution:
    """A `Solver` with the user's own `function` as its prior."""
    schedule, prior = SERIES if len(encoding.samplers) > 1 else IMAGE, as_prior(function)
    return solve(encoding, samples, strength, rng, schedule, (prior, prior))


def solve_uncalibrated(sampler: Sampler, samples: Array) -> Array:
    """Rough images (coils, *shape) of each coil by itself: enough to find coil maps from."""
    peak = np.abs(sampler.adjoint(samples * sampler.weights)).max()
    encoding, model = Encoding([sampler], [None]), cosines_for(sampler.shape, "dct")
    iteration = Iteration(encoding, samples / peak, sampler.weights, model)
    for threshold in steps(_ROUGH_THRESHOLDS):
        iteration.step(shrink_patches, threshold, _ROUGH_MOMENTUM)
    return iteration.images[:, 0]
