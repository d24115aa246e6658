"""The fast denoiser: a transform learned from the image, applied at three scales."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.algebra import row_energy
from ..core.patches import dct_matrix
from ..core.runtime import Snapshot, portion, publish, steps
from ..core.types import Array, Shape
from ..models.model import Model
from ..papers.transform_learning import threshold_step
from .gains import hard_threshold, wiener
from .prior import Prior, Sample
from .pyramid import coarser, merge
from .shrinkage import Shrinker, keeping_the_mean

_COARSE_SCALES = 2
# A pilot has lost some signal, so its gains trust it more than Wiener's formula would.
_WIENER_NOISE = 0.7
# With half as many patches, strong noise costs 0.05 dB more.
_LEARNING_PATCHES, _LEARNING_BATCH = 24_000, 3000
# The least energy of a patch that is learned from, over the noise's, and the threshold in learning.
# With lower ones the transform learns the noise, and sooner if that has a microscope's long tails.
_LEARNING_IF_GAUSSIAN, _LEARNING = (1.3, 3.0), (3.0, 5.0)


class Smoothing(NamedTuple):
    """The hard threshold in deviations of the noise; and at the coarser scales, the side of a patch
    and how far past their highest frequency they count."""

    threshold: float
    coarse_side: int
    coarse_reach: float


# A pilot gains from being smoother. As the result, that would take 5% more of a wide, faint spot.
_AS_RESULT, _AS_PILOT = Smoothing(2.7, 6, 1.1), Smoothing(2.85, 8, 1.2)


@dataclass(frozen=True)
class TransformPrior(Prior):
    """Hard thresholding, then Wiener filtering guided by it. `fit` takes `n_iter` steps of (P2)."""

    model: Model
    n_iter: int = 0
    # Whether its estimate is only a pilot, which can do with fewer patches.
    rough: bool = False

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    @property
    def halo(self) -> Shape:
        patch = self.model.patch_shape
        return (*(2 * side for side in patch[:-2]), *(max(32, 2 * side) for side in patch[-2:]))

    def fit(self, sample: Sample) -> TransformPrior:
        if self.n_iter == 0:
            return self
        transform, patch = self.model.matrix, self.model.patch_shape
        least_energy, threshold = _LEARNING_IF_GAUSSIAN if sample.is_gaussian else _LEARNING
        patches = sample.patches(patch, _LEARNING_PATCHES)
        busy = np.flatnonzero(row_energy(patches) / patches.shape[1] > least_energy)
        if len(busy) >= 4 * patches.shape[1]:
            batches = -(-len(busy) // _LEARNING_BATCH)
            for step in steps(range(self.n_iter)):
                batch = patches.take(busy[step % batches :: batches], axis=0)
                transform = threshold_step(transform, batch, threshold)
                publish(Snapshot(Model.of("orthonormal", transform, patch)))
        return replace(self, model=Model.of("orthonormal", transform, patch))

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        parts = steps(range(len(noisy)))
        return np.stack([self._denoise(noisy[part], variance[part], origin, 0) for part in parts])

    @property
    def _smoothing(self) -> Smoothing:
        return _AS_PILOT if self.rough else _AS_RESULT

    @cached_property
    def _shrinkers(self) -> tuple[Shrinker, Shrinker]:
        """For the image's own scale, and for the coarser ones."""
        patch = self.model.patch_shape
        coarse = tuple(min(side, self._smoothing.coarse_side) for side in patch)
        return (
            Shrinker.keeping_means(self.model.matrix, patch),
            Shrinker.keeping_means(dct_matrix(coarse), coarse),
        )

    def _grids(self, shape: Shape, origin: Shape) -> tuple[int, list[Shape], list[Shape]]:
        """The stride, and each pass's shifts: its own diagonals of the whole image's patches.

        Every second diagonal gives 0.01 dB less than all, and every third 0.03. A shifted grid
        mirrors the borders, which is too much of a thin image.
        """
        patch = self.model.patch_shape
        if min(patch) == 1 or any(np.less(shape, np.multiply(patch, 2))):
            return min(2, *patch) if self.rough else 1, [], []
        if self.rough:
            return 2, [(0,) * len(patch)], [(1,) * len(patch)]
        stride = 3 if min(patch) >= 6 else 2
        shifts = list(np.ndindex((stride,) * len(patch)))
        first, second = (
            [shift for shift in shifts if (sum(shift) - sum(origin)) % stride == diagonal]
            for diagonal in (0, 1)
        )
        return stride, first, second

    def _denoise(self, noisy: Array, variance: Array, origin: Shape, level: int) -> Array:
        stride, first, second = self._grids(noisy.shape, origin)
        shrink = replace(self._shrinkers[level > 0], stride=stride)
        with portion(0.3):
            rule = keeping_the_mean(hard_threshold(self._smoothing.threshold))
            pilot = shrink(noisy, variance, rule, None, first)
        with portion(0.45):
            denoised = shrink(
                noisy, variance, keeping_the_mean(wiener(_WIENER_NOISE)), pilot, second
            )
        room = all(np.greater_equal(noisy.shape[-2:], np.multiply(shrink.patch[-2:], 2)))
        if level == _COARSE_SCALES or not room:
            return denoised
        with portion(0.25):
            halved = (*origin[:-2], *(at // 2 for at in origin[-2:]))
            coarse = self._denoise(*coarser(noisy, variance), halved, level + 1)
        return merge(denoised, coarse, self._smoothing.coarse_reach)


def fit_dct(sample: Sample, patch_size: int | Sequence[int] | None = None) -> TransformPrior:
    patch = sample.patch(8, 5, patch_size)
    return TransformPrior(Model.of("dct", dct_matrix(patch), patch))


def fit_orthonormal(
    sample: Sample,
    model: Model | None = None,
    patch_size: int | Sequence[int] | None = None,
    n_iter: int = 12,
) -> TransformPrior:
    if model is not None:
        return TransformPrior(model)
    return replace(fit_dct(sample, patch_size), n_iter=n_iter).fit(sample)
