"""The table of learning methods. A new method is one module and one entry here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..core.types import Array
from ..papers import analysis_learning, ksvd, transform_learning
from ..papers.problem import Iterate, LearningProblem


@dataclass(frozen=True)
class Family:
    """A kind of sparse model, which says how its matrix (atoms, pixels) is used.

    Attributes
    ----------
    name
        "transform", "analysis", "synthesis" or "union".
    encode
        Takes the matrix, signals (signals, pixels) and a sparsity. Returns codes (signals, atoms).
    decoder
        Takes the matrix, and returns the one (atoms, pixels) that turns codes back into signals.
    """

    name: str
    encode: Callable[[Array, Array, int], Array]
    decoder: Callable[[Array], Array]


TRANSFORM = Family("transform", transform_learning.encode, lambda w: np.linalg.pinv(w).T)
ANALYSIS = Family(
    "analysis", analysis_learning.encode, lambda omega: np.linalg.pinv(omega, rtol=1e-4).T
)
SYNTHESIS = Family("synthesis", ksvd.matching_pursuit, lambda atoms: atoms)


@dataclass(frozen=True)
class Method:
    """A learner and its published defaults.

    Attributes
    ----------
    learner
        Takes a `LearningProblem`, and yields the matrix and its scores after each iteration.
    family
        How the learned matrix codes signals.
    settings
        The keywords of `learn` that it takes, among those that only some methods take.
    n_iter, patch_size, init
        The defaults for those keywords of `learn`.
    redundancy, sparsity
        The default numbers of atoms and of nonzeros in a code, divided by a patch's pixels.
    overlapping
        Whether it learns from patches at stride 1 by default.
    keeps_means
        True if it learns from patches with their means. Otherwise the means are subtracted.
    """

    learner: Callable[[LearningProblem], Iterator[Iterate]]
    family: Family
    settings: tuple[str, ...]
    n_iter: int
    patch_size: int = 8
    redundancy: float = 1.0
    sparsity: float = 11 / 64
    init: str = "dct"
    overlapping: bool = False
    keeps_means: bool = False

    def atoms(self, pixels: int) -> int:
        """Return the default number of atoms for a patch of so many `pixels`."""
        return round(self.redundancy * pixels)

    def default_sparsity(self, pixels: int) -> int:
        """Return the default number of nonzeros in the code of a patch of so many `pixels`."""
        return max(round(self.sparsity * pixels), 1)


def _analysis(
    learner: Callable[[LearningProblem], Iterator[Iterate]], n_iter: int, keeps_means: bool = False
) -> Method:
    """Return the entry of an analysis learner: by default, 63 atoms for patches of 7×7."""
    return Method(
        learner,
        ANALYSIS,
        ("n_iter", "init", "n_atoms"),
        n_iter,
        patch_size=7,
        redundancy=9 / 7,
        sparsity=1 / 7,
        init="random",
        overlapping=True,
        keeps_means=keeps_means,
    )


METHODS = {
    "square": Method(
        transform_learning.learn_square,
        TRANSFORM,
        ("n_iter", "init", "regularization", "update"),
        600,
    ),
    "orthonormal": Method(transform_learning.learn_orthonormal, TRANSFORM, ("n_iter", "init"), 600),
    "dct": Method(transform_learning.keep_start, TRANSFORM, (), 1),
    "kplane": _analysis(analysis_learning.learn_kplane, 50, keeps_means=True),
    "subset_pursuit": _analysis(analysis_learning.learn_subset_pursuit, 30),
    "analysis_ksvd": _analysis(analysis_learning.learn_analysis_ksvd, 50),
    "ksvd": Method(
        ksvd.learn_ksvd,
        SYNTHESIS,
        ("n_iter", "init", "n_atoms"),
        20,
        redundancy=4,
        overlapping=True,
    ),
}
