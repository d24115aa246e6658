"""The plan for a series, whose noise may last over frames, or have a fixed pattern."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.algebra import row_energy, unit_rows
from ..core.runtime import portion
from ..core.types import Array, Shape
from ..noise.lags import persistence, shaped_along
from ..priors.series import SeriesPrior
from .conditioning import Conditioned
from .plan import Plan
from .restoring import lost_signal

# A series has many more pixels than one frame in which noise may stand out by chance.
_CLEAR_IN_A_FRAME = (5.0, 6.0)


@dataclass(frozen=True)
class SeriesPlan(Plan):
    """Its blocks are (components, frames, *axes)."""

    prior: SeriesPrior

    def _residual(self, block: Array, conditioned: Conditioned, origin: Shape) -> Array:
        values, variance = self._whitened(conditioned)
        fixed = self._fixed_share(block)
        with portion(0.95):
            residual = values - self.prior(values, variance, origin, fixed)
        pattern = np.float32(0) if fixed is None else fixed
        variance *= self.caution
        with portion(0.04):
            residual -= lost_signal(residual, variance * (1 + pattern), clear=_CLEAR_IN_A_FRAME)
        with portion(0.01):
            in_mean = variance.mean(axis=1) * (pattern + 1 / block.shape[1])
            mean = residual.mean(axis=1)
            residual -= lost_signal(mean, in_mean, values.mean(axis=1) - mean)[:, None]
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
        return shaped_along(conditioned.values, self._lags, -0.5), conditioned.variance

    def _coloured(self, white: Array, conditioned: Conditioned) -> Array:
        return shaped_along(super()._coloured(white, conditioned), self._lags, 0.5)

    def _fixed_share(self, block: Array) -> Array | None:
        profiles = self.conditioner.profiles
        if all(profile.fixed is None for profile in profiles):
            return None
        means = self.conditioner.grid.on_grid(np.nan_to_num(block.mean(axis=1)))
        shares = [profile.fixed_share(mean) for profile, mean in zip(profiles, means, strict=True)]
        return np.asarray(np.mean(shares, 0) / persistence(self._lags, block.shape[1]), np.float32)
