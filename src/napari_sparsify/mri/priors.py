"""The priors of the solver's loop. Each call removes a little of the aliasing and the noise.

A `Prior` takes complex images (sets, frames, *shape), the standard deviation `sigma` of what is to
be removed, the step's number, and the model learned so far. It returns new images and the model.
The solver's threshold is that `sigma`. It is in the images' units, in which the zero-filled image
peaks at 1. The *sets* are those of the coil sensitivity maps: usually one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.algebra import from_parts, to_parts
from ..core.errors import InputError
from ..core.patches import dct_matrix
from ..core.runtime import parallel_map
from ..core.types import Array, Shape
from ..models.model import Model
from ..papers.transform_learning import threshold_step
from ..priors.gains import garrote
from ..priors.groups import Grouping, filter_groups
from ..priors.shrinkage import Shrinker, shrinking_all

Prior: TypeAlias = Callable[[Array, float, int, Model | None], tuple[Array, Model | None]]
# A user's denoiser takes a complex image and the standard deviation of the noise to remove.
Denoiser: TypeAlias = Callable[[Array, float], Array]

_LEARNING_PATCHES = 4000
# The threshold in learning, in units of `sigma`. It is above the one in shrinking, so that the
# transform does not learn the aliasing.
_LEARNING_THRESHOLD = 1.5
# The garrote's threshold on the energy of a coefficient, in units of `sigma` squared.
COEFFICIENT_THRESHOLD = 0.6
# Each is a patch's side, the number of patches in a group, and the radius of the search. In a
# plane, 50% more patches would add 0.03 dB, and take 50% more time.
_GROUPS_IN_PLANE = (5, 16, 6)
_GROUPS_IN_VOLUME = (3, 24, 3)
# How many principal components of the frames `filter_similar` filters.
_GROUPED_COMPONENTS = 4


def _stride(ndim: int) -> int:
    """Return half a patch's side. No finer stride is needed, since the grid moves at every step."""
    return 3 if ndim <= 2 else 2


def _origin(step: int, ndim: int) -> Shape:
    """Return the offset of the patches' grid at this `step`. It cycles through every shift."""
    stride = _stride(ndim)
    return tuple(step + (step // stride**axis if axis else 0) for axis in reversed(range(ndim)))


def cosines_for(shape: Shape, kind: str) -> Model:
    """Return the DCT of patches for images of `shape`, as the first model for `shrink_patches`.

    If `kind` is "dct" it stays fixed, and otherwise learning starts from it.
    """
    patch = tuple(min(2 * _stride(len(shape)), size) for size in shape)
    return Model.of(kind, dct_matrix(patch), patch, mean_removed=False)


def shrink_patches(
    images: Array, sigma: float, step: int, model: Model | None
) -> tuple[Array, Model]:
    """Shrink half-overlapping patches of `images` in the `model`'s transform. This is a `Prior`.

    Real and imaginary parts are shrunk separately, and wrap around at their edges. Unless the model
    is the fixed DCT, every second step first learns it further on the first image's real part.
    """
    assert model is not None
    patch = model.patch_shape
    parts = to_parts(images).reshape(-1, *images.shape[2:])
    if step % 2 and model.kind != "dct":
        model = _learned_further(model, parts[0], sigma, np.random.default_rng(step))
    matrix, stride = model.matrix.astype(np.float32), _stride(len(patch))
    shrink = Shrinker(matrix, matrix.T, patch, min(stride, *patch))
    shifts = np.remainder(_origin(step, len(patch)), stride)
    before = np.maximum(np.subtract(patch, stride), 0) + shifts
    padded = np.pad(parts, [(0, 0), *zip(before, patch - shifts, strict=True)], "wrap")
    variance = np.array(COEFFICIENT_THRESHOLD * sigma**2, np.float32)
    shrunk = np.stack(
        list(parallel_map(lambda a: shrink(a, variance, shrinking_all(garrote)), padded))
    )
    inside = map(slice, before, before + parts.shape[1:])
    return from_parts(shrunk[:, *inside]).reshape(images.shape), model


def _learned_further(model: Model, image: Array, sigma: float, rng: np.random.Generator) -> Model:
    """Take one step of transform learning, (P2), on random patches of a real `image`."""
    windows = sliding_window_view(image, model.patch_shape)
    corners = [rng.integers(n, size=_LEARNING_PATCHES) for n in windows.shape[: image.ndim]]
    patches = windows[tuple(corners)].reshape(_LEARNING_PATCHES, -1)
    transform = threshold_step(model.matrix, patches, _LEARNING_THRESHOLD * sigma)
    return replace(model, matrices=transform[None])


def filter_similar(images: Array, sigma: float, step: int) -> Array:
    """Return complex `images` (sets, frames, *shape) filtered in groups of similar patches.

    Only the strongest principal components of all their real and imaginary parts are filtered.
    Those share their groups and filters. `sigma` and `step` are as for a `Prior`.
    """
    shape = images.shape[2:]
    side, count, radius = _GROUPS_IN_VOLUME if len(shape) > 2 else _GROUPS_IN_PLANE
    patch = tuple(min(side, size) for size in shape)
    rows = to_parts(images).reshape(-1, math.prod(shape))
    strongest = np.linalg.eigh(rows @ rows.T)[1].T[::-1][:_GROUPED_COMPONENTS]
    components = (strongest @ rows).reshape(-1, *shape)
    noise = np.broadcast_to(np.float32(math.prod(patch) * sigma**2), (1, *shape))
    grouping = Grouping(patch, size=count, step=patch, radius=(radius,) * len(shape))
    origin = _origin(step, len(shape))
    (filtered,), _ = filter_groups(components[None], None, components[0], noise, grouping, origin)
    rows += strongest.T @ (filtered - components).reshape(len(components), -1)
    return from_parts(rows).reshape(images.shape)


def as_prior(function: Denoiser) -> Prior:
    """Make a `Prior` of a user's denoiser, and check what that returns.

    `function` is called for each set, with a series (frames, *shape) or a single image (*shape).
    """

    def prior(images: Array, sigma: float, step: int, model: Model | None) -> tuple[Array, None]:
        given = images[:, 0] if images.shape[1] == 1 else images
        denoised = np.array([function(image, sigma) for image in given], np.complex64)
        if denoised.shape != given.shape or not np.isfinite(denoised).all():
            raise InputError(f"prior must return a finite image of shape {given.shape[1:]}.")
        return denoised.reshape(images.shape), None

    return prior
