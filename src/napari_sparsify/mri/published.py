"""TLMRI and DLMRI as `Solver`s: their schedules, and the data step for any encoding.

The algorithms are in `papers.transform_mri`. Their solutions leave `misfit` and `noisiness` at 0,
so their images never fail for missing the samples, and are never denoised afterwards.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..core.runtime import Snapshot, publish
from ..core.types import Array
from ..models.model import Model
from ..papers.transform_mri import PATCH, Round, dlmri, tlmri
from .encoding import Encoding, GridSampler
from .solver import Solution, falling

# In the image's peaks, from the first round to the last. The papers keep the last value throughout,
# but then the codes keep the aliasing, and the image hardly improves on zero filling.
_TLMRI_THRESHOLDS = (0.7, 0.04)
_DLMRI_ERRORS = (0.15, 0.023)
_GRADIENT_STEPS = 4


def solve_tlmri(
    encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator, n_iter: int = 35
) -> Solution:
    """A `Solver` for one frame, by (P4) with a falling threshold.

    It takes `n_iter` rounds, and `strength` multiplies the last one's threshold.
    """
    first, last = _TLMRI_THRESHOLDS
    thresholds = falling(first, last * strength, n_iter)
    restore = partial(_restore_samples, encoding, samples)
    rounds = tlmri(_zero_filled(encoding, samples), restore, thresholds)
    return _solution("square", rounds, threshold=thresholds)


def solve_dlmri(
    encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator, n_iter: int = 15
) -> Solution:
    """A `Solver` for one frame, by dictionary learning with a falling coding error.

    It takes `n_iter` rounds, and `strength` multiplies the last one's error.
    """
    first, last = _DLMRI_ERRORS
    errors = falling(first, last * strength, n_iter)
    restore = partial(_restore_samples, encoding, samples)
    return _solution("ksvd", dlmri(_zero_filled(encoding, samples), restore, errors, rng))


def _solution(kind: str, rounds: Iterator[Round], **schedules: list[float]) -> Solution:
    """Run the `rounds`, show each as a live `Snapshot`, and return the last as a `Solution`.

    `kind` names the model's method. Each of the `schedules` has a value for every round, and goes
    into the history under its keyword.
    """
    errors: list[float] = []
    for images, matrix, error in rounds:
        errors.append(error)
        history = {"sparsification_error": errors}
        history |= {name: values[: len(errors)] for name, values in schedules.items()}
        model = Model.of(kind, matrix, PATCH, mean_removed=False)
        publish(Snapshot(model, images[0], history))
    return Solution(images[:, None], model, history)


def _zero_filled(encoding: Encoding, samples: Array) -> Array:
    """Images (sets, rows, columns) of the only frame."""
    return encoding.adjoint(encoding.weights * samples)[:, 0]


def _restore_samples(encoding: Encoding, samples: Array, images: Array) -> Array:
    """Put the measured samples back: exactly for one coil on a grid, or else by gradient steps.

    `images` and the result are (sets, rows, columns), and `samples` (coils, samples).
    """
    is_exact = encoding.coils == 1 and isinstance(encoding.samplers[0], GridSampler)
    for _ in range(1 if is_exact else _GRADIENT_STEPS):
        images = images + _zero_filled(encoding, samples - encoding.forward(images[:, None]))
    return images
