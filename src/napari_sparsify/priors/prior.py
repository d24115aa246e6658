"""What every prior is, and the sample that it is fitted to."""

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
        """What it has learned; the model of patches, if it has one, comes first."""

    @abstractmethod
    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        """Filter real (components, *axes), whose first pixel is at `origin` in the whole image.

        `variance` is the noise's at each pixel.
        """

    @property
    @abstractmethod
    def halo(self) -> Shape:
        """How far beyond a block, along each axis, the input affects it noticeably."""


@dataclass(frozen=True)
class Sample:
    """What a prior may learn from: blocks of the first component, and their noise's variance."""

    images: list[Array]  # NaN where there is nothing to learn from
    variances: list[Array]
    # Of the whole image, and the relative distance between its pixels along each axis.
    shape: Shape
    spacing: tuple[float, ...]
    # Whether the noise was white and of one level before it was conditioned.
    is_gaussian: bool
    rng: np.random.Generator

    def patches(self, patch: Shape, count: int, *, keep_means: bool = False) -> Array:
        """Up to `count` patches at random places, one a row, each scaled to noise of 1."""
        seed = self.rng.integers(2**63)
        fits = [all(np.greater_equal(image.shape, patch)) for image in self.images]
        if not any(fits):
            return np.empty((0, math.prod(patch)), np.float32)

        def draw(blocks: list[Array]) -> Array:
            blocks = [block for block, fit in zip(blocks, fits, strict=True) if fit]
            return sample_patches(blocks, patch, count, np.random.default_rng(seed))

        rows = draw(self.images)
        # In place and by a product, this takes half the time of `centre_rows`.
        evenly = np.full((rows.shape[1], 1), 1 / rows.shape[1], rows.dtype)
        rows -= self.value_range[0] if keep_means else rows @ evenly
        if self.is_gaussian:
            rows /= np.sqrt(max(np.nanmax(v, initial=1e-4) for v in self.variances))
        else:
            rows /= np.sqrt(draw(self.variances).mean(axis=1, keepdims=True))
        return rows

    @property
    def value_range(self) -> tuple[float, float]:
        low = min(float(np.nanmin(image, initial=0)) for image in self.images)
        return low, max(float(np.nanmax(image, initial=low + 1)) for image in self.images)

    @property
    def grey_level(self) -> float:
        """One step of an 8-bit scale over the image's range, in units of the noise."""
        low, high = self.value_range
        return (high - low) / 255

    def patch(self, side: int, cube: int, chosen: int | Sequence[int] | None = None) -> Shape:
        """The `chosen` patch; else a square, or a cube that is shallower where planes are apart."""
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
