"""A denoised scene, as the parts that its frames are made from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.scratch import Scratch
from ..core.slices import whole
from ..core.types import Array
from ..models.union import Union
from .atoms import Atoms
from .registered import Scene
from .responses import refitted


@dataclass(frozen=True)
class Blend:
    """The `share` to take of what a `union` changes in the atoms' estimate.

    `change` and `labels` are those of a `Comparison`.
    """

    union: Union
    change: Scratch
    labels: Scratch
    share: float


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
        change = self.blend.change[run].swapaxes(0, 1) * np.float32(self.blend.share)
        frames += change
        values, variance = scene.read_marked(box, run)
        residual = (values - frames) * (variance > 0)
        return np.asarray(frames + refitted(self.atoms, scene.deviation, run, residual, change))
