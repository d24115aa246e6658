"""How far to go from the atoms' estimate towards the union's.

With the atoms' residual r and a change d towards the union, the share of d that errs least is
``(r·d - div d) / |d|²``, by Stein's unbiased risk estimate. The divergence is the noise that the
union keeps, less what the atoms keep. A filter's gains tell where it keeps noise, but not how much,
because they were chosen by that same noise. So that is measured, on a small part with noise added.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.slices import whole
from ..core.types import Array, Region
from ..models.union import Union
from .atoms import Atoms
from .comparison import Comparison, compared
from .registered import ADDED_NOISE, Scene
from .union_filter import Spacing

# The most values in the part that is measured, unless two tiles over all frames hold more.
_MEASURED_VALUES = 2**20
# What a factor is kept within, since a part in which nothing happens says little.
_FACTORS = (0.5, 50.0)
# Real noise has longer tails than what is added, and the atoms take more of those for events.
_LONG_TAILS = 1.15
# From this share on, the union takes all. It leads where things move, and there the atoms leave
# trails, which lower the error a little and slow down whatever is tracked.
_LEADING = 0.75


@dataclass(frozen=True)
class Divergences:
    """The noise that each filter truly keeps, over what its gains say."""

    of_atoms: float
    of_union: float


@dataclass(frozen=True)
class Probe:
    """A typical part of a scene with noise added, and what the atoms made of it.

    `added` is that noise over its variance, (components, frames, *axes). Its product with a change
    in an estimate is the change's divergence.
    """

    scene: Scene
    picture: Array
    atoms: Atoms
    added: Array
    atoms_divergence: float

    @classmethod
    def of(
        cls,
        scene: Scene,
        picture: Array,
        atoms: Atoms,
        denoise: Callable[[Scene], tuple[Array, Atoms]],
        rng: np.random.Generator,
    ) -> Probe:
        """`denoise` is what gave the scene its mean `picture` and its `atoms`."""
        box, frames = _typical_part(atoms, len(scene.frames)), slice(0, len(scene.frames))
        part, draw, deviation = scene.noisier(box, rng)
        added = np.divide(draw, ADDED_NOISE * deviation, out=0 * draw, where=deviation > 0)
        its_picture, its_atoms = denoise(part)
        change = its_atoms.frames(frames, whole(part.deviation.shape)) - atoms.frames(frames, box)
        change += (its_picture - picture[:, *box])[:, None]
        return cls(part, its_picture, its_atoms, added, float(np.sum(added * change, dtype=float)))

    def measured(self, union: Union, spacing: Spacing) -> tuple[Divergences, float]:
        """Also the union's share in this part."""
        found = compared(self.scene, self.picture, self.atoms, union, spacing)
        more = float(np.sum(self.added * found.change[:].swapaxes(0, 1), dtype=float))
        factors = Divergences(
            _factor(_LONG_TAILS * self.atoms_divergence, found.kept_by_atoms),
            _factor(self.atoms_divergence + more, found.kept_by_union),
        )
        return factors, share_of_union(found, factors)


def _factor(divergence: float, kept: float) -> float:
    return float(np.clip(divergence / (kept + 1e-9), *_FACTORS))


def _typical_part(atoms: Atoms, frames: int) -> Region:
    """Around the tile such that half of the noise that the atoms keep is in busier ones."""
    tiling = atoms.tiling
    kept = ndimage.uniform_filter(atoms.kept.mean(axis=-1), 3).ravel()
    order = np.argsort(kept, kind="stable")
    middle = order[np.searchsorted(np.cumsum(kept[order]), kept.sum() / 2)]
    tile = tiling.region(tuple(map(int, np.unravel_index(middle, tiling.counts))))
    pixels = min(_MEASURED_VALUES / frames, math.prod(tiling.shape) / 3)
    box = []
    for span, size, least in zip(tile, tiling.shape, tiling.tile, strict=True):
        side = min(max(int(pixels ** (1 / len(tile))), 2 * least), size)
        start = min(max((span.start + span.stop - side) // 2, 0), size - side)
        box.append(slice(start, start + side))
    return tuple(box)


def share_of_union(comparison: Comparison, divergences: Divergences) -> float:
    """Return the share of the comparison's change to take, from 0 to 1."""
    by_atoms = divergences.of_atoms * comparison.kept_by_atoms
    by_union = divergences.of_union * comparison.kept_by_union
    best = (comparison.agreement - by_union + by_atoms) / (comparison.energy + 1e-9)
    return float(np.clip(best / _LEADING, 0, 1))
