"""Series whose frames take turns at the lines of a regular lattice, as in TSENSE."""

from collections.abc import Sequence

import numpy as np

from ..core.runtime import parallel_map, portion
from ..core.types import Array
from .calibration import is_regular
from .encoding import Encoding, GridSampler, Sampler, combine_coils

# In frames: the longest cycle of patterns, and how many are compared with the first.
_LONGEST_CYCLE = 16
_COMPARED_FRAMES = 12
# The acceleration along one axis beyond which ordinary coils leave the copies in doubt.
_UNFOLDED_BY_COILS = 3.5


def are_alike(samplers: Sequence[Sampler]) -> bool:
    """Whether frames have the same samples, but for a few that were spikes."""
    first, *others = (sampler.frequencies for sampler in samplers[:_COMPARED_FRAMES])
    return all(np.isin(first, other).sum() > 0.98 * len(first) for other in others)


def interleaves(samplers: Sequence[Sampler]) -> bool:
    """Whether frames take turns on a regular lattice. Each then folds into exact copies."""
    usual = sorted(samplers, key=lambda sampler: len(sampler.weights))[len(samplers) // 2]
    return isinstance(usual, GridSampler) and not are_alike(samplers) and is_regular(usual.mask)


def stays_folded(encoding: Encoding) -> bool:
    """Whether it interleaves by more than coils can undo without help from other frames."""
    unfolded = min(_UNFOLDED_BY_COILS, encoding.coils - 0.5)
    return encoding.acceleration > unfolded and interleaves(encoding.samplers)


def view_shared(encoding: Encoding, samples: Array, weights: Array) -> Array:
    """Images (sets, frames, *shape) in which each frame borrows the lines of its neighbours."""
    frames = np.arange(len(encoding.samplers))
    apart = np.abs(frames[:, None] - frames) / encoding.acceleration
    return _pooled(encoding, samples, weights, np.maximum(1 - apart, 1e-3) * (apart < 2))


def time_averaged(encoding: Encoding, samples: Array) -> Array:
    """The image (sets, 1, *shape) of the mean of each sample over the frames that have it."""
    return _pooled(encoding, samples, encoding.weights, np.ones((1, len(encoding.samplers))))


def _pooled(encoding: Encoding, samples: Array, weights: Array, shares: Array) -> Array:
    """For each row of the frames' `shares`, the image of their weighted mean k-space."""
    whole = GridSampler(np.ones(encoding.shape, bool))
    order = np.argsort(whole.frequencies)

    def pooled(row: Array) -> Array:
        sums, total = np.zeros((len(samples), len(order)), np.complex64), np.zeros(len(order))
        for frame in np.flatnonzero(row).tolist():
            span, places = encoding.spans[frame], order[encoding.samplers[frame].frequencies]
            counts = weights[span] * float(row[frame])
            sums[:, places] += counts * samples[:, span]
            total[places] += counts
        mean = sums / np.maximum(total, 1e-9).astype(np.float32)
        return combine_coils(encoding.maps[0], whole.adjoint(mean))

    with portion(0):
        return np.stack(list(parallel_map(pooled, shares)), axis=1)


def drifted_phases(samplers: Sequence[Sampler], measured: Sequence[Array]) -> Array:
    """Each frame's phase as a unit number: a smooth curve through those between like frames.

    `measured` has each frame's (coils, samples). A drift would put ghosts into their time average.
    """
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
