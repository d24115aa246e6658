"""Filtering a whole scene with a union, box by box, and comparing that with the atoms' estimate."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.arrays import relative_region
from ..core.executor import offloaded, spread
from ..core.grid import corner, padded
from ..core.patches import boxes, even_size
from ..core.scratch import Scratch
from ..core.types import PLANE, Array, Region, Shape
from ..models.union import Union
from ..priors.lapped import multiply_axes
from .atoms import Atoms
from .cells import CELL, LABEL_CELL, cell_counts, cell_sums, in_cells
from .registered import LARGEST_HALF, Scene
from .union_filter import Spacing, filtered

# By the axes of a frame: the boxes that are filtered at once, frames first, and their margins in a
# frame. Following motion takes twice those.
_BOX = {2: (96, 176, 176), 3: (48, 16, 64, 64)}
_MARGIN = {2: (8, 8), 3: (4, 8, 8)}
# What a value of a box takes while it is filtered.
_BYTES = 80


@dataclass(frozen=True)
class Comparison:
    """A union's estimate of a scene, as its `change` from the atoms' estimate.

    Attributes
    ----------
    change
        (frames, components, *axes).
    mean_change
        Its mean over the frames.
    labels
        The class that was used in each `LABEL_CELL`.
    agreement, energy
        Sums over each `CELL`, in units of its noise's variance: of the change times the atoms'
        residual, and of the change's square.
    kept_by_atoms, kept_by_union
        Sums over the same cells of the share of the noise that each filter keeps, by its gains.
    """

    change: Scratch
    mean_change: Array
    labels: Scratch
    agreement: Array
    energy: Array
    kept_by_union: Array
    kept_by_atoms: Array


def compared(
    scene: Scene, picture: Array, atoms: Atoms, union: Union, spacing: Spacing
) -> Comparison:
    """The `atoms` hold what the scene has beyond its mean `picture` (components, *axes)."""
    shape = (len(scene.frames), *picture.shape[1:])
    cell, label_cell = CELL[len(shape) - 1], LABEL_CELL[len(shape) - 1]
    changes = Scratch((shape[0], len(picture), *shape[1:]), np.float16)
    labels = Scratch(cell_counts(shape, label_cell), np.uint8)

    def compare(box: Region) -> tuple[Array, Array]:
        starts, outer = _clips_around(box, shape, union, spacing)
        values, variance = scene.read_marked(outer[1:], outer[0])
        origin = tuple(np.add(corner(outer), (0, *scene.origin)).tolist())
        done = filtered(union, values, variance, origin, starts, spacing)
        inside = relative_region(box, outer)
        residual = values[:, *inside] - atoms.frames(box[0], box[1:]) - picture[:, None, *box[1:]]
        change = (residual - done.removed[:, *inside]) * done.reached[inside]
        counts = cell_sums(np.ones_like(change[0]), cell)
        noise = cell_sums(np.abs(variance[:, *inside]).mean(axis=0), cell) / counts
        sums = [
            cell_sums(np.sum(residual * change, axis=0), cell) / noise,
            cell_sums(np.sum(change * change, axis=0), cell) / noise,
            cell_sums(done.kept[inside], cell) * len(picture),
            cell_sums(done.reached[inside].astype(np.float32), cell) / counts * len(picture),
        ]
        change = np.clip(_filled(change, done.reached[inside]), -LARGEST_HALF, LARGEST_HALF)
        changes[box[0], :, *box[1:]] = change.swapaxes(0, 1)
        corners = tuple(slice(None, None, side) for side in label_cell)
        labels[in_cells(box, label_cell)] = done.labels[inside][corners]
        return np.stack(sums), change.sum(axis=1) / shape[0]

    size = np.multiply(cell_counts(even_size(shape, _BOX[len(shape) - 1]), cell), cell).tolist()
    parts, sums = list(boxes(shape, size)), np.zeros((4, *cell_counts(shape, cell)), np.float32)
    found = spread(offloaded(compare), parts, _BYTES * math.prod(size) * len(picture))
    mean_change = np.zeros_like(picture)
    for box, (part, of_mean) in zip(parts, found, strict=True):
        mean_change[:, *box[1:]] += of_mean
        sums[:, *in_cells(box, cell)] = part
    agreement, energy, kept, compared_share = sums
    by_atoms = compared_share * _kept_by(atoms)
    return Comparison(changes, mean_change, labels, agreement, energy, kept, by_atoms)


def _clips_around(
    box: Region, shape: Shape, union: Union, spacing: Spacing
) -> tuple[Array, Region]:
    """The first frames of the clips that reach a box, and what has to be read for them."""
    length = union.patch_shape[0]
    starts = spacing.clip_starts(shape[0], length)
    starts = starts[(starts + length > box[0].start) & (starts < box[0].stop)]
    margins = [side * (1 + union.follows_motion) for side in _MARGIN[len(shape) - 1]]
    around = padded(box[1:], shape[1:], margins, [1] * len(margins))
    return starts, (slice(int(starts[0]), min(int(starts[-1]) + length, shape[0])), *around)


def _filled(change: Array, reached: Array) -> Array:
    """Pixels that lie between the paths of all clips get the mean of their neighbours."""
    if reached.all():
        return change
    total = ndimage.uniform_filter(change, 3, axes=PLANE)
    share = ndimage.uniform_filter(reached.astype(np.float32), 3, axes=PLANE)
    return np.where(reached, change, total / np.maximum(share, 0.1))


def _kept_by(atoms: Atoms) -> Array:
    in_time, *in_space = CELL[len(atoms.tiling.shape)]
    pairs = zip(atoms.tiling.covers, in_space, strict=True)
    by_frame = multiply_axes(atoms.kept, [cell_sums(cover.T, (side,)) for cover, side in pairs])
    return cell_sums(by_frame, (in_time,))
