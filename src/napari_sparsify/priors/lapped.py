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
    """Multiply each of the first axes by its matrix. They become the last axes."""
    for matrix in matrices:
        product = values.reshape(len(values), -1).T @ matrix.T
        values = product.reshape(*values.shape[1:], len(matrix))
    return values


def multiply_axes_adjoint(values: Array, matrices: Sequence[Array]) -> Array:
    """The adjoint of `multiply_axes`."""
    for matrix in reversed(matrices):
        product = matrix.T @ values.reshape(-1, values.shape[-1]).T
        values = product.reshape(len(product), *values.shape[:-1])
    return values


def window_starts(length: int, side: int, step: int, origin: int = 0) -> Array:
    """A grid that stays put when the axis starts at `origin`, and windows flush with both ends."""
    last = max(length - side, 0)
    return np.unique(np.r_[0, np.arange(-origin % step, last, step), last])


def taper(side: int) -> Array:
    """Its squares, half a side apart, add up to 1."""
    return np.sin(np.pi * (np.arange(side) + 0.5) / side)


def laid_out(rows: Array, starts: Array, length: int) -> Array:
    """(windows, rows, length): `rows` at each start."""
    placed = np.zeros((len(starts), len(rows), length), rows.dtype)
    for window, start in zip(placed, starts, strict=True):
        window[:, start : start + rows.shape[1]] = rows
    return placed.astype(np.float32)


@dataclass(frozen=True)
class Windows:
    """The windows along one axis. White noise keeps its variance in each coefficient.

    Synthesis after analysis gives each pixel its sum of `cover`, whose rows add up to 1.
    """

    analysis: Array
    synthesis: Array
    cover: Array


@lru_cache(maxsize=64)
def cosine_windows(length: int, side: int, step: int) -> Windows:
    """The DCT of `side` pixels, every `step` along an axis of this `length`."""
    side = min(side, length)
    starts, atoms = window_starts(length, side, step), dct_matrix((side,))
    analysis, synthesis, cover = (
        laid_out(rows, starts, length).reshape(-1, length)
        for rows in (atoms, atoms / side, np.full((1, side), 1 / side))
    )
    return Windows(analysis, synthesis, cover)


@dataclass(frozen=True)
class Lapped:
    """Takes arrays (*axes, images), and gives coefficients (images, window, atom, window, ...)."""

    windows: Sequence[Windows]

    def analyse(self, values: Array) -> Array:
        coefficients = multiply_axes(values, [own.analysis for own in self.windows])
        sizes = [(len(own.cover), len(own.analysis) // len(own.cover)) for own in self.windows]
        return coefficients.reshape(-1, *np.ravel(sizes))

    def synthesise(self, coefficients: Array) -> Array:
        shape = (len(coefficients), *(len(own.synthesis) for own in self.windows))
        return multiply_axes_adjoint(
            coefficients.reshape(shape), [own.synthesis for own in self.windows]
        )

    def spread(self, by_window: Array) -> Array:
        """At each pixel, the sum of the values of the windows that cover it."""
        return multiply_axes_adjoint(by_window, [own.cover for own in self.windows])

    @staticmethod
    def sums(coefficients: Array) -> Array:
        """Over each window's atoms."""
        for axis in range(2, coefficients.ndim, 2):
            shape = coefficients.shape
            rows = coefficients.reshape(math.prod(shape[:axis]), shape[axis], -1)
            ones = np.ones(shape[axis], np.float32)
            total = rows[..., 0] @ ones if rows.shape[2] == 1 else ones @ rows
            coefficients = total.reshape(*shape[:axis], 1, *shape[axis + 1 :])
        return coefficients
