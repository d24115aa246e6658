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
# The share of the noise's variance in the Wiener gains. It is under 1 because the thresholded
# estimate that guides them has lost some signal.
_WIENER_NOISE = 0.7
# With half as many patches, strong noise costs 0.05 dB more.
_LEARNING_PATCHES = 24_000
# The most patches in one step of learning.
_LEARNING_BATCH = 3000
# Each pair is the least variance of a patch that is learned from, over the noise's variance, and
# the threshold in learning, in standard deviations of the noise. With lower values the transform
# learns the noise, and it does so sooner if that has a microscope's long tails.
_LEARNING_IF_GAUSSIAN = (1.3, 3.0)
_LEARNING_OTHERWISE = (3.0, 5.0)


class Smoothing(NamedTuple):
    """How strongly a `TransformPrior` smooths.

    Attributes
    ----------
    threshold
        The hard threshold, in standard deviations of the noise.
    coarse_side
        The longest side of a patch at the coarser scales.
    coarse_reach
        Where a coarser scale's share in `merge` ends, as a multiple of its highest frequency.
    """

    threshold: float
    coarse_side: int
    coarse_reach: float


_AS_RESULT = Smoothing(threshold=2.7, coarse_side=6, coarse_reach=1.1)
# A pilot gains from being smoother. A final result would lose 5% more of a wide, faint spot by it.
_AS_PILOT = Smoothing(threshold=2.85, coarse_side=8, coarse_reach=1.2)


@dataclass(frozen=True)
class TransformPrior(Prior):
    """Thresholds patches in a transform, and then applies a Wiener filter guided by that estimate.

    The same is done with the DCT at two coarser scales, which supply the low frequencies.

    Attributes
    ----------
    model
        The transform at the image's full resolution.
    n_iter
        How many steps `fit` takes. Each thresholds the codes of a batch of patches, and then
        updates the orthonormal transform in closed form.
    is_pilot
        Whether the estimate only starts another filter. It is then smoother, from fewer patches.
    """

    model: Model
    n_iter: int = 0
    is_pilot: bool = False

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    @property
    def halo(self) -> Shape:
        patch = self.model.patch_shape
        return (*(2 * side for side in patch[:-2]), *(max(32, 2 * side) for side in patch[-2:]))

    def fit(self, sample: Sample) -> TransformPrior:
        """Return this prior with its transform learned further on the `sample`'s detailed patches.

        The transform stays as it is if there are too few of those.
        """
        if self.n_iter == 0:
            return self
        transform, patch = self.model.matrix, self.model.patch_shape
        least_energy, threshold = (
            _LEARNING_IF_GAUSSIAN if sample.is_gaussian else _LEARNING_OTHERWISE
        )
        patches = sample.patches(patch, _LEARNING_PATCHES)
        detailed = np.flatnonzero(row_energy(patches) / patches.shape[1] > least_energy)
        if len(detailed) >= 4 * patches.shape[1]:
            batches = -(-len(detailed) // _LEARNING_BATCH)
            for step in steps(range(self.n_iter)):
                batch = patches.take(detailed[step % batches :: batches], axis=0)
                transform = threshold_step(transform, batch, threshold)
                publish(Snapshot(Model.of("orthonormal", transform, patch)))
        return replace(self, model=Model.of("orthonormal", transform, patch))

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        parts = steps(range(len(noisy)))
        return np.stack([self._denoise(noisy[part], variance[part], origin, 0) for part in parts])

    @property
    def _smoothing(self) -> Smoothing:
        return _AS_PILOT if self.is_pilot else _AS_RESULT

    @cached_property
    def _shrinkers(self) -> tuple[Shrinker, Shrinker]:
        """The shrinker for the full resolution, and the one for the coarser scales."""
        patch = self.model.patch_shape
        coarse = tuple(min(side, self._smoothing.coarse_side) for side in patch)
        return (
            Shrinker.keeping_means(self.model.matrix, patch),
            Shrinker.keeping_means(dct_matrix(coarse), coarse),
        )

    def _grids(self, shape: Shape, origin: Shape) -> tuple[int, list[Shape], list[Shape]]:
        """Return the patches' stride, and the grid shifts of the thresholding and Wiener passes.

        `shape` is the block's, and `origin` its position in the whole image. The shifts are those
        of `filter_patches`, and an empty list means one grid with no shift.

        To save time, each pass takes only every second or third diagonal of the grid of all
        patches, which costs 0.01 or 0.03 dB. The two passes take different diagonals, counted in
        the whole image. A pilot takes just one grid of stride 2 for each pass.
        """
        patch = self.model.patch_shape
        # A shifted grid mirrors the borders, and those would be too much of a thin image.
        if min(patch) == 1 or any(np.less(shape, np.multiply(patch, 2))):
            return (min(2, *patch) if self.is_pilot else 1), [], []
        if self.is_pilot:
            return 2, [(0,) * len(patch)], [(1,) * len(patch)]
        stride = 3 if min(patch) >= 6 else 2
        shifts = list(np.ndindex((stride,) * len(patch)))
        threshold_shifts, wiener_shifts = (
            [shift for shift in shifts if (sum(shift) - sum(origin)) % stride == diagonal]
            for diagonal in (0, 1)
        )
        return stride, threshold_shifts, wiener_shifts

    def _denoise(self, noisy: Array, variance: Array, origin: Shape, level: int) -> Array:
        """Denoise one component (*axes), whose resolution has been halved `level` times.

        `variance` and `origin` are at that resolution too. It calls itself for the coarser levels,
        as long as the planes are at least two patches wide.
        """
        stride, threshold_shifts, wiener_shifts = self._grids(noisy.shape, origin)
        shrink = replace(self._shrinkers[level > 0], stride=stride)
        with portion(0.3):
            rule = keeping_the_mean(hard_threshold(self._smoothing.threshold))
            pilot = shrink(noisy, variance, rule, None, threshold_shifts)
        with portion(0.45):
            denoised = shrink(
                noisy, variance, keeping_the_mean(wiener(_WIENER_NOISE)), pilot, wiener_shifts
            )
        has_room = all(np.greater_equal(noisy.shape[-2:], np.multiply(shrink.patch[-2:], 2)))
        if level == _COARSE_SCALES or not has_room:
            return denoised
        with portion(0.25):
            halved = (*origin[:-2], *(at // 2 for at in origin[-2:]))
            coarse = self._denoise(*coarser(noisy, variance), halved, level + 1)
        return merge(denoised, coarse, self._smoothing.coarse_reach)


def fit_dct(sample: Sample, patch_size: int | Sequence[int] | None = None) -> TransformPrior:
    """Return the prior with a fixed DCT, whose patches have `patch_size` or suit the `sample`."""
    patch = sample.patch(8, 5, patch_size)
    return TransformPrior(Model.of("dct", dct_matrix(patch), patch))


def fit_orthonormal(
    sample: Sample,
    model: Model | None = None,
    patch_size: int | Sequence[int] | None = None,
    n_iter: int = 12,
) -> TransformPrior:
    """Return the prior whose transform is the `model`, or is learned from the `sample`.

    Learning starts from the DCT of patches of `patch_size`, and takes `n_iter` steps. Both are
    ignored if there is a `model`.
    """
    if model is not None:
        return TransformPrior(model)
    return replace(fit_dct(sample, patch_size), n_iter=n_iter).fit(sample)
