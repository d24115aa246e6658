"""What every learner takes and yields, and the matrices that learning can start from.

A signal has n values, such as a patch's pixels. An *atom* is a row of the learned matrix.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.algebra import centre_rows, double, gram_matrix, unit_rows
from ..core.patches import dct_matrix
from ..core.types import Array, Shape


@dataclass(frozen=True)
class LearningProblem:
    """The input of a learner.

    Attributes
    ----------
    signals
        (signals, n), in single precision and of order 1.
    start
        (atoms, n): the matrix that learning starts from.
    sparsity
        s, the number of nonzeros in a code.
    regularization, update
        For (P1): lambda as a share of the signals' energy, and a key of
        `transform_learning.UPDATES`.
    grey_level
        One step of an 8-bit scale in the signals' units. Some published constants need it.
    tolerance
        For K-SVD: the squared error at which a signal's code is complete.
    """

    signals: Array
    start: Array
    sparsity: int
    rng: np.random.Generator
    regularization: float = 3.1e-3
    update: str = "closed_form"
    grey_level: float = 0.0
    tolerance: float = 0.0


@dataclass(frozen=True)
class Iterate:
    """The `matrix` (atoms, n) after an iteration, its objective, and its NSE.

    The normalised sparsification error is the share of the energy that the codes leave out. For a
    transform, it is the poster's ||W Y - X||^2 / ||W Y||^2. The objective is the learner's own
    cost, summed over the signals.
    """

    matrix: Array
    objective: float
    nse: float


def _dct(signals: Array, patch: Shape, atoms: int, rng: np.random.Generator) -> Array:
    """The DCT; where more atoms are wanted, cosines of more finely spaced frequencies."""
    n = math.prod(patch)
    if atoms == n:
        return dct_matrix(patch)
    factors = []
    for side in patch:
        count = math.ceil(side * (atoms / n) ** (1 / len(patch)) - 1e-9)
        waves = np.cos(np.pi * np.outer(np.arange(count), np.arange(side)) / count)
        waves[1:] = centre_rows(waves[1:])
        factors.append(unit_rows(waves))
    return functools.reduce(np.kron, factors)[:atoms]


def _klt(signals: Array, patch: Shape, atoms: int, rng: np.random.Generator) -> Array:
    """The Karhunen-Loève transform: the signals' principal axes, strongest first."""
    _, vectors = np.linalg.eigh(gram_matrix(double(signals)))
    return _filled(vectors[:, ::-1].conj().T, atoms, rng)


def _identity(signals: Array, patch: Shape, atoms: int, rng: np.random.Generator) -> Array:
    return _filled(np.eye(signals.shape[1]), atoms, rng)


def _random(signals: Array, patch: Shape, atoms: int, rng: np.random.Generator) -> Array:
    return _filled(np.empty((0, signals.shape[1])), atoms, rng)


def _filled(rows: Array, atoms: int, rng: np.random.Generator) -> Array:
    """The `rows`, cut to so many `atoms` or completed with random ones."""
    extra = rng.standard_normal((max(atoms - len(rows), 0), rows.shape[1]))
    return np.vstack([rows[:atoms], unit_rows(extra)])


# Each takes the signals, the patch's shape and the number of atoms, and gives (atoms, n).
STARTS: dict[str, Callable[[Array, Shape, int, np.random.Generator], Array]] = {
    "dct": _dct,
    "klt": _klt,
    "identity": _identity,
    "random": _random,
}
