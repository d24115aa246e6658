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
    """A `union`'s part in a scene's estimate.

    `change` (frames, components, *axes) is the union's estimate less the atoms', and `labels` are
    the classes that it used, both from a `Comparison`. `share`, from 0 to 1, is how much of that
    change is added to the atoms' estimate, and is the same in the whole scene.
    """

    union: Union
    change: Scratch
    labels: Scratch
    share: float


@dataclass(frozen=True)
class Estimate:
    """A denoised `scene`: its `mean_image` (components, *axes), its `atoms` and their `blend`.

    The blend is None if the scene is too small for a union.
    """

    scene: Scene
    mean_image: Array
    atoms: Atoms
    blend: Blend | None

    def frames(self, run: slice) -> Array:
        """Return denoised, registered frames (components, frames, *axes).

        `run` is a slice of ``scene.frames``, and not of the whole series. With a blend, the noisy
        frames are read again, to refit the onsets of responses.
        """
        scene, box = self.scene, whole(self.mean_image.shape[1:])
        frames = self.atoms.frames(run, box) + self.mean_image[:, None]
        if self.blend is None:
            return np.asarray(frames)
        change = self.blend.change[run].swapaxes(0, 1) * np.float32(self.blend.share)
        frames += change
        values, variance = scene.read_marked(box, run)
        residual = (values - frames) * (variance > 0)
        # `refitted` undoes the union's change where that would blur an atom. With a share of 1, the
        # atoms' fine detail is only noise and smeared motion, so none of the change is undone.
        if self.blend.share == 1:
            change[:] = 0
        return np.asarray(frames + refitted(self.atoms, scene.deviation, run, residual, change))
