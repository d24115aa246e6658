"""Moving a plane between its own grid and a coarser one, which holds its lower frequencies."""

from functools import lru_cache

import numpy as np
from scipy import fft

from .types import PLANE, Array, Shape


def coarse_shape(shape: Shape, grid_scale: Shape) -> Shape:
    return tuple(-(-size * own // 8) for size, own in zip(shape[-2:], grid_scale, strict=True))


def resampled(image: Array, shape: Shape) -> Array:
    """The planes at another size, with the frequencies that both sizes hold."""
    if image.shape[-2:] == shape:
        return image
    spectrum = fft.dctn(image, axes=PLANE, norm="forward")
    return np.asarray(fft.idctn(spectrum, s=shape, axes=PLANE, norm="forward"))


def nearest(image: Array, shape: Shape) -> Array:
    """The planes at another size, by the nearest pixel."""
    for axis, size in zip(PLANE, shape, strict=True):
        if size != image.shape[axis]:
            image = image.take((2 * np.arange(size) + 1) * image.shape[axis] // (2 * size), axis)
    return image


@lru_cache(maxsize=256)
def gaussian_rows(size: int, width: float, step: int = 1) -> Array:
    """(cells, size): the means of an axis under Gaussians, one at the centre of each `step` pixels.

    `width` is their standard deviation, in pixels.
    """
    centres = np.arange(-(-size // step))[:, None] * step + (step - 1) / 2
    distances = np.abs(np.minimum(centres, size - 1) - np.arange(size)) / width
    rows = np.exp(-0.5 * np.minimum(distances, 5) ** 2) * (distances < 4)
    return np.asarray(rows / rows.sum(axis=1, keepdims=True), np.float32)


def blurred(image: Array, width: float, step: int = 1) -> Array:
    """The planes under a Gaussian of `width` pixels, in cells of `step` pixels."""
    down, across = (gaussian_rows(size, width, step) for size in image.shape[-2:])
    return np.asarray(down @ image @ across.T)


@lru_cache(maxsize=256)
def from_cells(size: int, step: int) -> Array:
    """(size, cells): linear interpolation between the centres of cells of `step` pixels."""
    count = -(-size // step)
    places = np.clip((np.arange(size)[:, None] - (step - 1) / 2) / step, 0, count - 1)
    return np.asarray(np.maximum(1 - np.abs(places - np.arange(count)), 0), np.float32)


def enlarged(cells: Array, shape: Shape, step: int) -> Array:
    """Planes of cells of `step` pixels, interpolated to the pixels of planes of this `shape`."""
    down, across = (from_cells(size, step) for size in shape[-2:])
    return np.asarray(down @ cells @ across.T)
