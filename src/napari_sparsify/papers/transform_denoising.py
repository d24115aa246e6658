"""(P3) of Ravishankar and Bresler: denoising with a transform that is learned from the noisy image.

    min  sum_j ||W x_j - a_j||^2  +  lambda Q(W)  +  tau sum_j ||y_j - x_j||^2,   ||a_j||_0 <= s_j

The y_j are the noisy patches, the x_j their estimates, and the a_j sparse codes. The denoised image
is the mean of the x_j in their places. Here patches are rows with their means removed, in units of
the noise's standard deviation. Q(W) = -log |det W| + ||W||_F^2 keeps W well conditioned. The
constants are those of the authors' own code.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..core.algebra import double, gram_matrix, row_energy, single
from ..core.runtime import map_rows, portion, steps
from ..core.types import Array
from .transform_learning import UPDATES, sparse_coding_step

# lambda, as a share of the patches' energy.
_REGULARIZATION = 0.031
# The transform updates between two choices of the s_j.
_UPDATES_IN_ROUND = 12
# The s_j that learning starts with, as a share of a patch's pixels, and the largest s_j over that.
_FIRST_SPARSITY = 0.1
_LARGEST_OVER_FIRST = 6
# The RMS distance C that x_j may have from y_j, in deviations of noise, for patches of these sides.
_SIDES = (8, 11)
_DISTANCES = (1.08, 1.04)


def tau_for(grey_level: float) -> float:
    """The weight tau = 0.01 / sigma, where sigma is the noise's deviation on a scale of 0..255.

    `grey_level` is one step of that scale in units of the noise's deviation, which is 1 / sigma.
    """
    return 0.01 * grey_level


def denoise_patches(transform: Array, patches: Array, tau: float) -> tuple[Array, Array]:
    """Solve for x_j and s_j, with W fixed: the least s_j that brings x_j within C of y_j.

    `transform` is (n, n) and `patches` (patches, n). Returns the x_j (patches, n) and the s_j.
    Those are (patches,), and stop at about 60% of n even if x_j is then still too far.
    """
    n, adjoint = len(transform), transform.conj().T
    # x = (W^H W + tau I)^-1 (W^H a + tau y), so y - x is linear in the coefficients that the code
    # a leaves out of W y. Keeping one more of them is then one subtraction.
    error_of = single(np.linalg.solve(adjoint @ transform + tau * np.eye(n), adjoint).T)
    bound = np.interp(math.sqrt(n), _SIDES, _DISTANCES) ** 2 * n
    coefficients = patches @ single(transform).T
    errors = coefficients @ error_of
    sparsity = np.zeros(len(patches), int)
    active = np.flatnonzero(row_energy(errors) > bound)
    coefficients, error = coefficients[active], errors[active]
    for count in range(1, _LARGEST_OVER_FIRST * _first_sparsity(n) + 1):
        rows, largest = np.arange(len(active)), np.abs(coefficients).argmax(axis=1)
        error -= coefficients[rows, largest, None] * error_of[largest]
        coefficients[rows, largest] = 0
        sparsity[active], errors[active] = count, error
        too_far = row_energy(error) > bound
        active, coefficients, error = active[too_far], coefficients[too_far], error[too_far]
        if len(active) == 0:
            break
    return patches - errors, sparsity


def learn_while_denoising(
    transform: Array, draw_patches: Callable[[], Array], tau: float, update: str = "closed_form"
) -> Iterator[Array]:
    """Yield W (n, n) after each round of (P3), starting from `transform`.

    A round draws new noisy patches (patches, n), chooses their s_j, and then learns W with those
    fixed, which is the paper's (P1). `update` is a key of `transform_learning.UPDATES`. The rounds
    end only if the patches are blank. In the first round, all s_j are a tenth of n.
    """
    is_first = True
    while np.trace(gram := double(gram_matrix(patches := draw_patches()))) > 0:
        updated = UPDATES[update](gram, _REGULARIZATION * np.trace(gram))
        if is_first:
            sparsity = np.full(len(patches), _first_sparsity(len(transform)))
        else:
            sparsity = _sparsities(transform, patches, tau)
        # A patch with an empty code adds nothing to the product of patches and codes in W's update.
        patches, sparsity = patches[sparsity > 0], sparsity[sparsity > 0]
        for _ in steps(range(_UPDATES_IN_ROUND if len(patches) else 0)):
            transform = updated(transform, sparse_coding_step(transform, patches, sparsity)[0])
        is_first = False
        yield transform


def _first_sparsity(n: int) -> int:
    return max(round(_FIRST_SPARSITY * n), 1)


def _sparsities(transform: Array, patches: Array, tau: float) -> Array:
    """The s_j (patches,) of `denoise_patches`, computed in parallel."""
    with portion(0):
        parts = map_rows(
            lambda rows: denoise_patches(transform, patches[rows], tau)[1], len(patches), 4096
        )
        return np.concatenate(list(parts))
