"""A plan, which is the stages of conditioning and a filter, and how it denoises an image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.runtime import portion
from ..core.types import Array, Shape
from ..noise.blanks import dropped_rows, interpolate_rows
from ..noise.hot_pixels import mend_hot_pixels
from ..priors.prior import Prior
from ..priors.spot_recovery import lost_spots
from ..series.prior import SeriesPrior
from . import stages
from .conditioner import Conditioner
from .signal import FitStage, Signal

# No more than so many standard deviations of the noise are removed from a value. Where the noise is
# a billionth of the image, the filters' rounding errors would be larger.
_MOST_REMOVED = 30


@dataclass(frozen=True)
class Plan:
    """All that is needed to denoise the slices that it was fitted to.

    Attributes
    ----------
    conditioner
        The settings of the stages that make the noise white.
    prior
        The filter that removes the white noise.
    keeps_flux
        Whether each neighbourhood keeps its total intensity, and spots that the filter lost are put
        back. It is False for the papers' methods.
    """

    conditioner: Conditioner
    prior: Prior | SeriesPrior
    keeps_flux: bool

    @property
    def stages(self) -> list[FitStage]:
        """The stages of conditioning that denoising runs, in order."""
        return [fit for fit in stages.DENOISING if self.keeps_flux or fit is not stages.flux]

    @property
    def halo(self) -> Shape:
        """How far beyond a block the input matters, in pixels along each axis of a frame."""
        halo = self.conditioner.reach(self.prior.halo)
        return (*halo[:-2], *(math.ceil(side * self.conditioner.repeats) for side in halo[-2:]))

    @property
    def variance_factor(self) -> float:
        """The factor on the noise's variance when a spot is tested for significance.

        Lone photons pass that test more often than Gaussian noise. And a low strength must not make
        spots of the noise that it leaves.

        So it is 2 for the noise of single photons and otherwise 1, over the square of any strength
        below 1.
        """
        tails = 2 if any(profile.photon for profile in self.conditioner.profiles) else 1
        return tails / min(self.conditioner.strength or 1, 1) ** 2

    @property
    def is_mri_series(self) -> bool:
        """Whether the plan is for a series of MRI magnitudes or of complex values."""
        return isinstance(self.prior, SeriesPrior) and self.prior.is_mri

    def with_strength(self, strength: float) -> Plan:
        """Return the same plan with another factor on the noise's standard deviation."""
        return replace(self, conditioner=replace(self.conditioner, strength=strength))

    def mend(self, block: Array) -> Array:
        """Replace any hot pixels that are to go in a `block` (components, *axes), and return it.

        The block is changed in place.
        """
        for part, profile in zip(block, self.conditioner.profiles, strict=True):
            if profile.removes("hot_pixels") and self.conditioner.strength:
                mend_hot_pixels(part, profile)
        return block

    def apply(self, block: Array, origin: Shape, given: Array | None = None) -> Array:
        """Denoise an image or volume `block` (components, *axes) in place, and return it.

        The block is in the image's units, and its first pixel lies at `origin` in the whole slice.
        `given` is the user's map of the noise's standard deviation, in the block's shape.
        """
        assert isinstance(self.prior, Prior)
        signal = Signal(self.conditioner, self.mend(block), given).through(self.stages)
        if signal.untouched.all():
            return block
        origin = self.conditioner.place_on_grid(origin)
        denoised = self.prior(signal.values, signal.variance, origin)
        residual = signal.values - denoised
        if self.keeps_flux:
            with portion(0):
                residual -= lost_spots(residual, self.variance_factor * signal.variance, denoised)
        return subtracted(block, signal, residual, signal.variance)


def subtracted(block: Array, signal: Signal, residual: Array, variance: Array) -> Array:
    """Subtract what a filter removed from a `block` (components, *axes) in place, and return it.

    `residual` is the filter's input less its output, and `variance` is that of its noise. Both are
    in the shape and units of ``signal.values``. The residual goes back through the signal's stages,
    and the noise that those excluded is subtracted with it. Blank lines that are to go are then
    filled from the denoised rows.
    """
    conditioner = signal.conditioner
    most = _MOST_REMOVED * np.sqrt(variance)
    filled = [
        (part, dropped_rows(part, conditioner.series))
        for part, profile in zip(block, conditioner.profiles, strict=True)
        if profile.removes("blank_lines") and conditioner.strength
    ]
    block -= signal.inverse(np.clip(residual, -most, most), with_excluded=True)
    for part, rows in filled:
        interpolate_rows(part, rows)
    return block
