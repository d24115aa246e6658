"""Atoms for what principal components miss: rare events, small patches and slow, faint changes.

The longer a series, the more energy a component needs to stand out of all its noise. But a change
that is compact in space and time stands out by itself, in a blob's trace over a run of frames.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy import special

from ..core.algebra import row_energy, unit_rows
from ..core.types import Array, Shape
from .temporal_wavelets import significant_part

# In pixels of the coarse tile.
_WIDTHS = (0.55, 1.2, 2.5)
# For each width and each length of run: how often noise alone gives a tile an atom. A wide one
# that is false costs next to nothing, and its trace is tested again.
_FALSE_ALARMS = (0.002, 0.1, 1.5)
# After the first look, only so many of a tile's blobs are followed.
_CANDIDATES = 12
_MOST_FOUND = 6
# In a short series, no test passes noise more often than this.
_LIKELIEST = 0.01
# In the tile's own pixels, a coarse one's side is about this long.
_COARSENESS = 2.2


def missed_atoms(
    coarse: Array, atoms: Array, used: Array, sides: Shape, parts: int, skew: Array
) -> tuple[Array, Array]:
    """More orthonormal `atoms` (tiles, atoms, frames) for tiles (pixels, frames) with noise of 1.

    Tiles have these `sides`, and the frames of their `parts` in a row. Shot noise has a `skew`.
    """
    blobs = np.vstack(_blobs(sides))
    traces = blobs @ coarse
    traces -= (traces @ atoms.mT) @ atoms
    counts = [len(of_width) for of_width in _blobs(sides)]
    chances = np.repeat(np.divide(_FALSE_ALARMS, counts), counts)
    chances = np.tile(chances, (len(coarse), 1))
    skews = skew[:, None] * np.sum(blobs**3, axis=1) / _COARSENESS ** (len(sides) / 2)
    searching = np.arange(len(coarse))
    for _ in range(_MOST_FOUND):
        scores = _scores(traces.reshape(*traces.shape[:2], parts, -1), chances, skews)
        going = np.flatnonzero(scores.max(axis=1) > 1)
        if not len(going):
            break
        clearest = going[:, None], np.argsort(-scores[going], axis=1)[:, :_CANDIDATES]
        traces, chances, skews = traces[clearest], chances[clearest], skews[clearest]
        searching, seeds = searching[going], traces[:, 0].reshape(len(going), parts, -1)
        found = significant_part(seeds).reshape(len(going), 1, -1)
        found = unit_rows(found - (found @ atoms[searching].mT) @ atoms[searching])
        traces -= (traces @ found.mT) @ found
        atoms = np.pad(atoms, [(0, 0), (0, 1), (0, 0)])
        atoms[searching, -1:] = found
        used = np.column_stack([used, row_energy(atoms[:, -1]) > 0.5])
    return atoms, used


@functools.lru_cache(maxsize=16)
def _blobs(sides: Shape) -> list[Array]:
    """For each width, Gaussian bells all over a tile: one a row, of length 1."""

    def bells(side: int, width: float) -> Array:
        count = math.ceil(side / (1.5 * width + 0.55))
        centres = (np.arange(count)[:, None] + 0.5) * side / count - 0.5
        return unit_rows(np.exp(-0.5 * ((np.arange(side) - centres) / width) ** 2))

    return [
        functools.reduce(np.kron, [bells(side, width) for side in sides]).astype(np.float32)
        for width in _WIDTHS
    ]


def _scores(traces: Array, chances: Array, skews: Array) -> Array:
    """(tiles, blobs): each trace's clearest run of frames, over what chance would allow.

    A blob's `chances` of a false alarm are shared among its runs of each length.
    """
    scores, length = np.zeros(traces.shape[:2]), 1
    while True:
        limit = -special.ndtri(np.minimum(chances / 2 / traces[0, 0].size, _LIKELIEST))
        # Cornish and Fisher's allowance for the longer upper tail.
        upper = limit + skews / math.sqrt(length) * (limit**2 - 1) / 6
        highest, lowest = traces.max(axis=(2, 3)), traces.min(axis=(2, 3))
        scores = np.maximum(
            scores, np.maximum(highest / upper, -lowest / limit) / math.sqrt(length)
        )
        # Runs double in length, and overlap by half.
        gap, step = (1, 1) if length == 1 else (2, 2)
        if traces.shape[-1] < 2 * gap + 1:
            return np.asarray(scores)
        traces, length = traces[..., :-gap:step] + traces[..., gap::step], 2 * length
