"""Separable transforms of overlapping windows, as one matrix product for each axis.

The matrices are dense, so these suit short axes: a few windows along each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..core.patches import dct_matrix
from ..core.types import Array


def multiply_axes(values: Array, matrices: Sequence[Array]) -> Array:
    """Multiply each leading axis of `values` by its matrix, and move those axes to the end.

    With matrices (p, m) and (q, n), values (m, n, *rest) give (*rest, p, q). Because the axes
    rotate, each step is a single matrix product.
    """
    for matrix in matrices:
        product = values.reshape(len(values), -1).T @ matrix.T
        values = product.reshape(*values.shape[1:], len(matrix))
    return values


def multiply_axes_adjoint(values: Array, matrices: Sequence[Array]) -> Array:
    """Apply the adjoint of `multiply_axes`, for real matrices.

    With matrices (p, m) and (q, n), values (*rest, p, q) give (m, n, *rest).
    """
    for matrix in reversed(matrices):
        product = matrix.T @ values.reshape(-1, values.shape[-1]).T
        values = product.reshape(len(product), *values.shape[:-1])
    return values


def window_starts(length: int, side: int, step: int, origin: int = 0) -> Array:
    """Return the sorted starts of windows of `side` pixels along an axis of `length` pixels.

    They lie every `step` pixels, and a window is added where none is flush with an end. If the axis
    is a part of a longer one, `origin` is where it begins in that, and they lie on that one's grid.
    """
    last = max(length - side, 0)
    return np.unique(np.r_[0, np.arange(-origin % step, last, step), last])


def taper(side: int) -> Array:
    """Return a sine window of `side` pixels. The squares of half-overlapping copies add up to 1."""
    return np.sin(np.pi * (np.arange(side) + 0.5) / side)


def placed_at_starts(rows: Array, starts: Array, length: int) -> Array:
    """Place a copy of `rows` (rows, side) at each of the `starts` along an axis of `length`.

    The result is float32 (starts, rows, length), and zero outside each copy.
    """
    placed = np.zeros((len(starts), len(rows), length), rows.dtype)
    for window, start in zip(placed, starts, strict=True):
        window[:, start : start + rows.shape[1]] = rows
    return placed.astype(np.float32)


@dataclass(frozen=True)
class Windows:
    """The matrices that transform the overlapping windows along one axis.

    Attributes
    ----------
    analysis
        (windows * atoms, length). White noise keeps its variance in each coefficient.
    synthesis
        The same shape, and applied transposed. Synthesis after analysis multiplies each pixel by
        the sum of its column of `cover`.
    cover
        (windows, length): 1 / side at the pixels of each window, and 0 elsewhere.
    """

    analysis: Array
    synthesis: Array
    cover: Array


@lru_cache(maxsize=64)
def cosine_windows(length: int, side: int, step: int) -> Windows:
    """Return the DCT of windows of `side` pixels, every `step` pixels along an axis of `length`.

    `side` is cut to `length`. The result is cached, so do not write to it.
    """
    side = min(side, length)
    starts, atoms = window_starts(length, side, step), dct_matrix((side,))
    analysis, synthesis, cover = (
        placed_at_starts(rows, starts, length).reshape(-1, length)
        for rows in (atoms, atoms / side, np.full((1, side), 1 / side))
    )
    return Windows(analysis, synthesis, cover)


@dataclass(frozen=True)
class Lapped:
    """A separable transform of overlapping windows, with one `Windows` for each axis of an image.

    Images are (*axes, images). Their coefficients are (images, windows, atoms, windows, atoms,
    ...), with a pair of axes for each axis of an image.
    """

    windows: Sequence[Windows]

    def analyse(self, values: Array) -> Array:
        """Return the coefficients of every window of the images `values` (*axes, images)."""
        coefficients = multiply_axes(values, [axis.analysis for axis in self.windows])
        sizes = [(len(axis.cover), len(axis.analysis) // len(axis.cover)) for axis in self.windows]
        return coefficients.reshape(-1, *np.ravel(sizes))

    def synthesise(self, coefficients: Array) -> Array:
        """Invert each window's transform, and add the windows up into images (*axes, images).

        Each window is divided by its number of pixels. To get a weighted mean, weight each window's
        coefficients and divide the result by the `spread` of the weights.
        """
        shape = (len(coefficients), *(len(axis.synthesis) for axis in self.windows))
        return multiply_axes_adjoint(
            coefficients.reshape(shape), [axis.synthesis for axis in self.windows]
        )

    def spread(self, by_window: Array) -> Array:
        """Share each window's value equally among its pixels, and return each pixel's total.

        `by_window` is (images, *windows along each axis), and the result is (*axes, images).
        """
        return multiply_axes_adjoint(by_window, [axis.cover for axis in self.windows])

    @staticmethod
    def sums(coefficients: Array) -> Array:
        """Return the sum of each window's coefficients. The atoms' axes stay, with length 1.

        `coefficients` are laid out as `analyse` gives them, and the result broadcasts against them.
        """
        for axis in range(2, coefficients.ndim, 2):
            shape = coefficients.shape
            rows = coefficients.reshape(math.prod(shape[:axis]), shape[axis], -1)
            ones = np.ones(shape[axis], np.float32)
            total = rows[..., 0] @ ones if rows.shape[2] == 1 else ones @ rows
            coefficients = total.reshape(*shape[:axis], 1, *shape[axis + 1 :])
        return coefficients
