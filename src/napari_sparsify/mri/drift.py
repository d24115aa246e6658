"""The drift of an interleaved series's phase, which would put ghosts into its time average."""

from collections.abc import Sequence

import numpy as np

from ..core.types import Array
from .encoding import Sampler

# In frames: the longest cycle of patterns.
_LONGEST_CYCLE = 16


def drifted_phases(samplers: Sequence[Sampler], measured: Sequence[Array]) -> Array:
    """Each frame's phase as a unit number: a smooth curve through those between like frames."""
    count = len(samplers)

    def shared(first: int, second: int) -> tuple[Array, Array]:
        places = (samplers[first].frequencies, samplers[second].frequencies)
        _, own, other = np.intersect1d(*places, assume_unique=True, return_indices=True)
        return measured[first][:, own], measured[second][:, other]

    lags = range(1, min(_LONGEST_CYCLE + 1, count))
    cycle = next((n for n in lags if 10 * shared(0, n)[0].size > 9 * measured[0].size), None)
    if cycle is None:
        return np.ones(count, np.complex64)
    products = np.array([np.vdot(*shared(n, n + cycle)) for n in range(count - cycle)])
    weights = np.sqrt(np.abs(products) / (np.abs(products).mean() or 1))
    frames = np.eye(count)
    system = np.vstack(
        [weights[:, None] * (frames[cycle:] - frames[:-cycle]), cycle**2 * np.diff(frames, 2, 0)]
    )
    angles = np.linalg.lstsq(system, np.r_[weights * np.angle(products), np.zeros(count - 2)])[0]
    return np.asarray(np.exp(1j * angles), np.complex64)
