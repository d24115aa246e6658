"""From signals to a model: checking the settings, and running a learner."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.algebra import centre_rows, double, energy, root_mean_square, single
from ..core.checks import choice, fixed_seed, only_settings, positive_number, whole_number
from ..core.errors import InputError, InputTypeError
from ..core.runtime import ProgressOption, Snapshot, portion, publish, running, steps
from ..core.types import Array, Seed, Shape
from ..papers.problem import STARTS, LearningProblem
from ..papers.transform_learning import UPDATES
from .methods import ANALYSIS, METHODS, TRANSFORM
from .model import MAX_ATOMS, MAX_PATCH_PIXELS, Model, as_rows


def learn_signals(
    signals: ArrayLike,
    *,
    method: str = "square",
    sparsity: int | None = None,
    n_iter: int | None = None,
    n_atoms: int | None = None,
    init: str | None = None,
    regularization: float | None = None,
    update: str | None = None,
    patch_shape: Sequence[int] | None = None,
    progress: ProgressOption = None,
    workers: int | None = None,
    rng: Seed = 0,
) -> Model:
    """Learn a sparse model of your own matrix, which has one signal in each row.

    The signals are taken as they are, and keep their means. `patch_shape` says how a row folds into
    a patch, for the DCT start, mosaics and denoising. The other parameters are those of `learn`.
    Returns a `Model`.
    """
    choice("method", method, METHODS)
    rows = as_rows(signals, "signals")
    n = whole_number("The length of a signal", rows.shape[1], 2, MAX_PATCH_PIXELS)
    patch = (n,) if patch_shape is None else tuple(int(side) for side in patch_shape)
    if math.prod(patch) != n:
        raise InputError(f"patch_shape {patch} does not hold the {n} values of a signal.")
    generator = np.random.default_rng(fixed_seed(rng))
    with running(progress, workers):
        options = LearningSettings(method, sparsity, n_iter, n_atoms, init, regularization, update)
        return learn_from(double(rows), patch, options, generator, mean_removed=False)


def patch_shape(size: int | Sequence[int], within: Shape) -> Shape:
    """Return the patch's shape for a user's `size`: one side for all axes, or one for each.

    Raises `InputError` if the patch is too small, too large, or does not fit in the shape `within`.
    """
    sides = list(size) if isinstance(size, Sequence | np.ndarray) else [size] * len(within)
    if len(sides) != len(within):
        raise InputError(f"A patch of {size} does not fit {len(within)} axes. Check axes=.")
    patch = tuple(whole_number("patch_size", side, 1, MAX_PATCH_PIXELS) for side in sides)
    if not 4 <= math.prod(patch) <= MAX_PATCH_PIXELS:
        raise InputError(f"A patch must hold 4 to {MAX_PATCH_PIXELS} pixels, unlike {patch}.")
    if any(np.greater(patch, within)):
        raise InputError(f"An image of {within} is too small for patches of {patch}.")
    return patch


class LearningSettings(NamedTuple):
    """The user's settings, as `learn` describes them. None stands for the method's default."""

    method: str
    sparsity: int | None
    n_iter: int | None
    n_atoms: int | None
    init: str | None
    regularization: float | None
    update: str | None


def learn_from(
    signals: Array,
    patch: Shape,
    options: LearningSettings,
    rng: np.random.Generator,
    *,
    mean_removed: bool,
    grey_level: float = 0.0,
) -> Model:
    """Check the `options`, and learn a model of `signals` (signals, pixels of a `patch`).

    `mean_removed` is recorded in the model, and does not change the signals. `grey_level` is one
    step of an 8-bit scale in the signals' units, which some published constants need.
    """
    method, sparsity, n_iter, n_atoms, init, regularization, update = options
    spec, n = METHODS[method], signals.shape[1]
    # "dct" accepts and ignores n_iter, so that one loop over methods can include it.
    given = {"n_atoms": None if n_atoms == n and spec.family is TRANSFORM else n_atoms,
             "init": init, "regularization": regularization, "update": update}  # fmt: skip
    only_settings(method, given, spec.settings)
    if spec.family is ANALYSIS and np.iscomplexobj(signals):
        raise InputTypeError(
            f"{method!r} takes real data. Use 'square' or 'ksvd' for complex data."
        )
    min_atoms = n if spec.family is ANALYSIS else 1
    atoms = whole_number(
        "n_atoms", spec.atoms(n) if n_atoms is None else n_atoms, min_atoms, MAX_ATOMS
    )
    max_sparsity = min(n - (spec.family is ANALYSIS), atoms)
    sparsity = min(spec.default_sparsity(n), max_sparsity) if sparsity is None else sparsity
    scale = root_mean_square(signals)
    if scale == 0 or (mean_removed and not np.any(signals != signals[:, :1])):
        raise InputError("The data are constant, so there is nothing to learn.")
    signals = single(signals / scale)
    start = choice("init", spec.init if init is None else init, STARTS)(signals, patch, atoms, rng)
    problem = LearningProblem(
        signals,
        start.astype(np.result_type(start, signals)),
        whole_number("sparsity", sparsity, 1, max_sparsity),
        rng,
        grey_level=grey_level / scale,
    )
    if regularization is not None:
        problem = replace(problem, regularization=positive_number("regularization", regularization))
    if update is not None:
        choice("update", update, UPDATES)
        problem = replace(problem, update=update)
    iterations = whole_number("n_iter", spec.n_iter if n_iter is None else n_iter, 1, 10**6)
    with portion(0.98, "Learning"):
        return run_learner(method, problem, patch, iterations, scale, mean_removed=mean_removed)


def run_learner(
    method: str,
    problem: LearningProblem,
    patch: Shape,
    iterations: int,
    scale: float = 1.0,
    *,
    mean_removed: bool = True,
) -> Model:
    """Run the learner of `method` on `problem`, and return the model with its history.

    It takes `iterations` steps, or fewer if the learner ends sooner, and the model is published as
    a snapshot after each. `scale` is what the signals were divided by, and restores the objective's
    units. `patch` and `mean_removed` are recorded in the model.
    """
    history: dict[str, list[float]] = {"objective": [], "nse": [], "condition": []}
    model = Model(method, problem.start[None], patch, problem.sparsity, mean_removed)
    learner = METHODS[method].learner(problem)
    for _, iterate in zip(steps(range(iterations)), learner, strict=False):
        singular = np.linalg.svd(double(iterate.matrix), compute_uv=False)
        history["objective"].append(iterate.objective * scale * scale)
        history["nse"].append(iterate.nse)
        # Singular values near zero are left out, so a matrix of low rank has a finite number.
        history["condition"].append(singular[0] / singular[singular > 1e-6 * singular[0]][-1])
        model = replace(model, matrices=double(iterate.matrix)[None])
        publish(Snapshot(model, history=history))
    sample = problem.signals[:: len(problem.signals) // 2048 + 1]
    energies = energy(model.encode(centre_rows(sample) if mean_removed else sample)).sum(axis=0)
    return replace(
        model,
        history={name: np.array(values) for name, values in history.items()},
        energy_share=energies / max(energies.sum(), 1e-30),
    )
