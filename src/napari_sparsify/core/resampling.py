"""Moving planes between their full grid and a coarser one, which holds their lower frequencies.

Images are (..., rows, columns). A *cell* is a pixel of a grid that is `step` times coarser.
"""

from functools import lru_cache

import numpy as np
from scipy import fft

from .types import PLANE, Array, Shape


def coarse_shape(shape: Shape, grid_scale: Shape) -> Shape:
    """Return the (rows, columns) of the coarse grid for planes of `shape`, rounded up.

    `grid_scale` is the coarse grid's size along rows and columns, in eighths of the full size.
    """
    return tuple(
        -(-size * eighths // 8) for size, eighths in zip(shape[-2:], grid_scale, strict=True)
    )


def resampled(image: Array, shape: Shape) -> Array:
    """Resize the planes to `shape` by cropping or zero-padding their DCT, which keeps their mean.

    If they have that shape already, `image` itself is returned.
    """
    if image.shape[-2:] == shape:
        return image
    spectrum = fft.dctn(image, axes=PLANE, norm="forward")
    return np.asarray(fft.idctn(spectrum, s=shape, axes=PLANE, norm="forward"))


def nearest(image: Array, shape: Shape) -> Array:
    """Resize the planes to the (rows, columns) in `shape`, by taking the nearest pixel."""
    for axis, size in zip(PLANE, shape, strict=True):
        if size != image.shape[axis]:
            image = image.take((2 * np.arange(size) + 1) * image.shape[axis] // (2 * size), axis)
    return image


@lru_cache(maxsize=256)
def gaussian_matrix(size: int, width: float, step: int = 1) -> Array:
    """Return the (cells, size) matrix that blurs an axis and samples it every `step` pixels.

    Each row is a Gaussian at the centre of its cell, which sums to 1. `width` is the standard
    deviation in pixels. The matrix is cached, so do not write to it.
    """
    centres = np.arange(-(-size // step))[:, None] * step + (step - 1) / 2
    distances = np.abs(np.minimum(centres, size - 1) - np.arange(size)) / width
    rows = np.exp(-0.5 * np.minimum(distances, 5) ** 2) * (distances < 4)
    return np.asarray(rows / rows.sum(axis=1, keepdims=True), np.float32)


def blurred(image: Array, width: float, step: int = 1) -> Array:
    """Blur the planes with a Gaussian whose standard deviation is `width` pixels.

    The result has one value for each cell of `step` × `step` pixels.
    """
    down, across = (gaussian_matrix(size, width, step) for size in image.shape[-2:])
    return np.asarray(down @ image @ across.T)


@lru_cache(maxsize=256)
def interpolation_matrix(size: int, step: int) -> Array:
    """Return the (size, cells) matrix that interpolates linearly from cells' centres to pixels.

    Each cell is `step` pixels long. The matrix is cached, so do not write to it.
    """
    count = -(-size // step)
    places = np.clip((np.arange(size)[:, None] - (step - 1) / 2) / step, 0, count - 1)
    return np.asarray(np.maximum(1 - np.abs(places - np.arange(count)), 0), np.float32)


def enlarged(cells: Array, shape: Shape, step: int) -> Array:
    """Interpolate planes of cells of `step` pixels linearly, to the last two sizes in `shape`.

    It goes back to the full grid from the result of `blurred` with the same `step`.
    """
    down, across = (interpolation_matrix(size, step) for size in shape[-2:])
    return np.asarray(down @ cells @ across.T)
