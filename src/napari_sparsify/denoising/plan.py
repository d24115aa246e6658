"""The two halves of denoising: fitting a small plan to a sample, and applying it to a block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import ndimage

from ..core.algebra import centre_rows
from ..core.patches import sample_patches
from ..core.types import Array, Shape
from ..models.model import Model
from .conditioning import Conditioner
from .spots import restore_spots

_FLUX_WINDOW = 45


class Filter(Protocol):
    """Removes white noise of a known local variance from (components, *axes)."""

    @property
    def model(self) -> Model: ...

    @property
    def halo(self) -> Shape:
        """How far beyond a block, along each axis, the input affects it noticeably."""

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array: ...


@dataclass(frozen=True)
class Training:
    """What a method may learn from: conditioned samples of the first component."""

    images: list[Array]  # NaN where there is nothing to learn from
    variances: list[Array]
    shape: Shape
    spacing: tuple[float, ...]
    # "even" and white, "uneven" with intensity, or strongly "correlated".
    noise_kind: str
    rng: np.random.Generator

    def patches(self, patch: Shape, count: int, *, keep_means: bool = False) -> Array:
        """Up to `count` patches in random order, one a row, each scaled to noise of 1."""
        seed = self.rng.integers(2**63)
        fits = [all(np.greater_equal(image.shape, patch)) for image in self.images]

        def draw(blocks: list[Array]) -> Array:
            blocks = [block for block, fit in zip(blocks, fits, strict=True) if fit]
            return sample_patches(blocks, patch, count, np.random.default_rng(seed))

        rows = draw(self.images)
        rows = rows - np.float32(self.value_range[0]) if keep_means else centre_rows(rows)
        if self.noise_kind == "even":
            rows /= np.sqrt(max(np.nanmax(v, initial=1e-4) for v in self.variances))
        else:
            rows /= np.sqrt(draw(self.variances).mean(axis=1, keepdims=True))
        return rows[self.rng.permutation(len(rows))]

    @property
    def value_range(self) -> tuple[float, float]:
        low = min(float(np.nanmin(image, initial=0)) for image in self.images)
        return low, max(float(np.nanmax(image, initial=low + 1)) for image in self.images)

    @property
    def grey_level(self) -> float:
        """One step of an 8-bit scale over the image's range, in units of the noise."""
        low, high = self.value_range
        return (high - low) / 255


@dataclass(frozen=True)
class Plan:
    """All that is needed to denoise any block of the slices that it was fitted to."""

    conditioner: Conditioner
    filter: Filter
    keeps_flux: bool

    @classmethod
    def fit(
        cls,
        blocks: list[Array],
        conditioner: Conditioner,
        fit_filter: Callable[[Training], Filter],
        shape: Shape,
        spacing: tuple[float, ...],
        seed: int,
        keeps_flux: bool,
    ) -> Plan:
        conditioned = [conditioner.forward(block) for block in blocks]
        # Lone missing pixels are filled well enough to learn from; areas are not.
        gaps = [_areas(np.logical_and.reduce(c.untouched)) for c in conditioned]
        training = Training(
            [np.where(gap, np.nan, c.values[0]) for c, gap in zip(conditioned, gaps, strict=True)],
            [
                np.where(gap, np.nan, c.variance[0])
                for c, gap in zip(conditioned, gaps, strict=True)
            ],
            shape,
            spacing,
            conditioner.noise_kind,
            np.random.default_rng(seed),
        )
        return cls(conditioner, fit_filter(training), keeps_flux)

    def apply(self, block: Array, origin: Shape) -> Array:
        """Denoise a double-precision block (components, *axes) that starts at `origin`."""
        conditioned = self.conditioner.forward(block)
        if conditioned.untouched.all():
            return block
        denoised = self.filter(conditioned.values, conditioned.variance, origin)
        if self.keeps_flux and min(block.shape[-2:]) > 16:
            denoised = restore_spots(conditioned.values, denoised, conditioned.variance)
        residual = self.conditioner.backward(conditioned.values - denoised)
        residual[conditioned.untouched] = 0
        if self.keeps_flux:
            residual -= _local_mean(residual, ~conditioned.untouched)
        return np.asarray(
            block - residual * conditioned.scales.reshape(-1, *[1] * (block.ndim - 1))
        )


def _areas(mask: Array) -> Array:
    return ndimage.binary_opening(mask, np.ones((2,) * mask.ndim, bool)) if mask.any() else mask


def _local_mean(residual: Array, valid: Array) -> Array:
    """What the filter took from each neighbourhood's total, as weights that follow the data do."""

    def blur(image: Array) -> Array:
        for _ in range(2):
            image = ndimage.uniform_filter(image, _FLUX_WINDOW, axes=(-2, -1))
        return image

    if valid.all():
        return blur(residual)
    return np.asarray(valid * blur(residual) / np.maximum(blur(valid.astype(np.float32)), 1e-3))
