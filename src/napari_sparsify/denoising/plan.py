"""A plan, which is the stages of conditioning and a filter; and applying one to an image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.runtime import portion
from ..core.types import Array, Shape
from ..noise.blanks import dropped_rows, interpolate_rows
from ..noise.hot_pixels import mend_hot_pixels
from ..priors.prior import Prior
from ..priors.spot_recovery import lost_signal
from ..series.prior import SeriesPrior
from . import stages
from .conditioner import Conditioner
from .signal import FitStage, Signal

# In deviations of the noise. Where that is a billionth of the image, filters are lost in rounding.
_MOST_REMOVED = 30


@dataclass(frozen=True)
class Plan:
    """All that is needed to denoise the slices that it was fitted to.

    Unless it is one of the papers' methods, it `keeps_flux` and puts back the spots that it lost.
    """

    conditioner: Conditioner
    prior: Prior | SeriesPrior
    keeps_flux: bool

    @property
    def stages(self) -> list[FitStage]:
        return [fit for fit in stages.DENOISING if self.keeps_flux or fit is not stages.flux]

    @property
    def halo(self) -> Shape:
        """How far beyond a block the input matters, in pixels along each axis of a frame."""
        halo = self.conditioner.reach(self.prior.halo)
        return (*halo[:-2], *(math.ceil(side * self.conditioner.repeats) for side in halo[-2:]))

    @property
    def variance_factor(self) -> float:
        """For testing whether a spot is significant.

        Lone photons pass that test more often than Gaussian noise. And a low strength must not
        make spots of the noise that it leaves.
        """
        tails = 2 if any(profile.photon for profile in self.conditioner.profiles) else 1
        return tails / min(self.conditioner.strength or 1, 1) ** 2

    @property
    def is_mri_series(self) -> bool:
        return isinstance(self.prior, SeriesPrior) and self.prior.is_mri

    def with_strength(self, strength: float) -> Plan:
        return replace(self, conditioner=replace(self.conditioner, strength=strength))

    def mend(self, block: Array) -> Array:
        """Replace a block's hot pixels in place, if they are to be removed."""
        for part, profile in zip(block, self.conditioner.profiles, strict=True):
            if profile.removes("hot_pixels") and self.conditioner.strength:
                mend_hot_pixels(part, profile)
        return block

    def apply(self, block: Array, origin: Shape, given: Array | None = None) -> Array:
        """Denoise, in place, an image or volume (components, *axes) that lies at `origin`.

        `given` is the user's map of its noise's deviation.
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
                residual -= lost_signal(residual, self.variance_factor * signal.variance, denoised)
        return subtracted(block, signal, residual, signal.variance)


def subtracted(block: Array, signal: Signal, residual: Array, variance: Array) -> Array:
    """Take a white `residual`, whose noise has this `variance`, off the block in place.

    Blank lines that are to go are then filled from the denoised rows.
    """
    conditioner, most = signal.conditioner, _MOST_REMOVED * np.sqrt(variance)
    filled = [
        (part, dropped_rows(part, conditioner.series))
        for part, profile in zip(block, conditioner.profiles, strict=True)
        if profile.removes("blank_lines") and conditioner.strength
    ]
    block -= signal.inverse(np.clip(residual, -most, most), with_excluded=True)
    for part, rows in filled:
        interpolate_rows(part, rows)
    return block
