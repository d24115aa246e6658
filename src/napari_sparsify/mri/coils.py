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

_MOST_VIRTUAL_COILS = 16
# Compression keeps this many coils, and more until it loses only `_LOST_ENERGY` of the energy.
_FEWEST_VIRTUAL_COILS = 8
_LOST_ENERGY = 2e-4
# Singular values above this share of the largest are signal. With a lower share the maps get noisy,
# and with a higher one they miss signal.
_LEAST_SINGULAR = 0.015
# The second set of maps fades in as its eigenvalue rises through this range.
_SECOND_EIGENVALUES = (0.6, 0.9)
# That set is kept if this share of the image's energy lies where it has faded in fully.
_LEAST_FOLDED = 0.01
# Maps are computed on a grid of at most this side, and then interpolated.
_MAP_GRID = 48
# A volume gets maps for planes this far apart along x, and for at most `_MOST_PLANES`.
_PLANE_STEP = 2
_MOST_PLANES = 32
# A `Receiver` is estimated from this many slices or frames, and about this many samples of each.
_SAMPLED_PARTS = 8
_SAMPLES_OF_A_PART = 2**15


@dataclass(frozen=True)
class Receiver:
    """The properties of the coil array that all slices and frames of a scan share.

    Attributes
    ----------
    covariance
        The (coils, coils) covariance of the noise, up to scale, or None to take it as white.
    direction
        The phase reference (coils,). Each map's phase is set so that its inner product with this
        vector is real.
    noisy_coils
        The indices of the coils that were found to have far more noise than the others.
    """

    covariance: Array | None
    direction: Array
    noisy_coils: tuple[int, ...] = ()

    @classmethod
    def of(cls, scan: Scan) -> Receiver:
        """Estimate the receiver from a few of the `scan`'s slices and frames.

        The covariance is that of the noise scans. Without those, only noisy coils are allowed for.
        """
        if scan.coils == 1:
            return cls(None, np.ones(1, np.complex64))
        indices = sample_indices(scan.batch_shape, _SAMPLED_PARTS)
        parts, radii = zip(*(_subsample(scan, index) for index in indices), strict=True)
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


def _subsample(scan: Scan, index: Shape) -> tuple[Array, Array]:
    """Return a subset (coils, samples) of one batch `index`, and each sample's radius.

    The radius is the distance from the centre of k-space in cycles a pixel. All central samples are
    kept.
    """
    mask = scan.part(scan.mask, index)[0]
    places = (
        (np.argwhere(mask) / mask.shape - 0.5) if scan.trajectory is None else scan.points(index)[0]
    )
    radius = np.linalg.norm(places, axis=1)
    kept = (np.arange(len(radius)) % (len(radius) // _SAMPLES_OF_A_PART + 1) == 0) | (radius < 0.04)
    return load(scan.part(scan.data, index))[:, mask][:, kept], radius[kept]


def virtual_coils(frames: Sequence[Array], noise_covariance: Array | None) -> tuple[Array, Array]:
    """Find fewer, virtual coils with independent, equal noise and nearly all the signal.

    Each of the `frames` is (coils, samples). Without a `noise_covariance` (coils, coils), the noise
    is taken to be white. Returns the matrix (virtual coils, coils) that compresses samples, and the
    matrix (coils, virtual coils) that expands them again.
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
    basis = vectors[:, : min(max(needed, _FEWEST_VIRTUAL_COILS), _MOST_VIRTUAL_COILS)]
    return single(basis.conj().T @ whitening), single(np.linalg.solve(whitening, basis))


def normalised(maps: Array) -> Array:
    """Scale `maps` (sets, coils, ...) to length 1 over the coils. Empty pixels stay empty."""
    return np.asarray(maps / np.maximum(root_sum_of_squares(maps, 1)[:, None], 1e-6))


def espirit_maps(calibration: Calibration, shape: Shape, direction: Array) -> Array:
    """Estimate coil sensitivity maps (sets, coils, *shape) from a `calibration`, by ESPIRiT.

    The first set has a real inner product with `direction` (coils,). It covers the whole image, so
    that it cuts no holes. A second set is added where the body folds over in a 2D scan. The first
    set has length 1 over the coils at each pixel. The second is orthogonal to it, and fades to 0
    where nothing folds.
    """
    if len(shape) == 2:
        return _plane_maps(calibration, shape, direction)
    step = max(_PLANE_STEP, -(-shape[2] // _MOST_PLANES))
    spans = [slice(at, min(at + step, shape[2])) for at in range(0, shape[2], step)]
    planes = parallel_map(
        lambda s: _plane_maps(calibration.plane(s), shape[:2], direction)[0], spans
    )
    middles = [(span.start + span.stop - 1) / 2 for span in spans]
    weights = [np.interp(range(shape[2]), middles, indicator) for indicator in np.eye(len(spans))]
    return normalised((np.stack(list(planes), axis=-1) @ np.array(weights, np.complex64))[None])


def _plane_maps(calibration: Calibration, shape: Shape, direction: Array) -> Array:
    """Return one or two sets of maps (sets, coils, *shape) for a plane, as `espirit_maps` does."""
    grid = tuple(min(_MAP_GRID, size) for size in shape)
    values, vectors = np.linalg.eigh(_pixel_operators(calibration, grid))
    checkpoint()
    block = calibration.blocks[0] * calibration.mask
    brightness = energy(root_sum_of_squares(_to_grid(block, grid))) + 1e-30
    first = normalised(_upsample(_with_smooth_phase(vectors[..., -1], direction), shape)[None])[0]
    fade = np.interp(values[..., -2], _SECOND_EIGENVALUES, (0, 1))
    if np.average(values[..., -2] > _SECOND_EIGENVALUES[1], weights=brightness) < _LEAST_FOLDED:
        return np.asarray(first[None])
    second_vectors = (vectors[..., -2] * np.sqrt(fade)[..., None]).reshape(-1, len(block))
    second_direction = np.linalg.eigh(gram_matrix(second_vectors))[1][:, -1]
    second = _upsample(_with_smooth_phase(vectors[..., -2], second_direction), shape)
    second -= first * (first.conj() * second).sum(axis=0)
    return np.stack([first, normalised(second[None])[0] * _upsample(fade[..., None], shape).real])


def _fourier_matrix(positions: int, frequencies: int) -> Array:
    """exp(-2 pi i k r) for centred positions r (rows) and centred frequencies k (columns)."""
    places = (np.arange(positions) - positions // 2) / positions
    return np.exp(-2j * np.pi * np.outer(places, np.arange(frequencies) - frequencies // 2))


def _to_grid(kspace: Array, grid: Shape) -> Array:
    """Transform the last two axes of centred `kspace` to images of shape `grid`, unnormalised."""
    rows, columns = (
        _fourier_matrix(n, size).conj() for n, size in zip(grid, kspace.shape[-2:], strict=True)
    )
    return np.asarray(rows @ kspace @ columns.T)


def _pixel_operators(calibration: Calibration, grid: Shape) -> Array:
    """Return the projection on the calibration's signal space, as (*grid, coils, coils).

    Each pixel's eigenvectors with an eigenvalue near 1 are its coil sensitivities.
    """
    coils, (high, wide) = calibration.blocks.shape[1], calibration.kernel
    rows = calibration.rows((high, wide))
    # The Gram matrix gives the right singular vectors in a third of an SVD's time.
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
    return np.asarray(_to_grid(lags, grid).transpose(2, 3, 0, 1) / (high * wide))


def _with_smooth_phase(vectors: Array, direction: Array) -> Array:
    """Give eigenvectors (y, x, coils) the phase that makes their product with `direction` real."""
    return vectors * unit_phase(vectors.conj() @ direction)[..., None]


def _upsample(coarse: Array, shape: Shape) -> Array:
    """Interpolate `coarse` (y, x, coils) to (coils, *shape), linearly and periodically."""

    def weights(size: int, known: int) -> Array:
        """The matrix (size, known) that interpolates one axis, with the centres aligned."""
        places = (np.arange(size) - size // 2) * known / size + known // 2
        apart = (places[:, None] - np.arange(known) + known / 2) % known - known / 2
        return np.asarray(np.maximum(1 - np.abs(apart), 0).astype(np.float32))

    rows, columns = map(weights, shape, coarse.shape)
    return np.asarray(rows @ np.moveaxis(coarse, -1, 0).astype(np.complex64, order="C") @ columns.T)
