"""What a result keeps of a scene once its frames are made: the atoms' traces, and the union."""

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
    """Of the scene that has these `frames`, counted from the start of its block's `outer`.

    Attributes
    ----------
    traces, rows
        The atoms' traces over the frames, and which of them are each tile's, strongest first.
    union, labels
        The union, and its class in each `LABEL_CELL` of the canvas. A tiny scene has neither.
    box, canvas
        The part of the input's frames that was filtered, and where that lies at rest.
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
        """Move what grows with the frames to temporary files."""
        self.traces.to_disk()
        if self.labels is not None:
            self.labels.to_disk()

    def _on_canvas(self, pixels: Region, shift: Shape) -> list[Array]:
        """Along each axis, the places of some `pixels` of a frame that lies at `shift`."""
        scales = np.divide(self.canvas.sides, region_shape(self.box))
        axes = zip(pixels, corner(self.box), scales, shift, self.canvas.shape, strict=True)
        return [
            np.clip(((np.r_[span] - start) * scale).astype(int) + at, 0, size - 1)
            for span, start, scale, at, size in axes
        ]

    def traces_around(self, pixel: Shape, span: slice) -> Array:
        """Those of the tile at a `pixel` at rest, with length 1 over a `span` of all frames.

        They are 0 in the frames of other scenes.
        """
        place = self._on_canvas(tuple(slice(at, at + 1) for at in pixel), tuple(self.canvas.home))
        found = self.traces[self.rows[self.tiling.nearest(tuple(int(at[0]) for at in place))]]
        traces = np.zeros((len(found), max(span.stop, self.frames[-1] + 1)), np.float32)
        traces[:, self.frames] = found
        return unit_rows(traces[:, span])

    def classes(self, frames: Array, pixels: Region) -> Array:
        """(frames, *axes): the class at some `pixels` of the input, from 1; 0 in other scenes."""
        found = np.zeros((len(frames), *region_shape(pixels)), np.uint8)
        if self.labels is None:
            return found
        in_time, *in_space = LABEL_CELL[len(pixels)]
        for number in np.flatnonzero(np.isin(frames, self.frames)):
            cell = int(np.searchsorted(self.frames, frames[number])) // in_time
            places = self._on_canvas(pixels, corner(self.canvas.view(frames[number])))
            cells = (along_axis // side for along_axis, side in zip(places, in_space, strict=True))
            found[number] = self.labels[cell : cell + 1][0][np.ix_(*cells)] + 1
        return found
