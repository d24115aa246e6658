"""Atoms for what principal components miss: rare events, small patches and slow, faint changes.

The longer a series, the more energy a component needs to stand out of all its noise. But a change
that is compact in space and time stands out by itself, in a blob's trace over a run of frames.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy import special

from ..core.algebra import row_energy, smoothstep, unit_rows
from ..core.types import Array, Shape
from .temporal_wavelets import significant_part

# In pixels of the coarse tile: the blobs' widths, and how far apart those of each width lie.
_WIDTHS = (0.55, 1.2, 2.5)
_SPACINGS = (1.4, 1.5, 3.0)
# For each width and each length of run: how often noise alone gives a tile an atom. A false one
# shows as a blob that comes and goes, so it must be rare unless it is faint. It is the fainter the
# more values it is spread over, and from this length times squared width on, the rate rises.
_FALSE_ALARMS = (0.002, 1.5)
_FAINT_FROM = 9.0
# The chance that a blob's runs pass by their energy. Such an atom is faint in every frame.
_FALSE_ENERGY = 1e-3
# For an error in the noise's variance, which a long trace would otherwise show.
_ENERGY_MARGIN = 1.05
# At the lowest of those rates, noise reaches the first of these scores, and not the second.
_CERTAIN = (1.05, 1.25)
# After the first look, only so many of a tile's blobs are followed.
_CANDIDATES = 40
_MOST_FOUND = 9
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
    # Each blob's width, and its share of the false alarms of that width.
    kinds = np.repeat(np.column_stack([_WIDTHS, np.divide(1, counts)]), counts, axis=0)
    kinds = np.tile(kinds, (len(coarse), 1, 1))
    skews = skew[:, None] * np.sum(blobs**3, axis=1) / _COARSENESS ** (len(sides) / 2)
    searching = np.arange(len(coarse))
    for _ in range(_MOST_FOUND):
        scores = _scores(traces.reshape(*traces.shape[:2], parts, -1), kinds, skews)
        going = np.flatnonzero(scores.max(axis=1) > 1)
        if not len(going):
            break
        clearest = going[:, None], np.argsort(-scores[going], axis=1)[:, :_CANDIDATES]
        traces, kinds, skews = traces[clearest], kinds[clearest], skews[clearest]
        searching, seeds = searching[going], traces[:, 0].reshape(len(going), parts, -1)
        strictly = _scores(seeds[:, None], kinds[:, :1] * (0, 1), skews[:, :1])
        found = significant_part(seeds, 1 - smoothstep(strictly[..., None], _CERTAIN)).reshape(
            len(going), 1, -1
        )
        found = unit_rows(found - (found @ atoms[searching].mT) @ atoms[searching])
        traces -= (traces @ found.mT) @ found
        atoms = np.pad(atoms, [(0, 0), (0, 1), (0, 0)])
        atoms[searching, -1:] = found
        used = np.column_stack([used, row_energy(atoms[:, -1]) > 0.5])
    return atoms, used


@functools.lru_cache(maxsize=16)
def _blobs(sides: Shape) -> list[Array]:
    """For each width, Gaussian bells all over a tile: one a row, of length 1."""

    def bells(side: int, width: float, spacing: float) -> Array:
        count = math.ceil(side / spacing)
        centres = (np.arange(count)[:, None] + 0.5) * side / count - 0.5
        return unit_rows(np.exp(-0.5 * ((np.arange(side) - centres) / width) ** 2))

    return [
        functools.reduce(np.kron, [bells(side, *kind) for side in sides]).astype(np.float32)
        for kind in zip(_WIDTHS, _SPACINGS, strict=True)
    ]


def _scores(traces: Array, kinds: Array, skews: Array) -> Array:
    """(tiles, blobs): each trace's clearest evidence, over what chance would allow.

    At each length of run that is its largest run, which shows a rare event, or the energy of all
    its runs, which shows a faint one that repeats.
    """
    scores, length = np.zeros(traces.shape[:2]), 1
    widths, shares = np.moveaxis(kinds, -1, 0)
    while True:
        faintness = length * widths**2 / _FAINT_FROM
        rates = np.clip(_FALSE_ALARMS[0] * faintness**3, *_FALSE_ALARMS)
        limit = -special.ndtri(np.minimum(rates * shares / 2 / traces[0, 0].size, _LIKELIEST))
        # Cornish and Fisher's allowance for the longer upper tail.
        upper = limit + skews / math.sqrt(length) * (limit**2 - 1) / 6
        highest, lowest = traces.max(axis=(2, 3)), traces.min(axis=(2, 3))
        scores = np.maximum(
            scores, np.maximum(highest / upper, -lowest / limit) / math.sqrt(length)
        )
        if length > 1:
            # Overlapping runs are not independent.
            freedom = traces[0, 0].size / 1.5
            most = _ENERGY_MARGIN * special.chdtri(freedom, _FALSE_ENERGY) / freedom
            energy = row_energy(traces).mean(axis=2) / (traces.shape[-1] * length)
            scores = np.maximum(scores, np.sqrt(np.maximum(energy - 1, 0) / (most - 1)))
        # Runs double in length, and overlap by half.
        gap, step = (1, 1) if length == 1 else (2, 2)
        if traces.shape[-1] < 2 * gap + 1:
            return np.asarray(scores)
        traces, length = traces[..., :-gap:step] + traces[..., gap::step], 2 * length
