"""(P4) of Ravishankar and Bresler: compressed sensing MRI with a learned transform (TLMRI).

    min  sum_j ||W R_j x - a_j||^2  +  eta^2 sum_j ||a_j||_0  +  nu ||F_u x - y||^2  +  lambda Q(W)

R_j takes the j-th patch of the image x, wrapping round its edges, and F_u gives its measured
samples y. DLMRI, the baseline with a synthesis dictionary, is here too.

Images are complex, (sets of coil maps, rows, columns), and scaled so that the zero-filled one peaks
at 1. Models are learned from the first set. Patches are columns, (pixels, patches), and Y and X
hold all the patches R_j x and their codes a_j. F_u and y are hidden in a `DataStep`.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import fft

from ..core.algebra import double, energy, single, squared_norm
from ..core.patches import add_patches, bands, dct_matrix, gather_patches, sample_patches
from ..core.runtime import parallel_map, portion, steps
from ..core.types import Array, Region, Shape
from .ksvd import learn_ksvd, matching_pursuit
from .problem import STARTS, LearningProblem
from .transform_learning import closed_form_update

PATCH = (6, 6)
_PIXELS = math.prod(PATCH)
# lambda, for each pixel of the image.
_REGULARIZATION = 0.1
# DLMRI learns with so many iterations, patches and atoms in a code, and codes with more atoms.
_KSVD_ITERATIONS = 20
_KSVD_PATCHES = 200 * _PIXELS
_KSVD_SPARSITY = 5
_CODING_SPARSITY = 10
_PATCHES_AT_ONCE = 3000

# Puts the measured samples back into images. That is the data term as nu grows without bound.
DataStep: TypeAlias = Callable[[Array], Array]
# Takes patches (pixels, patches). Returns what is to be added in their places, in the same shape,
# and their summed sparsification error.
PatchStep: TypeAlias = Callable[[Array], tuple[Array, float]]


class Round(NamedTuple):
    """The state after a round: the `images`, the model's `matrix`, and its `error`.

    The matrix is the transform or dictionary (atoms, pixels). The error is the squared
    sparsification error, summed over all patches of the images that the round started with.
    """

    images: Array
    matrix: Array
    error: float


def tlmri(images: Array, restore_samples: DataStep, thresholds: Sequence[float]) -> Iterator[Round]:
    """Solve (P4) for the codes, W and x in turn, once for each of the `thresholds` eta.

    It starts from the zero-filled `images` and the DCT. eta is on a coefficient's magnitude. x is
    found in two steps: the first term is minimised, and then `restore_samples` fits the data.
    """
    transform = dct_matrix(PATCH).astype(complex) / math.sqrt(2)  # the scale that minimises Q
    for eta in steps(thresholds):
        with portion(0.4):
            correlation = _correlation(images[0], single(transform), eta)
        update = closed_form_update(patch_gram(images[0]), _REGULARIZATION * images[0].size)
        transform = update(transform, correlation)
        # The first term is least where (sum_j R_j^T W^H W R_j) x = sum_j R_j^T W^H a_j. That matrix
        # is circulant, so solving is a division in k-space.
        sums, error = _sum_over_patches(images, partial(_back_projected, single(transform), eta))
        response = patch_response(transform, images.shape[1:])
        images = restore_samples(fft.ifft2(fft.fft2(sums) / response))
        yield Round(images, transform, error)


def dlmri(
    images: Array, restore_samples: DataStep, errors: Sequence[float], rng: np.random.Generator
) -> Iterator[Round]:
    """Ravishankar and Bresler (2011): learn a dictionary by K-SVD, and code all patches with it.

    There is one round for each of the RMS coding `errors`, starting from the zero-filled `images`.
    """
    for allowed in steps(errors):
        with portion(0.5):
            patches = sample_patches([_wrapped(images[0])], PATCH, _KSVD_PATCHES, rng)
            start = STARTS["klt"](patches, PATCH, _PIXELS, rng).conj()
            learner = learn_ksvd(LearningProblem(patches, start, _KSVD_SPARSITY, rng))
            *_, learned = itertools.islice(learner, _KSVD_ITERATIONS)
        sums, error = _sum_over_patches(images, partial(_pursued, single(learned.matrix), allowed))
        images = restore_samples(sums / _PIXELS)
        yield Round(images, double(learned.matrix), error)


def patch_gram(image: Array) -> Array:
    """Y Y^H over all patches of one image, which is its autocorrelation at their offsets."""
    lags = fft.ifft2(energy(fft.fft2(double(image))))
    y, x = np.indices(PATCH).reshape(2, -1)
    return np.asarray(lags[y[:, None] - y, x[:, None] - x])


def patch_response(transform: Array, shape: Shape) -> Array:
    """The spectrum of sum_j R_j^T W^H W R_j for images of this `shape`, in the FFT's own order."""
    y, x = np.indices(PATCH).reshape(2, -1)
    kernel = np.zeros(shape, complex)
    np.add.at(kernel, (y[:, None] - y, x[:, None] - x), transform.conj().T @ transform)
    return np.asarray(fft.fft2(kernel).real, np.float32)


def _sparse_codes(transform: Array, eta: float, patches: Array) -> tuple[Array, float]:
    """The a_j, which are the W R_j x thresholded at `eta`, and the energy that they leave out."""
    coefficients = transform @ patches
    energies = energy(coefficients)
    kept = energies >= eta**2
    coefficients *= kept
    return coefficients, float(energies.sum() - np.vdot(energies, kept.astype(np.float32)))


def _back_projected(transform: Array, eta: float, patches: Array) -> tuple[Array, float]:
    """The `PatchStep` of TLMRI: W^H a_j."""
    codes, error = _sparse_codes(transform, eta, patches)
    return transform.conj().T @ codes, error


def _pursued(atoms: Array, allowed: float, patches: Array) -> tuple[Array, float]:
    """The `PatchStep` of DLMRI: each patch as a few `atoms` give it, to an `allowed` RMS error."""
    rows = np.ascontiguousarray(patches.T)
    rebuilt = matching_pursuit(atoms, rows, _CODING_SPARSITY, _PIXELS * allowed**2) @ atoms
    return np.ascontiguousarray(rebuilt.T), squared_norm(rows - rebuilt)


def _wrapped(image: Array) -> Array:
    """Pad an image periodically at its far edges, so that a patch starts at every pixel."""
    return np.pad(image, [(0, side - 1) for side in PATCH], "wrap")


def _bands(image: Array) -> list[Region]:
    """Regions of ``_wrapped(image)`` that together hold each of its patches once."""
    return [pixels for _, pixels in bands(image.shape, PATCH, 1, _PATCHES_AT_ONCE)]


def _correlation(image: Array, transform: Array, eta: float) -> Array:
    """Y X^H (pixels, pixels) over all patches of one image, with codes thresholded at `eta`."""
    padded = _wrapped(image)

    def in_band(pixels: Region) -> Array:
        patches = gather_patches(padded[pixels], PATCH)
        return double(patches @ _sparse_codes(transform, eta, patches)[0].conj().T)

    return np.asarray(sum(parallel_map(in_band, _bands(image))))


def _sum_over_patches(images: Array, step: PatchStep) -> tuple[Array, float]:
    """sum_j R_j^T step(R_j x) for each of the images, and the sum of the step's errors."""
    padded = np.stack([_wrapped(image) for image in images])
    parts = list(itertools.product(range(len(images)), _bands(images[0])))

    def in_band(part: tuple[int, Region]) -> tuple[Array, float]:
        band = padded[part[0]][part[1]]
        patches, error = step(gather_patches(band, PATCH))
        return add_patches(patches, band.shape, PATCH), error

    total, total_error = np.zeros_like(padded), 0.0
    for (number, pixels), (band, error) in zip(parts, parallel_map(in_band, parts), strict=True):
        total[number][pixels] += band
        total_error += error
    # What fell in the padding wraps round to the start.
    rows, columns = images.shape[1:]
    total[:, : PATCH[0] - 1] += total[:, rows:]
    total[:, :, : PATCH[1] - 1] += total[:, :, columns:]
    return total[:, :rows, :columns], total_error
