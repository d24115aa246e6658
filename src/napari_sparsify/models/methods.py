"""The table of learning methods. A new method is one module and one entry here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..core.types import Array
from ..papers import analysis_learning, ksvd, transform_learning
from ..papers.problem import Iterate, LearningProblem


@dataclass(frozen=True)
class Family:
    """How a matrix turns signals (rows) into codes, and the matrix that turns them back."""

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
    """A learner and its published defaults. Fractions are of a patch's pixels."""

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
        return round(self.redundancy * pixels)

    def default_sparsity(self, pixels: int) -> int:
        return max(round(self.sparsity * pixels), 1)


def _analysis(
    learner: Callable[[LearningProblem], Iterator[Iterate]], n_iter: int, keeps_means: bool = False
) -> Method:
    settings = ("n_iter", "init", "n_atoms")
    return Method(learner, ANALYSIS, settings, n_iter, 7, 9 / 7, 1 / 7, "random", True, keeps_means)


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
