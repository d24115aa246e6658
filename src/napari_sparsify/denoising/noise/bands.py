"""An image's frequencies, about half an octave at a time, as its flattest blocks show them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .evidence import BLOCK, Evidence, radii
from .level import intensity_bins

LEAST_BLOCKS = 150
# In eighths of the image's own.
_GRIDS = (8, 6, 4, 3, 2, 1)
# Of a block's frequencies: those that judge it flat, the band that is measured, and either side.
_JUDGES, _BELOW, BAND, _ABOVE = (
    (np.digitize(radii(BLOCK), [0.01, 0.3, 0.5, 0.85]) == part).ravel() for part in range(1, 5)
)


@dataclass(frozen=True)
class Band:
    """The upper frequencies of one grid, in its flattest blocks."""

    evidence: Evidence
    eighths: int
    # The variance that white noise with this power has on the image's own grid.
    power: float
    # The same, at the intensity that has least.
    least_power: float
    # The rest are in octaves of power: its fall from the frequencies below to this band, and from
    # this to those above; and how much more of it busy blocks have than flat ones.
    fall: float
    next_fall: float
    follows_picture: float

    @classmethod
    def of(cls, evidence: Evidence, eighths: int) -> Band | None:
        if evidence.side * eighths < 8 * 2 * BLOCK:
            return None
        evidence = evidence.coarser(eighths)
        means, energies = evidence.blocks
        parts = np.stack([_JUDGES, _BELOW, BAND, _ABOVE], axis=1).astype(np.float32)
        powers = energies @ (parts / parts.sum(axis=0))
        means, powers = means[powers[:, 2] > 0], powers[powers[:, 2] > 0]
        if len(means) < LEAST_BLOCKS:
            return None
        ranked = [m[np.argsort(powers[m, 0], kind="stable")] for m in intensity_bins(means, 8)]
        flat = [members[: len(members) // 4] for members in ranked]
        busy = [members[len(members) // 2 : 3 * len(members) // 4] for members in ranked]
        levels = [powers[members, 2].mean() for members in flat]
        powers /= np.interp(means, [means[members].mean() for members in flat], levels)[:, None]
        quiet, loud = (powers[np.concatenate(own)] for own in (flat, busy))
        fall, next_fall = -np.diff(np.log2(quiet[:, 1:].mean(axis=0) + 1e-9))
        follows = np.log2(np.median(loud[:, 2]) / np.median(quiet[:, 2]))
        power, least = np.quantile(levels, [0.5, 0]) * (8 / eighths) ** 2
        return cls(evidence, eighths, power, least, float(fall), float(next_fall), float(follows))


def bands_of(evidence: Evidence) -> Iterator[Band]:
    """From the finest on, each measured only when it is asked for."""
    return filter(None, (Band.of(evidence, eighths) for eighths in _GRIDS))
