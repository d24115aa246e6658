"""The shrinkage rules, for any transform.

A rule takes the coefficients' energies (their squared magnitudes) and the variance of their noise.
It returns a gain from 0 to 1 for each coefficient. For speed, the gains overwrite the energies.
"""

from collections.abc import Callable

import numpy as np

from ..core.types import Array

Gains = Callable[[Array, Array | float], Array]


def hard_threshold(threshold: float) -> Gains:
    """Return the rule that keeps only what exceeds `threshold` standard deviations of the noise."""
    return lambda energy, noise: np.greater(
        energy, threshold**2 * noise, out=energy, casting="unsafe"
    )


def wiener(share: float) -> Gains:
    """Return the Wiener rule, energy / (energy + `share` * noise), for a pilot's energies.

    The pilot is an earlier estimate. A `share` under 1 allows for the signal that it has lost.
    """
    return lambda energy, noise: np.divide(energy, energy + np.float32(share) * noise, out=energy)


def garrote(energy: Array, noise: Array | float) -> Array:
    """Return the gains of the non-negative garrote, max(1 - noise / energy, 0).

    Unlike a hard threshold it is continuous, so an iteration that uses it can settle.
    """
    np.maximum(energy, noise, out=energy)
    return np.asarray(np.subtract(1, np.divide(noise, energy, out=energy), out=energy))
