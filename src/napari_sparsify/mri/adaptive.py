"""The default reconstruction: which priors and schedule the solver gets, for images and series."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ..core.runtime import steps
from ..core.types import Array
from ..models.model import Model
from .encoding import Encoding, Sampler
from .interleaving import share_one_mask, stays_folded
from .low_rank import cosines_along, shrink_tiles
from .priors import Denoiser, Prior, as_prior, cosines_for, filter_similar, shrink_patches
from .solver import Iteration, Schedule, Solution, falling, solve

# Thresholds are relative to the zero-filled image's peak. With one coil, the group filter's is a
# weighted geometric mean of the one that aliasing usually needs and the one that the solver chose.
_USUAL_THRESHOLD = 0.02
_WEIGHT_OF_CHOSEN = 0.6
# With several coils, the group filter's threshold is this share of the chosen one.
_SHARE_WITH_COILS = 0.7
# That threshold is then multiplied by one of these. A series needs more, because its principal
# components, which are what is filtered, gather the aliasing of all frames.
_GROUP_FACTOR_IN_IMAGE = 1.3
_GROUP_FACTOR_IN_SERIES = 1.7
# More steps and more momentum help an ill-conditioned scan, and cost time and stability. Only such
# a scan, with little noise, is still improving at the last threshold, and so uses its repeats.
IMAGE = Schedule(
    thresholds=[*falling(0.3, 0.002, 42), *[0.002] * 20],
    momentum=0.87,
    patience=3,
    settling_steps=1,
    finishing_steps=7,
    finishing_momentum=0.82,
)
# A series's tiles move at random from step to step, so its last steps are averaged.
SERIES = Schedule(
    thresholds=falling(0.15, 0.002, 84),
    momentum=0.88,
    patience=5,
    settling_steps=9,
    finishing_steps=8,
    finishing_momentum=0.6,
    averaged_steps=7,
)
# Where all frames lack the same samples, only the groups can fill those in.
_UNDER_ONE_MASK = replace(
    SERIES,
    patience=3,
    settling_steps=1,
    finishing_steps=20,
    finishing_momentum=0.76,
    averaged_steps=5,
)
# The aliased copies in time-interleaved frames fade slowly, and only under a high threshold.
_INTERLEAVED = replace(SERIES, thresholds=falling(0.3, 0.004, 84), momentum=0.925, patience=16)
# A short, fixed schedule is enough for images that only have to give coil sensitivity maps.
_ROUGH_THRESHOLDS = falling(0.6, 0.01, 24)
_ROUGH_MOMENTUM = 0.8


def solve_adaptive(
    kind: str, encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator
) -> Solution:
    """Reconstruct an image or a series by the default method. Given `kind`, this is a `Solver`.

    While the threshold is chosen, the prior shrinks an image's patches or a series's tiles, in a
    transform that is learned if `kind` is "orthonormal" and fixed if it is "dct". The last steps
    filter groups of similar patches. A single image with several coils ends with one more gradient
    step on the samples.
    """
    frames = len(encoding.samplers)
    first_prior: Prior = shrink_patches
    model = cosines_for(encoding.shape, kind)
    schedule, factor = IMAGE, _GROUP_FACTOR_IN_IMAGE
    if frames > 1:
        one_mask, folded = share_one_mask(encoding.samplers), stays_folded(encoding)
        first_prior = partial(shrink_tiles, one_mask=one_mask, smooth=folded)
        model = cosines_along(frames, kind)
        factor = _GROUP_FACTOR_IN_SERIES
        schedule = _UNDER_ONE_MASK if one_mask else _INTERLEAVED if folded else SERIES

    def last_prior(
        images: Array, sigma: float, step: int, model: Model | None
    ) -> tuple[Array, Model | None]:
        """The `Prior` of the finishing steps. `sigma` is the chosen threshold times `strength`."""
        level = factor * strength * _group_threshold(sigma / strength, encoding.coils)
        grouped = filter_similar(images, level, step)
        # The groups only filter a series's strongest principal components, so tiles do the rest.
        return first_prior(grouped, sigma, step, model) if frames > 1 else (grouped, model)

    solution = solve(encoding, samples, strength, rng, schedule, (first_prior, last_prior), model)
    if frames > 1 or encoding.coils == 1:
        return solution
    # With several coils, one gradient step does not fit the samples fully. One more restores 2% of
    # a faint lesion's contrast, and costs 0.2 dB.
    step = encoding.correction(solution.images, samples, encoding.weights)[0]
    return replace(solution, images=solution.images + step)


def _group_threshold(chosen: float, coils: int) -> float:
    """Return the group filter's threshold, given the one that the solver has `chosen`.

    With one coil, a low threshold leaves aliasing that the groups can still remove. With several,
    what is left is mostly noise, and the groups should filter less.
    """
    if coils > 1:
        return _SHARE_WITH_COILS * chosen
    return float(_USUAL_THRESHOLD * (chosen / _USUAL_THRESHOLD) ** _WEIGHT_OF_CHOSEN)


def solve_given(
    function: Denoiser,
    encoding: Encoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
) -> Solution:
    """Reconstruct with a user's denoiser as the prior. Given `function`, this is a `Solver`."""
    schedule = SERIES if len(encoding.samplers) > 1 else IMAGE
    prior = as_prior(function)
    return solve(encoding, samples, strength, rng, schedule, (prior, prior))


def solve_uncalibrated(sampler: Sampler, samples: Array) -> Array:
    """Reconstruct each coil by itself, just well enough to estimate coil sensitivity maps from.

    `samples` are (coils, samples). Returns images (coils, *shape), in units of the peak of the
    zero-filled images.
    """
    peak = np.abs(sampler.adjoint(samples * sampler.weights)).max()
    encoding = Encoding([sampler], [None])
    model = cosines_for(sampler.shape, "dct")
    iteration = Iteration(encoding, samples / peak, sampler.weights, model)
    for threshold in steps(_ROUGH_THRESHOLDS):
        iteration.step(shrink_patches, threshold, _ROUGH_MOMENTUM)
    return iteration.images[:, 0]
