"""Reconstructing one 2D slice: scaling, coils, the solver, and combining the coils."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from ..core.algebra import root_mean_square, single
from ..core.arrays import load
from ..core.errors import InputError
from ..core.runtime import portion
from ..core.types import Array, Shape, Source
from .adaptive import Solution, solve_uncalibrated
from .coils import CALIBRATION, LEAST_CALIBRATION, calibration_shape, espirit_maps, virtual_coils
from .encoding import Encoding, GridSampler, Sampler, TrajectorySampler
from .fourier import resize, root_sum_of_squares, to_kspace, unit_phase
from .sampling import is_full

Solver = Callable[[Encoding, Array, float, np.random.Generator], Solution]


@dataclass(frozen=True)
class Slice:
    """K-space (coils, y, x) on the grid, or (coils, shots, samples) along `points`."""

    kspace: Source
    mask: Array
    shape: Shape
    points: tuple[Array, Array | None] | None = None
    calibration: Array | None = None
    maps: Array | None = None


def require_finite(samples: Array) -> None:
    if not np.isfinite(samples).all():
        raise InputError("Some acquired samples are NaN or infinite. Leave them out of the mask.")


def can_calibrate(mask: Array) -> bool:
    return min(calibration_shape(mask)) >= LEAST_CALIBRATION


def is_regular(mask: Array) -> bool:
    """Whether undersampling folds the image into exact copies, which sparsity cannot tell apart."""
    spread = np.abs(fft.fft2(mask))
    near = [np.minimum(np.arange(n), n - np.arange(n)) <= n // 32 + 1 for n in mask.shape]
    return bool(spread[~np.outer(*near)].max(initial=0) > 0.6 * spread[0, 0])


@dataclass(frozen=True)
class SliceReconstructor:
    solve: Solver
    strength: float
    seed: int
    noise_covariance: Array | None

    def __call__(self, part: Slice) -> tuple[Array, Solution | None]:
        """The complex image, and what the solver learned unless there was nothing to fill in."""
        measured = np.asarray(load(part.kspace))[:, part.mask]
        require_finite(measured)
        if (scale := root_mean_square(measured)) == 0:
            return np.zeros(part.shape, measured.dtype), None
        sampler: Sampler = (
            GridSampler(part.mask)
            if part.points is None
            else TrajectorySampler(part.points[0], part.shape, part.points[1])
        )
        start = sampler.adjoint(single(measured / scale) * sampler.weights)
        scale *= float(root_sum_of_squares(start).max())
        measured = single(measured / scale)
        rng = np.random.default_rng(self.seed)
        compress, expand = np.ones((2, 1, 1), np.complex64)
        maps = None
        if len(measured) > 1:
            compress, expand = virtual_coils(measured, self.noise_covariance)
            with portion(0.1, "Finding coil maps"):
                maps = self._maps(part, sampler, compress, compress @ measured)
        encoding, samples = Encoding(sampler, maps), compress @ measured
        solution = None
        if part.points is None and is_full(part.mask):
            images = encoding.adjoint(samples)
            coil_images = sampler.adjoint(measured)
        else:
            with portion(0.9 if maps is not None else 1, "Reconstructing"):
                solution = self.solve(encoding, samples, self.strength, rng)
            images = solution.images
            coil_images = np.tensordot(expand, encoding.coil_images(images), 1)
            coil_images = Encoding(sampler).consistent_coil_images(coil_images, measured)
        image = coil_images[0]
        if maps is not None:
            image = root_sum_of_squares(coil_images) * unit_phase(images[0])
        return image.astype(part.kspace.dtype) * scale, solution

    def _maps(self, part: Slice, sampler: Sampler, compress: Array, samples: Array) -> Array:
        if part.maps is not None:
            maps = np.einsum("vc,mcyx->mvyx", compress, single(part.maps / np.abs(part.maps).max()))
            return np.asarray(
                maps / np.maximum(np.sqrt((np.abs(maps) ** 2).sum(axis=1, keepdims=True)), 1e-6)
            )
        if part.calibration is not None:
            block = resize(
                part.calibration, calibration_shape(np.abs(part.calibration).sum(axis=0) > 0)
            )
            return espirit_maps(
                np.tensordot(compress, single(block / np.abs(block).max()), 1), part.shape
            )
        if part.points is None and can_calibrate(part.mask):
            size, coil_images = calibration_shape(part.mask), sampler.adjoint(samples)
        else:
            # Each coil is reconstructed by itself first, which fills in the centre of k-space.
            size = (min(CALIBRATION, part.shape[0]), min(CALIBRATION, part.shape[1]))
            coil_images = solve_uncalibrated(sampler, samples)
        return espirit_maps(resize(to_kspace(coil_images), size), part.shape)
