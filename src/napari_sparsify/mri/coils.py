"""Coil arrays: noise whitening, compression and ESPIRiT sensitivity maps (Uecker et al. 2014)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg

from ..core.algebra import double, energy, gram_matrix, single
from ..core.runtime import checkpoint
from ..core.types import Array, Shape
from .fourier import centre_span, root_sum_of_squares, unit_phase

MAX_VIRTUAL_COILS = 16
LEAST_CALIBRATION = 8
CALIBRATION = 28
_MAP_GRID = 48


def virtual_coils(samples: Array, noise_covariance: Array | None) -> tuple[Array, Array]:
    """Matrices to and from fewer coils with independent, equal noise and nearly all the signal."""
    coils = len(samples)
    whitening = np.eye(coils)
    if noise_covariance is not None and (power := np.trace(noise_covariance).real / coils) > 0:
        # The small ridge keeps a dead coil from being amplified.
        factor = np.linalg.cholesky(noise_covariance / power + 1e-4 * np.eye(coils))
        whitening = np.linalg.inv(factor)
    gram = whitening @ gram_matrix(double(samples.T)) @ whitening.conj().T
    strengths, vectors = (part[..., ::-1] for part in np.linalg.eigh(gram))
    needed = np.searchsorted(np.cumsum(strengths) / strengths.sum(), 1 - 2e-4) + 1
    basis = vectors[:, : min(max(needed, 8), MAX_VIRTUAL_COILS)]
    return single(basis.conj().T @ whitening), single(np.linalg.solve(whitening, basis))


def calibration_shape(mask: Array, most: int = CALIBRATION) -> tuple[int, int]:
    """The fully sampled block around the centre that holds the most kernels."""
    best, rows, columns = (0, 0), *mask.shape
    for height in range(1, min(most, rows) + 1):
        band = mask[centre_span(rows, height)]
        widths = range(min(most, columns), 0, -1)
        width = next((w for w in widths if band[:, centre_span(columns, w)].all()), 0)
        if min(height, width) * height * width >= min(best) * best[0] * best[1]:
            best = (height, width)
    return best


def espirit_maps(calibration: Array, shape: Shape) -> Array:
    """Maps (sets, coils, y, x) from central k-space (coils, y, x).

    The first set covers the whole image, so it cuts no holes. A second is added where the body
    folds over.
    """
    kernel = tuple(min(6, size // 2) for size in calibration.shape[1:])
    grid = tuple(min(_MAP_GRID, size) for size in shape)
    values, vectors = np.linalg.eigh(_pixel_operators(calibration, kernel, grid))
    checkpoint()
    rows, columns = (
        _waves(n, size).conj() for n, size in zip(grid, calibration.shape[1:], strict=True)
    )
    brightness = energy(root_sum_of_squares(rows @ calibration @ columns.T))
    first = _upsample(_aligned(vectors[..., -1], brightness), shape)
    first /= np.maximum(root_sum_of_squares(first), 1e-6)
    folded = np.clip((values[..., -2] - 0.6) / 0.3, 0, 1)
    if np.average(values[..., -2] > 0.9, weights=brightness) < 0.01:
        return first[None]
    second = _upsample(_aligned(vectors[..., -2], folded), shape)
    second -= first * (first.conj() * second).sum(axis=0)
    second *= _upsample(folded[..., None], shape).real / np.maximum(
        root_sum_of_squares(second), 1e-6
    )
    return np.stack([first, second])


def _waves(positions: int, frequencies: int) -> Array:
    """exp(-2 pi i k r) for centred positions r (rows) and centred frequencies k (columns)."""
    places = (np.arange(positions) - positions // 2) / positions
    return np.exp(-2j * np.pi * np.outer(places, np.arange(frequencies) - frequencies // 2))


def _pixel_operators(calibration: Array, kernel: Shape, grid: Shape) -> Array:
    """The projection on the calibration's signal space, as a coils x coils matrix at each pixel."""
    coils, (high, wide) = len(calibration), kernel
    windows = sliding_window_view(calibration, kernel, (1, 2)).transpose(1, 2, 0, 3, 4)
    _, singular, basis = linalg.svd(windows.reshape(-1, coils * high * wide), full_matrices=False)
    # The median singular value stands for the noise, which would otherwise fill the space.
    rank = np.count_nonzero(singular > max(0.015 * singular[0], 2 * np.median(singular)))
    signal = basis[: max(rank, min(high * wide, len(singular)))]
    projector = gram_matrix(signal).reshape(coils, high, wide, coils, high, wide)
    lags = np.zeros((coils, coils, 2 * high - 1, 2 * wide - 1), projector.dtype)
    for y, x in np.ndindex(high, wide):
        span = np.s_[..., high - 1 - y : 2 * high - 1 - y, wide - 1 - x : 2 * wide - 1 - x]
        lags[span] += projector[..., y, x].transpose(0, 3, 1, 2)
    rows, columns = (_waves(n, size).conj() for n, size in zip(grid, lags.shape[2:], strict=True))
    return np.asarray(np.asarray(rows @ lags @ columns.T).transpose(2, 3, 0, 1) / (high * wide))


def _aligned(vectors: Array, importance: Array) -> Array:
    """Give the eigenvectors (y, x, coils) a smooth phase: that of their commonest direction."""
    rows = (vectors * np.sqrt(importance)[..., None]).reshape(-1, vectors.shape[-1])
    reference = np.linalg.eigh(gram_matrix(rows))[1][:, -1]
    return vectors * unit_phase(vectors.conj() @ reference)[..., None]


def _upsample(coarse: Array, shape: Shape) -> Array:
    """Periodic linear interpolation from (y, x, coils) to (coils, *shape)."""

    def weights(size: int, known: int) -> Array:
        places = (np.arange(size) - size // 2) * known / size + known // 2
        apart = (places[:, None] - np.arange(known) + known / 2) % known - known / 2
        return np.asarray(np.maximum(1 - np.abs(apart), 0).astype(np.float32))

    rows, columns = map(weights, shape, coarse.shape)
    return np.asarray(rows @ np.moveaxis(coarse, -1, 0).astype(np.complex64, order="C") @ columns.T)
