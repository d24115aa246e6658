"""The two halves of denoising: fitting a small plan to a sample, and applying it to a block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.types import Array, Shape
from ..priors.prior import Prior, Sample
from .noise.conditioning import Conditioned, Conditioner
from .spots import restore_spots

_FLUX_WINDOW = 45


@dataclass(frozen=True)
class Plan:
    """All that is needed to denoise any block of the slices that it was fitted to."""

    conditioner: Conditioner
    prior: Prior
    keeps_flux: bool

    @classmethod
    def fit(
        cls,
        blocks: list[Array],
        conditioner: Conditioner,
        fit_prior: Callable[[Sample], Prior],
        *,
        shape: Shape,
        spacing: tuple[float, ...],
        seed: int,
        keeps_flux: bool,
    ) -> Plan:
        conditioned = [conditioner.forward(block) for block in blocks]
        # Lone missing pixels are filled well enough to learn from; areas are not.
        gaps = [_areas(np.logical_and.reduce(c.untouched)) for c in conditioned]
        sample = Sample(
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
        return cls(conditioner, fit_prior(sample), keeps_flux)

    def apply(self, block: Array, origin: Shape) -> Array:
        """Denoise, in place, a double-precision block (components, *axes) at `origin`."""
        conditioned = self.conditioner.forward(block)
        if conditioned.untouched.all():
            return block
        residual = self._residual(block, conditioned, origin)
        scales = conditioned.scales.reshape(-1, *[1] * (block.ndim - 1))

        def subtract(run: slice) -> None:
            own, untouched = (
                self.conditioner.backward(residual[:, run]),
                conditioned.untouched[:, run],
            )
            own[untouched] = 0
            if self.keeps_flux:
                own -= _local_mean(own, ~untouched)
            block[:, run] -= own * scales

        self.conditioner.in_runs(subtract, block[0])
        return block

    def _residual(self, block: Array, conditioned: Conditioned, origin: Shape) -> Array:
        denoised = self.prior(conditioned.values, conditioned.variance, origin)
        if self.keeps_flux and min(block.shape[-2:]) > 16:
            denoised = restore_spots(conditioned.values, denoised, conditioned.variance)
        return np.asarray(conditioned.values - denoised)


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
