"""A denoised scene, as the parts that its frames are made from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.scratch import Scratch
from ..core.slices import whole
from ..core.types import Array
from ..models.union import Union
from .atoms import Atoms
from .cells import at_pixels
from .registered import Scene
from .responses import refitted

# Above this share of the union, things move: the mean picture holds their trails, and the atoms'
# onsets are their passing by. So those count for less.
_ATOMS_TRUSTED = 0.75


@dataclass(frozen=True)
class Blend:
    """What a `union` changes in the atoms' estimate, and the `shares` of that to take.

    The others are those of a `Comparison`, and `shares` has a value for each `CELL`.
    """

    union: Union
    change: Scratch
    mean_change: Array
    labels: Scratch
    shares: Array


@dataclass(frozen=True)
class Estimate:
    """A `scene`'s denoised mean `picture` and its `atoms`. A tiny scene has no `blend`."""

    scene: Scene
    picture: Array
    atoms: Atoms
    blend: Blend | None

    def frames(self, run: slice) -> Array:
        """(components, frames, *axes) for a run of the scene's own frames."""
        scene, box = self.scene, whole(self.picture.shape[1:])
        frames = self.atoms.frames(run, box) + self.picture[:, None]
        if self.blend is None:
            return np.asarray(frames)
        shares = at_pixels(self.blend.shares, (len(scene.frames), *scene.deviation.shape), run)
        trust = np.minimum((1 - shares) / (1 - _ATOMS_TRUSTED), 1)
        # What stays the same is far better known from all frames than from a patch's few.
        change = self.blend.change[run].swapaxes(0, 1) - trust * self.blend.mean_change[:, None]
        change *= shares
        frames += change
        values, variance = scene.read_marked(box, run)
        residual = (values - frames) * (variance > 0)
        frames += trust * refitted(self.atoms, scene.deviation, run, residual, change)
        return np.asarray(frames)
