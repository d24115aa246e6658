"""Choosing the union's share in its blend with the atoms. There is one share for a whole scene.

Let r be the residual of the atoms' estimate, and d the change from that estimate to the union's. By
Stein's unbiased risk estimate, the share of d with the least error is ``(r·d - div d) / |d|²``. The
divergence is the noise that the union keeps, less what the atoms keep. A filter's gains tell where
it keeps noise, but not how much, because they were chosen by that same noise. So the divergences
are measured on a small part of the scene with noise added, the *probe*.

The *atoms* are a local low-rank model of a scene, and the *union* is a filter with several learned
space-time transforms.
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

# The most values in the probe, unless two tiles along each axis, over all frames, hold more.
_MAX_PROBE_VALUES = 2**20
# The factors of `Divergences` are kept in this range, since a probe in which nothing happens says
# little.
_FACTOR_RANGE = (0.5, 50.0)
# Real noise has longer tails than the added noise, and the atoms take more of those for events. So
# their measured divergence is raised by this factor.
_LONG_TAIL_FACTOR = 1.15
# From this best share on, the union takes all. It leads where things move, and there the atoms
# leave trails, which lower the error a little and slow down whatever is tracked.
_LEADING_SHARE = 0.75


@dataclass(frozen=True)
class Divergences:
    """For each filter, the noise that it truly keeps divided by what its gains say it keeps."""

    of_atoms: float
    of_union: float


@dataclass(frozen=True)
class Probe:
    """A typical part of a scene with noise added, on which divergences are measured.

    Attributes
    ----------
    scene, mean_image, atoms
        The noisier part, and its denoised mean image and atoms.
    added
        (components, frames, *axes): the added noise divided by its variance. Its inner product with
        the change that the noise makes in an estimate is that estimate's divergence.
    atoms_divergence
        The measured divergence of the mean image and the atoms together.
    """

    scene: Scene
    mean_image: Array
    atoms: Atoms
    added: Array
    atoms_divergence: float

    @classmethod
    def of(
        cls,
        scene: Scene,
        mean_image: Array,
        atoms: Atoms,
        denoise: Callable[[Scene], tuple[Array, Atoms]],
        rng: np.random.Generator,
    ) -> Probe:
        """Add noise to a typical part of `scene`, and denoise that part again.

        `denoise` is the function that gave the scene its `mean_image` and its `atoms`.
        """
        box = _typical_part(atoms, len(scene.frames))
        frames = slice(0, len(scene.frames))
        part, draw, deviation = scene.noisier(box, rng)
        added = np.divide(draw, ADDED_NOISE * deviation, out=0 * draw, where=deviation > 0)
        part_mean, part_atoms = denoise(part)
        change = part_atoms.frames(frames, whole(part.deviation.shape)) - atoms.frames(frames, box)
        change += (part_mean - mean_image[:, *box])[:, None]
        return cls(part, part_mean, part_atoms, added, float(np.sum(added * change, dtype=float)))

    def measured(self, union: Union, spacing: Spacing) -> tuple[Divergences, float]:
        """Filter the probe with `union`. Return the `Divergences`, and the union's share in it.

        The share is the one that `share_of_union` gives the probe itself, from 0 to 1.
        """
        comparison = compared(self.scene, self.mean_image, self.atoms, union, spacing)
        change_divergence = float(
            np.sum(self.added * comparison.change[:].swapaxes(0, 1), dtype=float)
        )
        factors = Divergences(
            _factor(_LONG_TAIL_FACTOR * self.atoms_divergence, comparison.kept_by_atoms),
            _factor(self.atoms_divergence + change_divergence, comparison.kept_by_union),
        )
        return factors, share_of_union(comparison, factors)


def _factor(divergence: float, kept: float) -> float:
    """Return a measured `divergence` over the noise that the gains say is `kept`, within limits."""
    return float(np.clip(divergence / (kept + 1e-9), *_FACTOR_RANGE))


def _typical_part(atoms: Atoms, frames: int) -> Region:
    """Return the probe's box, which lies around a tile of typical activity.

    Half of all the noise that the atoms keep is in tiles that are busier than that one. `frames` is
    the scene's number of frames, and the box is in pixels, with no axis for those.
    """
    tiling = atoms.tiling
    kept = ndimage.uniform_filter(atoms.kept.mean(axis=-1), 3).ravel()
    order = np.argsort(kept, kind="stable")
    middle = order[np.searchsorted(np.cumsum(kept[order]), kept.sum() / 2)]
    tile = tiling.region(tuple(map(int, np.unravel_index(middle, tiling.counts))))
    pixels = min(_MAX_PROBE_VALUES / frames, math.prod(tiling.shape) / 3)
    box = []
    for span, size, least in zip(tile, tiling.shape, tiling.tile, strict=True):
        side = min(max(int(pixels ** (1 / len(tile))), 2 * least), size)
        start = min(max((span.start + span.stop - side) // 2, 0), size - side)
        box.append(slice(start, start + side))
    return tuple(box)


def share_of_union(comparison: Comparison, divergences: Divergences) -> float:
    """Return the union's share in the blend, from 0 to 1: how much of the change to take.

    It is the share with the least error, divided by `_LEADING_SHARE` and clipped.
    """
    by_atoms = divergences.of_atoms * comparison.kept_by_atoms
    by_union = divergences.of_union * comparison.kept_by_union
    best = (comparison.agreement - by_union + by_atoms) / (comparison.energy + 1e-9)
    return float(np.clip(best / _LEADING_SHARE, 0, 1))
