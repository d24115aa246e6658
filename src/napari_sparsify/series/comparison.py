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
from .atoms import Atoms
from .cells import CELL, LABEL_CELL, cell_counts, cell_sums, in_cells
from .registered import MAX_FLOAT16, Scene
from .union_filter import Spacing, filtered

# By the number of a frame's axes: the shape of the boxes that are filtered at once, frames first,
# and their margins in pixels. Following motion doubles the margins.
_BOX = {2: (96, 176, 176), 3: (48, 16, 64, 64)}
_MARGIN = {2: (8, 8), 3: (4, 8, 8)}
# The working memory that filtering a box takes.
_BYTES_PER_VALUE = 80


@dataclass(frozen=True)
class Comparison:
    """A union's estimate of a scene, as its `change` from the atoms' estimate.

    Attributes
    ----------
    change
        (frames, components, *axes): the union's estimate less the atoms', in half precision.
    labels
        The number of the union's class that was used in each cell of frames and pixels, on a grid
        of cells of the shape `LABEL_CELL`.
    agreement, energy
        Sums over the scene, in units of the noise's variance: of the change times the atoms'
        residual, and of the change's square.
    kept_by_union, kept_by_atoms
        Sums over the scene of the share of the noise that each filter keeps, by its gains.
    """

    change: Scratch
    labels: Scratch
    agreement: float
    energy: float
    kept_by_union: float
    kept_by_atoms: float


def compared(
    scene: Scene, mean_image: Array, atoms: Atoms, union: Union, spacing: Spacing
) -> Comparison:
    """Filter `scene` with `union`, and compare the result with the atoms' estimate.

    That estimate is the sum of the `mean_image` (components, *axes) and the `atoms`. `spacing` says
    how densely the union is applied. The result holds a half-precision array of the scene's size,
    which goes to a temporary file if it is large.
    """
    shape = (len(scene.frames), *mean_image.shape[1:])
    cell, label_cell = CELL[len(shape) - 1], LABEL_CELL[len(shape) - 1]
    changes = Scratch((shape[0], len(mean_image), *shape[1:]), np.float16)
    labels = Scratch(cell_counts(shape, label_cell), np.uint8)

    def compare(box: Region) -> Array:
        """Store the change and labels of a `box`, frames first, and return four sums over it.

        They are its terms of `agreement`, `energy` and `kept_by_union`, and the number of values
        that the union reached.
        """
        starts, outer = _clips_around(box, shape, union, spacing)
        values, variance = scene.read_marked(outer[1:], outer[0])
        origin = tuple(np.add(corner(outer), (0, *scene.origin)).tolist())
        by_union = filtered(union, values, variance, origin, starts, spacing)
        inside = relative_region(box, outer)
        residual = (
            values[:, *inside] - atoms.frames(box[0], box[1:]) - mean_image[:, None, *box[1:]]
        )
        change = (residual - by_union.removed[:, *inside]) * by_union.reached[inside]
        # A pixel's variance rises and falls with its noise, so that of a whole cell is used.
        counts = cell_sums(np.ones_like(change[0]), cell)
        noise = cell_sums(np.abs(variance[:, *inside]).mean(axis=0), cell) / counts
        sums = [
            np.sum(cell_sums(np.sum(residual * change, axis=0), cell) / noise, dtype=float),
            np.sum(cell_sums(np.sum(change * change, axis=0), cell) / noise, dtype=float),
            by_union.kept[inside].sum(dtype=float) * len(mean_image),
            by_union.reached[inside].sum() * len(mean_image),
        ]
        change = np.clip(_filled(change, by_union.reached[inside]), -MAX_FLOAT16, MAX_FLOAT16)
        changes[box[0], :, *box[1:]] = change.swapaxes(0, 1)
        corners = tuple(slice(None, None, side) for side in label_cell)
        labels[in_cells(box, label_cell)] = by_union.labels[inside][corners]
        return np.array(sums)

    size = np.multiply(cell_counts(even_size(shape, _BOX[len(shape) - 1]), cell), cell).tolist()
    box_bytes = _BYTES_PER_VALUE * math.prod(size) * len(mean_image)
    by_box = list(spread(offloaded(compare), list(boxes(shape, size)), box_bytes))
    agreement, energy, kept, count = np.sum(by_box, axis=0).tolist()
    return Comparison(changes, labels, agreement, energy, kept, count * float(atoms.kept.mean()))


def _clips_around(
    box: Region, shape: Shape, union: Union, spacing: Spacing
) -> tuple[Array, Region]:
    """Return the first frames of the clips that reach `box`, and the box to read for them.

    A clip is as many consecutive frames as a patch is long. `shape` is the scene's, and it and both
    boxes have the frames first.
    """
    length = union.patch_shape[0]
    starts = spacing.clip_starts(shape[0], length)
    starts = starts[(starts + length > box[0].start) & (starts < box[0].stop)]
    margins = [side * (1 + union.follows_motion) for side in _MARGIN[len(shape) - 1]]
    around = padded(box[1:], shape[1:], margins, [1] * len(margins))
    return starts, (slice(int(starts[0]), min(int(starts[-1]) + length, shape[0])), *around)


def _filled(change: Array, reached: Array) -> Array:
    """Give the pixels that lie on no clip's paths the mean change of their neighbours.

    `change` is (components, frames, *axes), and `reached` (frames, *axes) is False at those pixels.
    """
    if reached.all():
        return change
    total = ndimage.uniform_filter(change, 3, axes=PLANE)
    share = ndimage.uniform_filter(reached.astype(np.float32), 3, axes=PLANE)
    return np.where(reached, change, total / np.maximum(share, 0.1))
