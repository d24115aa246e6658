"""Giving small bright spots back the intensity that shrinkage took from them."""

import numpy as np
from scipy import ndimage

from ..core.types import Array

_LEAST_EVIDENCE = 4.3  # deviations of the noise; a spot is restored in full from one more
_WIDTH = 1.4
_RADIUS = 6
_SQUARED_DISTANCE = np.sum((np.indices((2 * _RADIUS + 1,) * 2) - _RADIUS) ** 2, axis=0)
_SPOT = np.exp(-_SQUARED_DISTANCE / (2 * _WIDTH**2))
# The spot less its mean, at unit length: its response to white noise has deviation 1.
_DETECTOR = (_SPOT - _SPOT.mean()) / np.linalg.norm(_SPOT - _SPOT.mean())
_SURROUND = (_SQUARED_DISTANCE >= 12) & (_SQUARED_DISTANCE <= 26)


def restore_spots(noisy: Array, denoised: Array, variance: Array) -> Array:
    """Refit, by least squares, the height of each lone spot that noise cannot explain.

    Arrays have any leading axes; spots are found in the plane.
    """
    plane = (-2, -1)
    smooth = ndimage.gaussian_filter(denoised, 1.0, axes=plane, radius=2)
    centre = smooth[..., 1:-1, 1:-1]
    peaks = (centre > smooth[..., :-2, 1:-1]) & (centre > smooth[..., 2:, 1:-1])
    peaks &= (centre > smooth[..., 1:-1, :-2]) & (centre > smooth[..., 1:-1, 2:])
    inner = slice(_RADIUS - 1, 1 - _RADIUS)
    corners = np.nonzero(peaks[..., inner, inner])
    if len(corners[0]) == 0:
        return denoised

    def around(image: Array) -> Array:
        return np.lib.stride_tricks.sliding_window_view(image, _SPOT.shape, plane)[corners]

    seen, kept = around(noisy), around(denoised)
    sigma = np.sqrt(np.tensordot(around(variance), _DETECTOR**2))
    evidence = np.clip(np.tensordot(seen, _DETECTOR) / sigma - _LEAST_EVIDENCE, 0, 1)
    # A spot on a line or in texture has a surround nearly as uneven as it is high.
    surround = kept[:, _SURROUND]
    height = kept[:, _RADIUS, _RADIUS] - surround.mean(axis=1)
    lone = height > 5 * surround.std(axis=1)
    missing = np.tensordot(seen - kept, _SPOT) / np.sum(_SPOT**2) * evidence * lone
    chosen = missing != 0
    offsets = np.indices(_SPOT.shape)
    places = [
        c[chosen, None, None] + o
        for c, o in zip(corners, [0] * (noisy.ndim - 2) + [*offsets], strict=True)
    ]
    restored = denoised.copy()
    np.add.at(restored, tuple(places), (missing[chosen, None, None] * _SPOT).astype(np.float32))
    return restored
