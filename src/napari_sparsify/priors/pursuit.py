"""The denoisers of the papers: code each patch until it is within the noise, then average."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.algebra import centre_rows, double, gram_matrix, row_energy, single
from ..core.checks import choice, whole_number
from ..core.patches import dct_matrix
from ..core.runtime import Snapshot, map_rows, portion, publish, steps
from ..core.types import Array, Shape
from ..models.analysis import cosparse_pursuit, pursuit_rows
from ..models.learning import run_learner
from ..models.methods import METHODS
from ..models.model import MAX_ATOMS, Model
from ..models.problem import STARTS, LearningProblem
from ..models.synthesis import matching_pursuit
from ..models.transforms import UPDATES, sparse_coding_step
from .patch_filter import filter_patches
from .prior import Prior, Sample

_P3_REGULARIZATION = 0.031
_P3_PATCHES = 32_000
_P3_STEPS_PER_ROUND = 12
_PURSUIT_GAIN = 1.15


@dataclass(frozen=True)
class PatchAverager(Prior):
    """Estimates each mean-free patch (rows, with noise of 1) and averages them equally.

    `noisy_weight` counts the noisy pixel as that many patches, as K-SVD denoising does.
    """

    model: Model
    estimate: Callable[[Array], Array]
    patches_at_once: int = 4096
    noisy_weight: float = 0.0

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    @property
    def halo(self) -> Shape:
        return self.model.patch_shape

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        patch = self.model.patch_shape

        def estimate(columns: list[Array], noise: Array) -> tuple[Array, Array]:
            means, sigma = columns[0].mean(axis=0), np.sqrt(noise)
            rows = np.ascontiguousarray(((columns[0] - means) / sigma).T)
            return self.estimate(rows).real.T * sigma + means, np.ones_like(noise)

        n = math.prod(patch)
        averaged = np.stack(
            [
                filter_patches(
                    [noisy[c]], variance[c], patch, estimate, 1, n * self.patches_at_once
                )
                for c in steps(range(len(noisy)))
            ]
        )
        return np.asarray(
            averaged + self.noisy_weight / (self.noisy_weight + n) * (noisy - averaged)
        )


def adaptive_sparsity(transform: Array, patches: Array, fidelity: float) -> tuple[Array, Array]:
    """(P3): each patch's least s_j that brings x_j within C sigma sqrt(n) of it, and that x_j.

    With x = (W^H W + tau I)^-1 (W^H H_s(W y) + tau y), the error y - x is linear in the
    coefficients left out, so keeping one more is one subtraction.
    """
    n = len(transform)
    error_of = single(
        np.linalg.solve(transform.conj().T @ transform + fidelity * np.eye(n), transform.conj().T).T
    )
    bound = np.interp(math.sqrt(n), [8, 11], [1.08, 1.04]) ** 2 * n
    coefficients = patches @ single(transform).T
    errors = coefficients @ error_of
    sparsity = np.zeros(len(patches), int)
    active = np.flatnonzero(row_energy(errors) > bound)
    coefficients, error = coefficients[active], errors[active]
    for count in range(1, 6 * round(0.1 * n) + 1):
        rows, largest = np.arange(len(active)), np.abs(coefficients).argmax(axis=1)
        error -= coefficients[rows, largest, None] * error_of[largest]
        coefficients[rows, largest] = 0
        sparsity[active], errors[active] = count, error
        going = row_energy(error) > bound
        active, coefficients, error = active[going], coefficients[going], error[going]
        if len(active) == 0:
            break
    return sparsity, patches - errors


def fit_square(
    sample: Sample,
    model: Model | None = None,
    patch_size: int | Sequence[int] | None = None,
    n_iter: int = 11,
    update: str = "closed_form",
) -> PatchAverager:
    """(P3): rounds of transform learning, each on new patches with their own sparsities."""
    fidelity = 0.01 * sample.grey_level  # tau = 0.01 / sigma, on a scale of 0..255
    make_update = choice("update", update, UPDATES)
    if model is None:
        patch = sample.patch(8, 4, patch_size)
        transform = dct_matrix(patch)
        kind = "orthonormal" if update == "orthonormal" else "square"
        for number in steps(range(n_iter)):
            patches = sample.patches(patch, _P3_PATCHES)
            gram = double(gram_matrix(patches))
            if np.trace(gram) == 0:
                break
            step = make_update(gram, _P3_REGULARIZATION * np.trace(gram))
            sparsity = np.full(len(patches), max(round(0.1 * len(transform)), 1))
            if number:
                sparsity = _sparsities(transform, patches, fidelity)
            # A patch with an empty code adds nothing to Y X^H.
            patches, sparsity = patches[sparsity > 0], sparsity[sparsity > 0]
            for _ in steps(range(_P3_STEPS_PER_ROUND if len(patches) else 0)):
                transform = step(transform, sparse_coding_step(transform, patches, sparsity)[0])
            publish(Snapshot(Model.of(kind, transform, patch)))
        model = Model.of(kind, transform, patch)
    matrix = model.matrix
    return PatchAverager(model, lambda rows: adaptive_sparsity(matrix, rows, fidelity)[1])


def _sparsities(transform: Array, patches: Array, fidelity: float) -> Array:
    with portion(0):
        parts = map_rows(
            lambda s: adaptive_sparsity(transform, patches[s], fidelity)[0], len(patches), 4096
        )
        return np.concatenate(list(parts))


def _learn_dictionary(
    method: str,
    sample: Sample,
    patch: Shape,
    patches: Array,
    n_atoms: int | None,
    n_iter: int | None,
    sparsity: int,
    tolerance: float = 0.0,
) -> Model:
    spec, n = METHODS[method], math.prod(patch)
    atoms = whole_number("n_atoms", spec.atoms(n) if n_atoms is None else n_atoms, n, MAX_ATOMS)
    start = STARTS[spec.init](patches, patch, atoms, sample.rng)
    if len(patches) < n:
        return Model.of(method, start, patch)
    problem = LearningProblem(
        patches, start, sparsity, sample.rng, grey_level=sample.grey_level, tolerance=tolerance
    )
    return run_learner(method, problem, patch, n_iter or spec.n_iter)


def fit_analysis(
    method: str,
    sample: Sample,
    model: Model | None = None,
    patch_size: int | Sequence[int] | None = None,
    n_atoms: int | None = None,
    n_iter: int | None = None,
) -> PatchAverager:
    """Learn from 20,000 noisy patches, then denoise by co-sparse pursuit."""
    if model is None:
        spec = METHODS[method]
        patch = sample.patch(spec.patch_size, 4, patch_size)
        patches = sample.patches(patch, 120_000, keep_means=spec.keeps_means)
        patches = sample.rng.permutation(patches)
        detailed = patches[row_energy(centre_rows(patches)) > 1.5**2 * patches.shape[1]]
        if not spec.keeps_means and len(detailed) >= 20 * patches.shape[1]:
            patches = detailed
        sparsity = spec.default_sparsity(patches.shape[1])
        model = _learn_dictionary(
            method, sample, patch, patches[:20_000], n_atoms, n_iter, sparsity
        )
    omega = model.matrix
    n = omega.shape[1]
    tolerance = _PURSUIT_GAIN**2 * n

    def estimate(rows: Array) -> Array:
        estimates = np.zeros_like(rows)
        detailed = np.flatnonzero(row_energy(rows) > tolerance)
        for part in np.array_split(detailed, len(detailed) // pursuit_rows(omega) + 1):
            if len(part):
                estimates[part] = cosparse_pursuit(omega, rows[part], n, tolerance)[0]
        return estimates

    return PatchAverager(model, estimate)


def fit_ksvd(
    sample: Sample,
    model: Model | None = None,
    patch_size: int | Sequence[int] | None = None,
    n_atoms: int | None = None,
    n_iter: int = 12,
) -> PatchAverager:
    """K-SVD denoising, as Elad and Aharon (2006) describe it."""
    patch = model.patch_shape if model else sample.patch(8, 4, patch_size)
    n = math.prod(patch)
    tolerance = _PURSUIT_GAIN**2 * n
    if model is None:
        patches = sample.rng.permutation(sample.patches(patch, 60_000))
        patches = patches[row_energy(patches) > tolerance]
        model = _learn_dictionary(
            "ksvd", sample, patch, patches, n_atoms, n_iter, n // 2, tolerance
        )
    atoms = single(model.matrix)

    def estimate(rows: Array) -> Array:
        return matching_pursuit(atoms, rows, min(n // 2, len(atoms)), tolerance) @ atoms

    return PatchAverager(model, estimate, 2048, noisy_weight=30 * sample.grey_level)
