"""The default reconstruction: a transform learned on the way, and a threshold that picks itself.

A few measured samples are held out while the threshold falls. Where they are predicted best, the
threshold stops. The last steps use all the data, and filter groups of similar patches.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.algebra import energy
from ..core.runtime import Snapshot, portion, publish, steps
from ..core.types import Array, Shape
from ..models.model import Model
from ..priors.aliasing import SelfSimilarity, WrappedShrinkage
from ..priors.prior import Prior, Sample
from .encoding import Encoding, Sampler
from .fourier import smooth_phase

_HELD_OUT = 0.05
_PATIENCE = 5


@dataclass(frozen=True)
class Solution:
    images: Array
    model: Model
    history: dict[str, list[float]]


def _shifted_origin(count: int, ndim: int) -> Shape:
    """Moves the patches' grid at each step, through every mix of odd and even places."""
    return tuple(count + (count >> axis if axis else 0) for axis in reversed(range(ndim)))


class _Solver:
    """Alternates a prior's step with a gradient step on the data, with momentum.

    Priors get real and imaginary parts, less the image's smooth phase. The image is then nearly
    real, so that one half of k-space tells of the other, and yet a rough phase is not lost.
    """

    def __init__(self, encoding: Encoding, samples: Array, weights: Array) -> None:
        self.encoding, self.samples, self.weights = encoding, samples, weights
        self.images = self.previous = self.estimate = encoding.adjoint(weights * samples)
        self.count = 0

    def step(
        self, prior: Prior, threshold: float, momentum: float, rng: np.random.Generator
    ) -> tuple[Prior, Array]:
        """Advance once. Returns the prior, which is fitted at every second step, and each
        sample's squared error before the data were put back."""
        ahead = self.images + np.float32(momentum) * (self.images - self.previous)
        if self.count % 4 == 0:
            self._phase = smooth_phase(ahead)
        turned = ahead * self._phase.conj()
        parts, variance = np.concatenate([turned.real, turned.imag]), np.array(threshold**2, "f4")
        shape = parts.shape[1:]
        if self.count % 2:
            prior = prior.fit(
                Sample([parts[0]], [variance], shape, (1.0,) * len(shape), "even", rng)
            )
        filtered = prior(parts, variance, _shifted_origin(self.count, len(shape)))
        real, imaginary = np.split(filtered, 2)
        self.estimate = (real + 1j * imaginary) * self._phase
        missed = self.samples - self.encoding.forward(self.estimate)
        self.previous = self.images
        self.images = self.estimate + self.encoding.adjoint(self.weights * missed)
        self.count += 1
        return prior, np.asarray(energy(missed).sum(axis=0))


def solve(
    encoding: Encoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
    prior: Prior,
    last_prior: Prior,
) -> Solution:
    """Reconstruct samples that are scaled so that the zero-filled image peaks at 1.

    `prior` acts while the threshold falls, and `last_prior` once it has been chosen.
    """
    weights = encoding.sampler.weights
    held = (rng.random(len(weights)) < _HELD_OUT) & (encoding.sampler.radius > 0.15)
    held_energy = float(energy(samples).sum(axis=0)[held] @ weights[held]) or 1.0
    solver = _Solver(encoding, samples, weights * ~held)
    history: dict[str, list[float]] = {"held_out_error": [], "threshold": []}

    def advance(acting: Prior, threshold: float, momentum: float) -> tuple[Prior, Array]:
        history["threshold"].append(threshold)
        publish(Snapshot(prior.models[0], solver.images[0], history))
        return solver.step(acting, threshold, momentum, rng)

    # Several coils make the data term ill-conditioned, so it gets more steps and more momentum.
    count, momentum = (40, 0.8) if encoding.maps is None else (60, 0.88)
    least, chosen, best, since = np.inf, 0.0, solver.images, 0
    with portion(0.5):
        for threshold in steps(np.geomspace(0.6, 0.002, count).tolist()):
            prior, errors = advance(prior, threshold, momentum)
            error = float(errors[held] @ weights[held]) / held_energy
            history["held_out_error"].append(error)
            since += 1
            if error <= least:
                least, chosen, best, since = error, threshold, solver.images, 0
            elif since >= _PATIENCE and threshold < 0.04:
                break
    solver.images = solver.previous = best
    solver.weights = weights
    with portion(0.05):
        for _ in steps(range(3)):
            prior, _errors = advance(prior, chosen * strength, momentum)
    # With one coil, a low threshold leaves aliasing that the groups can still remove. With
    # several, what is left is mostly noise, and the groups should tread lightly.
    level = chosen**0.6 * 0.02**0.4 if encoding.maps is None else 0.7 * chosen
    with portion(0.45):
        for factor in steps(np.geomspace(2.0, 1.1, 10).tolist()):
            last_prior, _errors = advance(last_prior, factor * level * strength, 0.6)
    return Solution(solver.estimate, prior.models[0], history)


def solve_adaptive(
    kind: str, encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator
) -> Solution:
    """`solve` with an "orthonormal" or "dct" transform, and then groups."""
    shape = encoding.sampler.shape
    priors = WrappedShrinkage.starting(shape, kind), SelfSimilarity.of(shape)
    return solve(encoding, samples, strength, rng, *priors)


def solve_uncalibrated(sampler: Sampler, samples: Array) -> Array:
    """Rough images of each coil by itself: enough to find coil maps from."""
    solver = _Solver(Encoding(sampler), samples, sampler.weights)
    prior, rng = WrappedShrinkage.starting(sampler.shape, "dct"), np.random.default_rng(0)
    for threshold in steps(np.geomspace(0.6, 0.01, 24).tolist()):
        solver.step(prior, threshold, 0.8, rng)
    return solver.images
