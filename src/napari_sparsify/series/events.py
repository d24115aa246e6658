"""Atoms for what principal components miss: rare events, small patches and slow, faint changes.

The longer a series, the more energy a component needs to stand out of all its noise. But a change
that is compact in space and time stands out by itself: in the trace of a Gaussian *blob*, summed
over a run of frames. A trace's *score* is its evidence divided by the threshold for that evidence,
so a score above 1 is significant.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy import special

from ..core.algebra import row_energy, smoothstep, unit_rows
from ..core.types import Array, Shape
from .temporal_wavelets import significant_part

# In pixels of the coarse tile: the blobs' standard deviations, and how far apart those of each lie.
_WIDTHS = (0.55, 1.2, 2.5)
_SPACINGS = (1.4, 1.5, 3.0)
# The lowest and highest rate at which noise alone gives a tile an atom, for each width and each
# length of run. A false atom shows as a blob that comes and goes, so it must be rare unless it is
# faint.
_FALSE_ALARM_RATES = (0.002, 1.5)
# A false atom is the fainter, the more values it is spread over. So the rate rises once the run's
# length times the blob's squared width is above this.
_FAINT_VOLUME = 9.0
# The chance that noise alone passes the test of all runs' energy. Such an atom is faint in every
# frame.
_ENERGY_FALSE_ALARM_RATE = 1e-3
# This factor allows for an error in the noise's variance, which a long trace would otherwise show.
_ENERGY_MARGIN = 1.05
# Between these scores, at the lowest rate of false alarms, an event goes from doubtful to certain.
# Noise reaches the first, and not the second.
_CERTAIN_SCORES = (1.05, 1.25)
# After the first round, only so many of a tile's blobs are tested again.
_CANDIDATES = 40
_MAX_NEW_ATOMS = 9
# In a short series, no single test passes noise more often than this.
_MAX_P_VALUE = 0.01
# The side of a coarse pixel, roughly, in pixels of the full tile.
_COARSE_PIXEL_SIDE = 2.2


def missed_atoms(
    coarse: Array, atoms: Array, used: Array, sides: Shape, components: int, skew: Array
) -> tuple[Array, Array]:
    """Return `atoms` and `used`, extended by the significant events that the atoms leave.

    An atom is given here by its trace alone, its weight in each frame. Each round adds one row for
    every tile, which is zero and unused where the tile has no further event.

    Parameters
    ----------
    coarse
        (tiles, pixels, frames): tiles at a lower resolution, with unit noise. The last axis has the
        frames of all `components`, one component after another.
    atoms, used
        Orthonormal traces (tiles, atoms, frames), and the mask (tiles, atoms) of those that are in
        use. The others are zero.
    sides
        The shape of a coarse tile.
    components
        The number of real arrays that are denoised together, such as 2 for a complex series.
    skew
        (tiles,): the skewness of the shot noise in a pixel of the full tile.
    """
    blobs = np.vstack(_blobs(sides))
    traces = blobs @ coarse
    traces -= (traces @ atoms.mT) @ atoms
    counts = [len(of_width) for of_width in _blobs(sides)]
    # Each blob's width, and its share of the false alarms of that width.
    kinds = np.repeat(np.column_stack([_WIDTHS, np.divide(1, counts)]), counts, axis=0)
    kinds = np.tile(kinds, (len(coarse), 1, 1))
    skews = skew[:, None] * np.sum(blobs**3, axis=1) / _COARSE_PIXEL_SIDE ** (len(sides) / 2)
    searching = np.arange(len(coarse))
    for _ in range(_MAX_NEW_ATOMS):
        scores = _scores(traces.reshape(*traces.shape[:2], components, -1), kinds, skews)
        significant = np.flatnonzero(scores.max(axis=1) > 1)
        if not len(significant):
            break
        clearest = significant[:, None], np.argsort(-scores[significant], axis=1)[:, :_CANDIDATES]
        traces, kinds, skews = traces[clearest], kinds[clearest], skews[clearest]
        searching = searching[significant]
        seeds = traces[:, 0].reshape(len(significant), components, -1)
        # A width of 0 gives the score at the lowest rate of false alarms.
        strict_scores = _scores(seeds[:, None], kinds[:, :1] * (0, 1), skews[:, :1])
        doubts = 1 - smoothstep(strict_scores[..., None], _CERTAIN_SCORES)
        new_atoms = significant_part(seeds, doubts).reshape(len(significant), 1, -1)
        new_atoms = unit_rows(new_atoms - (new_atoms @ atoms[searching].mT) @ atoms[searching])
        traces -= (traces @ new_atoms.mT) @ new_atoms
        atoms = np.pad(atoms, [(0, 0), (0, 1), (0, 0)])
        atoms[searching, -1:] = new_atoms
        used = np.column_stack([used, row_energy(atoms[:, -1]) > 0.5])
    return atoms, used


@functools.lru_cache(maxsize=16)
def _blobs(sides: Shape) -> list[Array]:
    """Return, for each width, Gaussians all over a tile: (blobs, pixels), with rows of norm 1."""

    def bells(side: int, width: float, spacing: float) -> Array:
        """Return Gaussians (blobs, side) of norm 1 along one axis, about `spacing` apart."""
        count = math.ceil(side / spacing)
        centres = (np.arange(count)[:, None] + 0.5) * side / count - 0.5
        return unit_rows(np.exp(-0.5 * ((np.arange(side) - centres) / width) ** 2))

    return [
        functools.reduce(np.kron, [bells(side, *kind) for side in sides]).astype(np.float32)
        for kind in zip(_WIDTHS, _SPACINGS, strict=True)
    ]


def _scores(traces: Array, kinds: Array, skews: Array) -> Array:
    """Return the best score (tiles, blobs) of the `traces` (tiles, blobs, components, frames).

    There are two tests at each length of run: of the largest run, which shows a rare event, and of
    the energy of all runs, which shows a faint one that repeats. `kinds` (tiles, blobs, 2) has each
    blob's width and share of the false alarms, and `skews` (tiles, blobs) its noise's skewness.
    """
    scores, length = np.zeros(traces.shape[:2]), 1
    widths, shares = np.moveaxis(kinds, -1, 0)
    while True:
        faintness = length * widths**2 / _FAINT_VOLUME
        rates = np.clip(_FALSE_ALARM_RATES[0] * faintness**3, *_FALSE_ALARM_RATES)
        limit = -special.ndtri(np.minimum(rates * shares / 2 / traces[0, 0].size, _MAX_P_VALUE))
        # Cornish and Fisher's allowance for the longer upper tail.
        upper = limit + skews / math.sqrt(length) * (limit**2 - 1) / 6
        highest, lowest = traces.max(axis=(2, 3)), traces.min(axis=(2, 3))
        scores = np.maximum(
            scores, np.maximum(highest / upper, -lowest / limit) / math.sqrt(length)
        )
        if length > 1:
            # Overlapping runs are not independent.
            freedom = traces[0, 0].size / 1.5
            max_energy = (
                _ENERGY_MARGIN * special.chdtri(freedom, _ENERGY_FALSE_ALARM_RATE) / freedom
            )
            energy = row_energy(traces).mean(axis=2) / (traces.shape[-1] * length)
            scores = np.maximum(scores, np.sqrt(np.maximum(energy - 1, 0) / (max_energy - 1)))
        # Runs double in length, and overlap by half.
        gap, step = (1, 1) if length == 1 else (2, 2)
        if traces.shape[-1] < 2 * gap + 1:
            return np.asarray(scores)
        traces, length = traces[..., :-gap:step] + traces[..., gap::step], 2 * length
