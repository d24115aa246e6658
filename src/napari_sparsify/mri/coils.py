"""Coil arrays: noise whitening, compression and ESPIRiT sensitivity maps (Uecker et al. 2014)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.algebra import double, energy, gram_matrix, root_mean_square, single, unit_phase
from ..core.arrays import load
from ..core.runtime import checkpoint, parallel_map
from ..core.slices import sample_indices
from ..core.types import Array, Shape
from .calibration import Calibration
from .fourier import root_sum_of_squares
from .scan import Scan
from .screening import coil_variances

MAX_VIRTUAL_COILS = 16
# Compression keeps this many coils, and more until it loses only this share of the energy.
_FEWEST_VIRTUAL_COILS, _LOST_ENERGY = 8, 2e-4
# Of the largest singular value. Lower, and the maps get noise; higher, and they miss signal.
_LEAST_SINGULAR = 0.015
# The second set of maps fades in between these eigenvalues, if this share of the light passes.
_FOLDING, _LEAST_FOLDED = (0.6, 0.9), 0.01
_MAP_GRID = 48
# A volume gets maps for planes this far apart along x, and for at most so many.
_PLANE_STEP = 2
_MOST_PLANES = 32
_SAMPLED_PARTS = 8
_SAMPLES_OF_A_PART = 2**15


@dataclass(frozen=True)
class Receiver:
    """What all of a scan's parts share: the coils' noise, and a phase reference.

    Every map's phase is set so that the coils' sum along `direction` is real.
    """

    covariance: Array | None
    direction: Array
    noisy_coils: tuple[int, ...] = ()

    @classmethod
    def of(cls, scan: Scan) -> Receiver:
        if scan.coils == 1:
            return cls(None, np.ones(1, np.complex64))
        indices = sample_indices(scan.batch_shape, _SAMPLED_PARTS)
        parts, radii = zip(*(_some_samples(scan, index) for index in indices), strict=True)
        samples = double(np.nan_to_num(np.concatenate(parts, axis=1), posinf=0, neginf=0))
        if not samples.any():
            return cls(None, np.ones(scan.coils, np.complex64))
        samples /= root_mean_square(samples)
        covariance, variances = scan.noise_covariance, np.ones(scan.coils)
        if (
            covariance is None
            and (variances := coil_variances(samples, np.concatenate(radii))).max() > 1
        ):
            covariance = np.diag(variances)
        direction = np.linalg.eigh(gram_matrix(samples.T / np.sqrt(variances)))[1][:, -1]
        direction *= unit_phase(direction).conj()[np.abs(direction).argmax()]
        return cls(covariance, single(direction), tuple(np.flatnonzero(variances > 1).tolist()))


def _some_samples(scan: Scan, index: Shape) -> tuple[Array, Array]:
    """(coils, samples), with all of the centre's, and their distances from it."""
    mask = scan.part(scan.mask, index)[0]
    places = (
        (np.argwhere(mask) / mask.shape - 0.5) if scan.trajectory is None else scan.points(index)[0]
    )
    radius = np.linalg.norm(places, axis=1)
    kept = (np.arange(len(radius)) % (len(radius) // _SAMPLES_OF_A_PART + 1) == 0) | (radius < 0.04)
    return load(scan.part(scan.data, index))[:, mask][:, kept], radius[kept]


def virtual_coils(frames: Sequence[Array], noise_covariance: Array | None) -> tuple[Array, Array]:
    """Matrices to and from fewer coils with independent, equal noise and nearly all the signal.

    Each frame is (coils, samples).
    """
    coils = len(frames[0])
    whitening = np.eye(coils)
    if noise_covariance is not None and (power := np.median(noise_covariance.diagonal().real)) > 0:
        # The small ridge keeps a dead coil from being amplified.
        factor = np.linalg.cholesky(noise_covariance / power + 1e-4 * np.eye(coils))
        whitening = np.linalg.inv(factor)
    gram = whitening @ sum(gram_matrix(double(f.T)) for f in frames) @ whitening.conj().T
    strengths, vectors = (part[..., ::-1] for part in np.linalg.eigh(gram))
    needed = np.searchsorted(np.cumsum(strengths) / strengths.sum(), 1 - _LOST_ENERGY) + 1
    basis = vectors[:, : min(max(needed, _FEWEST_VIRTUAL_COILS), MAX_VIRTUAL_COILS)]
    return single(basis.conj().T @ whitening), single(np.linalg.solve(whitening, basis))


def normalised(maps: Array) -> Array:
    """(sets, coils, ...) with vectors of length 1, but where they are empty."""
    return np.asarray(maps / np.maximum(root_sum_of_squares(maps, 1)[:, None], 1e-6))


def espirit_maps(calibration: Calibration, shape: Shape, direction: Array) -> Array:
    """Maps (sets, coils, *shape) whose first set has a real sum along `direction`.

    That set covers the whole image, so it cuts no holes. A second is added where the body folds
    over in a plane.
    """
    if len(shape) == 2:
        return _plane_maps(calibration, shape, direction)
    step = max(_PLANE_STEP, -(-shape[2] // _MOST_PLANES))
    spans = [slice(at, min(at + step, shape[2])) for at in range(0, shape[2], step)]
    planes = parallel_map(
        lambda s: _plane_maps(calibration.plane(s), shape[:2], direction)[0], spans
    )
    middles = [(span.start + span.stop - 1) / 2 for span in spans]
    weights = [np.interp(range(shape[2]), middles, own) for own in np.eye(len(spans))]
    return normalised((np.stack(list(planes), axis=-1) @ np.array(weights, np.complex64))[None])


def _plane_maps(calibration: Calibration, shape: Shape, direction: Array) -> Array:
    grid = tuple(min(_MAP_GRID, size) for size in shape)
    values, vectors = np.linalg.eigh(_pixel_operators(calibration, grid))
    checkpoint()
    block = calibration.blocks[0] * calibration.mask
    rows, columns = (
        _fourier_matrix(n, size).conj() for n, size in zip(grid, block.shape[1:], strict=True)
    )
    brightness = energy(root_sum_of_squares(rows @ block @ columns.T)) + 1e-30
    first = normalised(_upsample(_aligned(vectors[..., -1], direction), shape)[None])[0]
    folded = np.interp(values[..., -2], _FOLDING, (0, 1))
    if np.average(values[..., -2] > _FOLDING[1], weights=brightness) < _LEAST_FOLDED:
        return np.asarray(first[None])
    others = (vectors[..., -2] * np.sqrt(folded)[..., None]).reshape(-1, len(block))
    commonest = np.linalg.eigh(gram_matrix(others))[1][:, -1]
    second = _upsample(_aligned(vectors[..., -2], commonest), shape)
    second -= first * (first.conj() * second).sum(axis=0)
    return np.stack([first, normalised(second[None])[0] * _upsample(folded[..., None], shape).real])


def _fourier_matrix(positions: int, frequencies: int) -> Array:
    """exp(-2 pi i k r) for centred positions r (rows) and centred frequencies k (columns)."""
    places = (np.arange(positions) - positions // 2) / positions
    return np.exp(-2j * np.pi * np.outer(places, np.arange(frequencies) - frequencies // 2))


def _pixel_operators(calibration: Calibration, grid: Shape) -> Array:
    """The projection on the calibration's signal space, as a coils x coils matrix at each pixel."""
    coils, (high, wide) = calibration.blocks.shape[1], calibration.kernel
    rows = calibration.rows((high, wide))
    # The right singular vectors, at a third of an SVD's time.
    squares, vectors = np.linalg.eigh(gram_matrix(rows))
    singular, basis = np.sqrt(np.abs(squares[::-1][: len(rows)])), vectors.T[::-1]
    # The median singular value stands for the noise, which would otherwise fill the space.
    rank = np.count_nonzero(singular > max(_LEAST_SINGULAR * singular[0], 2 * np.median(singular)))
    signal = basis[: max(rank, min(high * wide, len(singular)))]
    projector = gram_matrix(signal).reshape(coils, high, wide, coils, high, wide)
    lags = np.zeros((coils, coils, 2 * high - 1, 2 * wide - 1), projector.dtype)
    for y, x in np.ndindex(high, wide):
        span = np.s_[..., high - 1 - y : 2 * high - 1 - y, wide - 1 - x : 2 * wide - 1 - x]
        lags[span] += projector[..., y, x].transpose(0, 3, 1, 2)
    rows, columns = (
        _fourier_matrix(n, size).conj() for n, size in zip(grid, lags.shape[2:], strict=True)
    )
    return np.asarray(np.asarray(rows @ lags @ columns.T).transpose(2, 3, 0, 1) / (high * wide))


def _aligned(vectors: Array, direction: Array) -> Array:
    """Give the eigenvectors (y, x, coils) a smooth phase."""
    return vectors * unit_phase(vectors.conj() @ direction)[..., None]


def _upsample(coarse: Array, shape: Shape) -> Array:
    """Periodic linear interpolation from (y, x, coils) to (coils, *shape)."""

    def weights(size: int, known: int) -> Array:
        places = (np.arange(size) - size // 2) * known / size + known // 2
        apart = (places[:, None] - np.arange(known) + known / 2) % known - known / 2
        return np.asarray(np.maximum(1 - np.abs(apart), 0).astype(np.float32))

    rows, columns = map(weights, shape, coarse.shape)
    return np.asarray(rows @ np.moveaxis(coarse, -1, 0).astype(np.complex64, order="C") @ columns.T)
