"""The default reconstruction: a transform learned on the way, and a threshold that picks itself.

A few measured samples are held out while the threshold falls. Where they are predicted best, the
threshold stops. The last steps use all the data, and filter groups of similar patches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.algebra import energy, from_parts, row_energy, to_parts
from ..core.runtime import Snapshot, portion, publish, steps
from ..core.types import Array, Shape
from ..models.model import Model
from ..priors.aliasing import SelfSimilarity, WrappedShrinkage, patch_stride
from ..priors.frames import GroupedPictures, TileShrinkage
from ..priors.given import Denoiser, GivenPrior
from ..priors.prior import Prior, Sample
from .encoding import Encoding, Sampler, SeriesEncoding
from .fourier import smooth_phase

# The share of the samples that is held out, and the radius of k-space within which none is.
_HELD_OUT, _KEPT_CENTRE = 0.05, 0.15
# Above this threshold the held-out error may rise by chance, so the search goes on.
_LEAST_SEARCHED = 0.04
# The groups' threshold with one coil is a geometric mean of the chosen one, with this weight, and
# of what aliasing usually needs. With several coils it is a share of the chosen one.
_USUAL_ALIASING, _WEIGHT_OF_CHOSEN = 0.02, 0.6
_SHARE_WITH_COILS = 0.7
# The pictures that a series's frames share gather their aliasing, the more so under one mask.
_GROUPS_IN_SERIES = {False: 1.5, True: 3.0}


@dataclass(frozen=True)
class Solution:
    images: Array
    model: Model | None
    history: dict[str, list[float]]


def _shifted_origin(count: int, ndim: int) -> Shape:
    """Moves the patches' grid at each step, through all the places that it can have."""
    stride = patch_stride(ndim)
    return tuple(count + (count // stride**axis if axis else 0) for axis in reversed(range(ndim)))


class _Solver:
    """Alternates a prior's step with a gradient step on the data, with momentum.

    Priors get real and imaginary parts, less the image's smooth phase. The image is then nearly
    real, so that one half of k-space tells of the other, and yet a rough phase is not lost.
    """

    def __init__(self, encoding: Encoding | SeriesEncoding, samples: Array, weights: Array) -> None:
        self.encoding, self.samples, self.weights = encoding, samples, weights
        self.images = self.previous = self.estimate = encoding.adjoint(weights * samples)
        self.count = 0
        self._brightest = int(row_energy(self.images[0].reshape(len(self.images[0]), -1)).argmax())

    def step(
        self, prior: Prior, threshold: float, momentum: float, rng: np.random.Generator
    ) -> tuple[Prior, Array]:
        """Advance once. Returns the prior, which is fitted at every second step, and each
        sample's squared error before the data were put back."""
        ahead = self.images + np.float32(momentum) * (self.images - self.previous)
        if self.count % 4 == 0:
            # Frames share one phase, since how theirs differ is what a series's prior learns.
            series = isinstance(self.encoding, SeriesEncoding)
            self._phase = (
                smooth_phase(ahead[:, self._brightest])[:, None] if series else smooth_phase(ahead)
            )
        turned = ahead * self._phase.conj()
        parts, variance = to_parts(turned), np.array(threshold**2, "f4")
        shape = parts.shape[1:]
        if self.count % 2:
            prior = prior.fit(
                Sample([parts[0]], [variance], shape, (1.0,) * len(shape), "even", rng)
            )
        filtered = prior(parts, variance, _shifted_origin(self.count, len(shape)))
        self.estimate = from_parts(filtered) * self._phase
        correction, errors = self.encoding.correction(self.estimate, self.samples, self.weights)
        self.previous, self.images = self.images, self.estimate + correction
        self.count += 1
        return prior, errors


@dataclass(frozen=True)
class Schedule:
    """The thresholds that are tried, and the factors on the chosen one for the steps after that.

    The `settling` steps use the first prior and the `finishing` ones the last. The estimate is the
    mean of so many `averaged` last steps.
    """

    tried: Sequence[float]
    momentum: float
    patience: int
    settling: int
    finishing: Sequence[float]
    finishing_momentum: float
    averaged: int = 1


def _falling(first: float, last: float, count: int) -> list[float]:
    return list(np.geomspace(first, last, count).tolist())


# By whether there are frames and coils. Several coils make the data term ill-conditioned, so it
# gets more steps and more momentum. A series's tiles move at random, which a mean evens out.
_SCHEDULES = {
    (False, False): Schedule(_falling(0.6, 0.002, 34), 0.8, 3, 1, _falling(1.6, 1.1, 9), 0.72),
    (False, True): Schedule(_falling(0.6, 0.002, 58), 0.86, 3, 1, _falling(1.5, 1.1, 8), 0.8),
    (True, False): Schedule(_falling(0.15, 0.002, 84), 0.82, 8, 9, [1.0] * 8, 0.6, 7),
    (True, True): Schedule(_falling(0.15, 0.002, 84), 0.88, 8, 9, [1.0] * 8, 0.6, 7),
}
# A series's finishing factors where its frames share their samples, by whether noise ended the
# search. The groups have more to do there, as in a single image.
_UNDER_ONE_MASK = {
    False: _falling(2.0, 1.0, 8) + [1.0] * 6,
    True: _falling(1.8, 1.0, 6) + [1.0] * 4,
}
# For images that only have to give coil maps.
_ROUGH_THRESHOLDS, _ROUGH_MOMENTUM = _falling(0.6, 0.01, 24), 0.8


def solve(
    encoding: Encoding | SeriesEncoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
    prior: Prior,
    last_prior: Prior,
    last_level: Callable[[float], float] = float,
) -> Solution:
    """Reconstruct samples that are scaled so that the zero-filled image peaks at 1.

    `prior` acts while the threshold falls, and `last_prior` once it has been chosen, at the
    `last_level` for that choice.
    """
    weights = encoding.weights
    schedule = _SCHEDULES[isinstance(encoding, SeriesEncoding), encoding.maps is not None]
    held = (rng.random(len(weights)) < _HELD_OUT) & (encoding.radius > _KEPT_CENTRE)
    held_energy = float(energy(samples[:, held]).sum(axis=0) @ weights[held]) or 1.0
    solver = _Solver(encoding, samples, weights * ~held)
    history: dict[str, list[float]] = {"held_out_error": [], "threshold": []}

    def advance(acting: Prior, threshold: float, momentum: float) -> tuple[Prior, Array]:
        history["threshold"].append(threshold)
        publish(Snapshot(next(iter(prior.models), None), solver.images[0], history))
        return solver.step(acting, threshold, momentum, rng)

    least, chosen, best, since = np.inf, 0.0, solver.images, 0
    with portion(0.55):
        for threshold in steps(schedule.tried):
            prior, errors = advance(prior, threshold, schedule.momentum)
            error = float(errors[held] @ weights[held]) / held_energy
            history["held_out_error"].append(error)
            since += 1
            if error <= least:
                least, chosen, best, since = error, threshold, solver.images, 0
            elif since >= schedule.patience and threshold < _LEAST_SEARCHED:
                break
    if isinstance(encoding, SeriesEncoding) and encoding.repeats_its_samples:
        finishing = _UNDER_ONE_MASK[since >= schedule.patience]
        schedule = replace(schedule, settling=3, finishing=finishing, averaged=5)
    solver.images = solver.previous = best
    solver.weights = weights
    with portion(0.07):
        for _ in steps(range(schedule.settling)):
            prior, _errors = advance(prior, chosen * strength, schedule.momentum)
    mean = np.zeros_like(best)
    with portion(0.38):
        for number, factor in enumerate(steps(schedule.finishing)):
            threshold = factor * last_level(chosen) * strength
            last_prior, _errors = advance(last_prior, threshold, schedule.finishing_momentum)
            if number >= len(schedule.finishing) - schedule.averaged:
                mean += solver.estimate / schedule.averaged
    return Solution(mean, next(iter(prior.models), None), history)


def solve_adaptive(
    kind: str,
    encoding: Encoding | SeriesEncoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
) -> Solution:
    """`solve` with an "orthonormal" or "dct" transform, and then groups."""

    def level(chosen: float) -> float:
        """With one coil, a low threshold leaves aliasing that the groups can still remove. With
        several, what is left is mostly noise, and the groups should tread lightly."""
        if encoding.maps is not None:
            return _SHARE_WITH_COILS * chosen
        return float(_USUAL_ALIASING * (chosen / _USUAL_ALIASING) ** _WEIGHT_OF_CHOSEN)

    if isinstance(encoding, SeriesEncoding):
        shape = encoding.frames[0].sampler.shape
        one_mask = encoding.repeats_its_samples
        tiles = TileShrinkage.starting((len(encoding.frames), *shape), kind, one_mask=one_mask)
        grouped = GroupedPictures(
            SelfSimilarity.of(shape), tiles, lambda t: _GROUPS_IN_SERIES[one_mask] * level(t)
        )
        return solve(encoding, samples, strength, rng, tiles, grouped)
    shape = encoding.sampler.shape
    priors = WrappedShrinkage.starting(shape, kind), SelfSimilarity.of(shape, light=True)
    return solve(encoding, samples, strength, rng, *priors, level)


def solve_given(
    function: Denoiser,
    encoding: Encoding | SeriesEncoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
) -> Solution:
    return solve(encoding, samples, strength, rng, GivenPrior(function), GivenPrior(function))


def solve_uncalibrated(sampler: Sampler, samples: Array) -> Array:
    """Rough images of each coil by itself: enough to find coil maps from."""
    peak = np.abs(sampler.adjoint(samples * sampler.weights)).max()
    solver = _Solver(Encoding(sampler), samples / peak, sampler.weights)
    prior, rng = WrappedShrinkage.starting(sampler.shape, "dct"), np.random.default_rng(0)
    for threshold in steps(_ROUGH_THRESHOLDS):
        solver.step(prior, threshold, _ROUGH_MOMENTUM, rng)
    return solver.images
