"""A user's own denoising function as a solver's prior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.errors import InputError
from ..core.types import Array, Shape
from ..models.model import Model
from .prior import Prior

# Takes a complex image and the deviation of the noise to remove, and returns the like.
Denoiser = Callable[[Array, float], Array]


@dataclass(frozen=True)
class GivenPrior(Prior):
    """Its components are the real parts of some complex images, then their imaginary parts."""

    function: Denoiser

    @property
    def models(self) -> tuple[Model, ...]:
        return ()

    @property
    def halo(self) -> Shape:
        return ()

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        real, imaginary = np.split(noisy, 2)
        sigma = float(variance) ** 0.5
        denoised = np.array([self.function(a, sigma) for a in real + 1j * imaginary], np.complex64)
        if denoised.shape != real.shape or not np.isfinite(denoised).all():
            raise InputError(f"prior must return a finite image of shape {real.shape[1:]}.")
        return np.concatenate([denoised.real, denoised.imag])
