"""A user's own denoising function as a solver's prior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.algebra import from_parts, to_parts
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

    def __call__(self, noisy: Array, variance: Array, origin: Shape) -> Array:
        images, sigma = from_parts(noisy), float(variance) ** 0.5
        denoised = np.array([self.function(a, sigma) for a in images], np.complex64)
        if denoised.shape != images.shape or not np.isfinite(denoised).all():
            raise InputError(f"prior must return a finite image of shape {images.shape[1:]}.")
        return to_parts(denoised)
