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

# The share of the samples outside the centre of k-space that is held out.
_HELD_OUT_SHARE = 0.05
# The radius of that centre, where 1 is the edge of k-space.
_CENTRE_RADIUS = 0.15
# The search never stops above this threshold, where the held-out error may rise by chance.
_HIGHEST_STOP = 0.04
# The share of the samples, furthest from the centre, that is taken to hold little but noise.
_OUTERMOST_SHARE = 0.15
# With fewer held-out samples than this, the misfit is not measured.
_FEWEST_HELD = 20
# Squared errors at the centre count for only this much in the misfit. A body that breathes leaves
# some there, and yet gives a usable picture.
_WEIGHT_OF_CENTRE = 0.3


@dataclass(frozen=True)
class Solution:
    """What a solver returns.

    Attributes
    ----------
    images
        The estimate (sets, frames, *shape), before the measured samples are put back.
    model
        The prior's last model, if it has one.
    history
        Named curves. `solve` gives the "threshold" of every step, and the "held_out_error" of each
        step of the search: the held-out samples' squared error as a share of their energy.
    misfit
        The samples' RMS error beyond their noise, over the signal's RMS. It is 0 if not measured.
    noisiness
        The RMS noise that putting the samples back adds to a pixel, divided by the acceleration.
        It is relative to the peak of the zero-filled image, and 0 if not measured.
    """

    images: Array
    model: Model | None = None
    history: dict[str, list[float]] = field(default_factory=dict)
    misfit: float = 0.0
    noisiness: float = 0.0


# A solver takes an encoding, its samples (coils, samples), the user's strength and a random
# generator. The samples are scaled so that the zero-filled image peaks at 1.
Solver: TypeAlias = Callable[[Encoding, Array, float, np.random.Generator], Solution]


@dataclass(frozen=True)
class Schedule:
    """The steps of `solve`: a search for the threshold, then settling, and then finishing.

    Attributes
    ----------
    thresholds
        The falling thresholds that the search tries, one at each step. Each is the prior's
        `sigma`, relative to the zero-filled image's peak.
    momentum
        The share of the last step's change that is added again, in the search and in settling.
    patience
        The search may end once so many steps have passed since the best one.
    settling_steps
        The steps with the first prior that follow, at the chosen threshold and with all samples.
    finishing_steps, finishing_momentum
        The steps with the last prior that follow those, and their momentum.
    averaged_steps
        The result is the mean of the estimates of so many last finishing steps.
    """

    thresholds: Sequence[float]
    momentum: float
    patience: int
    settling_steps: int
    finishing_steps: int
    finishing_momentum: float
    averaged_steps: int = 1


class Iteration:
    """Alternates a prior's step with a gradient step on the data, with momentum.

    The prior gets the images with their smooth phase removed. They are then nearly real, so that
    one half of k-space predicts the other. They stay complex, so a rough phase is not lost.

    Attributes
    ----------
    samples, weights
        The data (coils, samples), and each sample's weight, which is 0 while it is held out.
    estimate
        The prior's last result, (sets, frames, *shape).
    images, previous
        That estimate after the gradient step, and the same from one step earlier. They start as
        the zero-filled images, or the view-shared ones if the frames are interleaved.
    model
        What the prior has learned so far.
    count
        The number of steps taken.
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
        """Apply the `prior` at this `threshold`, and then take a gradient step on the data.

        Returns the squared error (samples,) of the prior's estimate, summed over the coils.
        """
        ahead = self.images + np.float32(momentum) * (self.images - self.previous)
        if self.count % 4 == 0:
            # All frames lose the brightest frame's phase, since the differences between their
            # phases are for the prior to learn.
            brightest = row_energy(ahead[0].reshape(ahead.shape[1], -1)).argmax()
            self._phase = smooth_phase(ahead[:, brightest])[:, None]
        filtered, self.model = prior(ahead * self._phase.conj(), threshold, self.count, self.model)
        self.estimate = filtered * self._phase
        correction, errors = self.encoding.correction(self.estimate, self.samples, self.weights)
        self.previous, self.images = self.images, self.estimate + correction
        self.count += 1
        return errors


def falling(first: float, last: float, count: int) -> list[float]:
    """Return `count` thresholds from `first` to `last`, in equal ratios. A single one is `last`."""
    return list(np.geomspace(first, last, count).tolist()) if count > 1 else [last]


def solve(
    encoding: Encoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
    schedule: Schedule,
    priors: tuple[Prior, Prior],
    model: Model | None = None,
) -> Solution:
    """Reconstruct images from `samples` (coils, samples), choosing the threshold on held-out ones.

    The first four arguments are those of a `Solver`: `strength` multiplies the chosen threshold,
    and `rng` picks the samples to hold out. The first of the `priors` acts in the `schedule`'s
    search and settling steps, and starts from the `model`. The second acts in the finishing steps.
    """
    weights = encoding.weights
    first_prior, last_prior = priors
    held = (rng.random(len(weights)) < _HELD_OUT_SHARE) & (encoding.radius > _CENTRE_RADIUS)
    held_energy = float(energy(samples[:, held]).sum(axis=0) @ weights[held]) or 1.0
    iteration = Iteration(encoding, samples, weights * ~held, model)
    history: dict[str, list[float]] = {"held_out_error": [], "threshold": []}

    def advance(prior: Prior, threshold: float, momentum: float) -> Array:
        """Record and show the state, take one `Iteration.step`, and return its samples' errors."""
        history["threshold"].append(threshold)
        publish(Snapshot(iteration.model, _for_snapshot(iteration.images), history))
        return iteration.step(prior, threshold, momentum)

    least_error, chosen = np.inf, 0.0
    best_images, best_errors = iteration.images, 0 * weights
    since_best = 0
    held_errors = history["held_out_error"]
    with portion(0.55):
        for threshold in steps(schedule.thresholds):
            errors = advance(first_prior, threshold, schedule.momentum)
            held_errors.append(error := float(errors[held] @ weights[held]) / held_energy)
            since_best += 1
            if error <= least_error:
                least_error, chosen = error, threshold
                best_images, best_errors = iteration.images, errors
                since_best = 0
            overdue = since_best >= schedule.patience and threshold < _HIGHEST_STOP
            # After an early minimum the error may be falling again, and then the search goes on.
            if overdue and error >= held_errors[-1 - schedule.patience]:
                break
    iteration.images = iteration.previous = best_images
    iteration.weights = weights
    with portion(0.07):
        for _ in steps(range(schedule.settling_steps)):
            advance(first_prior, chosen * strength, schedule.momentum)
    mean = np.zeros_like(best_images)
    with portion(0.38):
        for number in steps(range(schedule.finishing_steps)):
            errors = advance(last_prior, chosen * strength, schedule.finishing_momentum)
            if number >= schedule.finishing_steps - schedule.averaged_steps:
                mean += iteration.estimate / schedule.averaged_steps
    misfit = _misfit(encoding, energy(samples).sum(axis=0), best_errors, held)
    return Solution(mean, iteration.model, history, misfit, _noisiness(encoding, errors))


def _for_snapshot(images: Array) -> Array:
    """Return what a `Snapshot` shows: the first set's series, or its only frame."""
    return np.asarray(images[0] if images.shape[1] > 1 else images[0, 0])


def _noisiness(encoding: Encoding, errors: Array) -> float:
    """Return a `Solution`'s noisiness, taking the outermost samples' squared `errors` as noise."""
    radius, pixels = encoding.radius, len(encoding.samplers) * math.prod(encoding.shape)
    variance = errors[radius >= np.quantile(radius, 1 - _OUTERMOST_SHARE)].mean() / encoding.coils
    weights = encoding.weights.astype(float)
    return math.sqrt(variance * (weights @ weights) / pixels) * float(weights.sum()) / pixels


def _misfit(encoding: Encoding, signal: Array, errors: Array, held: Array) -> float:
    """Return the larger of the misfit on the `held` samples and the misfit at the centre.

    `signal` and `errors` are as in `misfit_at_centre`. Nothing is held out at the centre, but wrong
    coil sensitivity maps or a wrong trajectory show there too. `held` is a boolean (samples,). With
    fewer than `_FEWEST_HELD` of them, the result is 0.
    """
    radius = encoding.radius
    if np.count_nonzero(held) < _FEWEST_HELD:
        return 0.0
    noise = errors[held & (radius >= np.quantile(radius[held], 1 - _OUTERMOST_SHARE))]
    outer = _beyond_noise(errors[held], encoding.weights[held], noise) / _HELD_OUT_SHARE
    total = float(signal @ encoding.weights) or 1.0
    return max(math.sqrt(outer / total), misfit_at_centre(encoding, signal, errors, noise))


def misfit_at_centre(
    encoding: Encoding, signal: Array, errors: Array, noise: Array | None = None
) -> float:
    """Return a `Solution`'s misfit as measured at the centre of k-space, where it counts for less.

    `signal` and `errors` (samples,) are the squared magnitudes of the samples and of their errors,
    summed over the coils. `noise` is the same for any number of samples that hold only noise. By
    default, it is the `signal` of the outermost samples.
    """
    radius, weights = encoding.radius, encoding.weights
    noise = signal[radius >= np.quantile(radius, 1 - _OUTERMOST_SHARE)] if noise is None else noise
    central = radius <= _CENTRE_RADIUS
    excess = _WEIGHT_OF_CENTRE * _beyond_noise(errors[central], weights[central], noise)
    return math.sqrt(excess / (float(signal @ weights) or 1.0))


def _beyond_noise(errors: Array, weights: Array, noise: Array) -> float:
    """Return how far the weighted sum of the squared `errors` exceeds what `noise` explains, or 0.

    Three standard errors are subtracted too, so that a slice of air does not fail by chance.
    `noise` holds the squared magnitudes of other samples that are taken to be pure noise.
    """
    variance_factor = weights @ weights + weights.sum() ** 2 / len(noise)
    return max(
        float((errors - noise.mean()) @ weights - 3 * noise.std() * np.sqrt(variance_factor)), 0.0
    )
