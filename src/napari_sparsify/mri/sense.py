"""SENSE (Pruessmann et al. 1999, 2001): the least-squares image, and how noise passes into it."""

import numpy as np

from ..core.algebra import energy
from ..core.runtime import steps
from ..core.types import Array
from .encoding import Encoding, GridSampler, Sampler
from .fourier import to_image, to_kspace
from .solver import Solution, misfit_at_centre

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


def covered(sampler: Sampler) -> Array:
    """Which cells of k-space are within the samples' reach, as a box that broadcasts over the grid.

    Beyond it lie the margins of partial Fourier and of zero padding.
    """
    box = np.ones((1,) * len(sampler.shape), bool)
    if isinstance(sampler, GridSampler) and sampler.mask.any():
        places = np.ix_(*map(np.arange, sampler.shape))
        for place, lines in zip(places, map(np.unique, sampler.mask.nonzero()), strict=True):
            # A lattice may stop short of the edges by its own step.
            if max(lines[0], place.size - 1 - lines[-1]) >= np.diff(lines).max(initial=1):
                box = box & (lines[0] <= place) & (place <= lines[-1])
    return box


def unfolded(encoding: Encoding, folded: Array, ridge: float = RIDGE) -> Array:
    """(A^H W A + Q + λ)^-1 of images (sets, 1, *shape), by conjugate gradients.

    Q projects on what is not `covered`. That zero-fills it, where the coils would extrapolate into
    it at a high cost in noise.
    """
    margins, space = ~covered(encoding.samplers[0]), range(2, folded.ndim)

    def product(first: Array, second: Array) -> float:
        return float(np.vdot(first, second).real)

    images, residual, direction = np.zeros_like(folded), folded.copy(), folded
    size = start = product(residual, residual)
    for _ in steps(range(_MOST_STEPS)):
        if size <= (_TOLERANCE * RIDGE) ** 2 * start:
            break
        turned = normal(encoding, direction) + ridge * direction
        if margins.any():
            turned += to_image(margins * to_kspace(direction, space), space)
        length = size / product(direction, turned)
        images += length * direction
        residual -= length * turned
        size, before = product(residual, residual), size
        direction = residual + size / before * direction
    return images


def least_squares(encoding: Encoding, samples: Array, ridge: float = RIDGE) -> Array:
    """The images (sets, 1, *shape) that explain one frame's samples (coils, samples) best."""
    return unfolded(encoding, encoding.adjoint(encoding.weights * samples), ridge)


def solve_sense(
    encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator
) -> Solution:
    """A `Solver` that is linear in the samples. `strength` multiplies the square root of λ."""
    images = least_squares(encoding, samples, RIDGE * strength**2)
    signal, missed = (
        energy(own).sum(axis=0) for own in (samples, samples - encoding.forward(images))
    )
    return Solution(images, misfit=misfit_at_centre(encoding, signal, missed))
