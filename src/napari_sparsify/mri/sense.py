"""SENSE (Pruessmann et al. 1999, 2001): the least-squares image, by conjugate gradients.

A is an `Encoding`, W its samples' weights, and *sets* are its sets of coil sensitivity maps.
"""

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
# Conjugate gradients stop at a relative residual of this times `RIDGE`. By then even the
# worst-conditioned part has settled.
_TOLERANCE = 0.1


def normal_operator(encoding: Encoding, images: Array) -> Array:
    """Return A^H W A x for `images` x (sets, frames, *shape), where W is the encoding's weights."""
    zeros = np.zeros((encoding.coils, len(encoding.weights)), np.complex64)
    return -encoding.correction(images, zeros, encoding.weights)[0]


def sampled_box(sampler: Sampler) -> Array:
    """Return a mask of the box of k-space that the samples span. It broadcasts over the grid.

    Outside the box lie the margins of partial Fourier and of zero padding. For a non-Cartesian
    sampler the box is all of k-space.
    """
    box = np.ones((1,) * len(sampler.shape), bool)
    if isinstance(sampler, GridSampler) and sampler.mask.any():
        places = np.ix_(*map(np.arange, sampler.shape))
        for place, lines in zip(places, map(np.unique, sampler.mask.nonzero()), strict=True):
            # A lattice may stop short of the edges by its own step.
            if max(lines[0], place.size - 1 - lines[-1]) >= np.diff(lines).max(initial=1):
                box = box & (lines[0] <= place) & (place <= lines[-1])
    return box


def solve_normal(encoding: Encoding, folded: Array, ridge: float = RIDGE) -> Array:
    """Solve (A^H W A + Q + λ) x = `folded` for images x (sets, 1, *shape), by conjugate gradients.

    λ is the `ridge`. Q projects on the k-space outside `sampled_box`. That zero-fills it, where the
    coils would otherwise extrapolate into it at a high cost in noise. The `encoding` has one frame,
    and `folded` has the shape of x. After `_MOST_STEPS`, x is returned whether or not it has
    converged.
    """
    margins, space = ~sampled_box(encoding.samplers[0]), range(2, folded.ndim)

    def product(first: Array, second: Array) -> float:
        return float(np.vdot(first, second).real)

    images, residual, direction = np.zeros_like(folded), folded.copy(), folded
    squared_residual = initial = product(residual, residual)
    for _ in steps(range(_MOST_STEPS)):
        if squared_residual <= (_TOLERANCE * RIDGE) ** 2 * initial:
            break
        applied = normal_operator(encoding, direction) + ridge * direction
        if margins.any():
            applied += to_image(margins * to_kspace(direction, space), space)
        step_size = squared_residual / product(direction, applied)
        images += step_size * direction
        residual -= step_size * applied
        squared_residual, previous = product(residual, residual), squared_residual
        direction = residual + squared_residual / previous * direction
    return images


def least_squares(encoding: Encoding, samples: Array, ridge: float = RIDGE) -> Array:
    """Return the images (sets, 1, *shape) that best fit a frame's `samples` (coils, samples)."""
    return solve_normal(encoding, encoding.adjoint(encoding.weights * samples), ridge)


def solve_sense(
    encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator
) -> Solution:
    """Solve one frame by SENSE. This `Solver` is linear, and its λ is `RIDGE` × `strength`²."""
    images = least_squares(encoding, samples, RIDGE * strength**2)
    signal, missed = (
        energy(values).sum(axis=0) for values in (samples, samples - encoding.forward(images))
    )
    return Solution(images, misfit=misfit_at_centre(encoding, signal, missed))
