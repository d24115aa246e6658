"""(P1) and (P2) of Ravishankar and Bresler: learning a sparsifying transform W in closed form.

    (P1)  min ||W Y - X||_F^2 + lambda Q(W),   ||X_i||_0 <= s,   Q(W) = ||W||_F^2 - log |det W|
    (P2)  min ||W Y - X||_F^2,                 ||X_i||_0 <= s,   W^H W = I

Y has a signal of n values in each column, and X their sparse codes. Both problems alternate between
sparse coding and a transform update. Arrays of signals and codes are the transposes of Y and X.
Products over the signals keep their precision, and n × n algebra is in double precision.

In the closed forms, S is the poster's Sigma, and Q is a matrix of singular vectors and not Q(W).
The learners yield an `Iterate` after each update of W, without end.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

from ..core.algebra import double, energy, gram_matrix, squared_norm
from ..core.runtime import map_rows
from ..core.types import Array
from .problem import Iterate, LearningProblem

# Takes the current transform and Y X^H, and returns the next transform.
Update = Callable[[Array, Array], Array]


def keep_largest(coefficients: Array, sparsity: int | Array) -> Array:
    """Sparse coding: zero all but the `sparsity` largest magnitudes in each row of coefficients.

    `coefficients` are (signals, n), and `sparsity` is one number, or one for each signal.
    """
    magnitudes = np.abs(coefficients)
    n = magnitudes.shape[1]
    ranked = np.sort(magnitudes, axis=1)
    rows = np.arange(len(ranked))
    counts = np.broadcast_to(sparsity, rows.shape)
    cut = np.where(counts > 0, ranked[rows, np.minimum(n - counts, n - 1)], np.inf)
    kept = magnitudes >= cut[:, None]
    # Equal magnitudes at the cut would keep too many, so those rows are ranked in full.
    tied = np.flatnonzero((ranked[rows, n - counts - 1] == cut) & (counts < n) & (cut > 0))
    if tied.size:
        rank = np.argsort(np.argsort(-magnitudes[tied], axis=1, kind="stable"), axis=1)
        kept[tied] = rank < counts[tied, None]
    return coefficients * kept


def regularizer(transform: Array) -> float:
    """Q(W) = ||W||_F^2 - log |det W|."""
    return float(energy(transform).sum() - np.linalg.slogdet(transform)[1])


def orthonormal_update(correlation: Array) -> Array:
    """The update of (P2): W = V U^H, where the `correlation` Y X^H = U S V^H."""
    u, _, v_h = np.linalg.svd(double(correlation))
    return np.asarray((u @ v_h).conj().T)


def anchored_orthonormal_update(transform: Array, correlation: Array) -> Array:
    """The update of (P2), pulled slightly towards `transform` so that unused atoms stay put."""
    pull = 1e-4 * np.linalg.norm(double(correlation)) / len(transform) + 1e-30
    return orthonormal_update(correlation + pull * transform.conj().T)


def closed_form_update(gram: Array, weight: float) -> Update:
    """The update of (P1): W = U (S + (S^2 + 2 lambda I)^(1/2)) Q^H L^-1 / 2.

    Here Y Y^H + lambda I = L L^H, factored once, and L^-1 Y X^H = Q S U^H. `gram` is Y Y^H, and
    `weight` is lambda. The `Update` that is returned ignores the current transform.
    """
    identity = np.eye(len(gram))
    factor = scipy.linalg.cholesky(double(gram) + weight * identity, lower=True)
    factor_inverse = scipy.linalg.solve_triangular(factor, identity, lower=True)

    def update(_: Array, correlation: Array) -> Array:
        q, singular, u_h = np.linalg.svd(factor_inverse @ correlation)
        gains = (singular + np.sqrt(singular**2 + 2 * weight)) / 2
        return np.asarray((u_h.conj().T * gains) @ q.conj().T @ factor_inverse)

    return update


def conjugate_gradient_update(gram: Array, weight: float, iterations: int = 128) -> Update:
    """The update of (P1) by Fletcher-Reeves conjugate gradients, the poster's baseline.

    `gram` is Y Y^H, and `weight` is lambda. The `Update` starts from the current transform, and
    takes `iterations` steps, or fewer if no step lowers the cost.
    """
    shifted = double(gram) + weight * np.eye(len(gram))
    first_step = 1 / np.linalg.norm(shifted, 2)

    def update(transform: Array, correlation: Array) -> Array:
        target = correlation.conj().T

        def cost(w: Array) -> float:
            """The objective of (P1) for the transform `w`, less the constant ||X||^2."""
            fit = np.vdot(w, w @ shifted - 2 * target).real
            return float(fit - weight * np.linalg.slogdet(w)[1])

        direction = np.zeros_like(transform)
        previous, value, step = np.inf, cost(transform), first_step
        for _ in range(iterations):
            gradient = 2 * (transform @ shifted - target)
            gradient -= weight * np.linalg.inv(transform).conj().T
            size = energy(gradient).sum()
            direction = size / previous * direction - gradient
            if np.vdot(gradient, direction).real >= 0:
                direction = -gradient
            slope = np.vdot(gradient, direction).real
            step *= 2  # Armijo's backtracking, from twice the last step
            while (trial := cost(transform + step * direction)) > value + 0.3 * step * slope:
                step /= 2
                if step < 1e-9 * first_step:
                    return transform
            transform, value, previous = transform + step * direction, trial, size + 1e-300
        return transform

    return update


# Each takes Y Y^H and lambda, and returns an `Update`. "orthonormal" ignores both.
UPDATES: dict[str, Callable[[Array, float], Update]] = {
    "closed_form": closed_form_update,
    "cg": conjugate_gradient_update,
    "orthonormal": lambda *_: anchored_orthonormal_update,
}


def sparse_coding_step(
    transform: Array, signals: Array, sparsity: int | Array
) -> tuple[Array, float, float]:
    """Code `signals` (signals, n) in a `transform` (n, n).

    `sparsity` is as for `keep_largest`. Returns Y X^H (n, n), the sparsification error
    ||W Y - X||^2, and ||W Y||^2. The codes themselves are not kept.
    """
    matrix = transform.T.astype(signals.dtype)
    counts = np.broadcast_to(sparsity, len(signals))

    def code(rows: slice) -> tuple[Array, float, float]:
        coefficients = signals[rows] @ matrix
        codes = keep_largest(coefficients, counts[rows])
        total = squared_norm(coefficients)
        coefficients -= codes
        return double(signals[rows].T @ codes.conj()), squared_norm(coefficients), total

    correlations, errors, totals = zip(*map_rows(code, len(signals)), strict=True)
    return np.sum(correlations, axis=0), sum(errors), sum(totals)


def alternate(
    problem: LearningProblem, update: Update, penalty: Callable[[Array], float] = lambda _: 0.0
) -> Iterator[Iterate]:
    """Alternate an `update` with sparse coding, without end. The objective adds the `penalty`."""
    transform = problem.start
    correlation, _, _ = sparse_coding_step(transform, problem.signals, problem.sparsity)
    while True:
        transform = update(transform, correlation)
        correlation, error, total = sparse_coding_step(transform, problem.signals, problem.sparsity)
        yield Iterate(transform, error + penalty(transform), error / total)


def learn_square(problem: LearningProblem) -> Iterator[Iterate]:
    """Solve (P1). lambda is a share of the signals' energy, so that their scale does not matter."""
    gram = gram_matrix(double(problem.signals))
    weight = problem.regularization * np.trace(gram).real
    update = UPDATES[problem.update](gram, weight)
    return alternate(problem, update, lambda transform: weight * regularizer(transform))


def learn_orthonormal(problem: LearningProblem) -> Iterator[Iterate]:
    """Solve (P2)."""
    return alternate(problem, lambda _, correlation: orthonormal_update(correlation))


def keep_start(problem: LearningProblem) -> Iterator[Iterate]:
    """The baseline with no learning: one iterate, which scores the starting transform."""
    yield next(alternate(problem, lambda transform, _: transform))


def threshold_step(transform: Array, signals: Array, threshold: float) -> Array:
    """One iteration of (P2) in which codes keep what is above a `threshold`, as they do in (P4).

    `signals` are (signals, n). `threshold` is on a coefficient's magnitude. Returns the next
    transform (n, n), by `anchored_orthonormal_update`. The default methods learn so.
    """
    codes = signals @ transform.T.astype(signals.dtype)
    codes *= energy(codes) > threshold**2
    return anchored_orthonormal_update(transform, signals.T @ codes.conj())


def encode(transform: Array, signals: Array, sparsity: int) -> Array:
    """The sparse codes (signals, n) of `signals` (signals, n)."""
    return keep_largest(signals @ transform.T, sparsity)
