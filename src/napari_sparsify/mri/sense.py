"""SENSE (Pruessmann et al. 1999, 2001): the least-squares image, and how noise passes into it."""

import numpy as np

from ..core.runtime import steps
from ..core.types import Array
from .encoding import Encoding
from .solver import Solution

# Tikhonov's λ, where a fully sampled scan has A^H A = 1. It holds back what the coils cannot see,
# and takes under 1% from a pixel whose g-factor is 2.5 at R = 4.
RIDGE = 3e-4
_MOST_STEPS = 150
# Of the ridge: at this relative residual, even the worst-conditioned part has settled.
_TOLERANCE = 0.1


def normal(encoding: Encoding, images: Array) -> Array:
    """A^H W A x, for images (sets, frames, *shape)."""
    nothing = np.zeros((encoding.coils, len(encoding.weights)), np.complex64)
    return -encoding.correction(images, nothing, encoding.weights)[0]


def unfolded(encoding: Encoding, folded: Array, ridge: float = RIDGE) -> Array:
    """(A^H W A + λ)^-1 of images (sets, frames, *shape), by conjugate gradients."""

    def product(first: Array, second: Array) -> float:
        return float(np.vdot(first, second).real)

    images, residual, direction = np.zeros_like(folded), folded.copy(), folded
    size = start = product(residual, residual)
    for _ in steps(range(_MOST_STEPS)):
        if size <= (_TOLERANCE * RIDGE) ** 2 * start:
            break
        turned = normal(encoding, direction) + ridge * direction
        length = size / product(direction, turned)
        images += length * direction
        residual -= length * turned
        size, before = product(residual, residual), size
        direction = residual + size / before * direction
    return images


def least_squares(encoding: Encoding, samples: Array, ridge: float = RIDGE) -> Array:
    """The images (sets, frames, *shape) that explain the samples (coils, samples) best."""
    return unfolded(encoding, encoding.adjoint(encoding.weights * samples), ridge)


def solve_sense(
    encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator
) -> Solution:
    """A `Solver` that is linear in the samples. `strength` multiplies the square root of λ."""
    return Solution(least_squares(encoding, samples, RIDGE * strength**2))
