"""The local low-rank prior for a series, which is light enough for the solver's loop.

The series is cut into tiles that do not overlap. Each tile is a sum of *atoms*, which are
orthonormal time courses, times an image for each atom. Those images are what is shrunk.
"""

import functools
import math

import numpy as np

from ..core.algebra import energy, row_energy
from ..core.patches import dct_matrix, even_size
from ..core.runtime import map_rows, paired_rows, portion
from ..core.types import Array, Shape
from ..models.model import Model
from ..priors.gains import garrote
from .priors import COEFFICIENT_THRESHOLD

# A tile's side at even and odd steps, by a frame's number of axes and by whether all frames have
# the same mask. Large tiles learn from more pixels. Small ones follow edges, which is all that
# helps under one mask.
_TILE_SIDES = {(2, False): (8, 6), (2, True): (5, 4), (3, False): (4, 4), (3, True): (4, 3)}
# A tile spans at most this many frames, so that the time stays linear in a series's length.
_MOST_FRAMES = 32
# The garrote's threshold on the energy of an atom's whole image, as a share of its noise's energy.
_IMAGE_THRESHOLD = 0.25
# The next two are for interleaved frames. Higher values remove more of the aliased copies, and
# blunt a bolus. An atom's threshold grows by this factor times the energy of its differences.
_FLICKER_PENALTY = 15
# Temporal total variation acts on at most this much of a difference, relative to the image's peak.
_TV_THRESHOLD = 0.003
_VALUES_AT_ONCE = 2**17


def cosines_along(frames: int, kind: str) -> Model:
    """Return the DCT along a series of `frames`, as the first model for `shrink_tiles`.

    If `kind` is "dct" the tiles use the DCT, and otherwise they learn their atoms.
    """
    patch = (1, min(frames, _MOST_FRAMES))
    return Model.of(kind, dct_matrix(patch), patch, mean_removed=False)


def shrink_tiles(
    images: Array, sigma: float, step: int, model: Model | None, *, one_mask: bool, smooth: bool
) -> tuple[Array, Model]:
    """Shrink each tile of `images` (sets, frames, *shape) in its principal components over time.

    Given the two keywords, this is a `Prior`. The tiles move at each step. The `model` only says
    whether atoms are learned, and the one that is returned is for display: it has the principal
    components of the whole image's first frames.

    `one_mask` says that all frames have the same samples, which calls for smaller tiles. `smooth`
    also favours smoothness in time. Interleaved frames need that, since their aliased copies are
    of low rank too, but flicker.
    """
    assert model is not None
    learns = model.kind != "dct"
    rng = np.random.default_rng(step)
    if learns and step % 2:
        patch = model.patch_shape
        rows = images[0, : patch[1]].real.reshape(patch[1], -1)[:, ::7]
        atoms = _principal_atoms(rows @ rows.T)[::-1]
        model = Model.of("orthonormal", atoms, patch, mean_removed=False)
    side = _TILE_SIDES[images.ndim - 2, one_mask][step % 2]
    shrunk = np.stack(
        [_shrunk_series(series, sigma**2, side, learns, smooth, rng) for series in images]
    )
    return _smoothed_in_time(shrunk) if smooth else shrunk, model


@functools.lru_cache(maxsize=32)
def _cosines(shape: Shape) -> Array:
    """Return the orthonormal DCT (atoms, values) of flattened arrays of this `shape`."""
    return dct_matrix(shape).astype(np.complex64)


def _principal_atoms(grams: Array) -> Array:
    """Return each Gram matrix's principal components as (..., atoms, frames), weakest first."""
    return np.asarray(np.linalg.eigh(grams)[1].conj().mT)


def _smoothed_in_time(series: Array) -> Array:
    """Take one step of temporal total variation on `series` (sets, frames, *shape), in place."""
    differences = np.diff(series, axis=1)
    differences *= np.minimum(_TV_THRESHOLD / (np.abs(differences) + 1e-20), 1) / 4
    series[:, 1:] -= differences
    series[:, :-1] += differences
    return series


def _shrunk_series(
    series: Array, variance: float, side: int, learns: bool, smooth: bool, rng: np.random.Generator
) -> Array:
    """Shrink a `series` (frames, *shape) in tiles of `side` pixels, on a randomly shifted grid.

    Each atom's image is shrunk as a whole, and then coefficient by coefficient in the DCT. The
    series wraps around at its ends, along every axis. `variance` is the prior's sigma squared. The
    atoms are each tile's principal components if `learns`, and otherwise the DCT. `smooth` raises
    the threshold of atoms that flicker.
    """
    tile = (*even_size(series.shape[:1], [_MOST_FRAMES]), *[side] * (series.ndim - 1))
    shifts = [int(rng.integers(s)) if s < n else 0 for s, n in zip(tile, series.shape, strict=True)]
    margins = [(at, -(n + at) % s) for at, n, s in zip(shifts, series.shape, tile, strict=True)]
    padded = np.pad(series, margins, "wrap")
    # Each axis is split into (tiles, pixels of a tile), and the axes that count tiles go first.
    split = np.ravel([(n // s, s) for n, s in zip(padded.shape, tile, strict=True)])
    order = [*range(0, len(split), 2), *range(1, len(split), 2)]
    gridded = np.ascontiguousarray(padded.reshape(split).transpose(order))
    # This is a view (tiles, frames, pixels), so `shrink` changes `gridded`.
    tiles = gridded.reshape(-1, tile[0], math.prod(tile[1:]))
    cosines = _cosines(tile[1:])
    least_energy = _IMAGE_THRESHOLD * len(cosines) * variance

    def shrink(span: slice) -> None:
        """Shrink this `span` of the `tiles` in place."""
        grams = tiles[span] @ tiles[span].conj().mT
        # No atom's image has more energy than the Gram matrix's Frobenius norm. A tile whose norm
        # is under the threshold becomes zero, and needs no eigenvectors.
        is_live = row_energy(grams.reshape(len(grams), -1)) > least_energy**2
        live = tiles[span][is_live]
        atoms = _principal_atoms(grams[is_live]) if learns else _cosines(tile[:1])
        images = (atoms @ live).reshape(-1, len(cosines))
        thresholds: Array | float = least_energy
        if smooth:
            roughness = np.broadcast_to(row_energy(np.diff(atoms)), live.shape[:2]).ravel()
            thresholds = least_energy * (1 + _FLICKER_PENALTY * roughness)
        images *= garrote(row_energy(images), thresholds)[:, None]
        coefficients = images @ cosines.T
        coefficients *= garrote(energy(coefficients), COEFFICIENT_THRESHOLD * variance)
        tiles[span] = 0
        tiles[span][is_live] = atoms.conj().mT @ (coefficients @ cosines).reshape(live.shape)

    with portion(0):
        list(
            map_rows(shrink, len(tiles), paired_rows(len(tiles), _VALUES_AT_ONCE // tiles[0].size))
        )
    padded = gridded.transpose(np.argsort(order)).reshape(padded.shape)
    return padded[tuple(slice(at, at + n) for at, n in zip(shifts, series.shape, strict=True))]
