"""The default and fast denoisers: a transform learned from the image, then groups of patches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.algebra import row_energy
from ..core.patches import dct_matrix
from ..core.runtime import Snapshot, portion, publish, steps
from ..core.types import Array, Shape
from ..models.groups import Grouping
from ..models.learning import patch_shape
from ..models.model import Model
from ..models.transforms import threshold_step
from .plan import Training
from .pyramid import coarser, merge
from .rounds import filter_in_rounds
from .shrinkage import Shrinker

_COARSE_SCALES = 2
_LEARNING_BATCH = 3000


@dataclass(frozen=True)
class Tuning:
    """What suits one kind of noise."""

    # Patches with less energy than this, over the noise's, are not learned from.
    least_energy: float
    threshold: float
    coarse_side: int
    coarse_reach: float
    trust_in_transform: float


# A microscope's noise has long tails, which a transform would learn from faint patches, and its
# images are smooth, which favours the coarse scales. Whitening is never exact, so correlated
# noise needs a margin.
_TUNINGS = {
    "even": Tuning(1.3, 2.7, 6, 1.0, 0.25),
    "uneven": Tuning(3.0, 2.7, 8, 1.2, 0.4),
    "correlated": Tuning(3.0, 3.0, 8, 1.2, 0.9),
}


def default_patch(training: Training, side: int, cube: int) -> Shape:
    """A square, or a cube made shallower where the planes are few or far apart."""
    shape = training.shape
    if len(shape) == 2:
        return tuple(min(side, size) for size in shape)
    stretch = np.array(training.spacing) / min(training.spacing)
    sides = np.minimum(np.maximum(np.round(cube / np.sqrt(stretch)), 2), shape).astype(int)
    if sides[0] < cube - 1:
        sides[1:] = np.minimum(sides[1:] + 1, shape[1:])
    return tuple(sides.tolist())


def chosen_patch(
    training: Training, size: int | Sequence[int] | None, side: int, cube: int
) -> Shape:
    return (
        default_patch(training, side, cube) if size is None else patch_shape(size, training.shape)
    )


def learn_orthonormal(training: Training, patch: Shape, n_iter: int) -> Model:
    """(P2) by thresholding, on the patches that clearly hold more than noise."""
    transform = dct_matrix(patch)
    patches = training.patches(patch, 4 * _LEARNING_BATCH)
    energies = row_energy(patches) / patches.shape[1]
    patches = patches[energies > _TUNINGS[training.noise_kind].least_energy]
    if len(patches) >= 4 * patches.shape[1]:
        batches = np.array_split(patches, -(-len(patches) // _LEARNING_BATCH))
        for step in steps(range(n_iter)):
            transform = threshold_step(transform, batches[step % len(batches)], 3.0)
            publish(Snapshot(Model.of("orthonormal", transform, patch)))
    return Model.of("orthonormal", transform, patch)


class TransformFilter:
    """Hard thresholding, then Wiener filtering guided by it, at three scales."""

    def __init__(self, model: Model, noise_kind: str, stride: int = 1) -> None:
        self.model, self.tuning = model, _TUNINGS[noise_kind]
        patch = model.patch_shape
        self.halo: Shape = (
            *(2 * side for side in patch[:-2]),
            *(max(32, 2 * s) for s in patch[-2:]),
        )
        self._fine = Shrinker(model.matrix, patch, stride)
        coarse = tuple(min(side, self.tuning.coarse_side) for side in patch)
        self._coarse = Shrinker(dct_matrix(coarse), coarse, stride)

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        parts = steps(range(len(noisy)))
        return np.stack([self._denoise(noisy[part], variance[part], 0) for part in parts])

    def _denoise(self, noisy: Array, variance: Array, level: int) -> Array:
        shrinker = self._coarse if level else self._fine
        with portion(0.3):
            pilot = shrinker.threshold(noisy, variance, self.tuning.threshold)
        with portion(0.45):
            denoised = shrinker.wiener(noisy, pilot, variance)
        room = all(np.greater_equal(noisy.shape[-2:], np.multiply(shrinker.patch[-2:], 2)))
        if level == _COARSE_SCALES or not room:
            return denoised
        with portion(0.25):
            coarse = self._denoise(*coarser(noisy, variance), level + 1)
        return merge(denoised, coarse, self.tuning.coarse_reach)


@dataclass(frozen=True)
class NonlocalFilter:
    """Groups of similar patches, started from the transform's estimate."""

    first: TransformFilter
    grouping: Grouping

    @property
    def model(self) -> Model:
        return self.first.model

    @property
    def halo(self) -> Shape:
        return self.first.halo

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        with portion(0.1):
            pilot = self.first(noisy, variance, origin)
        with portion(0.9):
            grouped = filter_in_rounds(noisy, pilot, variance, self.grouping, origin)
        # At edges the groups are right. Where both nearly agree, the area is smooth: there the
        # coarse scales have averaged more pixels than a group holds, and a blend beats either.
        change = pilot - grouped
        apart = ndimage.uniform_filter(change**2 / variance, 9, axes=(-2, -1))
        return np.asarray(
            grouped + self.first.tuning.trust_in_transform * np.exp(-apart / 0.03) * change
        )


def fit_dct(training: Training, patch_size: int | Sequence[int] | None = None) -> TransformFilter:
    patch = chosen_patch(training, patch_size, 8, 5)
    return TransformFilter(Model.of("dct", dct_matrix(patch), patch), training.noise_kind)


def fit_orthonormal(
    training: Training,
    model: Model | None = None,
    patch_size: int | Sequence[int] | None = None,
    n_iter: int = 12,
) -> TransformFilter:
    patch = chosen_patch(training, patch_size, 8, 5)
    return TransformFilter(model or learn_orthonormal(training, patch, n_iter), training.noise_kind)


def fit_nonlocal(
    training: Training, model: Model | None = None, patch_size: int | Sequence[int] | None = None
) -> NonlocalFilter:
    patch = chosen_patch(training, patch_size, 8, 6)
    model = model or learn_orthonormal(training, patch, 8)
    first = TransformFilter(model, training.noise_kind, stride=min(2, *model.patch_shape))
    energies = row_energy(training.patches(default_patch(training, 8, 4), 4000)) / 64
    # The fainter the detail, the more pixels it takes to tell which patches are alike.
    detail = float(np.minimum(energies, 30).mean()) - 1 if len(energies) else 0.0
    side = 9 if detail < 0.3 else 7 if detail < 1.1 else 6
    group_patch = default_patch(training, side, 4)
    step = tuple(min(side, 8) for side in group_patch)
    radius = (16, 16) if len(step) == 2 else (4, 5, 5)
    return NonlocalFilter(first, Grouping(group_patch, 32, step, radius))
