"""Shrinking the coefficients of overlapping patches in a square transform."""

import numpy as np

from ..core.overlap import filter_patches
from ..core.types import Array, Shape

_WIENER_NOISE = 0.7


class Shrinker:
    """Hard thresholding and Wiener filtering in one transform. Patch means are kept whole."""

    def __init__(self, transform: Array, patch: Shape, stride: int = 1) -> None:
        self.patch, self.stride = patch, stride
        n = transform.shape[1]
        if np.iscomplexobj(transform):
            transform = np.vstack([transform.real, transform.imag])
        centred = transform - transform.mean(axis=1, keepdims=True)
        # Unit rows give every coefficient the noise of one pixel, whatever the transform's scale.
        norms = np.linalg.norm(centred, axis=1)
        used = norms > 1e-3 * norms.max()
        analysis = np.vstack([np.full(n, n**-0.5), centred[used] / norms[used, None]])
        self.analysis = analysis.astype(np.float32)
        self.synthesis = np.linalg.pinv(analysis).astype(np.float32)

    def threshold(self, noisy: Array, variance: Array, threshold: float) -> Array:
        """Zero the coefficients within `threshold` deviations of the noise."""

        def estimate(columns: list[Array], noise: Array) -> tuple[Array, Array]:
            coefficients = self.analysis @ columns[0]
            gains = np.abs(coefficients)
            np.greater(gains, threshold * np.sqrt(noise), out=gains, casting="unsafe")
            gains[0] = 1
            return self._synthesize(coefficients, gains, gains.sum(axis=0) * noise)

        return filter_patches([noisy], variance, self.patch, estimate, self.stride)

    def wiener(self, noisy: Array, pilot: Array, variance: Array) -> Array:
        """Scale each coefficient by the share of its energy that the pilot says is signal."""

        def estimate(columns: list[Array], noise: Array) -> tuple[Array, Array]:
            gains = self.analysis @ columns[1]
            gains *= gains
            gains /= gains + _WIENER_NOISE * noise
            gains[0] = 1
            left = np.einsum("ij,ij->j", gains, gains) * noise
            return self._synthesize(self.analysis @ columns[0], gains, left)

        return filter_patches([noisy, pilot], variance, self.patch, estimate, self.stride)

    def _synthesize(self, coefficients: Array, gains: Array, left: Array) -> tuple[Array, Array]:
        """A patch counts for more the less noise is `left` in it."""
        weights = 1 / left
        coefficients *= gains
        coefficients *= weights
        return self.synthesis @ coefficients, weights
