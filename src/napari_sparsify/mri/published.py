"""TLMRI (P4) and DLMRI, as published. Images are scaled so that the zero-filled one peaks at 1."""

import math
from collections.abc import Callable

import numpy as np
from scipy import fft

from ..core.algebra import double, energy, single, squared_norm
from ..core.patches import add_patches, bands, dct_matrix, gather_patches, sample_patches
from ..core.runtime import Snapshot, parallel_map, portion, publish, steps
from ..core.types import Array, Region
from ..models.learning import run_learner
from ..models.model import Model
from ..models.problem import STARTS, LearningProblem
from ..models.synthesis import matching_pursuit
from ..models.transforms import closed_form_update
from .encoding import Encoding, GridSampler
from .solver import Solution

PATCH = (6, 6)
_PIXELS = math.prod(PATCH)


def _wrapped(image: Array) -> Array:
    return np.pad(image, [(0, side - 1) for side in PATCH], "wrap")


def _sum_over_patches(
    image: Array, function: Callable[[Array], tuple[Array, Array | float]]
) -> tuple[Array, Array]:
    """Apply `function` to all patches (columns), wrapping round the edges.

    Returns its first values added up in their places, and the sum of its second values.
    """
    padded = _wrapped(image)
    pieces = bands(image.shape, PATCH, 1, 3000)

    def run(piece: tuple[Region, Region]) -> tuple[Array, Array | float]:
        columns, tally = function(gather_patches(padded[piece[1]], PATCH))
        return add_patches(columns, padded[piece[1]].shape, PATCH), tally

    total, tallies = np.zeros_like(padded), []
    for (_, pixels), (band, tally) in zip(pieces, parallel_map(run, pieces), strict=True):
        total[pixels] += band
        tallies.append(tally)
    rows, columns = image.shape
    total[: PATCH[0] - 1] += total[rows:]
    total[:, : PATCH[1] - 1] += total[:, columns:]
    return total[:rows, :columns], double(np.array(tallies)).sum(axis=0)


def patch_gram(image: Array) -> Array:
    """Y Y^H of all wrapped patches, which is the image's autocorrelation at their offsets."""
    lags = fft.ifft2(energy(fft.fft2(double(image))))
    y, x = np.indices(PATCH).reshape(2, -1)
    return np.asarray(lags[y[:, None] - y, x[:, None] - x])


def patch_response(transform: Array, shape: tuple[int, ...]) -> Array:
    """The spectrum of the circulant sum_j R_j^T W^H W R_j."""
    y, x = np.indices(PATCH).reshape(2, -1)
    kernel = np.zeros(shape, complex)
    np.add.at(kernel, (y[:, None] - y, x[:, None] - x), transform.conj().T @ transform)
    return np.asarray(fft.fft2(kernel).real, np.float32)


def _zero_filled(encoding: Encoding, samples: Array) -> Array:
    """(sets, y, x): these methods take one frame."""
    return encoding.adjoint(encoding.weights * samples)[:, 0]


def _fit_data(encoding: Encoding, samples: Array, images: Array) -> Array:
    """Put the measured samples back: exact for one coil on a grid, else by gradient steps."""
    exact = encoding.coils == 1 and isinstance(encoding.samplers[0], GridSampler)
    for _ in range(1 if exact else 4):
        images = images + _zero_filled(encoding, samples - encoding.forward(images[:, None]))
    return images


def solve_tlmri(
    encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator, n_iter: int = 35
) -> Solution:
    """(P4): sparse coding, the closed-form transform update and the image update, in turn.

    With nu = 1e6 the data outweigh the patches wherever they exist, so the image update divides
    by the patches' response in k-space and then restores the measured samples.
    """
    images = _zero_filled(encoding, samples)
    transform = dct_matrix(PATCH).astype(complex) / math.sqrt(2)
    history: dict[str, list[float]] = {"sparsification_error": [], "threshold": []}
    for threshold in steps(np.geomspace(0.7, 0.04 * strength, n_iter).tolist()):

        def code(
            columns: Array, matrix: Array, threshold: float = threshold
        ) -> tuple[Array, float]:
            coefficients = matrix @ columns
            energies = energy(coefficients)
            kept = energies >= threshold**2
            coefficients *= kept
            return coefficients, float(energies.sum() - np.vdot(energies, kept.astype(np.float32)))

        with portion(0.4):
            gram, correlation = (
                patch_gram(images[0]),
                _correlation(images[0], single(transform), code),
            )
        transform = closed_form_update(gram, 0.1 * images[0].size)(transform, correlation)
        matrix = single(transform)

        def synthesize(columns: Array, matrix: Array = matrix) -> tuple[Array, float]:
            codes, error = code(columns, matrix)
            return matrix.conj().T @ codes, error

        sums, errors = zip(*(_sum_over_patches(image, synthesize) for image in images), strict=True)
        estimate = fft.ifft2(fft.fft2(np.stack(sums)) / patch_response(transform, images.shape[1:]))
        images = _fit_data(encoding, samples, estimate)
        history["sparsification_error"].append(float(sum(errors)))
        history["threshold"].append(threshold)
        model = Model.of("square", transform, PATCH, mean_removed=False)
        publish(Snapshot(model, images[0], history))
    return Solution(images[:, None], model, history)


def _correlation(
    image: Array, matrix: Array, code: Callable[[Array, Array], tuple[Array, float]]
) -> Array:
    """Y X^H over all wrapped patches."""
    padded = _wrapped(image)

    def run(piece: tuple[Region, Region]) -> Array:
        columns = gather_patches(padded[piece[1]], PATCH)
        return double(columns @ code(columns, matrix)[0].conj().T)

    return np.asarray(sum(parallel_map(run, bands(image.shape, PATCH, 1, 3000))))


def solve_dlmri(
    encoding: Encoding, samples: Array, strength: float, rng: np.random.Generator, n_iter: int = 15
) -> Solution:
    """Ravishankar and Bresler (2011): learn a dictionary, code all patches, restore the data."""
    images = _zero_filled(encoding, samples)
    history: dict[str, list[float]] = {"sparsification_error": []}
    # At the published error throughout, the codes keep the aliasing and the image hardly moves.
    for error in steps(np.geomspace(0.023 * strength, 0.15, n_iter)[::-1].tolist()):
        with portion(0.5):
            patches = sample_patches([_wrapped(images[0])], PATCH, 200 * _PIXELS, rng)
            start = STARTS["klt"](patches, PATCH, _PIXELS, rng).conj()
            model = run_learner(
                "ksvd", LearningProblem(patches, start, 5, rng), PATCH, 20, mean_removed=False
            )
        atoms = single(model.matrix)

        def approximate(
            columns: Array, atoms: Array = atoms, error: float = error
        ) -> tuple[Array, float]:
            rows = np.ascontiguousarray(columns.T)
            rebuilt = matching_pursuit(atoms, rows, 10, _PIXELS * error**2) @ atoms
            return np.ascontiguousarray(rebuilt.T), squared_norm(rows - rebuilt)

        sums, errors = zip(
            *(_sum_over_patches(image, approximate) for image in images), strict=True
        )
        images = _fit_data(encoding, samples, np.stack(sums) / _PIXELS)
        history["sparsification_error"].append(float(sum(errors)))
        publish(Snapshot(model, images[0], history))
    return Solution(images[:, None], model, history)
