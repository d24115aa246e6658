"""Shrinking the coefficients of overlapping patches in a square transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.types import Array, Shape
from .gains import Gains
from .patch_filter import filter_patches

# A rule takes coefficients (atoms, patches) and each patch's noise variance. It returns a gain for
# each coefficient, and a positive measure of the noise that the gains leave in each patch.
Rule = Callable[[Array, Array], tuple[Array, Array]]


def keeping_the_mean(rule: Gains) -> Rule:
    """Make a `Rule` that spares the first coefficient, which must be the patch's mean.

    The noise left in a patch is the sum of its squared gains, times its noise's variance.
    """

    def applied(coefficients: Array, noise: Array) -> tuple[Array, Array]:
        gains = rule(np.square(coefficients), noise)
        gains[0] = 1
        return gains, np.einsum("ij,ij->j", gains, gains) * noise

    return applied


def shrinking_all(rule: Gains) -> Rule:
    """Make a `Rule` that shrinks every coefficient, for noise that is the same in all patches.

    The noise left in a patch is measured as the sum of its gains, plus 1 so that it is never zero.
    """

    def applied(coefficients: Array, noise: Array) -> tuple[Array, Array]:
        gains = rule(np.square(coefficients), noise)
        return gains, 1 + gains.sum(axis=0)

    return applied


@dataclass(frozen=True)
class Shrinker:
    """Transforms overlapping patches, shrinks their coefficients, and averages the estimates.

    `analysis` is (atoms, pixels in a patch), with rows of unit norm, and `synthesis` is its
    (pseudo-)inverse. Patches of the shape `patch` lie `stride` pixels apart.
    """

    analysis: Array
    synthesis: Array
    patch: Shape
    stride: int = 1

    @classmethod
    def keeping_means(cls, transform: Array, patch: Shape) -> Shrinker:
        """Make a shrinker for `keeping_the_mean` from any `transform` (atoms, pixels in a patch).

        A constant atom is put first, and the other atoms have their means removed. The real and
        imaginary parts of a complex atom become two atoms.
        """
        n = transform.shape[1]
        if np.iscomplexobj(transform):
            transform = np.vstack([transform.real, transform.imag])
        centred = transform - transform.mean(axis=1, keepdims=True)
        # Unit rows give every coefficient the noise of one pixel, whatever the transform's scale.
        norms = np.linalg.norm(centred, axis=1)
        used = norms > 1e-3 * norms.max()
        analysis = np.vstack([np.full(n, n**-0.5), centred[used] / norms[used, None]])
        # This is the pseudo-inverse without an SVD, since LAPACK's can fail where all singular
        # values are nearly equal.
        synthesis = np.linalg.solve(analysis.T @ analysis + 1e-10 * np.eye(n), analysis.T)
        return cls(analysis.astype(np.float32), synthesis.astype(np.float32), patch)

    def __call__(
        self,
        noisy: Array,
        variance: Array,
        rule: Rule,
        pilot: Array | None = None,
        shifts: Sequence[Shape] = (),
    ) -> Array:
        """Return the image `noisy` (*axes) with its patches' coefficients shrunk by `rule`.

        The gains are computed from the coefficients of `pilot`, an earlier estimate, or else from
        those of `noisy`. `variance` and `shifts` are as in `filter_patches`.
        """

        def estimate(columns: list[Array], noise: Array) -> tuple[Array, Array]:
            """The `PatchFilter`. `columns` are the noisy patches, and then the pilot's if any."""
            coefficients = self.analysis @ columns[0]
            gains, left = rule(coefficients if pilot is None else self.analysis @ columns[1], noise)
            # A patch counts for more the less noise is left in it.
            weights = 1 / left
            coefficients *= gains
            coefficients *= weights
            return self.synthesis @ coefficients, weights

        images = [noisy] if pilot is None else [noisy, pilot]
        return filter_patches(images, variance, self.patch, estimate, self.stride, shifts=shifts)
