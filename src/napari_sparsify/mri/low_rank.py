"""The local low-rank prior for a series, which is light enough for the solver's loop."""

import functools
import math

import numpy as np

from ..core.algebra import energy, row_energy
from ..core.patches import dct_matrix, even_size
from ..core.runtime import map_rows, paired_rows, portion
from ..core.types import Array, Shape
from ..models.model import Model
from ..priors.gains import garrote
from .priors import SHRUNK_VARIANCE

# Of the tiles, by the axes of a frame and by whether all frames lack the same samples. Large ones
# learn from more pixels. Small ones follow edges, which is all that helps where frames are alike.
_SIDES = {(2, False): (8, 6), (2, True): (5, 4), (3, False): (4, 4), (3, True): (4, 3)}
# A longer series is cut into runs, so that the time stays linear in its frames.
_MOST_FRAMES = 32
# Of the variance: what is taken from each atom's image.
_SHRUNK_IMAGE = 0.25
# For interleaved frames: how much more is taken from an atom, for the energy of its steps; and in
# the image's peaks, what is taken off each step. More removes copies, and blunts a bolus.
_AGAINST_FLICKER = 15
_OFF_EACH_STEP = 0.003
_VALUES_AT_ONCE = 2**17


def cosines_along(frames: int, kind: str) -> Model:
    """The DCT along a series, which `shrink_tiles` keeps if `kind` is "dct"."""
    patch = (1, min(frames, _MOST_FRAMES))
    return Model.of(kind, dct_matrix(patch), patch, mean_removed=False)


def shrink_tiles(
    images: Array, sigma: float, step: int, model: Model | None, *, one_mask: bool, smooth: bool
) -> tuple[Array, Model]:
    """A `Prior` that shrinks each tile in its own principal components along the series.

    The tiles move at each step. The model only shows the atoms of the whole picture's first frames.
    Interleaved frames need it to prefer what is `smooth` in time: their folded copies need few
    atoms too, but they flicker.
    """
    assert model is not None
    learns, rng = model.kind != "dct", np.random.default_rng(step)
    if learns and step % 2:
        patch = model.patch_shape
        rows = images[0, : patch[1]].real.reshape(patch[1], -1)[:, ::7]
        atoms = _principal_atoms(rows @ rows.T)[::-1]
        model = Model.of("orthonormal", atoms, patch, mean_removed=False)
    side = _SIDES[images.ndim - 2, one_mask][step % 2]
    shrunk = np.stack([_shrunk(series, sigma**2, side, learns, smooth, rng) for series in images])
    return _evened(shrunk) if smooth else shrunk, model


@functools.lru_cache(maxsize=32)
def _cosines(shape: Shape) -> Array:
    return dct_matrix(shape).astype(np.complex64)


def _principal_atoms(grams: Array) -> Array:
    """(..., atoms, frames), weakest first: the transform that is best for each Gram matrix."""
    return np.asarray(np.linalg.eigh(grams)[1].conj().mT)


def _evened(series: Array) -> Array:
    """One step of temporal total variation on (images, frames, *axes), in place."""
    steps = np.diff(series, axis=1)
    steps *= np.minimum(_OFF_EACH_STEP / (np.abs(steps) + 1e-20), 1) / 4
    series[:, 1:] -= steps
    series[:, :-1] += steps
    return series


def _shrunk(
    series: Array, variance: float, side: int, learns: bool, smooth: bool, rng: np.random.Generator
) -> Array:
    """A periodic series (frames, *shape), in tiles of this `side` on a random grid."""
    tile = (*even_size(series.shape[:1], [_MOST_FRAMES]), *[side] * (series.ndim - 1))
    shifts = [int(rng.integers(s)) if s < n else 0 for s, n in zip(tile, series.shape, strict=True)]
    margins = [(at, -(n + at) % s) for at, n, s in zip(shifts, series.shape, tile, strict=True)]
    padded = np.pad(series, margins, "wrap")
    split = np.ravel([(n // s, s) for n, s in zip(padded.shape, tile, strict=True)])
    order = [*range(0, len(split), 2), *range(1, len(split), 2)]
    gridded = np.ascontiguousarray(padded.reshape(split).transpose(order))
    tiles, cosines = gridded.reshape(-1, tile[0], math.prod(tile[1:])), _cosines(tile[1:])
    least = _SHRUNK_IMAGE * len(cosines) * variance

    def shrink(span: slice) -> None:
        grams = tiles[span] @ tiles[span].conj().mT
        # No eigenvalue exceeds the Gram matrix's norm, so nothing of the other tiles would stay.
        is_live = row_energy(grams.reshape(len(grams), -1)) > least**2
        live = tiles[span][is_live]
        atoms = _principal_atoms(grams[is_live]) if learns else _cosines(tile[:1])
        images = (atoms @ live).reshape(-1, len(cosines))
        taken: Array | float = least
        if smooth:
            roughness = np.broadcast_to(row_energy(np.diff(atoms)), live.shape[:2]).ravel()
            taken = least * (1 + _AGAINST_FLICKER * roughness)
        images *= garrote(row_energy(images), taken)[:, None]
        coefficients = images @ cosines.T
        coefficients *= garrote(energy(coefficients), SHRUNK_VARIANCE * variance)
        tiles[span] = 0
        tiles[span][is_live] = atoms.conj().mT @ (coefficients @ cosines).reshape(live.shape)

    with portion(0):
        list(
            map_rows(shrink, len(tiles), paired_rows(len(tiles), _VALUES_AT_ONCE // tiles[0].size))
        )
    padded = gridded.transpose(np.argsort(order)).reshape(padded.shape)
    return padded[tuple(slice(at, at + n) for at, n in zip(shifts, series.shape, strict=True))]
