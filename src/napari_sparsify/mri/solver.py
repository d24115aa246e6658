"""Plug-and-play reconstruction with any prior, and a threshold that picks itself.

A few measured samples are held out while the threshold falls. Where they are predicted best, the
threshold stops, and the last steps use all the data.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ..core.algebra import energy, row_energy
from ..core.runtime import Snapshot, portion, publish, steps
from ..core.types import Array
from ..models.model import Model
from .encoding import Encoding
from .fourier import smooth_phase
from .interleaving import interleaves, view_shared
from .priors import Prior

# The share of the samples that is held out, and the radius of k-space within which none is.
_HELD_OUT, _KEPT_CENTRE = 0.05, 0.15
# Above this threshold the held-out error may rise by chance, so the search goes on.
_LEAST_SEARCHED = 0.04
# The outermost share of the held-out samples, which hold little but noise.
_OUTERMOST, _FEWEST_HELD = 0.15, 20
# A body that breathes leaves some misfit at the centre, and yet gives a usable picture.
_WEIGHT_OF_CENTRE = 0.3


@dataclass(frozen=True)
class Solution:
    """What a solver returns.

    Attributes
    ----------
    images
        (sets, frames, *shape), before the measured samples are put back.
    misfit
        The samples' RMS error beyond their noise, over the signal's RMS.
    noisiness
        The RMS noise that putting the samples back adds to a pixel, over the acceleration.
    """

    images: Array
    model: Model | None = None
    history: dict[str, list[float]] = field(default_factory=dict)
    misfit: float = 0.0
    noisiness: float = 0.0


# Takes an encoding, its samples scaled so that the zero-filled image peaks at 1, and the strength.
Solver: TypeAlias = Callable[[Encoding, Array, float, np.random.Generator], Solution]


@dataclass(frozen=True)
class Schedule:
    """The thresholds that are tried, and the numbers of steps that follow at the chosen one.

    The search ends `patience` steps after the best one. The `settling` steps use the first prior
    and the `finishing` ones the last. The estimate is the mean of so many `averaged` last steps.
    """

    tried: Sequence[float]
    momentum: float
    patience: int
    settling: int
    finishing: int
    finishing_momentum: float
    averaged: int = 1


class Iteration:
    """Alternates a prior's step with a gradient step on the data, with momentum.

    Priors get the images less their smooth phase. Those are then nearly real, so that one half of
    k-space tells of the other, and yet a rough phase is not lost.
    """

    def __init__(
        self, encoding: Encoding, samples: Array, weights: Array, model: Model | None
    ) -> None:
        self.encoding, self.samples, self.weights, self.model = encoding, samples, weights, model
        if interleaves(encoding.samplers):
            self.images = view_shared(encoding, samples, weights)
        else:
            self.images = encoding.adjoint(weights * samples)
        self.previous = self.estimate = self.images
        self.count = 0

    def step(self, prior: Prior, threshold: float, momentum: float) -> Array:
        """Advance once. Returns each sample's squared error before the data were put back."""
        ahead = self.images + np.float32(momentum) * (self.images - self.previous)
        if self.count % 4 == 0:
            # The brightest frame's serves all, since how theirs differ is what a prior learns.
            brightest = row_energy(ahead[0].reshape(ahead.shape[1], -1)).argmax()
            self._phase = smooth_phase(ahead[:, brightest])[:, None]
        filtered, self.model = prior(ahead * self._phase.conj(), threshold, self.count, self.model)
        self.estimate = filtered * self._phase
        correction, errors = self.encoding.correction(self.estimate, self.samples, self.weights)
        self.previous, self.images = self.images, self.estimate + correction
        self.count += 1
        return errors


def solve(
    encoding: Encoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
    schedule: Schedule,
    priors: tuple[Prior, Prior],
    model: Model | None = None,
) -> Solution:
    """A `Solver`. The first prior acts while the threshold falls, and the second once it is chosen.

    They start from the `model`.
    """
    weights, (prior, last_prior) = encoding.weights, priors
    held = (rng.random(len(weights)) < _HELD_OUT) & (encoding.radius > _KEPT_CENTRE)
    held_energy = float(energy(samples[:, held]).sum(axis=0) @ weights[held]) or 1.0
    iteration = Iteration(encoding, samples, weights * ~held, model)
    history: dict[str, list[float]] = {"held_out_error": [], "threshold": []}

    def advance(acting: Prior, threshold: float, momentum: float) -> Array:
        history["threshold"].append(threshold)
        publish(Snapshot(iteration.model, shown(iteration.images), history))
        return iteration.step(acting, threshold, momentum)

    least, chosen, best, since, missed = np.inf, 0.0, iteration.images, 0, 0 * weights
    seen = history["held_out_error"]
    with portion(0.55):
        for threshold in steps(schedule.tried):
            errors = advance(prior, threshold, schedule.momentum)
            seen.append(error := float(errors[held] @ weights[held]) / held_energy)
            since += 1
            if error <= least:
                least, chosen, best, since, missed = error, threshold, iteration.images, 0, errors
            overdue = since >= schedule.patience and threshold < _LEAST_SEARCHED
            # After an early low, the error may be on its way down again.
            if overdue and error >= seen[-1 - schedule.patience]:
                break
    iteration.images = iteration.previous = best
    iteration.weights = weights
    with portion(0.07):
        for _ in steps(range(schedule.settling)):
            advance(prior, chosen * strength, schedule.momentum)
    mean = np.zeros_like(best)
    with portion(0.38):
        for number in steps(range(schedule.finishing)):
            errors = advance(last_prior, chosen * strength, schedule.finishing_momentum)
            if number >= schedule.finishing - schedule.averaged:
                mean += iteration.estimate / schedule.averaged
    misfit = _misfit(encoding, energy(samples).sum(axis=0), missed, held)
    return Solution(mean, iteration.model, history, misfit, _noisiness(encoding, errors))


def shown(images: Array) -> Array:
    """For a `Snapshot`: the first set's series, or its only frame."""
    return np.asarray(images[0] if images.shape[1] > 1 else images[0, 0])


def _noisiness(encoding: Encoding, errors: Array) -> float:
    """From each sample's squared error. The outermost ones tell of the noise."""
    radius, pixels = encoding.radius, len(encoding.samplers) * math.prod(encoding.shape)
    variance = errors[radius >= np.quantile(radius, 1 - _OUTERMOST)].mean() / encoding.coils
    weights = encoding.weights.astype(float)
    return math.sqrt(variance * (weights @ weights) / pixels) * float(weights.sum()) / pixels


def _misfit(encoding: Encoding, signal: Array, missed: Array, held: Array) -> float:
    """Both are each sample's energy. Wrong maps or a wrong trajectory show at the centre too."""
    radius = encoding.radius
    if np.count_nonzero(held) < _FEWEST_HELD:
        return 0.0
    noise = missed[held & (radius >= np.quantile(radius[held], 1 - _OUTERMOST))]
    outer = _beyond_noise(missed[held], encoding.weights[held], noise) / _HELD_OUT
    total = float(signal @ encoding.weights) or 1.0
    return max(math.sqrt(outer / total), misfit_at_centre(encoding, signal, missed, noise))


def misfit_at_centre(
    encoding: Encoding, signal: Array, missed: Array, noise: Array | None = None
) -> float:
    """A `Solution`'s misfit, from the energy of each sample and of its error.

    `noise` is the energy of some samples of noise alone: by default, of the outermost ones.
    """
    radius, weights = encoding.radius, encoding.weights
    noise = signal[radius >= np.quantile(radius, 1 - _OUTERMOST)] if noise is None else noise
    central = radius <= _KEPT_CENTRE
    excess = _WEIGHT_OF_CENTRE * _beyond_noise(missed[central], weights[central], noise)
    return math.sqrt(excess / (float(signal @ weights) or 1.0))


def _beyond_noise(missed: Array, weights: Array, noise: Array) -> float:
    """Less three standard errors, so that a slice of air does not fail by chance."""
    chance = weights @ weights + weights.sum() ** 2 / len(noise)
    return max(float((missed - noise.mean()) @ weights - 3 * noise.std() * np.sqrt(chance)), 0.0)
