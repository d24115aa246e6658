"""Gradient delays of radial scans, from the data alone.

A delay moves each spoke by S·step, where S is a symmetric matrix in samples (Peters et al. 2003).
Spokes crowd together at the centre of k-space, and only with the right S does one small image
explain them all there. That is RING's idea (Rosenzweig et al. 2019), as a least-squares fit.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ..core.algebra import double, energy
from ..core.arrays import load
from ..core.slices import sample_indices
from ..core.types import Array, Shape
from .scan import Scan

# The next three are for 2D and for 3D scans. Samples within this radius, in samples, are fitted.
_CENTRE_RADIUS = {2: 4.2, 3: 2.3}
# The side in pixels of the small image that is fitted to them.
_IMAGE_SIDE = {2: 13, 3: 7}
# At most this many spokes of one frame are used.
_MOST_SPOKES = {2: 48, 3: 200}
# The small image's width, over the field of view that the readout's steps give.
_FIELD = 1.1
# A lower ridge lets the image of a few spokes fit their noise, and a higher one blurs the fit.
_RIDGE = 3e-4
# The degree of the polynomial that models the signal's drift from spoke to spoke.
_GAIN_DEGREE = 4
# Frames are added until they have about this many spokes together, up to `_MOST_FRAMES`.
_WANTED_SPOKES = 200
_MOST_FRAMES = 12
_FEWEST_SPOKES = 4
# The largest delay that is looked for, and the smallest that is worth correcting, in samples.
_MAX_DELAY = 6
_MIN_DELAY = 0.01
# Delays must cut the misfit to this share. Noise and motion alone allow far less of a cut.
_MAX_MISFIT_RATIO = 0.75


@dataclass(frozen=True)
class _Spokes:
    """Some of the spokes of one frame, with k-space measured in samples along a spoke.

    Attributes
    ----------
    places
        The nominal positions (spokes, samples, axes).
    steps
        Each spoke's step from one sample to the next (spokes, axes). The longest has length 1.
    values
        The samples (spokes, samples, coils), with a peak of 1, and 0 where none was acquired.
    """

    places: Array
    steps: Array
    values: Array

    @classmethod
    def of(cls, scan: Scan, index: Shape) -> _Spokes | None:
        """Take the shots of one batch `index`, or None unless they are straight, centred spokes."""
        assert scan.trajectory is not None
        mask = scan.part(scan.mask, index)[0]
        shots = np.flatnonzero(mask.any(axis=1))
        if len(shots) < _FEWEST_SPOKES or mask.shape[1] < 4 * _MAX_DELAY:
            return None
        shots = shots[np.ravel(sample_indices((len(shots),), _MOST_SPOKES[len(scan.grid)]))]
        shape = (*scan.batch_shape, *mask.shape, len(scan.grid))
        lines, mask = np.broadcast_to(scan.trajectory, shape)[index][shots], mask[shots]
        steps = _steps(lines)
        lengths = np.linalg.norm(steps, axis=-1, keepdims=True)
        if lengths.min() <= lengths.max() / 2:
            return None
        places, steps = lines / lengths.max(), steps / lengths.max()
        along = np.vecdot(places, steps) / np.vecdot(steps, steps)
        off_line = np.linalg.norm(places - along[..., None] * steps, axis=-1)
        reach = min(along.max(axis=1).min(), -along.min(axis=1).max())
        if off_line[mask].max() > _MAX_DELAY / 2 or reach < _MAX_DELAY:
            return None
        values = np.moveaxis(double(load(scan.part(scan.data, index))[:, shots]), 0, -1)
        values = np.where(mask[..., None], values, 0)
        if not (np.isfinite(values).all() and values.any()):
            return None
        return cls(places, steps[:, 0], values / np.abs(values).max())

    def echo_offsets(self) -> Array:
        """Return how far each spoke's echo lies after its nominal centre, in samples: (spokes,)."""
        along = np.vecdot(self.places, self.steps[:, None])
        weights = energy(self.values).sum(axis=-1) ** 2 * (np.abs(along) < _MAX_DELAY)
        return np.asarray(np.vecdot(weights, along) / (weights.sum(axis=1) + 1e-300))

    def centre(self, delays: Array) -> tuple[Array, ...]:
        """Return the places, steps, values and times of the samples that `delays` put centrally.

        The places are the nominal ones. They and the steps are (samples, axes), the values
        (samples, coils) and the times (samples,). A sample's time is its spoke's place in the
        order of acquisition, from -1 to 1.
        """
        moved = self.places + (self.steps @ delays)[:, None]
        near = np.linalg.norm(moved, axis=-1) < _CENTRE_RADIUS[len(delays)]
        near &= np.asarray(self.values.any(axis=-1))
        spoke = np.nonzero(near)[0]
        return self.places[near], self.steps[spoke], self.values[near], 2 * spoke / len(near) - 1


def _steps(lines: Array) -> Array:
    """Return the step (..., 1, axes) between the middle samples of `lines` (..., samples, axes)."""
    middle = lines.shape[-2] // 2
    return np.asarray(lines[..., middle : middle + 1, :] - lines[..., middle - 1 : middle, :])


@functools.cache
def _symmetric_basis(ndim: int) -> Array:
    """Return a basis (count, ndim, ndim) of the symmetric matrices."""
    pairs = list(itertools.combinations_with_replacement(range(ndim), 2))
    basis = np.zeros((len(pairs), ndim, ndim))
    for matrix, (row, column) in zip(basis, pairs, strict=True):
        matrix[row, column] = matrix[column, row] = 1
    return basis


def _residual_gram(centre: tuple[Array, ...], delays: Array) -> Array:
    """Fit the small image to the `centre` under these `delays`, for a Gauss-Newton step.

    Returns the Gram matrix of what the image cannot explain (variable projection). Its rows are the
    derivatives by each element of the basis of symmetric matrices, and last the data, so that its
    last entry is the squared misfit. `centre` is from `_Spokes.centre`, and `delays` is S (axes,
    axes).
    """
    places, steps, values, times = centre
    side = _IMAGE_SIDE[len(delays)]
    angles = -2j * np.pi * _FIELD * (np.arange(side) - side // 2) / side
    fourier = functools.reduce(
        lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1),
        (np.exp(np.outer(coordinate, angles)) for coordinate in (places + steps @ delays).T),
    )
    gram = fourier.conj().T @ fourier + _RIDGE * len(fourier) * np.eye(fourier.shape[1])
    factor = scipy.linalg.cho_factor(gram)
    image = scipy.linalg.cho_solve(factor, fourier.conj().T @ values)
    pixels = angles[np.indices((side,) * len(delays)).reshape(len(delays), -1, 1)]
    slopes = np.einsum(
        "nb,pba,anc->npc", steps, _symmetric_basis(len(delays)), fourier @ (pixels * image)
    )
    # A smooth gain over time is fitted too. With spokes in order of angle, a signal that settles or
    # drifts would otherwise pass for one that varies with angle.
    gains = np.polynomial.legendre.legvander(times, _GAIN_DEGREE)[:, 1:, None] * values[:, None]
    columns = np.concatenate([gains, 1j * gains, slopes, values[:, None]], axis=1)
    matrix = columns.reshape(len(columns), -1)
    fit = fourier @ scipy.linalg.cho_solve(factor, fourier.conj().T @ matrix)
    residual = (matrix - fit).reshape(columns.shape)
    products, n = np.einsum("npc,nqc->pq", residual.conj(), residual).real, 2 * _GAIN_DEGREE
    explained = products[n:, :n] @ np.linalg.lstsq(products[:n, :n], products[:n, n:])[0]
    return np.asarray(products[n:, n:] - explained)


def gradient_delays(scan: Scan) -> Array | None:
    """Estimate a radial scan's delays: the symmetric matrix S over ([z,] y, x), in samples.

    A sample truly lies at its nominal place plus S times its spoke's step from sample to sample.
    Returns None if the scan is not radial, or if its spokes show no convincing delays.
    """
    if scan.trajectory is None:
        return None
    count = int(np.clip(_WANTED_SPOKES // scan.encoded_shape[0], 1, _MOST_FRAMES))
    sampled = (_Spokes.of(scan, index) for index in sample_indices(scan.batch_shape, count))
    if not (frames := [spokes for spokes in sampled if spokes is not None]):
        return None
    basis = _symmetric_basis(len(scan.grid))
    steps = np.concatenate([spokes.steps for spokes in frames])
    # The echoes' offsets give only a rough start, since a ramp in the image's phase moves them too.
    terms = np.hstack([np.einsum("na,pab,nb->np", steps, basis, steps), steps])
    offsets = np.concatenate([spokes.echo_offsets() for spokes in frames])
    rough = np.linalg.lstsq(terms, -offsets, 0.05)[0]
    delays = np.tensordot(rough[: len(basis)], basis, 1)
    for _ in range(12):
        centres = [spokes.centre(delays) for spokes in frames]
        if not all(len(centre[0]) for centre in centres):
            return None
        gram = np.sum([_residual_gram(centre, delays) for centre in centres], axis=0)
        change = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]
        delays = delays + np.tensordot(np.clip(change, -0.5, 0.5), basis, 1)
        if np.abs(change).max() < _MIN_DELAY / 5:
            break
    if not _MIN_DELAY < np.abs(delays).max() < _MAX_DELAY:
        return None
    undelayed_misfit = sum(_residual_gram(centre, 0 * delays)[-1, -1] for centre in centres)
    return delays if gram[-1, -1] < _MAX_MISFIT_RATIO * undelayed_misfit else None


def corrected(scan: Scan, delays: Array) -> Scan:
    """Return the `scan` with its trajectory moved by these `gradient_delays`, and a note on it."""
    assert scan.trajectory is not None
    sizes = zip("zyx"[-len(delays) :], delays.diagonal(), strict=True)
    across = np.abs(delays - np.diag(delays.diagonal())).max()
    note = (
        f"Corrected gradient delays of {', '.join(f'{size:.2f} along {a}' for a, size in sizes)} "
        f"and {across:.2f} between the axes, in samples."
    )
    moved = scan.trajectory + _steps(scan.trajectory) @ delays
    return replace(scan, trajectory=moved, notes=(*scan.notes, note))
