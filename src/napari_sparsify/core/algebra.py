"""Small pieces of linear algebra for real and complex data alike."""

from collections.abc import Sequence

import numpy as np

from .types import Array

# The median square of a standard normal variable.
MEDIAN_SQUARE = 0.455
# The rows that are eliminated together: three such blocks make a group of patches.
_BLOCK = 11


def double(values: Array) -> Array:
    return values.astype(np.result_type(values, np.float64))


def single(values: Array) -> Array:
    return values.astype(np.complex64 if np.iscomplexobj(values) else np.float32)


def from_parts(parts: Array) -> Array:
    """Complex images, from their real parts and then their imaginary parts along the first axis."""
    values = np.empty((len(parts) // 2, *parts.shape[1:]), np.complex64)
    values.real, values.imag = parts[: len(values)], parts[len(values) :]
    return values


def to_parts(values: Array) -> Array:
    return np.concatenate([values.real, values.imag])


def energy(values: Array) -> Array:
    """The squared magnitude of each value."""
    if np.iscomplexobj(values):
        values = np.abs(values)
    return values * values


def row_energy(rows: Array) -> Array:
    return np.asarray(np.vecdot(rows, rows).real)


def squared_norm(rows: Array) -> float:
    return float(row_energy(rows).sum(dtype=np.float64))


def unit_rows(rows: Array) -> Array:
    return rows / np.maximum(np.sqrt(row_energy(rows)), 1e-20)[..., None]


def centre_rows(rows: Array) -> Array:
    return np.asarray(rows - rows.mean(axis=-1, keepdims=True))


def gram_matrix(signals: Array) -> Array:
    """Y Y^H, for signals that are rows."""
    return signals.T @ signals.conj()


def root_mean_square(values: Array) -> float:
    """Safe from overflow and underflow at any scale."""
    peak = float(np.abs(values).max(initial=0.0))
    return peak * float(np.sqrt(energy(values / peak).mean())) if peak else 0.0


def inverse_cholesky(matrices: Array) -> Array:
    """L^-1 for a stack of small matrices L L^T, several times faster than LAPACK's loop.

    Rows are eliminated in blocks, by products over the whole stack. Until a column's turn has
    come, the finished rows hold L^T there.
    """
    size = matrices.shape[-1]
    factor = np.empty_like(matrices)
    for start in range(0, size, _BLOCK):
        own = slice(start, start + _BLOCK)
        rows = matrices[:, own].copy()
        rows[..., :start] = 0
        if start:
            rows -= factor[:, :start, own].mT @ factor[:, :start]
            factor[:, :start, own] = 0
        leading = _small_inverse_cholesky(rows[..., own])
        rows[..., own] = np.eye(rows.shape[1], dtype=rows.dtype)
        np.matmul(leading, rows, out=factor[:, own])
    return factor


def _small_inverse_cholesky(matrices: Array) -> Array:
    """With the stack as the last axis, each step of the elimination is one vector operation."""
    size = matrices.shape[-1]
    work = np.zeros((size, 2 * size, len(matrices)), matrices.dtype)
    work[:, :size] = matrices.transpose(1, 2, 0)
    work[np.arange(size), size + np.arange(size)] = 1
    for row in range(size):
        pivot = work[row, row : size + row + 1]
        pivot /= np.sqrt(pivot[0])
        work[row + 1 :, row : size + row + 1] -= pivot[1 : size - row, None] * pivot
    return np.ascontiguousarray(work[:, size:].transpose(2, 0, 1))


def ramp(values: Array, ends: tuple[float, float]) -> Array:
    """From 0 to 1 between the `ends`, with no corner."""
    share = np.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1)
    return np.asarray(share * share * (3 - 2 * share))


def unit_phase(values: Array) -> Array:
    magnitude = np.abs(values)
    return np.divide(values, magnitude, out=np.ones_like(values), where=magnitude > 1e-30)


def looks_like_image(values: Array, axes: Sequence[int]) -> bool:
    """K-space gathers its energy in a few samples; an image does so only once it is transformed."""
    values = values / (np.abs(values).max() or 1)
    spectrum = np.fft.fftn(values, axes=tuple(axes), norm="ortho")
    return bool(np.sum(np.abs(spectrum) ** 4) > 3 * np.sum(np.abs(values) ** 4))
