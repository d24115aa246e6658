"""Time-interleaved series, whose frames take every R-th line of k-space in turn, as in TSENSE."""

from collections.abc import Sequence

import numpy as np

from ..core.runtime import parallel_map, portion
from ..core.types import Array
from .calibration import is_regular
from .encoding import Encoding, GridSampler, Sampler, combine_coils

# The most frames after which the sampling pattern is expected to repeat.
_LONGEST_CYCLE = 16
# How many of a series's first frames `share_one_mask` looks at.
_COMPARED_FRAMES = 12
# Beyond this acceleration along one axis, ordinary coils cannot separate the aliased copies well.
_UNFOLDED_BY_COILS = 3.5


def share_one_mask(samplers: Sequence[Sampler]) -> bool:
    """True if the first frames sample the same positions, but for a few dropped as spikes.

    It is True for a single frame.
    """
    first, *others = (sampler.frequencies for sampler in samplers[:_COMPARED_FRAMES])
    return all(np.isin(first, other).sum() > 0.98 * len(first) for other in others)


def interleaves(samplers: Sequence[Sampler]) -> bool:
    """True if the frames sample a regular Cartesian lattice, and not all the same one.

    The aliasing of each frame then consists of exact copies of the image.
    """
    usual = sorted(samplers, key=lambda sampler: len(sampler.weights))[len(samplers) // 2]
    return (
        isinstance(usual, GridSampler) and not share_one_mask(samplers) and is_regular(usual.mask)
    )


def stays_folded(encoding: Encoding) -> bool:
    """True if the frames are interleaved, and too undersampled for the coils alone to unfold."""
    unfolded = min(_UNFOLDED_BY_COILS, encoding.coils - 0.5)
    return encoding.acceleration > unfolded and interleaves(encoding.samplers)


def view_shared(encoding: Encoding, samples: Array, weights: Array) -> Array:
    """Return images (sets, frames, *shape) in which each frame borrows its neighbours' lines.

    `samples` (coils, samples) are Cartesian, and count by their `weights` (samples,).
    """
    frames = np.arange(len(encoding.samplers))
    # A neighbour's share falls linearly over one cycle of R frames. The next cycle has a tiny
    # share, which only matters for samples that the nearer frames lack.
    apart = np.abs(frames[:, None] - frames) / encoding.acceleration
    return _pooled(encoding, samples, weights, np.maximum(1 - apart, 1e-3) * (apart < 2))


def time_averaged(encoding: Encoding, samples: Array) -> Array:
    """Return the image (sets, 1, *shape) of the time average of Cartesian `samples`.

    Those are (coils, samples). Each position in k-space is averaged over the frames that have it.
    """
    return _pooled(encoding, samples, encoding.weights, np.ones((1, len(encoding.samplers))))


def _pooled(encoding: Encoding, samples: Array, weights: Array, shares: Array) -> Array:
    """Return images (sets, rows, *shape) of the frames' mean k-space, for each row of `shares`.

    `shares` (rows, frames) weight the frames. The coils are combined with the first frame's maps.
    """
    whole = GridSampler(np.ones(encoding.shape, bool))
    # For each of a sampler's `frequencies`, this gives its place among the samples of `whole`.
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


def phase_drift(samplers: Sequence[Sampler], measured: Sequence[Array]) -> Array:
    """Estimate the drift of the frames' global phase, which would put ghosts in their time average.

    `measured` has each frame's (coils, samples). A smooth curve is fitted to the phase differences
    between frames that sample the same lines. Returns a complex number of magnitude 1 for each
    frame, by which to divide it. They are all 1 if the sampling pattern does not repeat.
    """
    count = len(samplers)

    def shared(first: int, second: int) -> tuple[Array, Array]:
        """Return both frames' samples (coils, common) at the positions that both have."""
        places = (samplers[first].frequencies, samplers[second].frequencies)
        _, in_first, in_second = np.intersect1d(*places, assume_unique=True, return_indices=True)
        return measured[first][:, in_first], measured[second][:, in_second]

    # The cycle is the first lag at which a frame repeats over 90% of the first frame's samples.
    lags = range(1, min(_LONGEST_CYCLE + 1, count))
    cycle = next((n for n in lags if 10 * shared(0, n)[0].size > 9 * measured[0].size), None)
    if cycle is None:
        return np.ones(count, np.complex64)
    products = np.array([np.vdot(*shared(n, n + cycle)) for n in range(count - cycle)])
    weights = np.sqrt(np.abs(products) / (np.abs(products).mean() or 1))
    frames = np.eye(count)
    # The upper rows fit the differences over one cycle, and the lower ones penalise curvature.
    system = np.vstack(
        [weights[:, None] * (frames[cycle:] - frames[:-cycle]), cycle**2 * np.diff(frames, 2, 0)]
    )
    angles = np.linalg.lstsq(system, np.r_[weights * np.angle(products), np.zeros(count - 2)])[0]
    return np.asarray(np.exp(1j * angles), np.complex64)
