"""Coarse grids over a scene's frames and pixels, for what varies slowly from place to place."""

import numpy as np

from ..core.types import Array, Region, Shape

# By the axes of a frame, with frames first: the cells over which the noise is averaged, and
# those in which a union's classes are recorded.
CELL = {2: (4, 8, 8), 3: (4, 4, 8, 8)}
LABEL_CELL = {2: (2, 4, 4), 3: (2, 2, 4, 4)}


def cell_counts(shape: Shape, cell: Shape) -> Shape:
    """How many cells cover each axis. The last may be short."""
    return tuple(-(-size // side) for size, side in zip(shape, cell, strict=True))


def in_cells(box: Region, cell: Shape) -> Region:
    """The cells of a box of pixels that starts at the corner of one."""
    return tuple(slice(s.start // n, -(-s.stop // n)) for s, n in zip(box, cell, strict=True))


def cell_sums(values: Array, cell: Shape) -> Array:
    """The sum over each cell."""
    for axis, side in enumerate(cell):
        values = np.add.reduceat(values, range(0, values.shape[axis], side), axis)
    return values
