"""The default reconstruction: a transform learned on the way, and a threshold that picks itself.

A few measured samples are held out while the threshold falls. Where they are predicted best, the
threshold stops. The last steps use all the data, and filter groups of similar patches.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.algebra import energy
from ..core.patches import dct_matrix
from ..core.runtime import Snapshot, portion, publish, steps
from ..core.types import Array
from ..models.model import Model
from .encoding import Encoding, Sampler
from .priors import PATCH, adapt_transform, combine_similar_patches, shrink_patches, smooth_phase

_HELD_OUT = 0.05
_PATIENCE = 5


@dataclass(frozen=True)
class Solution:
    images: Array
    model: Model
    history: dict[str, list[float]]


class _Solver:
    """Alternates a prior's step with a gradient step on the data, with momentum."""

    def __init__(self, encoding: Encoding, samples: Array, weights: Array) -> None:
        self.encoding, self.samples, self.weights = encoding, samples, weights
        self.images = self.previous = self.estimate = encoding.adjoint(weights * samples)
        self.count = 0

    def step(self, prior: Callable[[Array], Array], momentum: float) -> Array:
        """Advance once. Returns each sample's squared error before the data were put back."""
        ahead = self.images + np.float32(momentum) * (self.images - self.previous)
        if self.count % 4 == 0:
            self._phase = smooth_phase(ahead)
        turned = ahead * self._phase.conj()
        real, imaginary = np.split(prior(np.concatenate([turned.real, turned.imag])), 2)
        self.estimate = (real + 1j * imaginary) * self._phase
        missed = self.samples - self.encoding.forward(self.estimate)
        self.previous = self.images
        self.images = self.estimate + self.encoding.adjoint(self.weights * missed)
        self.count += 1
        return np.asarray(energy(missed).sum(axis=0))


def solve_adaptive(
    encoding: Encoding,
    samples: Array,
    strength: float,
    rng: np.random.Generator,
    *,
    learns: bool = True,
) -> Solution:
    """Reconstruct samples that are scaled so that the zero-filled image peaks at 1."""
    weights = encoding.sampler.weights
    held = (rng.random(len(weights)) < _HELD_OUT) & (encoding.sampler.radius > 0.15)
    held_energy = float(energy(samples).sum(axis=0)[held] @ weights[held]) or 1.0
    solver = _Solver(encoding, samples, weights * ~held)
    transform = dct_matrix(PATCH)
    history: dict[str, list[float]] = {"held_out_error": [], "threshold": []}

    def model() -> Model:
        return Model.of("orthonormal" if learns else "dct", transform, PATCH, mean_removed=False)

    def shrink(planes: Array, threshold: float) -> Array:
        nonlocal transform
        if learns and solver.count % 2:
            transform = adapt_transform(transform, planes[0], threshold, rng)
        return shrink_patches(planes, transform, threshold, solver.count)

    def regroup(planes: Array, threshold: float) -> Array:
        return combine_similar_patches(planes, threshold, solver.count)

    def advance(prior: Callable[..., Array], threshold: float, momentum: float) -> Array:
        errors = solver.step(partial(prior, threshold=threshold), momentum)
        history["threshold"].append(threshold)
        publish(Snapshot(model(), solver.images[0], history))
        return errors

    # Several coils make the data term ill-conditioned, so it gets more steps and more momentum.
    count, momentum = (40, 0.8) if encoding.maps is None else (60, 0.88)
    least, chosen, best, since = np.inf, 0.0, solver.images, 0
    with portion(0.5):
        for threshold in steps(np.geomspace(0.6, 0.002, count).tolist()):
            error = float(advance(shrink, threshold, momentum)[held] @ weights[held]) / held_energy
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
            advance(shrink, chosen * strength, momentum)
    # With one coil, a low threshold leaves aliasing that the groups can still remove. With
    # several, what is left is mostly noise, and the groups should tread lightly.
    level = chosen**0.6 * 0.02**0.4 if encoding.maps is None else 0.7 * chosen
    with portion(0.45):
        for factor in steps(np.geomspace(2.0, 1.1, 10).tolist()):
            advance(regroup, factor * level * strength, 0.6)
    return Solution(solver.estimate, model(), history)


def solve_uncalibrated(sampler: Sampler, samples: Array) -> Array:
    """Rough images of each coil by itself: enough to find coil maps from."""
    solver = _Solver(Encoding(sampler), samples, sampler.weights)
    for threshold in steps(np.geomspace(0.6, 0.01, 24).tolist()):
        solver.step(
            partial(
                shrink_patches, transform=dct_matrix(PATCH), threshold=threshold, turn=solver.count
            ),
            0.8,
        )
    return solver.images
