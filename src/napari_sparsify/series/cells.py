"""Coarse grids over a scene's frames and pixels. A *cell* is one element of such a grid."""

import numpy as np

from ..core.types import Array, Region, Shape

# The shapes of cells, frames first, by the number of a frame's axes. The noise's variance is
# averaged over each `CELL`, and one of a union's classes is recorded for each `LABEL_CELL`.
CELL = {2: (4, 8, 8), 3: (4, 4, 8, 8)}
LABEL_CELL = {2: (2, 4, 4), 3: (2, 2, 4, 4)}


def cell_counts(shape: Shape, cell: Shape) -> Shape:
    """Return the number of cells along each axis of `shape`. The last ones may be short."""
    return tuple(-(-size // side) for size, side in zip(shape, cell, strict=True))


def in_cells(box: Region, cell: Shape) -> Region:
    """Return the box of cells that covers a `box` of pixels, which starts at a cell's corner."""
    return tuple(slice(s.start // n, -(-s.stop // n)) for s, n in zip(box, cell, strict=True))


def cell_sums(values: Array, cell: Shape) -> Array:
    """Return the sum of `values` over each cell, in the shape that `cell_counts` gives."""
    for axis, side in enumerate(cell):
        values = np.add.reduceat(values, range(0, values.shape[axis], side), axis)
    return values
