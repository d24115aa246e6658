"""Which region of the input each block needs, and reading it once for all blocks that do.

A region or key has a slice for every axis of the array. A batch is the blocks that are read
together, and a series's batch of consecutive whole frames is a *window*.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import numpy as np

from ..core.arrays import region_shape
from ..core.block_array import Schedule
from ..core.excerpt import Excerpt
from ..core.executor import in_turn
from ..core.grid import corner, padded
from ..core.runtime import portion
from ..core.types import Array, Region, Shape
from .cutting import ALIGNMENT, FRAMES_IN_CHUNK
from .planner import Planner
from .stack import Stack

# A window also learns from up to this many frames of each neighbour, so that they join smoothly.
_CONTEXT_FRAMES = 32


class Reader:
    """Reads regions of the user's array in the calling process, and shares those still in use."""

    def __init__(self, stack: Stack, schedule: Schedule) -> None:
        self.stack, self.schedule = stack, schedule
        self._in_use: weakref.WeakValueDictionary[int, Excerpt] = weakref.WeakValueDictionary()

    def with_context(self, region: Region) -> Region:
        """Return the window of a series that holds `region`, with some frames of each neighbour."""
        series = self.stack.axes.spanned[0]
        window, length = self.schedule.batches.around(region), self.schedule.batches.block_shape
        context = min(_CONTEXT_FRAMES, length[series] // (4 * FRAMES_IN_CHUNK) * FRAMES_IN_CHUNK)
        halo = [context if axis == series else 0 for axis in range(len(window))]
        return padded(window, self.stack.axes.shape, halo, [1] * len(window))

    def read(self, outer: Region) -> Excerpt:
        """Return an excerpt of the input that holds the region `outer`.

        If one that covers it is still in use elsewhere, that is returned and nothing is read.
        """
        with in_turn(self, corner(outer)):
            for held in [reference() for reference in self._in_use.valuerefs()]:
                if held is not None and held.holds(outer):
                    return held
            with portion(0):
                excerpt = Excerpt.of(self.stack.source, outer, self.stack.series or 0)
            self._in_use[id(excerpt)] = excerpt
            return excerpt

    def slices_in(self, key: Region) -> list[Shape]:
        """Return the indices of the slices that `key` touches, in C order."""
        spans = (key[axis] for axis in self.stack.axes.batch_axes)
        return list(itertools.product(*(range(span.start, span.stop) for span in spans)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.stack, self.schedule)


class Inputs(Reader):
    """A `Reader` that knows the filters' halos, and also reads the user's map of the noise."""

    def __init__(self, stack: Stack, planner: Planner, schedule: Schedule) -> None:
        super().__init__(stack, schedule)
        self.planner = planner

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.stack, self.planner, self.schedule)

    def padded(self, key: Region, placements: Array | None = None) -> Region:
        """Return `key` with the filters' halo in space, aligned and clipped to the array.

        With the `Motion.placements` of its frames, the halo grows by their largest displacement.
        """
        space = list(self.stack.frames.axes.spanned)
        halo, alignment = np.zeros(len(key), int), np.ones(len(key), int)
        halo[space] = np.max([plan.halo for plan in self.planner.plans], axis=0)
        if placements is not None:
            fields = np.abs(placements["field"])
            # The fields are (frames, axes, *nodes), so this is in pixels along each axis.
            reach = fields.max(axis=(0, *range(2, fields.ndim)))
            reach[-1] += np.abs(placements["line_offset"]).max()
            halo[space] += np.ceil(reach).astype(int)
        alignment[space] = ALIGNMENT[-len(space) :]
        return padded(key, self.stack.axes.shape, halo.tolist(), alignment.tolist())

    def needed_for(self, region: Region) -> Region:
        """Return the region of the input on which the result in a `region` of one batch depends."""
        return self.padded(region) if self.stack.series is None else self.with_context(region)

    def read_batch(self, batch: Region) -> tuple[Excerpt, int]:
        """Read what is `needed_for` a batch, and return that with a digest of its values.

        The digest is a sum over the batch's blocks, so its sum over all batches does not depend on
        their size. A window of a series is digested as one.
        """
        held = self.read(self.needed_for(batch))
        parts = [batch] if self.stack.series is not None else self.schedule.blocks.blocks(batch)
        return held, sum(int(held.digest(self.needed_for(part)), 16) for part in parts)

    def excerpts(self, outer: Region) -> tuple[Stack, Planner]:
        """Read the region `outer`, and return a stack and a planner that hold only that.

        Both can be sent to another process.

        The planner's excerpt is of the user's map of the noise, if any. A slice that `outer` holds
        only in part is given its plan now, which may read more of it.
        """
        axes, indices = self.stack.axes, self.slices_in(outer)
        stack = self.stack.with_source(self.read(outer), indices)
        # A slice's plan comes from a sample of the whole slice. A worker that gets only a part of
        # the slice cannot choose the plan, so that is done here.
        if any(region_shape(outer)[axis] < axes[axis].size for axis in axes.spanned):
            for index in indices:
                self.planner.plan_for(self.stack, index)
        return stack, self.planner.limited_to(indices, outer)
