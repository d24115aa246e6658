"""What every prior is, and the sample that it is fitted to.

A *block* is a rectangular part of an image or volume. Its *components* are filtered together: there
are three for colour, and otherwise one. Its values are *conditioned*: the noise has been made
white, and they are roughly in units of its standard deviation.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.patches import sample_patches
from ..core.types import Array, Shape
from ..models.learning import patch_shape
from ..models.model import Model


class Prior(ABC):
    """Removes white noise from an image, block by block."""

    @property
    @abstractmethod
    def models(self) -> tuple[Model, ...]:
        """The models that the prior uses. The model of patches, if there is one, comes first."""

    @abstractmethod
    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        """Return a denoised copy of the real block `noisy` (components, *axes).

        `variance` has the same shape, and is the noise's variance at each pixel. `origin` is the
        position of the block's first pixel in the whole image.
        """

    @property
    @abstractmethod
    def halo(self) -> Shape:
        """The margin around a block, in pixels along each axis, that affects it noticeably."""


@dataclass(frozen=True)
class Sample:
    """The data that a prior is fitted to.

    Attributes
    ----------
    images
        Blocks of the image's first component, after its noise was made white. They are NaN where
        there is nothing to learn from.
    variances
        The noise's variance at each pixel of each block.
    shape
        The shape of the whole image or volume, without its components.
    spacing
        The relative distance between pixels along each axis.
    is_gaussian
        Whether the noise was white and of one level before it was conditioned.
    rng
        The source of all random choices in fitting.
    """

    images: list[Array]
    variances: list[Array]
    shape: Shape
    spacing: tuple[float, ...]
    is_gaussian: bool
    rng: np.random.Generator

    def patches(self, patch: Shape, count: int, *, keep_means: bool = False) -> Array:
        """Draw up to `count` random patches, as the rows of (patches, pixels in a patch).

        Each is in units of its noise's standard deviation, and has its mean subtracted. With
        `keep_means`, the low end of `value_range` is subtracted instead. They hold no NaN, so
        there may be none. Each call draws other places, and the rows are not shuffled.
        """
        # With one seed, the images and the variances are drawn at the same places.
        seed = self.rng.integers(2**63)
        fits = [all(np.greater_equal(image.shape, patch)) for image in self.images]
        if not any(fits):
            return np.empty((0, math.prod(patch)), np.float32)

        def draw(blocks: list[Array]) -> Array:
            blocks = [block for block, fit in zip(blocks, fits, strict=True) if fit]
            return sample_patches(blocks, patch, count, np.random.default_rng(seed))

        rows = draw(self.images)
        # Subtracting the means in place, from a matrix product, takes half of `centre_rows`'s time.
        averaging = np.full((rows.shape[1], 1), 1 / rows.shape[1], rows.dtype)
        rows -= self.value_range[0] if keep_means else rows @ averaging
        if self.is_gaussian:
            rows /= np.sqrt(max(np.nanmax(v, initial=1e-4) for v in self.variances))
        else:
            rows /= np.sqrt(draw(self.variances).mean(axis=1, keepdims=True))
        return rows

    @property
    def value_range(self) -> tuple[float, float]:
        """The lowest and highest value, widened so that low <= 0 and high >= low + 1."""
        low = min(float(np.nanmin(image, initial=0)) for image in self.images)
        return low, max(float(np.nanmax(image, initial=low + 1)) for image in self.images)

    @property
    def grey_level(self) -> float:
        """One step of an 8-bit scale over the image's range, in units of the noise."""
        low, high = self.value_range
        return (high - low) / 255

    def patch(self, side: int, cube: int, chosen: int | Sequence[int] | None = None) -> Shape:
        """Return the shape of a patch that fits the image: the user's `chosen` size, or a default.

        The default in 2D is a square of `side` pixels. With more axes it is a cube of `cube`
        pixels a side, shortened along axes whose pixels are further apart. If the first axis
        loses two pixels or more, the others gain one.
        """
        shape = self.shape
        if chosen is not None:
            return patch_shape(chosen, shape)
        if len(shape) == 2:
            return tuple(min(side, size) for size in shape)
        stretch = np.array(self.spacing) / min(self.spacing)
        sides = np.minimum(np.maximum(np.round(cube / np.sqrt(stretch)), 2), shape).astype(int)
        if sides[0] < cube - 1:
            sides[1:] = np.minimum(sides[1:] + 1, shape[1:])
        return tuple(sides.tolist())
