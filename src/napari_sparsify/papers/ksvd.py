"""The poster's baseline, a synthesis dictionary D: K-SVD (Aharon, Elad and Bruckstein, 2006).

    min ||Y - D X||_F^2,   ||X_i||_0 <= s

The array `atoms` is the transpose of D: (atoms, n), with rows of length 1.
"""

from collections.abc import Iterator

import numpy as np

from ..core.algebra import energy, row_energy, squared_norm, unit_rows
from ..core.runtime import checkpoint, map_rows
from ..core.types import Array
from .problem import Iterate, LearningProblem


def matching_pursuit(
    atoms: Array, signals: Array, sparsity: int, tolerance: float | Array = 0.0
) -> Array:
    """Sparse codes (signals, atoms) of `signals` (signals, n), by orthogonal matching pursuit.

    A code is complete with `sparsity` atoms, or once its squared error is within `tolerance`. That
    is a sum over a signal's n values: one number, or one for each signal. ``codes @ atoms``
    rebuilds the signals.
    """
    dtype = np.result_type(atoms, signals)
    codes = np.zeros((len(signals), len(atoms)), dtype)
    limit = np.maximum(tolerance, 100 * np.finfo(dtype).eps ** 2 * row_energy(signals))
    active, residual = np.arange(len(signals)), signals.astype(dtype)
    # For each signal: the chosen atoms, an orthonormal basis of their span, and each basis
    # vector as a combination of those atoms.
    chosen = np.empty((len(signals), 0), np.intp)
    basis = np.empty((len(signals), 0, signals.shape[1]), dtype)
    recipes = np.empty((len(signals), 0, 0), dtype)
    for _ in range(sparsity):
        checkpoint()
        going = row_energy(residual) > limit
        if not going.all():
            state = (active, residual, limit, chosen, basis, recipes)
            active, residual, limit, chosen, basis, recipes = (part[going] for part in state)
        if len(active) == 0:
            break
        best = energy(residual @ atoms.conj().T).argmax(axis=1)
        direction = atoms[best].astype(dtype)
        overlap = np.vecdot(basis, direction[:, None])[:, None]
        direction -= (overlap @ basis)[:, 0]
        length = np.sqrt(row_energy(direction))[:, None]
        # An atom already in the span ends that signal's pursuit.
        usable = length > 1e-3
        limit = np.where(usable[:, 0], limit, np.inf)
        inverse = usable / np.maximum(length, 1e-3)
        direction *= inverse
        recipe = np.hstack([-(overlap @ recipes)[:, 0] * inverse, inverse])
        amount = np.vecdot(direction, residual)[:, None]
        residual -= amount * direction
        chosen = np.hstack([chosen, best[:, None]])
        basis = np.concatenate([basis, direction[:, None]], axis=1)
        recipes = np.pad(recipes, ((0, 0), (0, 1), (0, 1)))
        recipes[:, -1] = recipe
        codes[active[:, None], chosen] += amount * recipe
    return codes


def learn_ksvd(problem: LearningProblem) -> Iterator[Iterate]:
    """K-SVD, with one power iteration for each rank-one fit (Rubinstein, Zibulevsky, Elad 2008).

    It yields the atoms after each pass, without end. The objective is ||Y - D X||^2, and the NSE is
    that over ||Y||^2.
    """
    signals = problem.signals
    atoms = unit_rows(problem.start).astype(signals.dtype)
    total = squared_norm(signals)

    def code(rows: slice) -> Array:
        return matching_pursuit(atoms, signals[rows], problem.sparsity, problem.tolerance)

    while True:
        codes = np.concatenate(list(map_rows(code, len(signals))))
        residual = signals - codes @ atoms
        worst_first = iter(np.argsort(-row_energy(residual)))
        usage = np.ascontiguousarray(codes.T)
        for index in problem.rng.permutation(len(atoms)):
            checkpoint()
            users = np.flatnonzero(usage[index])
            if len(users) == 0 or _has_twin(atoms, index):
                # A useless atom is replaced by the residual of the signal that is fitted worst.
                residual[users] += np.outer(usage[index, users], atoms[index])
                missed = residual[next(worst_first, 0)]
                atoms[index] = unit_rows(missed) if row_energy(missed) > 1e-12 else atoms[index]
                continue
            error = residual[users] + np.outer(usage[index, users], atoms[index])
            atoms[index] = unit_rows(usage[index, users].conj() @ error)
            residual[users] = error - np.outer(error @ atoms[index].conj(), atoms[index])
        error_left = squared_norm(residual)
        yield Iterate(atoms.copy(), error_left, error_left / total)


def _has_twin(atoms: Array, index: int) -> bool:
    """True if another atom is nearly parallel to the one at `index`."""
    return bool(np.count_nonzero(np.abs(atoms @ atoms[index].conj()) > 0.99) > 1)
