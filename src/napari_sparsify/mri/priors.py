"""The priors of the solver's loop. Each call removes a little of the aliasing and the noise.

A prior is a function of complex images (sets, frames, *shape), the deviation of what is to be
removed, the step's number and the model learned so far. It returns the images and the model.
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
from ..priors.shrinkage import Shrinker, of_all

Prior: TypeAlias = Callable[[Array, float, int, Model | None], tuple[Array, Model | None]]
# A user's: it takes a complex image and the deviation of the noise to remove.
Denoiser: TypeAlias = Callable[[Array, float], Array]

_LEARNING_PATCHES = 4000
# In deviations. Learning ignores more than shrinking removes, so that it does not learn aliasing.
_LEARNING_THRESHOLD = 1.5
# Of the variance: what is taken from each coefficient's energy.
SHRUNK_VARIANCE = 0.6
# A patch's side, a group's size, and the radius of the search. In a plane, half as many patches
# again would add 0.03 dB, for half as much time again.
_GROUPS_IN_PLANE = (5, 16, 6)
_GROUPS_IN_VOLUME = (3, 24, 3)
_GROUPED_PICTURES = 4


def _stride(ndim: int) -> int:
    """Half a patch. A grid that moves at every step needs no finer one."""
    return 3 if ndim <= 2 else 2


def _origin(step: int, ndim: int) -> Shape:
    """Moves the patches' grid at each step, through all the places that it can have."""
    stride = _stride(ndim)
    return tuple(step + (step // stride**axis if axis else 0) for axis in reversed(range(ndim)))


def cosines_for(shape: Shape, kind: str) -> Model:
    """The DCT that `shrink_patches` starts from. It learns from there if `kind` is not "dct"."""
    patch = tuple(min(2 * _stride(len(shape)), size) for size in shape)
    return Model.of(kind, dct_matrix(patch), patch, mean_removed=False)


def shrink_patches(
    images: Array, sigma: float, step: int, model: Model | None
) -> tuple[Array, Model]:
    """Shrinks half-overlapping patches of periodic images, and learns at every second step."""
    assert model is not None
    parts, patch = to_parts(images).reshape(-1, *images.shape[2:]), model.patch_shape
    if step % 2 and model.kind != "dct":
        model = _learned_further(model, parts[0], sigma, np.random.default_rng(step))
    matrix, stride = model.matrix.astype(np.float32), _stride(len(patch))
    shrink = Shrinker(matrix, matrix.T, patch, min(stride, *patch))
    shifts = np.remainder(_origin(step, len(patch)), stride)
    before = np.maximum(np.subtract(patch, stride), 0) + shifts
    padded = np.pad(parts, [(0, 0), *zip(before, patch - shifts, strict=True)], "wrap")
    variance = np.array(SHRUNK_VARIANCE * sigma**2, np.float32)
    shrunk = np.stack(list(parallel_map(lambda a: shrink(a, variance, of_all(garrote)), padded)))
    inside = map(slice, before, before + parts.shape[1:])
    return from_parts(shrunk[:, *inside]).reshape(images.shape), model


def _learned_further(model: Model, image: Array, sigma: float, rng: np.random.Generator) -> Model:
    """One step of (P2) on some of a real image's patches."""
    windows = sliding_window_view(image, model.patch_shape)
    corners = [rng.integers(n, size=_LEARNING_PATCHES) for n in windows.shape[: image.ndim]]
    patches = windows[tuple(corners)].reshape(_LEARNING_PATCHES, -1)
    transform = threshold_step(model.matrix, patches, _LEARNING_THRESHOLD * sigma)
    return replace(model, matrices=transform[None])


def filter_similar(images: Array, sigma: float, step: int) -> Array:
    """Filters groups of similar patches, in the few real pictures that most frames are made of.

    Those are principal components of the frames' real and imaginary parts. All share one filter.
    """
    shape = images.shape[2:]
    side, count, radius = _GROUPS_IN_VOLUME if len(shape) > 2 else _GROUPS_IN_PLANE
    patch = tuple(min(side, size) for size in shape)
    rows = to_parts(images).reshape(-1, math.prod(shape))
    strongest = np.linalg.eigh(rows @ rows.T)[1].T[::-1][:_GROUPED_PICTURES]
    pictures = (strongest @ rows).reshape(-1, *shape)
    noise = np.broadcast_to(np.float32(math.prod(patch) * sigma**2), (1, *shape))
    grouping = Grouping(patch, count, patch, (radius,) * len(shape))
    origin = _origin(step, len(shape))
    (filtered,), _ = filter_groups(pictures[None], None, pictures[0], noise, grouping, origin)
    rows += strongest.T @ (filtered - pictures).reshape(len(pictures), -1)
    return from_parts(rows).reshape(images.shape)


def as_prior(function: Denoiser) -> Prior:
    """A user's function, which gets a single image without its axis of frames."""

    def prior(images: Array, sigma: float, step: int, model: Model | None) -> tuple[Array, None]:
        given = images[:, 0] if images.shape[1] == 1 else images
        denoised = np.array([function(image, sigma) for image in given], np.complex64)
        if denoised.shape != given.shape or not np.isfinite(denoised).all():
            raise InputError(f"prior must return a finite image of shape {given.shape[1:]}.")
        return denoised.reshape(images.shape), None

    return prior
