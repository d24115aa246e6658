"""The papers' methods as priors: learn from a sample, code every patch, and average the patches.

The algorithms are in `papers`. This module chooses their patches and gives them their constants.
(P3) is Ravishankar and Bresler's problem of learning a transform while denoising with it, which
`papers.transform_denoising` states. Where a `model` is given, nothing is learned, and its patches
are used whatever `patch_size` is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.algebra import centre_rows, row_energy, single
from ..core.checks import choice, whole_number
from ..core.patches import dct_matrix
from ..core.runtime import Snapshot, publish, steps
from ..core.types import Array, Shape
from ..models.learning import run_learner
from ..models.methods import METHODS
from ..models.model import MAX_ATOMS, Model
from ..papers.analysis_learning import cosparse_pursuit, pursuit_rows
from ..papers.ksvd import matching_pursuit
from ..papers.problem import STARTS, LearningProblem
from ..papers.transform_denoising import denoise_patches, learn_while_denoising, tau_for
from ..papers.transform_learning import UPDATES
from .patch_filter import filter_patches
from .prior import Prior, Sample

# How many patches each method learns from: (P3) in each round, and the others in all.
_P3_PATCHES = 32_000
_ANALYSIS_PATCHES = 20_000
_KSVD_PATCHES = 60_000
# The RMS error at which a patch's pursuit stops, in standard deviations of the noise.
_PURSUIT_GAIN = 1.15
# The RMS contrast, in the same units, that a patch needs to teach an analysis dictionary.
_LEAST_CONTRAST = 1.5


@dataclass(frozen=True)
class PatchAverager(Prior):
    """A prior that estimates every overlapping patch, and averages the estimates equally.

    `estimate` takes and returns (patches, pixels in a patch), with their means removed and in
    units of the noise's standard deviation. It gets at most `patches_at_once`. In the average, the
    noisy pixel counts as `noisy_weight` patches, as it does in K-SVD denoising.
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


def fit_square(
    sample: Sample,
    model: Model | None = None,
    patch_size: int | Sequence[int] | None = None,
    n_iter: int = 11,
    update: str = "closed_form",
) -> PatchAverager:
    """Return the prior of (P3), whose transform is the `model` or is learned in `n_iter` rounds.

    `update` is the rule for updating the transform, a key of `UPDATES`.
    """
    tau = tau_for(sample.grey_level)
    choice("update", update, UPDATES)
    if model is None:
        patch = sample.patch(8, 4, patch_size)
        kind = "orthonormal" if update == "orthonormal" else "square"
        model = Model.of(kind, dct_matrix(patch), patch)
        draw = partial(sample.patches, patch, _P3_PATCHES)
        rounds = learn_while_denoising(model.matrix, draw, tau, update)
        for _, transform in zip(steps(range(n_iter)), rounds, strict=False):
            model = Model.of(kind, transform, patch)
            publish(Snapshot(model))
    matrix = model.matrix
    return PatchAverager(model, lambda rows: denoise_patches(matrix, rows, tau)[0])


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
    """Learn a dictionary by `method`, from `patches` (patches, pixels) of the shape `patch`.

    With fewer patches than pixels in one, the method's initial dictionary is returned unlearned.
    None for `n_atoms` or `n_iter` is the method's default. A code has at most `sparsity` nonzeros,
    and K-SVD ends it sooner once its squared error is within `tolerance`.
    """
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
    """Return the prior that does co-sparse pursuit, in the `model` or one that `method` learns.

    `method` is the key of an analysis learner in `METHODS`, which also has the defaults of
    `patch_size`, `n_atoms` and `n_iter`. The pursuit makes a patch orthogonal to more and more
    atoms, for as long as the change is no more than noise. A patch with no more energy than that
    becomes its mean.
    """
    if model is None:
        spec = METHODS[method]
        patch = sample.patch(spec.patch_size, 4, patch_size)
        patches = sample.patches(patch, 6 * _ANALYSIS_PATCHES, keep_means=spec.keeps_means)
        patches = sample.rng.permutation(patches)
        detailed = patches[row_energy(centre_rows(patches)) > _LEAST_CONTRAST**2 * patches.shape[1]]
        if not spec.keeps_means and len(detailed) >= 20 * patches.shape[1]:
            patches = detailed
        sparsity = spec.default_sparsity(patches.shape[1])
        model = _learn_dictionary(
            method, sample, patch, patches[:_ANALYSIS_PATCHES], n_atoms, n_iter, sparsity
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
    """Return the prior of Elad and Aharon (2006), which codes each patch by matching pursuit.

    Its dictionary is the `model`, or else is learned from the `sample` by K-SVD.
    """
    patch = model.patch_shape if model else sample.patch(8, 4, patch_size)
    n = math.prod(patch)
    tolerance = _PURSUIT_GAIN**2 * n
    if model is None:
        patches = sample.rng.permutation(sample.patches(patch, _KSVD_PATCHES))
        patches = patches[row_energy(patches) > tolerance]
        model = _learn_dictionary(
            "ksvd", sample, patch, patches, n_atoms, n_iter, n // 2, tolerance
        )
    atoms = single(model.matrix)

    def estimate(rows: Array) -> Array:
        return matching_pursuit(atoms, rows, min(n // 2, len(atoms)), tolerance) @ atoms

    # The paper's weight of the noisy image is 30 / sigma, on a scale of 0 to 255.
    return PatchAverager(model, estimate, patches_at_once=2048, noisy_weight=30 * sample.grey_level)
