"""What a result keeps of a scene once its frames are made: the atoms' traces, and the union.

A *scene* is those frames of a block that show one view. The *canvas* is the grid onto which they
are registered. An atom's *trace* is its time course. The *union* is a set of learned transforms,
and a *class* says which of them filtered a patch.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..core.algebra import unit_rows
from ..core.arrays import region_shape
from ..core.grid import corner
from ..core.scratch import Scratch
from ..core.types import Array, Region, Shape
from ..models.union import Union
from ..motion.warping import Canvas
from ..series.atoms import Tiling
from ..series.cells import LABEL_CELL
from ..series.estimate import Estimate


@dataclass(frozen=True)
class Learned:
    """What was learned of one scene in one block of a series.

    Attributes
    ----------
    frames
        The numbers of the scene's frames, counted from the start of the block's `outer`.
    tiling
        The tiles of the canvas, each of which has its own atoms.
    traces
        (atoms, frames): the traces of all tiles' atoms.
    rows
        By the position of a tile: its rows of `traces`, strongest first.
    union, labels
        The union, and its class in each `LABEL_CELL` of the canvas. A tiny scene has neither.
    box
        The region of the input's frames that was filtered.
    canvas
        Where that region of each frame lies once it is registered.
    """

    frames: Array
    tiling: Tiling
    traces: Scratch
    rows: Mapping[Shape, slice]
    union: Union | None
    labels: Scratch | None
    box: Region
    canvas: Canvas

    @classmethod
    def of(cls, estimate: Estimate, canvas: Canvas, box: Region) -> Learned:
        """Keep the small parts of a scene's `estimate`, so that the rest can be freed."""
        atoms, blend = estimate.atoms, estimate.blend
        traces = [tile.strongest for tile in atoms.tiles.values()]
        ends = np.cumsum([0, *map(len, traces)]).tolist()
        return cls(
            estimate.scene.frames,
            atoms.tiling,
            Scratch.of(np.concatenate(traces)),
            dict(zip(atoms.tiles, map(slice, ends, ends[1:]), strict=False)),
            None if blend is None else blend.union,
            None if blend is None else Scratch.of(np.array(blend.labels[:])),
            box,
            canvas,
        )

    def to_disk(self) -> None:
        """Move the traces and labels, which grow with the number of frames, to temporary files."""
        self.traces.to_disk()
        if self.labels is not None:
            self.labels.to_disk()

    def _on_canvas(self, pixels: Region, shift: Shape) -> list[Array]:
        """Return the indices on the canvas of the input's `pixels`, as one array for each axis.

        `shift` is where on the canvas the first pixel of `box` lies. The canvas may be coarser than
        the input, and indices beyond it are clipped.
        """
        scales = np.divide(self.canvas.sides, region_shape(self.box))
        axes = zip(pixels, corner(self.box), scales, shift, self.canvas.shape, strict=True)
        return [
            np.clip(((np.r_[span] - start) * scale).astype(int) + at, 0, size - 1)
            for span, start, scale, at, size in axes
        ]

    def traces_around(self, pixel: Shape, span: slice) -> Array:
        """Return the traces (atoms, frames) of the tile at a `pixel` of the registered frames.

        `span` selects frames, which are counted as `frames` is. Each trace has norm 1 over that
        span, and is 0 in the frames of other scenes.
        """
        place = self._on_canvas(tuple(slice(at, at + 1) for at in pixel), tuple(self.canvas.home))
        in_scene = self.traces[self.rows[self.tiling.nearest(tuple(int(at[0]) for at in place))]]
        traces = np.zeros((len(in_scene), max(span.stop, self.frames[-1] + 1)), np.float32)
        traces[:, self.frames] = in_scene
        return unit_rows(traces[:, span])

    def classes(self, frames: Array, pixels: Region) -> Array:
        """Return the union's class (frames, *axes) at some `pixels` of the input, counted from 1.

        `frames` are counted as ``self.frames`` is, and `pixels` has a span for each axis of a
        frame. The class is 0 in frames of other scenes, and everywhere if there is no union.
        """
        classes = np.zeros((len(frames), *region_shape(pixels)), np.uint8)
        if self.labels is None:
            return classes
        cell_frames, *cell_sides = LABEL_CELL[len(pixels)]
        for number in np.flatnonzero(np.isin(frames, self.frames)):
            cell = int(np.searchsorted(self.frames, frames[number])) // cell_frames
            places = self._on_canvas(pixels, corner(self.canvas.view(frames[number])))
            cells = (indices // side for indices, side in zip(places, cell_sides, strict=True))
            classes[number] = self.labels[cell : cell + 1][0][np.ix_(*cells)] + 1
        return classes
