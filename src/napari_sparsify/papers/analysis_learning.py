"""Zhang, Wang, Wang and Sanei: learning an analysis dictionary Omega by K-plane clustering.

Omega is (atoms, n), and a signal x of n values is co-sparse if many entries of Omega x are zero:

    (1)  l = atoms - ||Omega x||_0               the co-sparsity; those rows are the co-support L
    (4)  x = (I - pinv(Omega_L) Omega_L) y       the estimate from a noisy signal y
    (5)  z = Omega y                             the *responses*, one for each row or *atom*
    (6)  min ||Omega_L y||^2                     what learning minimises
    (7)  Omega_L <- Omega_L - eta (Omega_L y) y^T
    (8)  eta <- max(eta - eta_dec, eta_min)

The paper's P, M and K are the numbers of atoms, of values n and of signals, and its Lambda is L.
It writes (6) with the 1-norm. Here it has the 2-norm, of which (7) is the gradient step.

The paper's two baselines are here too. A sparsity of s means a co-sparsity of n - s. All signals
are real, and all learners yield an `Iterate` after each pass over the signals, without end.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy

from ..core.algebra import centre_rows, double, gram_matrix, row_energy, unit_rows
from ..core.errors import InputTypeError
from ..core.runtime import checkpoint, map_rows, parallel_map
from ..core.types import Array
from .problem import Iterate, LearningProblem

# Equation 8's first eta, eta_dec and eta_min.
_FIRST_RATE = 0.5
_RATE_DECREMENT = 0.00025
_LEAST_RATE = 0.001
# The signals whose steps of equation 7 are taken at once.
_BATCH = 16
# Analysis K-SVD's penalty on rows that lie near each other, on a scale of 0..255.
_COHERENCE_PENALTY = 1000.0
# A row that correlates more than this with another is drawn again.
_TWIN_CORRELATION = 0.95


def cosparse_pursuit(
    omega: Array, signals: Array, rank: int, tolerance: float | Array = np.inf
) -> tuple[Array, Array]:
    """Equation 4 for `signals` (signals, n), with co-supports from backward greedy pursuit.

    Each step projects out the row of `omega` that removes the least energy, until `rank` rows are
    out or the next would take the squared error past `tolerance`. Returns the estimates
    (signals, n) and their co-supports, as booleans (signals, atoms).

    `tolerance` is a sum over a signal's n values: one number, or one for each signal. A co-support
    also has the rows in the span of those that were projected out, so it may have more than `rank`.
    """
    atoms, n = omega.shape
    omega = unit_rows(omega).astype(signals.dtype)
    # A vector travels with its products with all rows, so one update serves both.
    extended = np.hstack([omega @ omega.T, omega])
    state = np.hstack([signals @ omega.T, signals])
    estimates = np.empty_like(signals)
    cosupport = np.empty((len(signals), atoms), bool)
    active = np.arange(len(signals))
    allowance = np.broadcast_to(tolerance, len(signals)).astype(signals.dtype)
    outside = np.ones((len(signals), atoms), signals.dtype)  # squared length beyond the span
    basis = np.empty((len(signals), rank, atoms + n), signals.dtype)
    spanned = 300 * np.finfo(signals.dtype).eps
    for step in range(rank):
        checkpoint()
        rows = np.arange(len(active))
        costs = np.where(
            outside > spanned, state[:, :atoms] ** 2 / np.maximum(outside, spanned), np.inf
        )
        best = costs.argmin(axis=1)
        going = costs[rows, best] < allowance
        allowance -= np.where(going, costs[rows, best], allowance + 1)
        direction = extended[best] - (basis[rows, :step, best][:, None] @ basis[:, :step])[:, 0]
        direction *= (going / np.sqrt(np.maximum(outside[rows, best], spanned)))[:, None]
        state -= np.vecdot(direction[:, atoms:], state[:, atoms:])[:, None] * direction
        outside -= direction[:, :atoms] ** 2
        outside[rows[going], best[going]] = 0
        basis[:, step] = direction
        if going.mean() < 0.7:  # then it pays to drop the signals that have finished
            estimates[active], cosupport[active] = state[:, atoms:], outside <= spanned
            parts = (active, state, outside, allowance, basis)
            active, state, outside, allowance, basis = (part[going] for part in parts)
            if len(active) == 0:
                break
    estimates[active], cosupport[active] = state[:, atoms:], outside <= spanned
    return estimates, cosupport


def encode(omega: Array, signals: Array, sparsity: int) -> Array:
    """The codes Omega x (signals, atoms) of `signals` (signals, n), zero on their co-supports.

    x is a signal's estimate by `cosparse_pursuit`, in a subspace of `sparsity` dimensions. So with
    more atoms than n, a code has more than `sparsity` nonzeros.
    """
    if np.iscomplexobj(signals):
        raise InputTypeError(
            "Analysis dictionaries take real signals. Use 'square' for complex ones."
        )
    rank = omega.shape[1] - sparsity
    parts = np.array_split(signals, len(signals) // pursuit_rows(omega) + 1)
    found = [cosparse_pursuit(omega, part, rank) for part in parts]
    return np.concatenate([(estimates @ omega.T) * ~cosupport for estimates, cosupport in found])


def pursuit_rows(omega: Array) -> int:
    """How many signals to pursue at once, so that their bases stay in cache."""
    atoms, n = omega.shape
    return max(int(3e6 // (n * (atoms + n))), 8)


def smallest_responses(responses: Array, count: int) -> Array:
    """Algorithm 1's co-supports: True at each signal's `count` smallest magnitudes, and at ties.

    `responses` and the result are (signals, atoms).
    """
    magnitudes = np.abs(responses)
    return magnitudes <= np.sort(magnitudes, axis=1)[:, count - 1, None]


def learn_kplane(problem: LearningProblem) -> Iterator[Iterate]:
    """Algorithm 1, in small batches, with each row brought back to unit length.

    No signal is removed by equation 9. The objective is measured on the problem's own signals, and
    not on the normalised ones that learning uses.
    """
    signals = unit_rows(problem.signals)
    omega = unit_rows(problem.start).astype(np.float32)
    cosparsity = omega.shape[1] - problem.sparsity
    spread, directions = np.linalg.eigh(gram_matrix(double(signals)) / len(signals))
    for sweep in itertools.count():
        rate = max(_FIRST_RATE - sweep * _RATE_DECREMENT, _LEAST_RATE)  # equation 8
        # Summed over a batch, equation 7 would overshoot along the signals' common direction.
        # This damps each direction as a run of single updates does.
        load = np.maximum(rate * _BATCH * spread, 1e-9)
        damping = (directions * (-np.expm1(-load) / load)) @ directions.T
        shuffled = signals[problem.rng.permutation(len(signals))]
        moves = shuffled @ (rate * damping).astype(np.float32)
        for start in range(0, len(signals), _BATCH):
            responses = shuffled[start : start + _BATCH] @ omega.T  # equation 5
            responses *= smallest_responses(responses, cosparsity)
            omega = unit_rows(omega - responses.T @ moves[start : start + _BATCH])  # equation 7
        responses = problem.signals @ omega.T
        yield _iterate(omega, responses, smallest_responses(responses, cosparsity))


def learn_subset_pursuit(problem: LearningProblem) -> Iterator[Iterate]:
    """Zhang, Wang, Yu and Wang (2013): co-supports from the noisy signals, then a row update.

    This is the paper's SP-ADL. An iterate's objective and NSE are those from before its update.
    """
    omega = _start(problem)
    cosparsity = omega.shape[1] - problem.sparsity
    while True:
        responses = problem.signals @ omega.T
        cosupport = smallest_responses(responses, cosparsity)
        before = _iterate(omega, responses, cosupport)
        omega = _update_rows(omega, problem, cosupport, penalty=0.0)
        yield Iterate(omega, before.objective, before.nse)


def learn_analysis_ksvd(problem: LearningProblem) -> Iterator[Iterate]:
    """Rubinstein, Peleg and Elad (2013): co-supports by pursuit, then a row update."""
    signals, omega = problem.signals, _start(problem)
    rank = omega.shape[1] - problem.sparsity

    def pursue(rows: slice) -> Array:
        """The co-supports (signals, atoms) of these signals under the current `omega`."""
        return cosparse_pursuit(omega, signals[rows], rank)[1]

    while True:
        cosupport = np.concatenate(list(map_rows(pursue, len(signals), pursuit_rows(omega))))
        omega = _update_rows(omega, problem, cosupport, _COHERENCE_PENALTY * problem.grey_level**2)
        yield _iterate(omega, signals @ omega.T, cosupport)


def _iterate(omega: Array, responses: Array, cosupport: Array) -> Iterate:
    """Score `omega` by equation 6, summed over the signals.

    `responses` and the boolean `cosupport` are (signals, atoms). The NSE is the share of the
    responses' energy that lies on the co-supports.
    """
    error = float(np.sum(responses**2, where=cosupport, dtype=np.float64))
    return Iterate(omega, error, error / max(np.sum(responses**2, dtype=np.float64), 1e-300))


def _is_mean_free(signals: Array) -> bool:
    """True if the `signals` (signals, n) have had their means removed, up to rounding."""
    return bool(np.sum(signals.sum(axis=1) ** 2) < 1e-6 * row_energy(signals).sum())


def _start(problem: LearningProblem) -> Array:
    """The first Omega, with rows of unit length. They are made mean-free if the signals are."""
    start = centre_rows(problem.start) if _is_mean_free(problem.signals) else problem.start
    return unit_rows(start).astype(np.float32)


def _update_rows(omega: Array, problem: LearningProblem, cosupport: Array, penalty: float) -> Array:
    """Return a new `omega`, each row the direction of least energy among its own signals.

    A row's signals are those that have it in their `cosupport` (signals, atoms). `penalty`, in the
    signals' units squared, pushes the rows apart. A row that still nearly repeats another is
    replaced by the normal of a plane through random signals.
    """
    signals, n = problem.signals, omega.shape[1]
    whole = gram_matrix(double(signals))
    # Mean-free signals are all orthogonal to a constant, which must not win every row.
    barred = np.ones((1, n)) if _is_mean_free(signals) else np.empty((0, n))
    inside = cosupport.astype(np.float32)
    exclusive = inside.T @ (1 - inside)  # [k, j]: signals orthogonal to row k but not to row j

    def subset_gram(row: int) -> Array:
        """Y Y^H of this row's signals: the whole less the others, which are usually fewer."""
        return whole - gram_matrix(signals[~cosupport[:, row]])

    whole += np.trace(whole) * gram_matrix(barred)
    omega = omega.copy()
    for row, gram in enumerate(parallel_map(subset_gram, range(len(omega)))):
        gram += penalty * (omega.T * exclusive[:, row]) @ omega
        omega[row] = np.linalg.eigh(gram)[1][:, 0]
        if np.count_nonzero(np.abs(omega @ omega[row]) > _TWIN_CORRELATION) > 1:
            drawn = signals[problem.rng.integers(len(signals), size=n - 1 - len(barred))]
            omega[row] = scipy.linalg.null_space(np.vstack([barred, drawn]))[:, 0]
    return omega
