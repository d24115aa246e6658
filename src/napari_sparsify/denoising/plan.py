"""The two halves of denoising: fitting a small plan to a sample, and applying it to a block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.patches import local_means
from ..core.runtime import portion
from ..core.types import Array, Shape
from ..priors.prior import BlockPrior, Sample
from .noise.conditioning import Conditioned, Conditioner
from .noise.rician import Floor
from .restoring import lost_signal

# In the image's pixels, but no fewer than so many of the filters' grid.
_FLUX_WINDOW, _FLUX_WINDOW_ON_GRID = 45, (13, 13)


@dataclass(frozen=True)
class Plan:
    """All that is needed to denoise any block of the slices that it was fitted to."""

    conditioner: Conditioner
    prior: BlockPrior
    keeps_flux: bool
    # Under each component of a magnitude image.
    floors: tuple[Floor, ...] = ()

    @classmethod
    def fit(
        cls,
        blocks: list[Array],
        conditioner: Conditioner,
        fit_prior: Callable[[Sample], BlockPrior],
        *,
        shape: Shape,
        spacing: tuple[float, ...],
        seed: int,
        keeps_flux: bool,
    ) -> Plan:
        conditioned = [conditioner.forward(block) for block in blocks]
        # Lone missing pixels are filled well enough to learn from; areas are not.
        gaps = [_areas(np.logical_and.reduce(c.gaps)) for c in conditioned]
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

    @property
    def halo(self) -> Shape:
        return self.conditioner.reach(self.prior.halo)

    @property
    def caution(self) -> float:
        """A factor on the variance, for telling what stands clear of the noise.

        Lone photons do so far more often than normal noise, and a low strength must not make
        spots of the noise that it leaves.
        """
        tails = 2 if any(profile.photon for profile in self.conditioner.profiles) else 1
        return tails / min(self.conditioner.strength or 1, 1) ** 2

    def apply(self, block: Array, origin: Shape) -> Array:
        """Denoise, in place, a double-precision block (components, *axes) at `origin`."""
        conditioned = self.conditioner.forward(block)
        if conditioned.untouched.all():
            return block
        residual = self._residual(block, conditioned, self.conditioner.place_on_grid(origin))
        window = tuple(
            max(n | 1, _FLUX_WINDOW) for n in self.conditioner.reach(_FLUX_WINDOW_ON_GRID)
        )

        def subtract(run: slice) -> None:
            untouched = conditioned.untouched[:, run]
            own = self.conditioner.backward(residual[:, run], block.shape)
            if conditioned.aside is not None:
                own += conditioned.aside[:, run]
            own[untouched] = 0
            if self.keeps_flux:
                own -= _local_mean(own, ~untouched, window)
            block[:, run] -= own * conditioned.scales
            for part, floor, kept in zip(block[:, run], self.floors, untouched, strict=False):
                np.copyto(part, floor.removed(part), where=~kept)

        self.conditioner.in_runs(subtract, block[0])
        return block

    def drawn_noise(self, block: Array, origin: Shape) -> Array:
        """Noise like the block's own, in its units. Each place in an image gets the same again."""
        conditioned = replace(self.conditioner, strength=1.0).forward(block)
        rng = np.random.default_rng(origin)
        signs = 2 * rng.integers(2, size=conditioned.values.shape, dtype=np.int8) - 1
        noise = self.conditioner.backward(self._coloured(signs, conditioned), block.shape)
        return np.asarray(np.where(conditioned.untouched, 0, noise) * conditioned.scales)

    def white_residual(
        self, block: Array, denoised: Array
    ) -> tuple[Array, Array, Callable[[Array], Array]]:
        """What the filters took, with white noise; its variance; and the way back for a part."""
        conditioner = replace(self.conditioner, strength=1.0)
        conditioned = conditioner.forward(block)
        if self.floors:
            denoised = np.stack(list(map(Floor.added, self.floors, denoised)))
        residual = (block - denoised) / conditioned.scales
        if conditioned.aside is not None and self.conditioner.strength:
            residual -= conditioned.aside
        residual = np.where(conditioned.untouched, 0, residual).astype(np.float32)

        def back(part: Array) -> Array:
            return np.asarray(conditioner.backward(part, block.shape) * conditioned.scales)

        return conditioner.whitened(residual), self._variance(conditioned), back

    def _variance(self, conditioned: Conditioned) -> Array:
        return conditioned.variance

    def _coloured(self, white: Array, conditioned: Conditioned) -> Array:
        return np.asarray(white * np.sqrt(self._variance(conditioned)))

    def _residual(self, block: Array, conditioned: Conditioned, origin: Shape) -> Array:
        denoised = self.prior(conditioned.values, conditioned.variance, origin)
        residual: Array = conditioned.values - denoised
        if self.keeps_flux:
            with portion(0):
                residual -= lost_signal(residual, self.caution * conditioned.variance, denoised)
        return residual


def _areas(mask: Array) -> Array:
    return ndimage.binary_opening(mask, np.ones((2,) * mask.ndim, bool)) if mask.any() else mask


def _local_mean(residual: Array, valid: Array, window: Shape) -> Array:
    """What the filter took from each neighbourhood's total, as weights that follow the data do."""

    def blur(image: Array) -> Array:
        return local_means(local_means(image, window), window)

    if valid.all():
        return blur(residual)
    return np.asarray(valid * blur(residual) / np.maximum(blur(valid.astype(np.float32)), 1e-3))
