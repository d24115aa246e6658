"""The plan for a series, whose noise may last over frames, or change in level between them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.algebra import row_energy, unit_rows
from ..core.runtime import portion
from ..core.types import Array, Shape
from ..priors.series import SeriesPrior
from .events import lost_events
from .noise.conditioning import Conditioned
from .noise.lasting import frame_levels, persistence, shaped_along
from .plan import Plan

# Frames whose noise variances differ by less than this factor have the same noise.
SAME_LEVEL = 1.5


@dataclass(frozen=True)
class SeriesPlan(Plan):
    """Its blocks are (components, frames, *axes).

    If it is `blind`, a frame that has other noise than most gets its own level. "Most" is the
    block's frames; or where the level changes along the series, what `usual_level` stands for.
    """

    prior: SeriesPrior
    blind: bool = False
    usual_level: float | None = None

    def _residual(self, block: Array, conditioned: Conditioned, origin: Shape) -> Array:
        values, variance = self._whitened(conditioned)
        fixed = self._fixed_share(block)
        with portion(0.95):
            residual = values - self.prior(values, variance, origin, fixed)
        pattern = np.float32(0) if fixed is None else fixed
        with portion(0.04):
            residual -= lost_events(residual, variance * (1 + pattern))
        with portion(0.01):
            in_mean = variance.mean(axis=1) * (pattern + 1 / block.shape[1])
            residual -= lost_events(residual.mean(axis=1), in_mean)[:, None]
        return shaped_along(residual, self._lags, 0.5)

    def atoms(self, block: Array) -> Array:
        """What is learned along a block of one tile: (atoms, frames), with their length 1.

        An atom of a colour or complex series has a part for each component; this is its largest.
        """
        atoms = self.prior.subspace.atoms(*self._whitened(self.conditioner.forward(block)))
        largest = atoms[np.arange(len(atoms)), row_energy(atoms).argmax(axis=1)]
        return unit_rows(shaped_along(largest, self._lags, 0.5) if len(atoms) else largest)

    @property
    def _lags(self) -> tuple[float, ...]:
        return max((profile.lags for profile in self.conditioner.profiles), key=len)

    def _whitened(self, conditioned: Conditioned) -> tuple[Array, Array]:
        """Values whose noise is new in each frame, and its variance."""
        variance = conditioned.variance
        if self.blind:
            variance *= self._levels(conditioned).reshape(-1, *[1] * (variance.ndim - 2))
        return shaped_along(conditioned.values, self._lags, -0.5), variance

    def _fixed_share(self, block: Array) -> Array | None:
        profiles = self.conditioner.profiles
        if all(profile.fixed is None for profile in profiles):
            return None
        means = np.nan_to_num(block.mean(axis=1))
        shares = [profile.fixed_share(mean) for profile, mean in zip(profiles, means, strict=True)]
        return np.asarray(np.mean(shares, 0) / persistence(self._lags, block.shape[1]), np.float32)

    def _levels(self, conditioned: Conditioned) -> Array:
        levels = frame_levels(conditioned.values, conditioned.variance, conditioned.untouched)
        if np.isnan(levels).all():
            return np.ones(len(levels), np.float32)
        levels /= self.usual_level or np.nanmedian(levels)
        odd = np.abs(np.log(levels)) > np.log(SAME_LEVEL if self.usual_level is None else 1)
        return np.where(odd, levels, 1).astype(np.float32)
