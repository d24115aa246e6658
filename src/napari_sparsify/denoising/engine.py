"""The one path from an array to its result: read a block with its halo, and compute it.

A `key` or `region` has a slice for every axis of the array. A batch is the blocks that share one
reading of the input, and a series's batch of whole frames is a *window*. A *scene* is those frames
of a block that show one view. A *union* is a learned union of space-time transforms.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..core import scratch
from ..core.arrays import along_axis
from ..core.block_array import BlockArray, Schedule
from ..core.excerpt import Excerpt
from ..core.executor import in_turn, offloaded, warm_up
from ..core.grid import Grid, corner
from ..core.runtime import portion, steps
from ..core.slices import slice_key
from ..core.types import Array, Region, Shape, Source
from ..models.union import Union
from .block import Block
from .cutting import FRAMES_IN_CHUNK, schedule_of, temporary_bytes
from .filtering import denoise_block
from .inputs import Inputs
from .learned import Learned
from .options import Options
from .planner import Planner
from .stack import Stack
from .window_motion import WindowMotion


def engine_for(stack: Stack, options: Options, *, starts_workers: bool = True) -> Engine:
    """Measure the noise, fit the plans, and return the engine that computes the result.

    With `starts_workers`, it first checks that there is enough temporary space and, for large work,
    lets the worker processes start meanwhile.
    """
    schedule = schedule_of(stack)
    if starts_workers:
        scratch.require_temporary_space(temporary_bytes(stack, schedule))
        warm_up(__name__, schedule.total_bytes)
    return Engine(stack, Planner(stack, options), schedule)


class Engine:
    """The source of `Block`s, of which the result, its maps and its ROI sums are all functions.

    Attributes
    ----------
    stack, planner, schedule
        The input, the plans for its slices, and its grids of blocks and batches.
    inputs
        Reads the input for blocks.
    motion
        A series's motion, which is estimated for each window when that is first needed.
    unions
        By the index of a slice: the union of its `central_block`, once that has been computed.
    """

    def __init__(self, stack: Stack, planner: Planner, schedule: Schedule) -> None:
        self.stack, self.planner, self.schedule = stack, planner, schedule
        self.inputs = Inputs(stack, planner, schedule)
        self.motion = WindowMotion(self.inputs, planner.options.motion)
        # What was learned of each block of a series, by the block's corner.
        self._learned: dict[Shape, list[Learned]] = {}
        self.unions: dict[Shape, Union] = {}
        # A window's blocks may be asked for one by one, and should not each read it again. These
        # references keep the windows alive in the reader's weak cache.
        self._last_windows: deque[Excerpt] = deque(maxlen=2)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle with the motion and unions, but without the held input or `Learned` scenes."""
        known = {"inputs": self.inputs, "motion": self.motion, "unions": dict(self.unions)}
        return type(self), (self.stack, self.planner, self.schedule), known

    @property
    def chunks(self) -> Grid:
        """The grid in which the result is shown and stored: blocks, cut every few frames."""
        blocks, series = self.schedule.blocks, self.stack.series
        if series is None:
            return blocks
        frames = blocks.shape[series]
        return blocks.with_edges(series, [*range(0, frames, FRAMES_IN_CHUNK), frames])

    def blocks_in(self, region: Region) -> Callable[[Region], Block]:
        """Read a region of one batch, and return a function from any key in it to its `Block`.

        In a series, this also estimates the window's motion, unless that is known.

        A series's `Block` then spans all the window's frames and some of each neighbour's, however
        few frames its key has.
        """
        inputs, series = self.inputs, self.stack.series
        stack, planner = inputs.excerpts(needed := inputs.needed_for(region))
        if series is None:
            return lambda key: Block(stack, planner, key, inputs.padded(key))
        if stack.source not in self._last_windows:
            self._last_windows.append(stack.source)
        placements = self.motion.with_context(self.schedule.batches.around(region))

        def block_at(key: Region) -> Block:
            outer = inputs.padded(along_axis(key, series, needed[series]), placements)
            return Block(stack, planner, key, outer, placements)

        return block_at

    @property
    def has_learned(self) -> bool:
        """True if what was learned of any block of a series has been kept."""
        return bool(self._learned)

    def release_input(self) -> None:
        """Free the working copies of the last windows."""
        self._last_windows.clear()

    def denoised(self, *, keeps: bool = True) -> BlockArray:
        """Return the denoised image as an array whose blocks are computed when they are read.

        If it `keeps` its blocks, the engine also keeps what was learned of each block of a series.
        """
        return BlockArray(self.schedule, self.planner.dtype, partial(self._prepare, keeps), keeps)

    def _prepare(self, keeps: bool, region: Region) -> Callable[[Region], Excerpt]:
        """Read a `region` of one batch, and return a function that denoises any block in it."""
        block_at, denoise = self.blocks_in(region), offloaded(denoise_block)

        def denoised(key: Region) -> Excerpt:
            # In a series, estimating the motion changed the progress label, so set it back.
            with portion(1, None if self.stack.series is None else "Denoising"):
                image, scenes = denoise(block_at(key))
            self._remember(key, scenes, keeps)
            return image

        return denoised

    def _remember(self, key: Region, scenes: list[Learned], keeps: bool) -> None:
        """Store what was learned of the `scenes` of the block `key`.

        For a `central_block`, the union of its longest scene goes into `unions`. With `keeps`, the
        scenes themselves are kept for any block, on disk if the result is large.
        """
        if not scenes:
            return
        index = tuple(key[axis].start for axis in self.stack.axes.batch_axes)
        union = max(scenes, key=lambda scene: len(scene.frames)).union
        if union is not None and key == self.central_block(index):
            self.unions[index] = union
        if keeps:
            self._learned[corner(key)] = scenes
            size = math.prod(self.stack.axes.shape) * self.planner.dtype.itemsize
            if size > scratch.MOST_IN_MEMORY:
                for scene in scenes:
                    scene.to_disk()

    def central_block(self, index: Shape) -> Region:
        """Return the key of the first window's central block, in the series at slice `index`."""
        _, *sides = self.stack.axes.spanned_shape
        point = (slice(0, 1), *(slice(side // 2, side // 2 + 1) for side in sides))
        return self.schedule.blocks.around(slice_key(self.stack.axes, index, point))

    def learned_in(self, key: Region, image: Source) -> list[Learned]:
        """Return what was learned of each scene in the block `key` of a series.

        If that was not kept, the block is denoised now. `image` is the result, so that a lazy one
        can cache the block.
        """
        if corner(key) not in self._learned and isinstance(image, BlockArray) and image.keeps:
            image.visit(key, lambda *_: None)
        with in_turn(self, corner(key)):
            if corner(key) not in self._learned:  # a saved result holds only the image
                self._remember(key, denoise_block(self.blocks_in(key)(key))[1], keeps=True)
        return self._learned[corner(key)]

    def part(self, key: Region, compute: Callable[[Block], Excerpt]) -> Array:
        """Return the values at `key`, which need not lie on the grid of blocks.

        In a series, `key` must lie within one window. `compute` is called on one `Block` for each
        slice that `key` touches, so keep `key` small. Nothing is cached.
        """
        axes, block_at = self.stack.axes, self.blocks_in(key)
        region = tuple(key[axis] for axis in axes.spanned)
        keys = [slice_key(axes, index, region) for index in self.inputs.slices_in(key)]
        return Excerpt.joined([compute(block_at(block_key)) for block_key in steps(keys)])[key]

    def atoms_at(self, point: Region) -> tuple[range, Array]:
        """Return the frames of the window at a `point`, and the temporal atoms of the tile there.

        `point` has a slice of length 1 for every axis, and is a place in the registered frames. The
        atoms are (atoms, frames), each with norm 1, and are those of the scene nearest in time. If
        its block's atoms were not kept, the point's surroundings are denoised now.
        """
        series, *space = self.stack.axes.spanned
        key = self.schedule.blocks.around(point)
        if (scenes := self._learned.get(corner(key))) is None:
            # The atoms are local, so the point's own surroundings give them again.
            around = key
            for axis in space:
                around = along_axis(around, axis, point[axis])
            scenes = denoise_block(self.blocks_in(key)(self.inputs.padded(around)))[1]
        first, frames = self.inputs.needed_for(key)[series].start, key[series]
        frame = point[series].start - first
        nearest = min(scenes, key=lambda scene: np.abs(scene.frames - frame).min())
        pixel = tuple(point[axis].start for axis in space)
        atoms = nearest.traces_around(pixel, slice(frames.start - first, frames.stop - first))
        return range(frames.start, frames.stop), atoms
