"""Small pieces of linear algebra for real and complex data alike."""

from collections.abc import Sequence

import numpy as np

from .types import Array

# The median of the square of a standard normal variable. The median of squared noise, divided by
# this, is a robust estimate of its variance.
MEDIAN_SQUARE = 0.455
# How many rows `inverse_cholesky` eliminates together. Three such blocks cover the matrix of a
# group of patches.
_ROWS_AT_ONCE = 11


def double(values: Array) -> Array:
    """Return a copy in double precision: float64, or complex128 for complex values."""
    return values.astype(np.result_type(values, np.float64))


def single(values: Array) -> Array:
    """Return a copy in single precision: float32, or complex64 for complex values."""
    return values.astype(np.complex64 if np.iscomplexobj(values) else np.float32)


def from_parts(parts: Array) -> Array:
    """Join real parts and then imaginary parts, (2 * n, ...), into complex64 values (n, ...)."""
    values = np.empty((len(parts) // 2, *parts.shape[1:]), np.complex64)
    values.real, values.imag = parts[: len(values)], parts[len(values) :]
    return values


def to_parts(values: Array) -> Array:
    """Split complex values (n, ...) into real parts and then imaginary parts, (2 * n, ...)."""
    return np.concatenate([values.real, values.imag])


def energy(values: Array) -> Array:
    """Return the squared magnitude of each value."""
    if np.iscomplexobj(values):
        values = np.abs(values)
    return values * values


def row_energy(rows: Array) -> Array:
    """Return the sum of squared magnitudes along the last axis: (..., n) gives (...)."""
    return np.asarray(np.vecdot(rows, rows).real)


def squared_norm(rows: Array) -> float:
    """Return the sum of all squared magnitudes. The rows' sums are added in double precision."""
    return float(row_energy(rows).sum(dtype=np.float64))


def unit_rows(rows: Array) -> Array:
    """Scale each row (the last axis) to a Euclidean norm of 1. A row of zeros stays zero."""
    return rows / np.maximum(np.sqrt(row_energy(rows)), 1e-20)[..., None]


def centre_rows(rows: Array) -> Array:
    """Subtract from each row (the last axis) its mean."""
    return np.asarray(rows - rows.mean(axis=-1, keepdims=True))


def gram_matrix(signals: Array) -> Array:
    """Return the (size, size) matrix Y Y^H, where Y's columns are the (count, size) `signals`."""
    return signals.T @ signals.conj()


def root_mean_square(values: Array) -> float:
    """Return the root mean square of the magnitudes, with no overflow or underflow at any scale."""
    peak = float(np.abs(values).max(initial=0.0))
    return peak * float(np.sqrt(energy(values / peak).mean())) if peak else 0.0


def inverse_cholesky(matrices: Array) -> Array:
    """Return L^-1 for each real, positive definite matrix L L^T of a (count, size, size) stack.

    L is lower triangular. For small matrices this is several times faster than LAPACK's loop, since
    rows are eliminated in blocks, by products over the whole stack. Definiteness is not checked.
    """
    size = matrices.shape[-1]
    # Its finished rows hold L^-1, and L^T in the columns that are still to be eliminated.
    factor = np.empty_like(matrices)
    for start in range(0, size, _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        rows = matrices[:, block].copy()
        rows[..., :start] = 0
        if start:
            rows -= factor[:, :start, block].mT @ factor[:, :start]
            factor[:, :start, block] = 0
        leading = _small_inverse_cholesky(rows[..., block])
        rows[..., block] = np.eye(rows.shape[1], dtype=rows.dtype)
        np.matmul(leading, rows, out=factor[:, block])
    return factor


def _small_inverse_cholesky(matrices: Array) -> Array:
    """Do as `inverse_cholesky` does, but one row at a time.

    The stack is moved to the last axis, so each step of the elimination is one vector operation.
    """
    size = matrices.shape[-1]
    # Each matrix has the identity beside it. The elimination turns [L L^T, I] into [L^T, L^-1].
    work = np.zeros((size, 2 * size, len(matrices)), matrices.dtype)
    work[:, :size] = matrices.transpose(1, 2, 0)
    work[np.arange(size), size + np.arange(size)] = 1
    for row in range(size):
        pivot = work[row, row : size + row + 1]
        pivot /= np.sqrt(pivot[0])
        work[row + 1 :, row : size + row + 1] -= pivot[1 : size - row, None] * pivot
    return np.ascontiguousarray(work[:, size:].transpose(2, 0, 1))


def smoothstep(values: Array, ends: tuple[float, float]) -> Array:
    """Map values from 0 at ``ends[0]`` to 1 at ``ends[1]``, along the curve 3 t^2 - 2 t^3.

    The result is constant beyond the ends.
    """
    share = np.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1)
    return np.asarray(share * share * (3 - 2 * share))


def unit_phase(values: Array) -> Array:
    """Return each value divided by its magnitude, and 1 where the magnitude is zero."""
    magnitude = np.abs(values)
    return np.divide(values, magnitude, out=np.ones_like(values), where=magnitude > 1e-30)


def looks_like_image(values: Array, axes: Sequence[int]) -> bool:
    """True if the values look like an image along `axes`, and not like k-space.

    K-space has most of its energy in a few samples. An image has that only after its Fourier
    transform. So it is an image if the transform more than triples the sum of fourth powers.
    """
    values = values / (np.abs(values).max() or 1)
    spectrum = np.fft.fftn(values, axes=tuple(axes), norm="ortho")
    return bool(np.sum(np.abs(spectrum) ** 4) > 3 * np.sum(np.abs(values) ** 4))
