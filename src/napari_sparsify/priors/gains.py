"""The shrinkage rules, for any transform.

Each takes the coefficients' energies, which it overwrites, and their noise's variance.
"""

from collections.abc import Callable

import numpy as np

from ..core.types import Array

Gains = Callable[[Array, Array | float], Array]


def hard_threshold(deviations: float) -> Gains:
    return lambda energy, noise: np.greater(
        energy, deviations**2 * noise, out=energy, casting="unsafe"
    )


def wiener(share: float) -> Gains:
    """For a pilot's energies. With a `share` of the noise under 1, it allows for its losses."""
    return lambda energy, noise: np.divide(energy, energy + np.float32(share) * noise, out=energy)


def garrote(energy: Array, noise: Array | float) -> Array:
    """max(1 - noise / energy, 0). It is continuous, so an iteration can settle."""
    np.maximum(energy, noise, out=energy)
    return np.asarray(np.subtract(1, np.divide(noise, energy, out=energy), out=energy))
